"""What sandboxed code may use."""

import math
from dataclasses import dataclass, fields

MB = 2**20
MAX_SOURCE_BYTES = 100_000  # Linux refuses one argument of over 128 KB
BOUNDS = {"memory_bytes": (64 * MB, 2**50), "processes": (8, 2**20), "output_bytes": (1024, 4 * MB)}


@dataclass(frozen=True)
class Limits:
    """Time and output are for each call. Memory, processes and disk are for the sandbox as a whole."""

    cpu_seconds: float = 5.0
    wall_seconds: float = 30.0  # a backstop for code that waits, far enough off that load doesn't change a result
    memory_bytes: int = 1024 * MB
    processes: int = 64
    disk_bytes: int = 64 * MB
    output_bytes: int = MB
    shown_bytes: int = 8192

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            kinds = (int, float) if field.type is float else (int,)
            if isinstance(value, bool) or not isinstance(value, kinds) or not 0 < value < math.inf:
                raise ValueError(f"{field.name} must be a positive {kinds[-1].__name__}, not {value!r}")
            low, high = BOUNDS.get(field.name, (0, 2**50))
            if not low <= value <= high:
                raise ValueError(f"{field.name} must be from {low:,} to {high:,}, not {value:,}")
