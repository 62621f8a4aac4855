"""Weights laid out once for oneDNN. A CPU's product lays them out on every call, which doubles a decode step."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

_FEWEST_WEIGHTS = 2**14
_USUAL_ROWS = 32


def _product(weight: Tensor, bias: Tensor | None, hidden: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(hidden, weight, bias, "none", [], "")


def _served(weight: Tensor) -> bool:
    if weight.device.type != "cpu" or weight.numel() < _FEWEST_WEIGHTS or not torch.backends.mkldnn.is_available():
        return False
    return weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


class PrepackedLinears:
    """Holds a second copy of a network's linear weights, unless it would take more than `memory` bytes."""

    def __init__(self, network: nn.Module, memory: float) -> None:
        found = [module for module in network.modules() if type(module) is nn.Linear and _served(module.weight)]
        self._linears = found if sum(linear.weight.nbytes for linear in found) <= memory else []
        self.forget()

    def forget(self) -> None:
        self._forwards: list[partial] = []

    @contextmanager
    def in_place(self) -> Iterator[None]:
        pack = torch.ops.mkldnn._reorder_linear_weight if self._linears else None
        self._forwards = self._forwards or [
            partial(_product, pack(linear.weight, _USUAL_ROWS), linear.bias) for linear in self._linears if pack
        ]
        try:
            for linear, forward in zip(self._linears, self._forwards, strict=True):
                vars(linear)["forward"] = forward
            yield
        finally:
            for linear in self._linears:
                vars(linear).pop("forward", None)
