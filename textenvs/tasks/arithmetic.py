import math
from typing import Any

from textenvs.base import Traits
from textenvs.errors import InputError, whole_number
from textenvs.rng import Rng
from textenvs.tasks.verifiable import ANSWER_FORMAT, VerifiableTask


class Arithmetic(VerifiableTask[str]):
    """Work out a sum.

    ## Description
    Can an agent learn from a reward that is all or nothing? `*` binds tighter than `+` and `-`.

    ## Spaces
    The observation is the question. The action is any reply that holds an answer.

    ## Rewards
    `accuracy` (1): the answer is exactly right.

    ## Episode end
    After one reply.

    ## Arguments
    `digits` (2): the most digits in a term, from 1 to 30. `terms` (2): from 2 to 20.
    `operators` ("+"): any of `+`, `-` and `*`. `extract` ("strict"): or "last_number".
    """

    traits = Traits("bandit", known_dynamics=True)

    def __init__(self, digits: int = 2, terms: int = 2, operators: str = "+", **common: Any) -> None:
        super().__init__(**common)
        self.digits = whole_number("digits", digits, 1, 30)
        self.terms = whole_number("terms", terms, 2, 20)
        if not isinstance(operators, str) or not operators or set(operators) - set("+-*"):
            raise InputError(f"operators must be a string of +, - and *, not {operators!r}.")
        self.operators = operators

    def start(self, rng: Rng) -> str:
        bound = 10**self.digits
        rest = (f" {rng.choice(self.operators)} {rng.below(bound)}" for _ in range(self.terms - 1))
        return str(rng.below(bound)) + "".join(rest)

    def content(self, state: str) -> str:
        return state

    def prompt(self, state: str) -> str:
        return f"What is {state}? {ANSWER_FORMAT}"

    def gold(self, state: str) -> str:
        products = state.replace(" - ", " + -").split(" + ")
        return str(sum(math.prod(map(int, product.split(" * "))) for product in products))

    def novice(self, state: str, rng: Rng) -> str:
        return self.expert(self.start(rng))
