"""Reading the user's rows."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from textenvs.errors import InputError, existing_path, unknown

MAX_FILE_BYTES = 2 << 30


def read_rows(data: str | Path | Iterable[Mapping[str, Any]]) -> list[tuple[str, Mapping[str, Any]]]:
    """Return each row that isn't empty, with its place for error messages."""
    if isinstance(data, str | Path):
        placed = _json_lines(existing_path("data file", data))
    elif isinstance(data, Iterable):
        placed = ((f"Row {number} of data", row) for number, row in enumerate(data, 1))
    else:
        raise InputError(f"data must be a file's path or a list of dicts, not {data!r}.")
    rows = []
    for place, row in placed:
        if not isinstance(row, Mapping):
            raise InputError(f"{place} must be an object with named columns, not {type(row).__name__}.")
        if any(value not in (None, "") for value in row.values()):
            rows.append((place, row))
    if not rows:
        raise InputError("The data has no rows.")
    return rows


def _json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    if path.is_dir() or path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} must be a JSON Lines file of at most {MAX_FILE_BYTES >> 30} GB.")
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} isn't UTF-8 text (byte {error.start}): save it as UTF-8.") from None
    for number, line in enumerate(lines, 1):
        if line.strip():
            place = f"Line {number} of {path.name}"
            try:
                yield place, json.loads(line)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{place} isn't JSON: {getattr(error, 'msg', error)}.") from None


def cell(place: str, row: Mapping[str, Any], key: str, setting: str) -> str:
    """Return a column's text, whatever the letter case of its name."""
    names = [key] if key in row else [name for name in row if str(name).strip().casefold() == key.casefold()]
    if len(names) != 1:
        raise InputError(f"{place}: {unknown('column', key, row)} Name the column with {setting}=.")
    value = row[names[0]]
    if not isinstance(value, str | int | float) or value != value or not str(value).strip():
        raise InputError(f"{place}: {key!r} must be text or a number, not {value!r:.60}.")
    return str(value)
