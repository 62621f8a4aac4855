"""Losses: pure functions that give one value for each sampled token."""

from typing import NamedTuple

import torch
from torch import Tensor


class Tokens(NamedTuple):
    """What is known of the sampled tokens before an update. `reference_log_probs` is NaN where no loss needs it."""

    old_log_probs: Tensor
    reference_log_probs: Tensor
    advantages: Tensor


def policy_gradient(log_probs: Tensor, advantages: Tensor) -> Tensor:
    return -log_probs * advantages


def clipped_surrogate(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's objective (Schulman et al., 2017), negated."""
    ratio = (log_probs - old_log_probs).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def is_clipped(log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float) -> Tensor:
    return ((log_probs - old_log_probs).expm1() * advantages.sign()) > clip


def k3(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """An estimate of the KL divergence from the reference that is never negative."""
    gap = log_probs - reference_log_probs
    return (-gap).expm1() + gap


def clipped_value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip: float) -> Tensor:
    near = old_values + (values - old_values).clamp(-clip, clip)
    return 0.5 * torch.maximum((values - returns).square(), (near - returns).square())
