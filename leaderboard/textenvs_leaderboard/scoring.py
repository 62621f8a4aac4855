"""Scoring a policy that the user names, on one environment or a suite."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import textenvs_agents
from textenvs.errors import InputError, existing_path, import_object, unknown
from textenvs.evaluation import evaluate
from textenvs.policies import REFERENCE_POLICIES
from textenvs.registry import make_env, task_of
from textenvs.results import UNRECORDED, recordable, write_results
from textenvs.run_folder import claim, read_record, refuse_earlier_run
from textenvs_leaderboard.suite import Entry, Suite, load_suite


def _resolve_policy(name: str, settings: Mapping[str, Any]) -> Any:
    if name.startswith("hf:") or (name not in REFERENCE_POLICIES and Path(name).is_dir()):
        return textenvs_agents.load_policy(name.removeprefix("hf:"), **settings)
    if settings:
        raise InputError(f"Settings are for a model, and {name!r} isn't one.")
    if name in REFERENCE_POLICIES:
        return name
    if ":" in name and not Path(name).drive:
        return import_object(name)
    if "/" in name or os.sep in name:
        try:
            existing_path("run folder", name)
        except InputError as error:
            raise InputError(f"{error} For a hub model, write hf:{name}.") from None
    raise unknown("policy", name, [*REFERENCE_POLICIES, "hf:NAME", "module:callable", *map(str, Path().glob("*/"))])


def _single_entry(policy: Any, env: str | None, env_args: Mapping[str, Any]) -> Entry:
    """A run is scored with the keywords that it trained with, unless the caller says otherwise."""
    trained = {}
    for file, path in (("run.json", ["identity", "task"]), ("agent.json", ["task"])):
        if isinstance(policy, str) and Path(policy, file).is_file():
            trained = read_record(Path(policy, file))
            for key in path:
                trained = trained.get(key, {})
    if trained and env in (None, trained["env"]):
        inherited = {key: value for key, value in trained["env_args"].items() if key != "split"}
        entry = Entry(id=trained["env"], args=inherited | dict(env_args))
        if UNRECORDED in str(entry):
            raise InputError(f"{policy} trained on an environment made in code. Name it with --env and --env-arg.")
        return entry
    if env is None:
        raise InputError("Say what to score on, with --env or --suite.")
    return Entry(id=env, args=dict(env_args))


def score_policy(
    policy: Any,
    out: str | os.PathLike[str],
    *,
    env: str | None = None,
    suite: str | os.PathLike[str] | Suite | None = None,
    env_args: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    report: Callable[[str, int, int], None] = lambda name, done, total: None,
) -> dict[str, Any]:
    """Score a policy, or one named as `--policy` names it. Write results.json into `out`, and return it."""
    folder, policy = Path(out).expanduser(), os.fspath(policy) if isinstance(policy, os.PathLike) else policy
    refuse_earlier_run(folder)
    if suite is None:
        chosen = Suite(name="", envs=[_single_entry(policy, env, env_args or {})])
    elif env is None:
        chosen = load_suite(suite).changed(env_args or {})
    else:
        raise InputError("Give --env or --suite, not both.")
    made = {entry.key: make_env(entry.id, entry.args) for entry in chosen.envs}
    for task in map(task_of, made.values()):
        if task.missing_input:
            raise InputError(task.missing_input)
    player = _resolve_policy(policy, settings or {}) if isinstance(policy, str) else policy

    about = {"policy": recordable(policy), "settings": recordable(settings or {})}
    about |= {"suite": None if suite is None else recordable(chosen.model_dump())}
    with claim(folder, None, resume=False):
        envs, rows = {}, []
        for entry in chosen.envs:
            count = chosen.eval_episodes if episodes is None else episodes
            result = evaluate(
                player, made[entry.key], episodes=count, seed=chosen.eval_seed, progress=partial(report, entry.key)
            )
            envs[entry.key] = result.summary() | {"id": entry.id, "env_args": recordable(entry.args)}
            rows += [row | {"env": entry.key} for row in result.rows]
        return write_results(folder, {"command": "eval", "envs": envs, **about}, rows)
