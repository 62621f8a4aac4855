"""From a name such as "auto" to a launcher that has been seen to work here."""

import functools
import os
import sys
import tempfile
from contextlib import closing

from .connection import Connection
from .errors import SandboxError, SandboxUnavailableError
from .launchers import Bubblewrap, Docker, Landlock, Launcher, Ray, Unsafe
from .limits import Limits

# In the order that "auto" tries them. Docker is last because a container costs far more to start and to hold.
ISOLATING: tuple[type[Launcher], ...] = (Bubblewrap, Landlock, Docker)
BY_NAME = {kind.name: kind for kind in ISOLATING} | {Ray.name: Ray, Unsafe.name: Unsafe}

SELF_TEST = """\
import os, subprocess, _socket
def refused(action):
    try: action()
    except OSError: return True
print(subprocess.check_output(["bash", "-c", "echo works > file; cat file"], text=True).strip())
print(refused(lambda: open({canary!r}).close()) and refused(_socket.socket))
"""


def choose(sandbox: str | Launcher) -> Launcher:
    """A name is self-tested, once in each process. A launcher object is taken as it is."""
    if isinstance(sandbox, Launcher):
        return sandbox
    if sandbox == "auto":
        candidates = [kind() for kind in ISOLATING] if sys.platform == "linux" else [Docker()]
    elif sandbox in BY_NAME:
        candidates = [BY_NAME[sandbox]()]
    else:
        raise ValueError(f"sandbox must be one of {', '.join(map(repr, ['auto', *BY_NAME]))}, not {sandbox!r}")
    return _first_that_works(tuple(candidates))


def find_problem(launcher: Launcher) -> str | None:
    """Run real code in the launcher. Returns what went wrong, if anything did."""
    try:
        with tempfile.NamedTemporaryFile() as canary, closing(Connection(launcher, Limits())) as connection:
            if sys.platform == "linux":
                os.fchmod(canary.fileno(), 0o644)  # only the sandbox may stand in the way
            output = connection.run("python", {"job": "python", "code": SELF_TEST.format(canary=canary.name)}).output
    except SandboxError as error:
        return str(error)
    if output.split() == [b"works", b"None" if isinstance(launcher, Unsafe) else b"True"]:
        return None
    return f"its self-test failed: {output.decode(errors='replace').strip()[-200:]!r}"


@functools.cache
def _first_that_works(candidates: tuple[Launcher, ...]) -> Launcher:
    problems = []
    for launcher in candidates:
        if (problem := find_problem(launcher)) is None:
            return launcher
        problems.append(f"{launcher.name} is not available: {problem}. To get it, {launcher.remedy}.")
    raise SandboxUnavailableError("\n".join(problems))
