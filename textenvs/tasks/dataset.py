import copy
import json
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from textenvs.base import Outcome
from textenvs.errors import InputError, ToolError, import_object, real_number, unknown
from textenvs.grading import grade
from textenvs.rng import Rng, stable_hash
from textenvs.spaces import MAX_OBSERVATION
from textenvs.tables import cell, read_rows
from textenvs.tasks.verifiable import ANSWER_FORMAT, VerifiableTask

RewardFunction = Callable[[str, Mapping[str, Any]], float | Mapping[str, float]]

_MAX_QUESTION = MAX_OBSERVATION - len(ANSWER_FORMAT) - 1
_EXAMPLES = [{"question": f"How many days are in {weeks} weeks?", "answer": 7 * weeks} for weeks in range(2, 202)]


class Dataset(VerifiableTask[int]):
    """Answer the user's own questions.

    ## Description
    Each row of `data` is a problem. An answer that ends in GSM8K's `#### value` line is that value.
    Without `data` the task holds a few example questions, which the commands refuse to train or score on.

    ## Spaces
    The observation is the question and a line on the answer's format; with `reward_fn`, the question as written.
    The action is any reply.

    ## Rewards
    `accuracy` (1): the answer is right. With `reward_fn`, its float (as the part `reward`) or its dict of parts.

    ## Episode end
    After one reply.

    ## Arguments
    `data`: a JSON Lines file or a list of dicts. `question_key` ("question"), `answer_key` ("answer"): the columns.
    `reward_fn(reply, row)`: a function or its `module:name`; it sees every column, and needs no answer column.
    `success_at` (1): the sum of `reward_fn`'s unweighted parts that counts as success.
    `extract` ("strict"): or "last_number".
    """

    def __init__(
        self,
        data: str | Path | Iterable[Mapping[str, Any]] | None = None,
        question_key: str = "question",
        answer_key: str = "answer",
        reward_fn: RewardFunction | str | None = None,
        success_at: float = 1.0,
        **common: Any,
    ) -> None:
        self.reward_fn = import_object(reward_fn) if isinstance(reward_fn, str) else reward_fn
        if self.reward_fn is not None:
            if not callable(self.reward_fn):
                raise InputError(f"reward_fn must be a function of (reply, row), not {reward_fn!r}.")
            self.default_weights = {}  # type: ignore[misc]  # the function names its own parts
        super().__init__(**common)
        self.success_at = real_number("success_at", success_at)
        if data is None:
            self.missing_input = "Dataset needs your questions: pass data=FILE (--env-arg data=FILE)."
        self._records: list[Mapping[str, Any]] = []
        self._questions: list[str] = []
        self._golds: list[str] = []
        for place, row in read_rows(_EXAMPLES if data is None else data):
            self._records.append(row)
            self._questions.append(cell(place, row, question_key, "question_key"))
            if len(self._questions[-1]) > _MAX_QUESTION:
                raise InputError(f"{place}: the question is longer than {_MAX_QUESTION:,} characters.")
            self._golds.append(self._read_gold(place, row, answer_key))

    def _read_gold(self, place: str, row: Mapping[str, Any], answer_key: str) -> str:
        try:
            gold = cell(place, row, answer_key, "answer_key").rpartition("####")[2].strip()
            if not grade(f"<answer>{gold}</answer>", gold):
                raise InputError(f"{place}: no reply could match the answer {gold!r:.60}.")
        except InputError:
            if self.reward_fn is None:
                raise
            return ""
        return gold

    def all_rows(self) -> Sequence[int]:
        return range(len(self._records))

    def data_fingerprint(self) -> str:
        graded = self._golds if self.reward_fn is None else self._records
        return f"{stable_hash(json.dumps([self._questions, graded], default=str)):016x}"

    def content(self, state: int) -> str:
        return " ".join(self._questions[state].casefold().split())

    def prompt(self, state: int) -> str:
        return self._questions[state] if self.reward_fn else f"{self._questions[state]}\n{ANSWER_FORMAT}"

    def gold(self, state: int) -> str:
        return self._golds[state]

    def expert(self, state: int) -> str:
        if not self._golds[state]:
            raise InputError("This data has no answer column, so there is no expert.")
        return super().expert(state)

    def novice(self, state: int, rng: Rng) -> str:
        # Another row's answer would carry held-out answers into the warm start.
        return f"<answer>{rng.below(1_000)}</answer>"

    def advance(self, state: int, action: str, rng: Rng) -> Outcome:
        if self.reward_fn is None:
            return super().advance(state, action, rng)
        try:
            result = self.reward_fn(action, copy.deepcopy(self._records[state]))
        except Exception as error:
            raise ToolError(f"reward_fn raised {error!r} on row {state + 1}.") from error
        parts: dict[str, Any] = dict(result) if isinstance(result, Mapping) else {"reward": result}
        for part, value in parts.items():
            value = value.item() if getattr(value, "shape", None) == () else value  # NumPy and torch scalars
            if not isinstance(value, numbers.Real) or not math.isfinite(value):
                raise ToolError(f"reward_fn must give finite numbers, but gave {value!r:.60} on row {state + 1}.")
            parts[part] = float(value)
        for part in self.reward_weights.keys() - parts.keys():
            raise unknown("reward part", part, parts)
        return Outcome(state, "Scored.", parts, True, math.fsum(parts.values()) >= self.success_at)
