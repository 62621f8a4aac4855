"""Attention over packed tokens, plugged into stock `transformers` models.

The fast path runs a batch as one row of tokens with no padding. Only attention mixes tokens, so only it needs to know
which belong together: that is the `plan` keyword. Without a plan the model behaves as it does under "sdpa".
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

IMPLEMENTATION = "textenvs"
_SMALL_SCORES = 2**19
_FEWEST_FOR_SOFTMAX = 16  # torch's softmax is slow on rows shorter than a vector register
Integers = Sequence[int] | np.ndarray


class Plan(Protocol):
    """Queries, keys and values are [tokens, heads, width]."""

    @property
    def compilable(self) -> bool: ...

    def at_layer(self, layer: int) -> "Plan": ...

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, options: dict[str, Any]) -> Tensor: ...


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, plan: Plan | None = None, **options: Any
) -> tuple[Tensor, Any]:
    if plan is None:
        return AttentionInterface()["sdpa"](module, query, key, value, mask, **options)
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    query, key, value = query[0].transpose(0, 1), key[0].transpose(0, 1), value[0].transpose(0, 1)
    return plan.attend(query, key, value, scale, options)[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, AttentionMaskInterface()["sdpa"])


def as_index(values: Integers, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, dtype=np.int64)).to(device, non_blocking=True)


def ranges(starts: Integers, lengths: Integers) -> np.ndarray:
    """Return range(start, start + length) for each pair, joined."""
    ends = np.cumsum(lengths)
    return np.arange(ends[-1]) + np.repeat(np.asarray(starts) - ends + lengths, lengths)


def attention_dtype(like: Tensor) -> torch.dtype:
    """A CPU's bf16 attention is slower than its fp32."""
    return torch.float32 if like.device.type == "cpu" else like.dtype


def _mix(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    if queries.device.type == "cpu" and queries.shape[1] * mask.numel() <= _SMALL_SCORES:
        scores = (queries * scale) @ keys.mT + mask  # up to 3x as fast as the fused kernel on short rows
        if scores.shape[-1] >= _FEWEST_FOR_SOFTMAX:
            return scores.softmax(-1) @ values
        weights = (scores - scores.detach().amax(-1, keepdim=True)).exp()
        return weights @ values / weights.sum(-1, keepdim=True)
    # cuDNN would build a new graph for every shape.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return scaled_dot_product_attention(queries, keys, values, mask, scale=scale)


class PaddedQueries:
    """Lays runs of packed queries out as rows, for PyTorch's batched attention.

    Row `r` has `lengths[r]` queries from `starts[r]` on. They see its first `seen[r]` keys, and then each other.
    """

    def __init__(self, starts: np.ndarray, lengths: np.ndarray, seen: np.ndarray, device: torch.device) -> None:
        self.rows, self.width = len(starts), int(lengths.max())
        self.key_count = int((seen + lengths).max())
        # A padding slot repeats a real query, so that no row of the softmax is empty.
        offsets = np.minimum(np.arange(self.width), np.maximum(lengths - 1, 0)[:, None])
        self._gather = as_index((starts[:, None] + offsets).ravel(), device)
        self._real = as_index(ranges(np.arange(self.rows) * self.width, lengths), device)
        self._last_visible = as_index(seen[:, None] + offsets, device)
        self._masks: dict[int, Tensor] = {}

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        """Keys and values are [rows, heads, key_count, width]. Returns the real queries' results, packed."""
        heads = keys.shape[1]
        sharing = query.shape[1] // heads
        # Query heads that share a key head become more queries of that head, so keys are never repeated.
        rows = query.index_select(0, self._gather).view(self.rows, self.width, heads, sharing, -1)
        rows = rows.transpose(1, 2).reshape(self.rows, heads, self.width * sharing, -1)
        if sharing not in self._masks:
            last = self._last_visible.repeat_interleave(sharing, 1)[:, None, :, None]
            hidden = torch.arange(self.key_count, device=query.device) > last
            self._masks[sharing] = torch.zeros_like(hidden, dtype=attention_dtype(query)).masked_fill_(
                hidden, -torch.inf
            )
        dtype = attention_dtype(query)
        mixed = _mix(rows.to(dtype), keys.to(dtype), values.to(dtype), self._masks[sharing], scale).to(query.dtype)
        mixed = mixed.unflatten(2, (self.width, sharing)).transpose(1, 2)
        return mixed.reshape(self.rows * self.width, query.shape[1], -1).index_select(0, self._real)
