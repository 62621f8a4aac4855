"""Finding, measuring, pausing and ending the server's descendants."""

import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
PATIENCE_SECONDS = 60


class Aftermath(NamedTuple):
    ended: int
    threads_left: int  # with the ended children that a paused worker has yet to wait for
    exit_codes: dict[int, int]


class Process:
    def __init__(self, pid: int) -> None:
        fields = _read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
        self.pid = pid
        self.group = int(fields[2])
        self.threads = int(fields[17])
        self.alive = fields[0] not in b"ZX" or self.threads > 1
        self.at_rest = fields[0] in b"TZX"
        self.cpu_seconds = sum(map(int, fields[11:15])) / TICKS_PER_SECOND  # with the children it has waited for
        self.memory_bytes = int(fields[21]) * PAGE_BYTES


def descendants() -> list[Process]:
    found: dict[int, Process] = {}
    for _ in range(2):  # orphans move up to the server while we walk
        pending = _children(os.getpid(), 1)
        while pending:
            if (pid := pending.pop()) not in found:
                with suppress(FileNotFoundError, ProcessLookupError, IndexError):
                    found[pid] = Process(pid)
                    pending += _children(pid, found[pid].threads)
    return list(found.values())


def reap() -> dict[int, int]:
    """The exit code of each child that has ended."""
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def quiesce(keep: Collection[int]) -> Aftermath:
    """Pause the processes to keep, and end all others."""
    ended: set[int] = set()
    codes: dict[int, int] = {}
    started = time.monotonic()
    while (waited := time.monotonic() - started) < PATIENCE_SECONDS:
        for pid in set(keep) - set(codes):
            os.kill(pid, signal.SIGSTOP)
        os.sched_yield()
        busy = False
        for process in (family := descendants()):
            if process.pid in keep:
                busy |= not process.at_rest
                continue
            with suppress(ProcessLookupError):
                if process.group not in keep and process.group != os.getpgrp():
                    os.killpg(process.group, signal.SIGKILL)  # catches one that keeps forking and exiting
                if process.alive:
                    busy = True
                    ended.add(process.pid)
                    os.kill(process.pid, signal.SIGKILL)
        codes |= (reaped := reap())
        if not busy and not reaped:
            return Aftermath(len(ended), sum(process.threads for process in family), codes)
        time.sleep(min(waited / 4, 0.005))
    raise TimeoutError("the sandbox's processes would not end")


def _children(pid: int, threads: int) -> list[int]:
    children: list[int] = []
    for thread in os.listdir(f"/proc/{pid}/task") if threads > 1 else [str(pid)]:
        try:
            children += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
        except (FileNotFoundError, ProcessLookupError):
            if pid == os.getpid():
                raise OSError("this kernel doesn't list a process's children (CONFIG_PROC_CHILDREN)") from None
    return children


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 4096), b""))
    finally:
        os.close(descriptor)
