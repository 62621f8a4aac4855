"""Collecting a step's trajectories."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean

import gymnasium as gym

from textenvs.episodes import Episode, Episodes
from textenvs.errors import InputError
from textenvs.registry import task_of
from textenvs.rng import Rng
from textenvs_agents.policy import LanguagePolicy
from textenvs_agents.reward_model import RewardModel
from textenvs_agents.settings import Settings
from textenvs_agents.trajectory import Trajectory


@dataclass
class Batch:
    """`groups` leaves out the episodes that a broken tool lost, and those whose prompt left no room to reply."""

    groups: list[list[Trajectory]]
    episodes: list[Episode]
    metrics: dict[str, float]

    @property
    def trajectories(self) -> list[Trajectory]:
        return [trajectory for group in self.groups for trajectory in group]


@lru_cache(maxsize=2)
def _row_order(seed: int, epoch: int, rows: int) -> list[int]:
    return Rng("rows", seed, epoch).shuffled(range(rows))


class Rollouts:
    """All chance in a step comes from the seed and the step's number, so a resumed run needs no RNG state."""

    def __init__(
        self, env: gym.Env, policy: LanguagePolicy, settings: Settings, seed: int, reward_model: RewardModel | None
    ) -> None:
        self.runner = Episodes(env, settings.prompts, settings.group_size, state_keys=True)
        self._policy = replace(policy, temperature=settings.temperature)
        self._seed, self._reward_model = seed, reward_model

    def _indices(self, step: int) -> list[int] | None:
        rows, count = task_of(self.runner.env).rows, self.runner.problems
        if rows is None:
            return None
        draws = [divmod(draw, len(rows)) for draw in range(step * count, (step + 1) * count)]
        return [_row_order(self._seed, epoch, len(rows))[place] for epoch, place in draws]

    def collect(self, step: int) -> Batch:
        rng = Rng("rollout", self._seed, step)
        self._policy.rng.manual_seed(rng.seed())
        played = self.runner.run(self._policy, rng.seed(), self._indices(step))
        scored = [episode for episode in played if episode.error is None]
        episodes = [episode for episode in scored if episode.actions]
        if not episodes:
            raise InputError(f"No prompt of this step fits in max_context, {self._policy.sampler.max_context} tokens.")
        trajectories = [self._policy.trajectory(episode) for episode in episodes]

        parts: dict[str, float] = defaultdict(float)
        for episode in episodes:
            for info in episode.infos:
                for part, value in info.get("rewards", {}).items():
                    parts[part] += value
        if self._reward_model:
            for trajectory, score in zip(trajectories, self._reward_model.score(episodes), strict=True):
                trajectory.rewards[-1] += score
                parts["reward_model"] += score
        groups = defaultdict(list)
        for episode, trajectory in zip(episodes, trajectories, strict=True):
            groups[episode.group].append(trajectory)

        turns, tokens = sum(len(t.spans) for t in trajectories), sum(len(t.log_probs) for t in trajectories)
        metrics = {
            "reward": fmean(trajectory.total_reward for trajectory in trajectories),
            **{f"reward/{part}": total / len(episodes) for part, total in parts.items()},
            "success": fmean(episode.success for episode in scored),
            "entropy": -sum(sum(trajectory.log_probs) for trajectory in trajectories) / tokens,
            "reply_length": tokens / turns,
            "cut": sum(episode.truncated for episode in scored),
            "dropped": len(played) - len(scored),
        }
        return Batch(list(groups.values()), episodes, metrics)
