"""Holds one call's processes, taken together, to the limits. The kernel's own limits are for one process each."""

import os
import time
from typing import Any

from . import files, processes

INTERVAL_SECONDS = 0.02


class Meter:
    def __init__(self, limits: dict[str, Any], folder: str) -> None:
        self.limits = limits
        self.folder = folder
        self.output_bytes = 0
        self.wall_seconds = 0.0
        self.next_check = INTERVAL_SECONDS
        self.cpu_at_start: float | None = None
        self.resume()

    def resume(self) -> None:
        """Time that the host spends between the steps of one call is not the code's."""
        self.last_seen = time.monotonic()

    def exceeded(self) -> str | None:
        """The name of a limit that has been passed."""
        now = time.monotonic()
        self.wall_seconds += now - self.last_seen
        self.last_seen = now
        if self.output_bytes > self.limits["output_bytes"]:
            return "output"
        if self.wall_seconds < self.next_check:
            return None
        self.next_check = self.wall_seconds + INTERVAL_SECONDS
        family, reaped = processes.descendants(), os.times()
        cpu = reaped.children_user + reaped.children_system + sum(process.cpu_seconds for process in family)
        if self.cpu_at_start is None:  # taken late, so that a short call costs no reading at all
            self.cpu_at_start = cpu
        if cpu - self.cpu_at_start > self.limits["cpu_seconds"]:
            return "cpu"
        if self.wall_seconds > self.limits["wall_seconds"]:
            return "wall"
        if sum(process.threads for process in family) > self.limits["processes"] + 1:  # one for a file's transfer
            return "processes"
        if sum(process.memory_bytes for process in family) > self.limits["memory_bytes"]:
            return "memory"
        return "disk" if self.disk_overfull() else None

    def disk_overfull(self) -> bool:
        return files.overfull(self.folder, self.limits["disk_bytes"])
