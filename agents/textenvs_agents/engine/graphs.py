"""Replaying a function as a CUDA graph, which takes Python and kernel launches out of the decode step."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor


def graph_batch_size(rows: int) -> int:
    """Round up to one of a few sizes, so that few graphs are captured as rows finish."""
    return max(16, 1 << (rows - 1).bit_length()) if rows <= 128 else -(-rows // 64) * 64


class Graph:
    """`function` of tensors with these shapes. Each call overwrites the outputs of the last."""

    def __init__(self, function: Callable[..., tuple[Tensor, ...]], inputs: tuple[Tensor, ...], pool: object) -> None:
        self._inputs = [tensor.clone() for tensor in inputs]
        function(*self._inputs)  # compiles kernels and allocates workspaces, which a capture can't do
        previous = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):  # torch says that this mode is a prototype
            torch.cuda.set_sync_debug_mode("error")  # a model that waits for the host must fail here, not in a capture
            try:
                function(*self._inputs)
            finally:
                torch.cuda.set_sync_debug_mode(previous)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, pool=pool, capture_error_mode="thread_local"):  # type: ignore[arg-type]
            self._outputs = function(*self._inputs)

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        for static, tensor in zip(self._inputs, inputs, strict=True):
            static.copy_(tensor)
        self._graph.replay()
        return self._outputs
