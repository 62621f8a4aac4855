"""An algorithm of your own: textenvs bench --agent examples.own_agent:Ranked --suite quick --out runs/ranked"""

import numpy as np
from scipy.stats import rankdata

from textenvs_agents import GRPO


class Ranked(GRPO):
    """Credits an episode by its rank in the group, so that one huge reward can't drown the others."""

    def credit(self, group):  # the trajectories of one problem -> an advantage for each sampled token
        ranks = rankdata([trajectory.total_reward for trajectory in group])
        advantages = (ranks - ranks.mean()) / (len(group) / 4)
        return [np.full(trajectory.sampled, own) for trajectory, own in zip(group, advantages, strict=True)]
