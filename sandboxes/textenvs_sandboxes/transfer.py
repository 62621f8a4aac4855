"""Files into and out of a sandbox, each by a new worker that the episode's code has had no chance to tamper with."""

import base64
from pathlib import PurePosixPath
from typing import Any

from .connection import Connection
from .guest.protocol import MAX_FILE_BYTES
from .results import make_result

MAX_PATH_LENGTH = 1024


def checked(path: str, content: str | bytes) -> bytes:
    """The bytes to give to `put`."""
    _check_path(path)
    data = content.encode() if isinstance(content, str) else bytes(memoryview(content))
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{path!r} has {len(data):,} bytes, over the limit of {MAX_FILE_BYTES:,}")
    return data


def put(connection: Connection, path: str, data: bytes) -> None:
    _transfer(connection, "put", path, content=base64.b64encode(data).decode())


def get(connection: Connection, path: str) -> bytes:
    _check_path(path)
    return base64.b64decode(_transfer(connection, "get", path))


def _transfer(connection: Connection, job: str, path: str, **more: str) -> Any:
    reply = connection.run("single", {"job": job, "path": path, **more})
    answer = reply.answer()
    if "value" in answer and not reply.report.get("limit"):
        return answer["value"]
    kind = FileNotFoundError if answer.get("raised") == "FileNotFoundError" else OSError
    raise kind(f"can't {job} {path!r}: {answer.get('message') or make_result(reply, None, connection.limits).note}")


def _check_path(path: str) -> None:
    if len(path) > MAX_PATH_LENGTH:
        raise ValueError(f"the path is over {MAX_PATH_LENGTH:,} characters long")
    pure = PurePosixPath(path)
    if not pure.parts or pure.is_absolute() or ".." in pure.parts or "\0" in path:
        raise ValueError(f"the path must be relative and inside the sandbox's folder, not {path!r}")
