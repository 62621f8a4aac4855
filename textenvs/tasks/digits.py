"""Tasks that rearrange a string of digits."""

import operator
import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from textenvs.alphabet import AlphabetTask
from textenvs.base import Outcome, Traits
from textenvs.errors import whole_number
from textenvs.replies import extract_answer
from textenvs.rng import Rng

_SEPARATORS = re.compile(r"[\s,]+")


class _DigitTask(AlphabetTask[str]):
    traits = Traits("bandit", known_dynamics=True)
    default_weights: ClassVar[Mapping[str, float]] = {"positions": 0.5, "accuracy": 0.5}
    alphabet = "0123456789"
    instruction: str

    def __init__(self, length: int = 6, **common: Any) -> None:
        super().__init__(**common)
        self.problem_length = whole_number("length", length, 2, 1_000)
        self.reply_limit = self.problem_length + 1  # room to be one too long, so that stopping is a choice

    @abstractmethod
    def expert(self, state: str) -> str: ...

    def start(self, rng: Rng) -> str:
        return str(rng.below(10**self.problem_length)).zfill(self.problem_length)

    def symbols(self, state: str) -> str:
        return state

    def content(self, state: str) -> str:
        return state

    def prompt(self, state: str) -> str:
        return f"{self.instruction} Reply with the digits only.\n{state}"

    def read(self, reply: str) -> str:
        digits = reply if reply.isdigit() else _SEPARATORS.sub("", extract_answer(reply).removesuffix("."))
        return digits[: self.reply_limit] if digits.isascii() and digits.isdigit() else ""

    def advance(self, state: str, action: str, rng: Rng) -> Outcome:
        digits, target = self.read(action), self.expert(state)
        if not digits:
            return Outcome(state, "Reply with the digits only.")
        right = digits == target
        share = sum(map(operator.eq, digits, target)) / max(len(digits), len(target))
        return Outcome(state, "Correct." if right else "Wrong.", {"positions": share, "accuracy": right}, True, right)

    def novice(self, state: str, rng: Rng) -> str:
        return self.start(rng)


class Reverse(_DigitTask):
    """Write a string of digits backwards.

    ## Description
    Can an agent learn an exact sequence, where each token has one right value?

    ## Spaces
    The observation is the instruction and the digits. The action is the digits, bare or in `<answer>` tags;
    spaces and commas between them are ignored.

    ## Rewards
    `positions` (0.5): the share of positions that are right; a reply that is too long counts one more, wrong,
    position. `accuracy` (0.5): the whole string is right.

    ## Episode end
    After one reply.

    ## Arguments
    `length` (6): the number of digits, from 2 to 1,000.
    """

    instruction = "Reverse the digits."

    def expert(self, state: str) -> str:
        return state[::-1]


class Sort(_DigitTask):
    """Put a string of digits in ascending order.

    ## Description
    Can an agent learn an exact sequence, where each token depends on the whole problem?

    ## Spaces
    As `Reverse`.

    ## Rewards
    As `Reverse`.

    ## Episode end
    After one reply.

    ## Arguments
    `length` (6): the number of digits, from 2 to 1,000.
    """

    instruction = "Sort the digits, smallest first."

    def expert(self, state: str) -> str:
        return "".join(sorted(state))
