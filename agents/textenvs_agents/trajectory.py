"""The record of an episode that credit rules and losses work from."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from textenvs_agents.engine.packing import Query
from textenvs_agents.engine.sampler import Context


@dataclass(eq=False, slots=True)
class Trajectory(Context):
    """`ids` is the whole conversation, and `ids[start:end]` for each of `spans` is a reply exactly as sampled.

    `rewards` and `state_keys` have an entry for each turn; `log_probs`, `reference_log_probs` and `values` one for
    each sampled token. `final_value` is the critic's value of the state where a truncated episode stopped, else 0.
    """

    spans: list[tuple[int, int]] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    state_keys: list[Hashable] = field(default_factory=list)
    truncated: bool = False
    reference_log_probs: np.ndarray | None = None
    values: np.ndarray | None = None
    final_value: float = 0.0

    @property
    def total_reward(self) -> float:
        return sum(self.rewards)

    @property
    def turn_lengths(self) -> list[int]:
        return [end - start for start, end in self.spans]

    @property
    def sampled(self) -> int:
        return sum(self.turn_lengths)

    def query(self) -> Query:
        """Ask for the positions at which the sampled tokens were chosen."""
        positions = [position for start, end in self.spans for position in range(start - 1, end - 1)]
        return Query(self.ids, self.spans[0][0], positions)


def per_trajectory(flat: np.ndarray, lengths: Sequence[int]) -> list[np.ndarray]:
    ends = np.cumsum(lengths).tolist()
    return [flat[end - length : end] for end, length in zip(ends, lengths, strict=True)]
