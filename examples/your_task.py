"""A task of your own: count a letter in a string."""

import textenvs


class CountLetter(textenvs.TextEnv):
    def __init__(self, length=8, **common):
        super().__init__(**common)
        self.length = length

    def start(self, rng):
        return "".join(rng.choice("abc") for _ in range(self.length))

    def prompt(self, state):
        return f"How many times is the letter a in {state}? Reply with one number."

    def advance(self, state, action, rng):
        right = textenvs.grade(action, self.expert(state))
        return textenvs.Outcome(state, "Correct." if right else "Wrong.", {"accuracy": right}, done=True, success=right)

    def expert(self, state):
        return str(state.count("a"))

    def novice(self, state, rng):
        return str(rng.between(0, self.length))


if __name__ == "__main__":
    textenvs.check_env(CountLetter)
    for policy in ("expert", "novice"):
        print(policy, textenvs.evaluate(policy, CountLetter).score)
