"""Proximal policy optimisation (Schulman et al., 2017), as used on language models (Ziegler et al., 2019)."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from textenvs_agents import credit, losses
from textenvs_agents.agent import Agent
from textenvs_agents.engine.optimiser import Optimiser
from textenvs_agents.engine.paths import fitting_memory
from textenvs_agents.rollout import Batch
from textenvs_agents.settings import ClipSettings, Count, NonNegative, Positive, Share
from textenvs_agents.trajectory import Trajectory, per_trajectory


class PPOSettings(ClipSettings):
    prompts: Count = 128
    epochs: Count = 4
    kl_coef: NonNegative = 0.05
    kl_target: Positive | None = None  # of an episode's summed KL; it makes kl_coef adapt
    gamma: Share = 1.0
    gae_lambda: Share = 0.95
    critic_learning_rate: Positive = 1e-5
    value_clip: Positive = 0.2


class PPO(Agent):
    """Credits each token through a critic. The KL penalty is part of the reward."""

    name = "ppo"
    settings_type = PPOSettings
    tiny_preset: ClassVar[Mapping[str, Any]] = {
        "prompts": 256,
        "epochs": 1,
        "minibatches": 2,
        "critic_learning_rate": 1e-3,
    }
    averaging = "token"
    kl_in_loss = False

    def setup(self) -> None:
        self.critic = self.actor.value_network()
        rate, dtype = self.settings.critic_learning_rate, self.actor.embedding.dtype
        self.critic_optimiser = Optimiser(self.critic, dtype, rate, self.settings.max_grad_norm)

    def optimisers(self) -> dict[str, Optimiser]:
        return super().optimisers() | {"critic": self.critic_optimiser}

    @torch.no_grad()
    def _record_values(self, trajectories: Sequence[Trajectory]) -> None:
        queries = [trajectory.query() for trajectory in trajectories]
        for number, trajectory in enumerate(trajectories):
            if trajectory.truncated:
                queries[number] = queries[number]._replace(
                    positions=[*queries[number].positions, len(trajectory.ids) - 1]
                )
        values = torch.cat([chunk[:, 0] for chunk, _ in self.critic.chunks(queries)]).double().cpu().numpy()
        for trajectory, own in zip(
            trajectories, per_trajectory(values, [len(q.positions) for q in queries]), strict=True
        ):
            trajectory.values, trajectory.final_value = (
                (own[:-1], float(own[-1])) if trajectory.truncated else (own, 0.0)
            )

    def advantages(self, batch: Batch) -> Sequence[np.ndarray]:
        trajectories, settings = batch.trajectories, self.settings
        self._record_values(trajectories)
        self._returns, advantages = {}, []
        for trajectory in trajectories:
            assert trajectory.values is not None
            rewards = credit.token_rewards(trajectory, self.progress.kl_coef)
            own = credit.gae(rewards, trajectory.values, trajectory.final_value, settings.gamma, settings.gae_lambda)
            self._returns[trajectory] = own + trajectory.values
            advantages.append(own)
        if settings.kl_target and self.progress.kl_coef:
            kl = np.mean([sum(t.log_probs) - np.sum(np.asarray(t.reference_log_probs)) for t in trajectories])
            self.progress.kl_coef *= 1 + 0.1 * float(np.clip(kl / settings.kl_target - 1, -0.2, 0.2))
        return per_trajectory(credit.standardised(np.concatenate(advantages)), [len(own) for own in advantages])

    def loss(self, log_probs: Tensor, tokens: losses.Tokens) -> Tensor:
        return losses.clipped_surrogate(log_probs, tokens.old_log_probs, tokens.advantages, self.settings.clip)

    def _critic_backward(self, trajectories: Sequence[Trajectory]) -> dict[str, float]:
        old, returns = self.flat([t.values for t in trajectories]), self.flat([self._returns[t] for t in trajectories])
        total = old.new_zeros(())
        for values, at in self.critic.chunks([trajectory.query() for trajectory in trajectories]):
            errors = losses.clipped_value_loss(values[:, 0].float(), old[at], returns[at], self.settings.value_clip)
            loss = errors.sum() / len(old)
            loss.backward()
            total += loss.detach()
        return {"value_loss": float(total), "kl_coef": self.progress.kl_coef}

    def update(self, trajectories: Sequence[Trajectory], advantages: Sequence[np.ndarray]) -> dict[str, float]:
        # One network at a time, so that only one holds gradients.
        metrics = fitting_memory(
            self.policy.sampler, self.critic_optimiser, lambda: self._critic_backward(trajectories)
        )
        self.critic_optimiser.step()
        return super().update(trajectories, advantages) | metrics
