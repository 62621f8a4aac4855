"""GRPO with credit for each turn, against the turns that began in the same state."""

from collections.abc import Sequence

import numpy as np

from textenvs_agents import credit
from textenvs_agents.algorithms.grpo import GRPO, GRPOSettings
from textenvs_agents.settings import NonNegative, Share


class TurnGRPOSettings(GRPOSettings):
    gamma: Share = 0.95
    turn_weight: NonNegative = 1.0


class TurnGRPO(GRPO):
    """The episode's advantage plus `turn_weight` times the turn's."""

    name = "turn-grpo"
    settings_type = TurnGRPOSettings

    def credit(self, group: credit.Group) -> Sequence[np.ndarray]:
        pairs = zip(credit.outcome_advantages(group), credit.turn_advantages(group, self.settings.gamma), strict=True)
        return [episode + self.settings.turn_weight * turn for episode, turn in pairs]
