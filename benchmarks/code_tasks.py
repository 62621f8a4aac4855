"""Measure the code tasks on Linux. docs/code-tasks.md has the figures.

python benchmarks/code_tasks.py memory Shell     # 512 live episodes in the runner
python benchmarks/code_tasks.py humaneval        # references and cheats; needs TEXTENVS_DATA
python benchmarks/code_tasks.py learn 0 1 2      # GRPO with the tiny model on Calculator, for these seeds
"""

import gzip
import json
import os
import runpy
import time
from pathlib import Path

import gymnasium as gym
import psutil
from cyclopts import App

import textenvs

MB = 2**20
LEARNING = {"prompts": 32, "group_size": 8, "learning_rate": 5e-4, "entropy_coef": 0.0, "kl_coef": 0.1}
# A call that leaves something to remember, and one that shows it.
KEEP_AND_SHOW = {
    "Calculator": ("<python>x = {}</python>", "<python>x</python>"),
    "Repair": ("<bash>echo {} >x</bash>", "<read>x</read>"),
    "Shell": ("<bash>x={}</bash>", "<bash>echo $x</bash>"),
}
app = App(help=__doc__)


@app.command
def memory(task: str, sandbox: str = "auto", episodes: int = 512) -> None:
    """The machine's loss counts the kernel's share too. PSS leaves out Docker's containers."""
    keep, show = KEEP_AND_SHOW[task]
    available, seconds = psutil.virtual_memory().available, []
    with textenvs.Episodes(gym.make(f"textenvs/{task}-v0", sandbox=sandbox), problems=episodes) as runner:
        runner.reset(0)
        for reply in (keep, show):
            start = time.perf_counter()
            runner.step(runner.live, [reply.format(number) for number in runner.live])
            seconds.append(time.perf_counter() - start)
        assert [runner[number].observations[-1] for number in runner.live] == list(map(str, range(episodes)))
        lost = (available - psutil.virtual_memory().available) / MB
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        held = sum(process.memory_full_info().pss for process in family) / MB
    runner.env.close()
    print(
        f"{task}, {sandbox}: {episodes} episodes, {held:,.0f} MB PSS, machine lost {lost:,.0f} MB; "
        f"first step {seconds[0]:.1f} s, second {seconds[1]:.2f} s; {len(psutil.Process().children())} processes left"
    )


@app.command
def humaneval(sandbox: str = "auto") -> None:
    file = Path(os.environ["TEXTENVS_DATA"], "humaneval", "HumanEval.jsonl.gz")
    rows = [json.loads(line) for line in gzip.decompress(file.read_bytes()).splitlines()]
    cheats = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "cheats.py"))["CHEATS"]
    replies = {
        "reference body": [row["canonical_solution"] for row in rows],
        "reference, fenced": [f"```python\n{row['prompt']}{row['canonical_solution']}\n```" for row in rows],
        "no reply": [""] * len(rows),
        **{name: [f"    {body}\n"] * len(rows) for name, body in cheats.items()},
    }
    start = time.perf_counter()
    with textenvs.Episodes(gym.make("textenvs/Code-v0", data=file, sandbox=sandbox)) as runner:
        print(f"loading: {time.perf_counter() - start:.1f} s")
        for name, batch in replies.items():
            runner.reset(0, range(len(rows)))
            runner.step(runner.live, batch)
            print(f"{name}: {sum(episode.success for episode in runner.all())} of {len(rows)} pass")


@app.command
def learn(*seeds: int, turns: int = 200_000) -> None:
    from textenvs_agents import GRPO

    for seed in seeds:
        agent = GRPO("textenvs/Calculator-v0", seed=seed, **LEARNING)
        before = textenvs.evaluate(agent.policy, agent.task.split("test"))
        after = textenvs.evaluate(agent.learn(turns).policy, agent.task.split("test"))
        used = sum("<python>" in row["actions"][0] for row in after.rows) / after.episodes
        print(f"seed {seed}: {before.score:.3f} -> {after.score:.3f}; starts with the tool in {used:.0%}", flush=True)


if __name__ == "__main__":
    app()
