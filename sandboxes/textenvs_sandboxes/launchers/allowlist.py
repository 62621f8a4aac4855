"""The host's files that sandboxed code may read: system programs and Python's standard library."""

import functools
import sys
from pathlib import Path

SYSTEM = (
    "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share", "/bin", "/sbin", "/lib", "/lib64",
    "/etc/alternatives", "/etc/ld.so.cache",
)  # fmt: skip


def python() -> Path:
    """The interpreter behind any virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


@functools.cache
def readable() -> list[str]:
    prefix = Path(sys.base_prefix).resolve()
    paths = [*map(Path, SYSTEM), python().parent, prefix / "lib", prefix / sys.platlibdir]
    return list(dict.fromkeys(str(path) for path in paths if path.exists()))


@functools.cache
def hidden() -> list[str]:
    """Folders inside the readable ones that may hold this project, and so its graders and reference solutions."""
    roots = [Path(path) for path in readable() if not Path(path).is_symlink()]
    installed = [path for root in roots for path in root.glob("python*/*-packages")]
    package_parent = Path(__file__).resolve().parents[2]
    checkout = package_parent.parent if (package_parent.parent / "pyproject.toml").exists() else package_parent
    secrets = {path.resolve() for path in (*installed, checkout)}
    return sorted(
        str(path)
        for path in secrets
        if any(path.is_relative_to(root) for root in roots) and secrets.isdisjoint(path.parents)
    )
