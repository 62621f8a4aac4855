"""The native vector form of the `-Token` ids."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from textenvs.alphabet import AlphabetMDP
from textenvs.base import Snapshot
from textenvs.errors import InputError, one_of, whole_number


class AlphabetVectorEnv(VectorEnv):
    """Plays the episodes that `SyncVectorEnv` would, but calls the task only where one starts or ends."""

    metadata: dict[str, Any] = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": []}  # noqa: RUF012

    def __init__(self, num_envs: int = 1, **settings: Any) -> None:
        self._view = AlphabetMDP(**settings)
        self._task = self._view.task
        self.num_envs = whole_number("num_envs", num_envs, 1, 2**20)
        self.single_observation_space = self._view.observation_space
        self.single_action_space = self._view.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._starts: dict[int, Snapshot] = {}
        self._ids = np.zeros((num_envs, self._task.problem_length + self._task.reply_limit), dtype=np.int64)
        self._cursor = np.zeros(num_envs, dtype=np.int64)
        self._ended = np.zeros(num_envs, dtype=bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        for option in options or ():
            one_of("reset option", option, ["reset_mask"])
        if np.ndim(seed) == 0:
            seed = [None if seed is None else seed + row for row in range(self.num_envs)]
        if len(seed) != self.num_envs:
            raise InputError(f"Give one seed, or one for each of the {self.num_envs} environments, not {len(seed)}.")
        rows = np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs))).tolist()
        self._start(rows, [seed[row] for row in rows])
        return self._ids.copy(), {}

    def _start(self, rows: list[int], seeds: list[int | None]) -> None:
        task, problems = self._task, []
        for row, seed in zip(rows, seeds, strict=True):
            if seed is None:
                seed = task.next_seed(self._starts[row].seed if row in self._starts else None)
            self._starts[row] = Snapshot(seed, task.first_state(whole_number("seed", seed, 0, 2**128)), 0, False)
            problems += self._view.encode_symbols(task.symbols(self._starts[row].state))
        self._ids[rows] = self._view.end_id + 1
        self._ids[rows, : task.problem_length] = np.reshape(problems, (len(rows), task.problem_length))
        self._cursor[rows] = task.problem_length
        self._ended[rows] = False

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if len(self._starts) < self.num_envs:
            raise gym.error.ResetNeeded("Call reset() first.")
        tokens, end_id = np.asarray(actions), self._view.end_id
        if (
            tokens.shape != (self.num_envs,)
            or tokens.dtype.kind not in "iu"
            or ((tokens < 0) | (tokens > end_id)).any()
        ):
            raise InputError(f"Give {self.num_envs} tokens, each a whole number from 0 to {end_id}.")
        playing = ~self._ended
        restarting = np.flatnonzero(self._ended).tolist()
        self._ids[playing, self._cursor[playing]] = tokens[playing]
        self._cursor += playing
        self._start(restarting, [None] * len(restarting))
        self._ended = playing & ((tokens == end_id) | (self._cursor == self._ids.shape[1]))

        rewards, success = np.zeros(self.num_envs), np.zeros(self.num_envs, dtype=bool)
        parts = {part: np.zeros(self.num_envs) for part in self._task.reward_weights}
        replies = self._ids[self._ended, self._task.problem_length :].tolist()
        for row, reply in zip(np.flatnonzero(self._ended).tolist(), replies, strict=True):
            self._task.restore(self._starts[row])
            _, rewards[row], _, _, result = self._task.step(self._view.decode_reply(reply))
            success[row] = result["success"]
            for part, value in result["rewards"].items():
                parts[part][row] = value

        info: dict[str, Any] = {}
        if playing.any():
            info |= {"rewards": parts | {f"_{part}": playing.copy() for part in parts}, "_rewards": playing}
        if replies:
            info |= {"success": success, "_success": self._ended.copy()}
        return self._ids.copy(), rewards, self._ended.copy(), np.zeros(self.num_envs, dtype=bool), info

    def action_masks(self) -> np.ndarray:
        return np.tile(self._view.action_masks(), (self.num_envs, 1))
