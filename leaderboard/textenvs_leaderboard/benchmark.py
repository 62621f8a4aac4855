"""Training an agent on every environment of a suite, with several seeds."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from textenvs.errors import InputError, whole_number
from textenvs.results import read_episodes, read_results, recordable, write_results
from textenvs.run_folder import claim, refuse_earlier_run
from textenvs_agents import agent_class
from textenvs_agents.commands import train_agent
from textenvs_leaderboard.suite import Entry, Suite, load_suite
from textenvs_leaderboard.workers import MOST_WORKERS, Report, cores, run_jobs


def _run_folder(out: Path, suite: Suite, entry: Entry, seed: int) -> Path:
    slugs = [re.sub(r"[^\w-]+", "_", other.key.removeprefix("textenvs/"))[:80] for other in suite.envs]
    number = suite.envs.index(entry)
    clashes = [slug.casefold() for slug in slugs].count(slugs[number].casefold()) > 1
    return out / (f"{slugs[number]}-{number}" if clashes else slugs[number]) / f"seed-{seed}"


def run_benchmark(
    agent: str | type,
    suite: str | os.PathLike[str] | Suite,
    out: str | os.PathLike[str],
    *,
    model: str | None = None,
    seeds: Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = 1,
    resume: bool = False,
    report: Report = lambda job, metrics: None,
) -> dict[str, Any]:
    """Write each run, results.json and curves.png into `out`, and return the results.

    The model and the seeds default to the suite's.
    `jobs=None` fills the cores with the tiny model. Above 1, a script needs an `if __name__ == "__main__"` guard.
    """
    suite, folder = load_suite(suite), Path(out).expanduser()
    seeds = [whole_number("seed", seed, 0, 2**53) for seed in (suite.seeds if seeds is None else seeds)]
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError(f"Give one or more different seeds, not {seeds}.")
    if not resume:
        refuse_earlier_run(folder)
    agent_type: Any = agent_class(agent) if isinstance(agent, str) else agent

    from textenvs_agents import models
    from textenvs_agents.settings import OPERATIONAL
    from textenvs_agents.task import Task
    from textenvs_leaderboard.curves import draw_curves

    # Every mistake should show now, not when its job's turn comes.
    model = models.locate(model or suite.model)
    for name in {"eval_episodes", "eval_seed"} & set(settings or ()):
        raise InputError(f"The suite fixes {name}.")
    overrides = recordable(settings or {})
    settings = {**(settings or {}), "eval_episodes": suite.eval_episodes, "eval_seed": suite.eval_seed}
    made = {entry.key: Task(entry.id, entry.args) for entry in suite.envs}
    resolved = [agent_type.resolve_settings(model, settings, task) for task in made.values()]
    models.placement(resolved[0])
    # The tiny model's preset may differ between tasks. Each run's own results.json has all of its settings.
    shared = {name: value for name, value in resolved[0] if all(getattr(other, name) == value for other in resolved)}
    tasks = {key: task.record() for key, task in made.items()}

    common = {"agent": agent, "model": model, "settings": settings, "resume": True}
    plan: dict[str, dict[str, Any]] = {
        f"{entry.key} seed {seed}": common
        | {"env": entry.id, "env_args": entry.args, "turns": entry.turns, "seed": seed}
        | {"out": _run_folder(folder, suite, entry, seed)}
        for entry in sorted(suite.envs, key=lambda entry: -entry.turns)  # long jobs first, so workers finish together
        for seed in seeds
    }
    automatic = min(cores(), MOST_WORKERS) if models.is_tiny(model) else 1
    workers = min(automatic if jobs is None else whole_number("jobs", jobs, 1, 256), len(plan))

    def report_job(job: str, metrics: dict[str, Any]) -> None:
        report(job, metrics | {"budget": plan[job]["turns"]})

    about = {"agent": agent_type.label(), "model": model, "seeds": seeds, "suite": recordable(suite.model_dump())}
    identity = about | {"settings": {name: shared[name] for name in shared if name not in OPERATIONAL}, "tasks": tasks}
    with claim(folder, identity, resume):
        if workers > 1:
            run_jobs(plan, workers, max(1, cores() // workers) if not models.is_tiny(model) else 1, report_job)
        else:
            for name, job in plan.items():
                train_agent(**job, callback=partial(report_job, name))
        envs, episodes = {}, []
        for entry in suite.envs:
            runs = [_run_folder(folder, suite, entry, seed) for seed in seeds]
            envs[entry.key] = _across_seeds(entry, seeds, runs)
            episodes += [row | {"env": entry.key} for run in runs for row in read_episodes(run)]
        draw_curves(envs, f"{about['agent']} on {suite.name}", folder / "curves.png")
        results = {"command": "bench", "envs": envs, **about, "settings": shared, "overrides": overrides}
        return write_results(folder, results, episodes)


def _across_seeds(entry: Entry, seeds: Sequence[int], folders: Sequence[Path]) -> dict[str, Any]:
    runs = [next(iter(read_results(folder)["envs"].values())) for folder in folders]
    means = {name: fmean(run[name] for run in runs) for name in ("before", "score", "mean_return")}
    totals = {name: sum(run[name] for run in runs) for name in ("episodes", "cut", "dropped")}
    by_seed = {str(seed): run for seed, run in zip(seeds, runs, strict=True)}
    return {**means, **totals, "complete": not totals["dropped"], "id": entry.id, "seeds": by_seed}
