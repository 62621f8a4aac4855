"""The base of one-turn tasks that have a gold answer."""

from abc import abstractmethod
from typing import Any

from textenvs.base import Outcome, State, TextEnv
from textenvs.errors import one_of
from textenvs.grading import EXTRACTORS, read_answer, same_answer
from textenvs.rng import Rng

ANSWER_FORMAT = "Give the final answer as <answer>...</answer>."


class VerifiableTask(TextEnv[State]):
    def __init__(self, extract: str = "strict", **common: Any) -> None:
        super().__init__(**common)
        self.extract = one_of("extract", extract, EXTRACTORS)

    @abstractmethod
    def gold(self, state: State) -> str: ...

    def advance(self, state: State, action: str, rng: Rng) -> Outcome:
        right = same_answer(read_answer(action, self.extract), self.gold(state))
        return Outcome(state, "Correct." if right else f"Wrong. {ANSWER_FORMAT}", {"accuracy": right}, True, right)

    def expert(self, state: State) -> str:
        return f"<answer>{self.gold(state)}</answer>"
