"""A suite: a versioned TOML file that fixes environments, their settings, evaluation seeds and training budgets."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from textenvs.errors import InputError, unknown
from textenvs.options import read_toml

_BUILT_IN = Path(__file__).with_name("suites")


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    id: str
    name: str | None = None  # tells two entries with one id apart
    args: dict[str, Any] = {}
    turns: Annotated[int, Field(ge=1)] = 100_000

    @property
    def key(self) -> str:
        return self.name or self.id


class Suite(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    version: Annotated[int, Field(ge=1)] = 1
    eval_episodes: Annotated[int, Field(ge=1, le=2**20)] | None = None
    eval_seed: Annotated[int, Field(ge=0, le=2**31)] = 0
    envs: Annotated[list[Entry], Field(min_length=1, max_length=1_000)]

    def changed(self, env_args: Mapping[str, Any], turns: int | None = None) -> "Suite":
        """Return the suite with other keywords or budgets, under a name that says so."""
        if not env_args and turns is None:
            return self
        envs = [e.model_copy(update={"args": e.args | dict(env_args), "turns": turns or e.turns}) for e in self.envs]
        return self.model_copy(update={"name": f"{self.name} (changed)", "envs": envs})


def load_suite(source: "str | os.PathLike[str] | Suite") -> Suite:
    """Load a built-in suite by name, or the user's file, whose `data` and `corpus` paths start from its own folder."""
    if isinstance(source, Suite):
        return source
    built_in = {path.stem: path for path in sorted(_BUILT_IN.glob("*.toml"))}
    path = built_in.get(str(source), Path(source))
    if not path.is_file() and not path.suffix and len(path.parts) == 1:
        raise unknown("suite", str(source), built_in)
    try:
        suite = Suite(**{"name": path.stem, **read_toml("suite file", path)})
    except ValidationError as error:
        problem = error.errors()[0]
        *parents, field = problem["loc"]
        if problem["type"] == "extra_forbidden":
            raise unknown(f"key in {path.name}", field, (Entry if parents else Suite).model_fields) from None
        raise InputError(f"In {path.name}, {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
    keys = [entry.key for entry in suite.envs]
    for entry in suite.envs:
        if keys.count(entry.key) > 1:
            raise InputError(f"{path.name} lists {entry.key} twice. Give each entry its own name.")
        for keyword in ("data", "corpus"):
            if isinstance(entry.args.get(keyword), str):
                entry.args[keyword] = str((path.parent / Path(entry.args[keyword]).expanduser()).absolute())
    return suite
