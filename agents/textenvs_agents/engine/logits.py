"""What is computed from logits. These are plain tensor functions, which `torch.compile` fuses on a GPU."""

import torch
from torch import Tensor
from torch.nn.functional import pad

_ONE_BLOCK = 2_048
_BLOCK = 256


def _invert(weights: Tensor, uniform: Tensor) -> Tensor:
    cumulative = weights.cumsum(-1)
    return (cumulative < (uniform * cumulative[:, -1])[:, None]).sum(-1)


def sample(logits: Tensor, noise: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """Return a token for each row, and its log-prob. `noise` is [rows, 2], in (0, 1]. Temperature 0 is greedy.

    A large vocabulary is sampled as a block and then a token in it, which reads the logits once and scans few.
    """
    scaled = logits.float() / (temperature or 1.0)
    if temperature == 0:
        tokens, normaliser = scaled.argmax(-1), scaled.logsumexp(-1)
    elif scaled.shape[-1] <= _ONE_BLOCK:
        tokens, normaliser = _invert(scaled.softmax(-1), noise[:, 0]), scaled.logsumexp(-1)
    else:
        blocks = pad(scaled, (0, -scaled.shape[-1] % _BLOCK), value=-torch.inf).unflatten(-1, (-1, _BLOCK))
        masses = blocks.logsumexp(-1)
        block = _invert(masses.softmax(-1), noise[:, 0])
        inside = blocks.gather(1, block[:, None, None].expand(-1, 1, _BLOCK))[:, 0]
        tokens = (block * _BLOCK + _invert(inside.softmax(-1), noise[:, 1])).clamp(max=scaled.shape[-1] - 1)
        normaliser = masses.logsumexp(-1)
    return tokens, scaled.gather(1, tokens[:, None])[:, 0] - normaliser


def token_statistics(logits: Tensor, tokens: Tensor, temperature: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return each token's log-prob, each row's entropy, and the normaliser that `logit_gradient` needs."""
    scaled = logits.float() / temperature
    peak = scaled.amax(-1)
    shifted = scaled - peak[:, None]
    weights = shifted.exp()
    total = weights.sum(-1)
    entropy = total.log() - (weights * shifted).sum(-1) / total
    normaliser = peak + total.log()
    return scaled.gather(1, tokens[:, None])[:, 0] - normaliser, entropy, normaliser


def logit_gradient(
    logits: Tensor,
    tokens: Tensor,
    temperature: float,
    entropy: Tensor,
    normaliser: Tensor,
    by_log_prob: Tensor,
    by_entropy: Tensor,
) -> Tensor:
    """Return the loss's gradient by the logits, given its gradients by each log-prob and entropy."""
    log_probs = logits.float() / temperature - normaliser[:, None]
    spread = log_probs.exp() * ((by_log_prob + by_entropy * entropy)[:, None] + by_entropy[:, None] * log_probs)
    chosen = torch.arange(logits.shape[-1], device=logits.device) == tokens[:, None]
    return ((chosen * by_log_prob[:, None] - spread) / temperature).to(logits.dtype)
