"""A fresh process for each measurement, so that none inherits another's memory."""

import atexit
import importlib
import multiprocessing
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


def _serve(pipe: Any, preload: str, cache: str) -> None:
    os.environ |= {"TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
    importlib.import_module(preload)
    pipe.send("ready")
    function, arguments = pipe.recv()
    result = function(*arguments)
    if torch.cuda.is_available():
        result["peak_gb"] = torch.cuda.max_memory_allocated() / 1e9
    elif sys.platform == "linux":  # getrusage would count what the parent held before this process began
        result["peak_gb"] = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1e6
    pipe.send(result)


class FreshProcesses:
    """All of them import their libraries at once, before anything is timed."""

    def __init__(self, count: int, preload: str) -> None:
        self._cache = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # so the first compilation is cold
        context, self._idle = multiprocessing.get_context("spawn"), []
        for _ in range(count):
            ours, theirs = context.Pipe()
            self._idle.append((context.Process(target=_serve, args=(theirs, preload, self._cache.name)), ours))
            self._idle[-1][0].start()
            atexit.register(self._idle[-1][0].kill)  # a daemon could not start the compiler's workers
            theirs.close()
        for _, pipe in self._idle:
            pipe.recv()

    def run(self, limit: float, function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any] | None:
        """None means that it failed or ran past `limit` seconds."""
        process, pipe = self._idle.pop()
        try:
            pipe.send((function, arguments))
            return pipe.recv() if pipe.poll(limit) else None
        except EOFError:
            return None
        finally:
            process.kill()
            process.join()
