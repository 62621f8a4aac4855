"""The keys and values of live episodes, one row each, kept across turns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from textenvs_agents.engine.attention import PaddedQueries, Plan, as_index, attention_dtype, ranges


class LayerShape(NamedTuple):
    query_heads: int
    key_heads: int
    key_width: int
    value_width: int


class _KernelPlan(NamedTuple):
    rows: Tensor
    positions: Tensor
    tiles: Tensor
    prompts: Tensor
    layers: Sequence[tuple[Tensor, Tensor]]
    decoding: bool  # the compiler then tunes decoding and prefill apart
    compilable: bool = True

    def at_layer(self, layer: int) -> Plan:
        return self._replace(layers=(self.layers[layer],))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, options: dict[str, Any]) -> Tensor:
        keys, values = _store(self.layers[0], self.rows, self.positions, key, value)
        tiles = self.tiles[: len(query) + 1] if self.decoding else self.tiles  # a no-op that makes it branch
        return torch.ops.textenvs.cached_attention(
            query, keys, values, self.rows, self.positions, tiles, self.prompts, scale
        )


class _PaddedPlan(NamedTuple):
    rows: Tensor
    positions: Tensor
    queries: PaddedQueries
    attended: slice | Tensor
    layers: Sequence[tuple[Tensor, Tensor]]
    compilable: bool = False

    def at_layer(self, layer: int) -> Plan:
        return self._replace(layers=(self.layers[layer],))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, options: dict[str, Any]) -> Tensor:
        stored = _store(self.layers[0], self.rows, self.positions, key, value)
        keys, values = (tensor[:, :, : self.queries.key_count][self.attended] for tensor in stored)
        return self.queries.attend(query, keys, values, scale)


def _store(layer: tuple[Tensor, Tensor], rows: Tensor, positions: Tensor, key: Tensor, value: Tensor) -> tuple:
    keys, values = layer
    keys[rows, :, positions] = key.to(keys.dtype)
    values[rows, :, positions] = value.to(values.dtype)
    return layer


class Cache:
    """Each layer's keys and values are [rows, heads, capacity, width]."""

    def __init__(self, shapes: Sequence[LayerShape], rows: int, capacity: int, like: Tensor, kernel: bool) -> None:
        self.rows, self.capacity, self.device = rows, capacity, like.device
        like = like.new_empty(0, dtype=attention_dtype(like))
        self.layers = [
            (like.new_zeros(rows, heads, capacity, key_width), like.new_zeros(rows, heads, capacity, value_width))
            for _, heads, key_width, value_width in shapes
        ]
        self._prompts = torch.zeros(rows, 2, dtype=torch.int64, device=self.device)
        self._tile_tokens = 0
        if kernel:
            from textenvs_agents.engine.cache_kernel import TILE_QUERIES  # Triton comes only with CUDA builds

            self._tile_tokens = max(1, TILE_QUERIES // max(shape.query_heads // shape.key_heads for shape in shapes))

    def inherit(self, smaller: "Cache") -> None:
        rows, capacity = min(self.rows, smaller.rows), min(self.capacity, smaller.capacity)
        self._prompts[:rows] = smaller._prompts[:rows]
        for new_pair, old_pair in zip(self.layers, smaller.layers, strict=True):
            for new, old in zip(new_pair, old_pair, strict=True):
                new[:rows, :, :capacity] = old[:rows, :, :capacity]

    def assign_prompts(self, rows: slice, owners: Sequence[int], lengths: Sequence[int]) -> None:
        """Note that each row starts with the same `length` tokens as its owner's row."""
        self._prompts[rows] = as_index(np.stack([owners, lengths], 1), self.device)

    def copy_prompts(self, rows: slice, length: int) -> None:
        for pair in self.layers:
            for tensor in pair:
                tensor[rows, :, :length] = tensor[:, :, :length].index_select(0, self._prompts[rows, 0])

    def extension(self, rows: np.ndarray, seen: np.ndarray, lengths: np.ndarray) -> tuple[Tensor, Plan]:
        """Plan to add `lengths[i]` tokens after the first `seen[i]` of `rows[i]`. Returns their positions too."""
        token_rows = as_index(np.repeat(rows, lengths), self.device)
        positions = as_index(ranges(seen, lengths), self.device)
        if self._tile_tokens:
            offsets = ranges(np.zeros_like(lengths), lengths)
            tiles = as_index(np.r_[np.flatnonzero(offsets % self._tile_tokens == 0), len(offsets)], self.device)
            return positions, _KernelPlan(token_rows, positions, tiles, self._prompts, self.layers, False)
        runs = np.stack([lengths.cumsum() - lengths, lengths, seen])
        span = int(rows[-1]) + 1
        attended: slice | Tensor
        if span <= 2 * len(rows) and (np.diff(rows) > 0).all():  # reading idle rows costs less than copying live ones
            spread = np.zeros((3, span), dtype=np.int64)
            spread[:, rows] = runs
            runs, attended = spread, slice(0, span)
        else:
            attended = as_index(rows, self.device)
        queries = PaddedQueries(runs[0], runs[1], runs[2], self.device)
        return positions, _PaddedPlan(token_rows, positions, queries, attended, self.layers)

    def decode_step(self, rows: Tensor, positions: Tensor) -> Plan:
        """Plan to add one token to each row. With the kernel, this never waits for the device."""
        if self._tile_tokens:
            tiles = torch.arange(len(rows) + 1, device=self.device)
            return _KernelPlan(rows, positions, tiles, self._prompts, self.layers, True)
        return self.extension(rows.cpu().numpy(), positions.cpu().numpy(), np.ones(len(rows), dtype=np.int64))[1]
