"""How near a measured GRPO step comes to the card's own limits."""

from functools import cache
from typing import Any

import torch
from workload import ARCHITECTURES, Shape, synchronised_time


@cache
def ceilings() -> tuple[float, float]:
    """Measure bytes a second (read plus written) of a large copy, and bf16 FLOP/s of a large product."""

    def seconds(work: Any) -> float:
        work()
        started = synchronised_time()
        for _ in range(20):
            work()
        return (synchronised_time() - started) / 20

    source, target = torch.randn(2, 2**28, device="cuda")
    left, right = torch.randn(2, 8_192, 8_192, device="cuda", dtype=torch.bfloat16)
    return 2 * source.nbytes / seconds(lambda: target.copy_(source)), 2 * 8_192**3 / seconds(lambda: left @ right)


def report(shape: Shape, decode_seconds: float, update_seconds: float) -> str:
    """For one-turn shapes. A shared prompt counts once, both as bytes and as operations."""
    sizes, (bandwidth, matrix_rate) = ARCHITECTURES[shape.model], ceilings()
    torch.cuda.empty_cache()
    width, layers = sizes["hidden_size"], sizes["num_hidden_layers"]
    key_width = width // sizes["num_attention_heads"] * sizes["num_key_value_heads"]
    body = layers * width * (2 * width + 2 * key_width + 3 * sizes["intermediate_size"])
    head, rows, steps = width * shape.vocabulary, shape.prompts * shape.group, shape.reply - 1

    cached_tokens = shape.prompts * shape.prompt + rows * shape.reply / 2
    floor = steps * 2 * (body + head + cached_tokens * layers * 2 * key_width) / bandwidth
    pairs = shape.prompts * shape.prompt**2 / 2 + rows * steps * (shape.prompt + steps / 2)
    operations = 6 * body * (shape.prompts * shape.prompt + rows * steps) + 6 * head * rows * shape.reply
    operations += 12 * layers * width * pairs
    return (
        f"decode {rows * steps / decode_seconds:,.0f} tokens/s, {floor / decode_seconds:.0%} of the "
        f"{rows * steps / floor:,.0f} that {bandwidth / 1e12:.2f} TB/s allows; update "
        f"{operations / update_seconds / 1e12:.0f} TFLOP/s, {operations / update_seconds / matrix_rate:.0%} of "
        f"{matrix_rate / 1e12:.0f}"
    )
