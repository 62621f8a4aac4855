"""The one update loop: rollout, credit, loss, update. An agent is a subclass that picks a credit rule and a loss."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from textenvs.errors import InputError, whole_number
from textenvs.evaluation import row_hashes
from textenvs.registry import EnvSource
from textenvs.rng import Rng
from textenvs_agents import DEFAULT_TURNS, checkpoint, losses, models, training
from textenvs_agents.credit import Group
from textenvs_agents.engine.network import Network
from textenvs_agents.engine.optimiser import Optimiser
from textenvs_agents.engine.paths import fitting_memory
from textenvs_agents.reward_model import RewardModel
from textenvs_agents.rollout import Batch, Rollouts
from textenvs_agents.settings import Settings
from textenvs_agents.task import Task
from textenvs_agents.tiny import preset, tiny_model
from textenvs_agents.trajectory import Trajectory, per_trajectory
from textenvs_agents.warm_start import demonstration, imitate, novice_episodes

_WARM_START_BATCH = 8
_WARM_START_RATE = 1e-4


@dataclass
class Progress:
    """All that training changes, other than tensors."""

    kl_coef: float
    steps: int = 0
    turns: int = 0
    steps_without_signal: int = 0
    extra: dict[str, float] = field(default_factory=dict)  # for an agent's own running values


class Agent(ABC):
    """Trains `model` ("tiny", a hub name or a folder) on `env` (an id, a factory or an environment)."""

    name: ClassVar[str] = ""
    settings_type: ClassVar[type[Settings]] = Settings
    tiny_preset: ClassVar[Mapping[str, Any]] = {}
    # A token's weight in the loss: 1 / (episodes * its episode's tokens), 1 / all tokens, or 1 / episodes.
    averaging: ClassVar[Literal["sequence", "token", "sum"]] = "sequence"
    kl_in_loss: ClassVar[bool] = True

    def __init__(
        self,
        env: EnvSource,
        model: str | os.PathLike[str] = models.TINY,
        seed: int = 0,
        env_args: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        self.seed = whole_number("seed", seed, 0, 2**53)
        self.task = Task(env, env_args)
        self.model_name = models.locate(model)
        self.settings: Any = self.resolve_settings(self.model_name, settings, self.task)
        self._build(self.model_name, self.settings.warm_start)

    @classmethod
    def resolve_settings(cls, model_name: str, given: Mapping[str, Any], task: Task) -> Settings:
        defaults = {**preset(task.training), **cls.tiny_preset} if models.is_tiny(model_name) else {}
        return cls.settings_type.parse({**defaults, **given})

    def _build(self, source: str, warm_start: int) -> None:
        settings = self.settings
        device, dtype = models.placement(settings)
        reward_model = settings.reward_model and RewardModel(models.locate(settings.reward_model), device, dtype)
        if source == models.TINY:
            source = str(tiny_model(self.task.training, self.seed, settings.system))
        self.tokenizer = models.load_tokenizer(source)
        self.model = models.load_weights(source, dtype if settings.lora_rank else torch.float32)
        self.saved_model = (
            models.add_lora(self.model, settings.lora_rank, self.seed) if settings.lora_rank else self.model
        )
        self.optimiser = Optimiser(self.model.to(device), dtype, settings.learning_rate, settings.max_grad_norm)
        self.policy = replace(
            models.greedy_policy(self.model, self.tokenizer, settings), trained_rows=row_hashes(self.task.training)
        )
        self.actor = self.policy.sampler.network
        self.actor.tuning.checkpointed = settings.gradient_checkpointing
        if warm_start:
            self._teach_format(warm_start)
        # Without a penalty the reference only feeds the log, which isn't worth a second large model.
        cheap = settings.lora_rank or models.is_tiny(source)
        self.reference: Network | None = self.actor.frozen_copy() if settings.kl_coef or cheap else None
        self.rollouts = Rollouts(self.task.training, self.policy, settings, self.seed, reward_model or None)
        self.progress = Progress(settings.kl_coef)
        self.folder: Path | None = None
        self.updating = False  # True while the weights are part of the way through a step
        self.setup()

    def _teach_format(self, steps: int) -> None:
        episodes = novice_episodes(self.task.training, steps * _WARM_START_BATCH, self.seed)
        chat, longest = self.policy.format, self.policy.sampler.max_context
        examples = [demonstration(episode, chat, longest, format_only=True) for episode in episodes]
        self.optimiser.restart(_WARM_START_RATE)
        imitate(self.actor, self.optimiser, examples, steps, _WARM_START_BATCH)
        self.optimiser.restart(self.settings.learning_rate)

    # What an agent defines

    def setup(self) -> None:  # noqa: B027
        """Make what the agent needs beside the actor."""

    def optimisers(self) -> dict[str, Optimiser]:
        return {"actor": self.optimiser}

    def credit(self, group: Group) -> Sequence[np.ndarray]:
        """Return, for each trajectory of one problem, an advantage for each of its sampled tokens."""
        raise NotImplementedError(f"{type(self).__name__} must define credit(group) or advantages(batch).")

    def advantages(self, batch: Batch) -> Sequence[np.ndarray]:
        """Like `credit`, for rules that look across problems."""
        return [advantages for group in batch.groups for advantages in self.credit(group)]

    @abstractmethod
    def loss(self, log_probs: Tensor, tokens: losses.Tokens) -> Tensor:
        """Return each token's loss, which must be flat where the advantage is 0. KL and entropy terms are added."""

    def update(self, trajectories: Sequence[Trajectory], advantages: Sequence[np.ndarray]) -> dict[str, float]:
        """Take one optimiser step."""
        metrics = fitting_memory(self.policy.sampler, self.optimiser, lambda: self.backward(trajectories, advantages))
        return metrics | {"grad_norm": self.optimiser.step()}

    # The loop

    def backward(self, trajectories: Sequence[Trajectory], advantages: Sequence[np.ndarray]) -> dict[str, float]:
        """Add the loss's gradient. Weights come from the whole minibatch, so no split of it changes the sum."""
        settings, lengths = self.settings, np.array([len(advantage) for advantage in advantages])
        divisors = {"sequence": lengths, "token": lengths.mean(), "sum": 1}[self.averaging] * np.full(
            len(lengths), len(lengths)
        )
        kl_coef = self.progress.kl_coef if self.kl_in_loss else 0.0
        kept = [n for n, advantage in enumerate(advantages) if kl_coef or settings.entropy_coef or advantage.any()]
        if not kept:
            return {"clip_fraction": 0.0}
        weights = self.flat([np.repeat(1 / divisors[kept], lengths[kept])])
        old = self.flat([trajectories[n].log_probs for n in kept])
        reference = self.flat([trajectories[n].reference_log_probs for n in kept]) if kl_coef else old * torch.nan
        tokens = losses.Tokens(old, reference, self.flat([advantages[n] for n in kept]))

        def weighted_loss(log_probs: Tensor, entropy: Tensor, at: slice) -> Tensor:
            part = losses.Tokens(*(column[at] for column in tokens))
            loss = self.loss(log_probs, part) - settings.entropy_coef * entropy
            if kl_coef:
                loss = loss + kl_coef * losses.k3(log_probs, part.reference_log_probs)
            return (loss * weights[at]).sum()

        log_probs = self.actor.backward([trajectories[n].query() for n in kept], settings.temperature, weighted_loss)
        clipped = losses.is_clipped(log_probs, old, tokens.advantages, getattr(settings, "clip", torch.inf))
        return {"clip_fraction": int(clipped.sum()) / int(lengths.sum())}

    def flat(self, arrays: Sequence[Any]) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays, dtype=np.float32)).to(self.actor.device)

    def _measure_kl(self, batch: Batch) -> float | None:
        """Record the reference's log-probs: of every trajectory if they are penalised, else of a few for the log."""
        if self.reference is None:
            return None
        measured = batch.trajectories if self.progress.kl_coef else batch.trajectories[::16]
        scores = self.reference.log_probs([t.query() for t in measured], self.settings.temperature).cpu().numpy()
        for trajectory, own in zip(measured, per_trajectory(scores, [len(t.log_probs) for t in measured]), strict=True):
            trajectory.reference_log_probs = own
        return float((np.concatenate([trajectory.log_probs for trajectory in measured]) - scores).mean())

    def _checked_advantages(self, batch: Batch) -> list[np.ndarray]:
        advantages = [np.asarray(advantage, dtype=np.float64) for advantage in self.advantages(batch)]
        if [advantage.shape for advantage in advantages] != [(len(t.log_probs),) for t in batch.trajectories]:
            raise InputError(f"{type(self).__name__}'s credit rule must give one advantage for each sampled token.")
        return advantages

    def step(self) -> dict[str, Any]:
        """Collect one batch, learn from it, and return the step's metrics."""
        started, progress = time.perf_counter(), self.progress
        self.batch = batch = self.rollouts.collect(progress.steps)
        trajectories, kl = batch.trajectories, self._measure_kl(batch)

        self.updating = True
        advantages = self._checked_advantages(batch)
        numbers = per_trajectory(np.arange(len(trajectories)), [len(group) for group in batch.groups])
        parts, updates = min(getattr(self.settings, "minibatches", 1), len(numbers)), []
        for epoch in range(getattr(self.settings, "epochs", 1)):
            order = Rng("order", self.seed, progress.steps, epoch).shuffled(numbers) if parts > 1 else numbers
            for part in range(parts):
                chosen = np.concatenate(order[part::parts]).tolist()
                updates.append(self.update([trajectories[n] for n in chosen], [advantages[n] for n in chosen]))
        self.policy.sampler.forget()
        has_signal = batch.metrics["success"] > 0 or len({trajectory.total_reward for trajectory in trajectories}) > 1
        progress.steps_without_signal = 0 if has_signal else progress.steps_without_signal + 1
        progress.kl_coef *= 0.5 ** (1 / (self.settings.kl_half_life or np.inf))
        progress.steps += 1
        progress.turns += sum(len(trajectory.spans) for trajectory in trajectories)
        self.updating = False

        seconds = time.perf_counter() - started
        metrics = {"step": progress.steps, "turns": progress.turns, **batch.metrics, "kl": kl}
        metrics |= {name: sum(update[name] for update in updates) / len(updates) for name in updates[0]}
        return metrics | {"seconds": seconds, "tokens_per_second": sum(map(len, advantages)) / seconds}

    def learn(
        self,
        turns: int = DEFAULT_TURNS,
        *,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
        max_hours: float | None = None,
        callback: Callable[[dict[str, Any]], bool | None] | None = None,
    ) -> Self:
        """Train for `turns` more replies. `callback(metrics)` runs after each step, and stops training with False.

        With `out`, the folder gets logs, checkpoints, the scores before and after, and the model. With `resume`,
        training first takes up that folder's last checkpoint, and the turns that it had made count towards `turns`.
        """
        training.learn(self, turns, None if out is None else Path(out), resume, max_hours, callback)
        return self

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `load` continues from, and that `AutoModelForCausalLM.from_pretrained` reads."""
        checkpoint.save_over(self, Path(folder))

    @classmethod
    def load(cls, folder: str | os.PathLike[str], env: EnvSource | None = None, **settings: Any) -> Self:
        """Open a saved agent. Give `env` if it was made by code that the folder can't name, or to train on another."""
        path, record = checkpoint.read(folder)
        if cls.name and record["agent"] != cls.label():
            raise InputError(f"{folder} holds a {record['agent']} agent. To start from its weights, pass it as model=.")
        agent = object.__new__(cls)
        agent.seed, agent.model_name = record["seed"], record["model"]
        agent.task = Task.from_record(record["task"]) if env is None else Task(env, None)
        agent.settings = cls.settings_type.parse(record["settings"] | {"device": "auto"} | settings)
        agent._build(record["base_model"] or str(path), warm_start=0)
        checkpoint.restore(agent, path)
        agent.folder = path
        return agent

    @classmethod
    def label(cls) -> str:
        return vars(cls).get("name") or f"{cls.__module__}:{cls.__qualname__}"
