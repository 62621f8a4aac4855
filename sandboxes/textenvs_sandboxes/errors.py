"""The package's exceptions. A failure that the sandboxed code caused is never one of them: it is a result."""


class SandboxError(RuntimeError):
    """The sandbox itself broke. It says nothing about the code, so don't score it."""


class SandboxUnavailableError(SandboxError):
    """A launcher can't work here. The message says why, and how to get one."""


def missing_extra(package: str) -> SandboxUnavailableError:
    return SandboxUnavailableError(f'the {package} package is missing: run pip install ".[all]" in the textenvs folder')
