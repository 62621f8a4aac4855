"""A model's outputs at chosen positions, and their gradients, in micro-batches."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer

from textenvs_agents.engine.attention import Plan, as_index
from textenvs_agents.engine.cache import LayerShape
from textenvs_agents.engine.compiler import Tuning, run_layer
from textenvs_agents.engine.flash import flash_serves
from textenvs_agents.engine.logits import logit_gradient, token_statistics
from textenvs_agents.engine.packing import Query, micro_batches, pack

_LOGITS_AT_ONCE = {"cpu": 2**24, "eager": 2**27, "fused": 2**30}
_CPU_CACHE_LOGITS = 2**18  # keeps the temporaries of a softmax in the processor's cache


def instrument(model: nn.Module, tuning: Tuning) -> int:
    """Route each decoder layer through `run_layer`, and return how many there are."""
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    for number, layer in enumerate(layers):
        layer.forward = partial(run_layer, layer, number, tuning)
    return len(layers)


class Network(nn.Module):
    """`head(body(ids))`. With `shapes`, the body runs packed; without, it runs as the stock model, padded."""

    def __init__(self, body: Any, head: nn.Module, tuning: Tuning, shapes: Sequence[LayerShape] = ()) -> None:
        super().__init__()
        self.body: Any = body
        self.head, self.tuning, self.shapes = head, tuning, shapes
        self._embed = body.get_input_embeddings()
        self.device: torch.device = body.device
        self.vocabulary: int = self._embed.weight.shape[0]
        self._no_mask = torch.zeros(1, 1, 1, 1, device=self.device)  # a 4-D mask stops transformers from building one

    @property
    def embedding(self) -> Tensor:
        return self._embed.weight

    def run_packed(self, ids: Tensor, positions: Tensor, plan: Plan) -> Tensor:
        inputs = {"inputs_embeds": self._embed(ids[None]), "position_ids": positions[None]}
        return self.body(**inputs, attention_mask=self._no_mask, use_cache=False, plan=plan)[0][0]

    def features(self, queries: Sequence[Query]) -> Tensor:
        """Return the head's input at every asked position, in order."""
        if self.shapes:
            widths = {width for shape in self.shapes for width in (shape.key_width, shape.value_width)}
            packed = pack(queries, self.device, flash_serves(self.device, self.embedding.dtype, widths))
            return self.run_packed(packed.ids, packed.positions, packed.plan).index_select(0, packed.outputs)
        rows = [list(query.ids[: query.positions[-1] + 1]) for query in queries]
        width = max(map(len, rows))
        # A causal model never looks right, so padding there needs neither a mask nor a pad token.
        ids = torch.tensor([row + row[:1] * (width - len(row)) for row in rows], device=self.device)
        asked = [row * width + position for row, query in enumerate(queries) for position in query.positions]
        outputs = self.body(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)[0]
        return outputs.flatten(0, 1).index_select(0, as_index(asked, self.device))

    def chunks(self, queries: Sequence[Query]) -> Iterator[tuple[Tensor, slice]]:
        """Yield the head's output, a bounded chunk at a time, with the chunk's place among the asked positions.

        With gradients on, call `backward` from each chunk. The body's share runs once for each micro-batch.
        """
        mode = "cpu" if self.device.type == "cpu" else "fused" if self.tuning.compiled else "eager"
        at_once = max(1, min(_LOGITS_AT_ONCE[mode] // self.vocabulary, self.tuning.micro_batch_tokens))
        done = 0
        for part in micro_batches(queries, self.tuning.micro_batch_tokens, bool(self.shapes)):
            features = self.features(queries[part])
            gradients = []
            for chunk in features.detach().tensor_split(-(-len(features) // at_once)):
                yield self.head(chunk.requires_grad_(features.requires_grad)), slice(done, done + len(chunk))
                done += len(chunk)
                if chunk.grad is not None:
                    gradients.append(chunk.grad)
            if gradients:
                features.backward(torch.cat(gradients))

    def _by_rows(self, function: Callable[..., Any], logits: Tensor, *others: Any) -> list[Any]:
        """Apply a row-wise function of logits: fused or whole on a GPU, a few rows at a time on a CPU."""
        if self.device.type != "cpu":
            return [self.tuning.on_logits(function, logits, *others)]
        step = max(1, _CPU_CACHE_LOGITS // logits.shape[-1])
        parts = [slice(start, start + step) for start in range(0, len(logits), step)]
        return [function(*(x[part] if isinstance(x, Tensor) else x for x in (logits, *others))) for part in parts]

    def _statistics(self, logits: Tensor, tokens: Tensor, temperature: float) -> list[Tensor]:
        parts = self._by_rows(token_statistics, logits.detach(), tokens, temperature)
        return [torch.cat(column) for column in zip(*parts, strict=True)]

    def _next_tokens(self, queries: Sequence[Query]) -> Tensor:
        return as_index([query.ids[position + 1] for query in queries for position in query.positions], self.device)

    @torch.no_grad()
    def log_probs(self, queries: Sequence[Query], temperature: float = 1.0) -> Tensor:
        """Return the log-prob of the token after each asked position."""
        tokens = self._next_tokens(queries)
        return torch.cat([self._statistics(logits, tokens[at], temperature)[0] for logits, at in self.chunks(queries)])

    def backward(
        self, queries: Sequence[Query], temperature: float, loss: Callable[[Tensor, Tensor, slice], Tensor]
    ) -> Tensor:
        """Add the gradient of the sum of `loss(log_probs, entropies, place)` over chunks; return the log-probs."""
        tokens, found = self._next_tokens(queries), []
        for logits, at in self.chunks(queries):
            log_probs, entropy, normaliser = self._statistics(logits, tokens[at], temperature)
            leaves = log_probs.detach().requires_grad_(), entropy.detach().requires_grad_()
            slopes = torch.autograd.grad(loss(*leaves, at), leaves, materialize_grads=True)
            parts = self._by_rows(
                logit_gradient, logits.detach(), tokens[at], temperature, entropy, normaliser, *slopes
            )
            logits.backward(parts[0] if len(parts) == 1 else torch.cat(parts))
            found.append(log_probs)
            del logits, parts  # the next chunk's are made before these names are bound again
        return torch.cat(found)

    def frozen_copy(self) -> "Network":
        """Return this network as it stands now. Weights that don't train are shared, not copied."""
        return _copy_trainable(self).requires_grad_(False)

    @torch.no_grad()
    def copy_weights(self, source: "Network") -> None:
        """Bring a frozen copy up to date."""
        for own, weight in zip(self.parameters(), source.parameters(), strict=True):
            if own is not weight:
                own.copy_(weight)

    def value_network(self) -> "Network":
        """Return a copy with a scalar head that starts at zero."""
        trunk = _copy_trainable(self.body.base_model)
        width = trunk(input_ids=torch.zeros(1, 1, dtype=torch.int64, device=self.device))[0].shape[-1]
        with torch.random.fork_rng([]):
            head = nn.Linear(width, 1)
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        return Network(trunk, head.to(self.embedding), self.tuning, self.shapes)


def _copy_trainable(module: Any) -> Any:
    return copy.deepcopy(module, {id(weight): weight for weight in module.parameters() if not weight.requires_grad})
