"""Time the environments: python benchmarks/environments.py [NAME ...]. Each figure is the best of a few runs."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median, quantiles

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

import textenvs


def seconds(work, runs=3):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def public_file(name):
    if not os.environ.get("TEXTENVS_DATA"):
        sys.exit("Set TEXTENVS_DATA to the folder of public data sets.")
    return Path(os.environ["TEXTENVS_DATA"], name)


def public_rows(name):
    return [json.loads(line) for line in public_file(name).read_text(encoding="utf-8").splitlines()]


def imports():
    script = "import time, gymnasium; t = time.perf_counter(); import textenvs; print(time.perf_counter() - t)"
    extra = min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5))
    print(f"import textenvs after gymnasium: {1000 * extra:.1f} ms")


def runner():
    episodes = textenvs.Episodes("textenvs/GuessNumber-v0", problems=64)
    stepping = resetting = steps = 0
    for seed in range(1_000):
        resetting += seconds(lambda seed=seed: episodes.reset(seed), 1)
        for guess in ("8", "4", "12", "2"):
            start = time.perf_counter()
            live = episodes.live
            steps += len(episodes.step(live, [guess] * len(live)))
            stepping += time.perf_counter() - start
    print(
        f"GuessNumber, 64 episodes: {steps / stepping:,.0f} steps/s, {steps / (stepping + resetting):,.0f} with resets"
    )


def countdown():
    import reasoning_gym

    theirs = reasoning_gym.create_dataset("countdown", size=200, seed=0)  # 4 to 6 numbers of up to 100
    envs = [gym.make("textenvs/Countdown-v0", numbers=count, largest=100) for count in (4, 5, 6)]
    slow = 200 / seconds(lambda: list(theirs), 2)
    fast = 9_000 / seconds(lambda: [envs[seed % 3].reset(seed=seed) for seed in range(9_000)])
    print(f"Countdown: {fast:,.0f} problems/s, reasoning-gym {slow:,.0f}: {fast / slow:.0f} times")


def numbers():
    import math_verify

    golds = [row["answer"].rpartition("#### ")[2] for row in public_rows("gsm8k/test.jsonl")]
    cases = [(f"So it is \\boxed{{{gold if row % 2 else golds[row - 1]}}}.", gold) for row, gold in enumerate(golds)]
    math_verify.verify(math_verify.parse("1"), math_verify.parse("\\boxed{2}"))
    textenvs.grade("1", "2")
    # One pass each, so that both start with empty caches.
    slow = seconds(lambda: [math_verify.verify(math_verify.parse(g), math_verify.parse(r)) for r, g in cases], 1)
    fast = seconds(lambda: [textenvs.grade(reply, gold) for reply, gold in cases], 1)
    print(f"GSM8K grading: {len(cases) / fast:,.0f}/s, math-verify {len(cases) / slow:,.0f}: {slow / fast:.0f} times")


def formulas():
    for tower in ("9^{9^{9^{9}}}", "9^{9^9}"):
        taken = seconds(lambda tower=tower: textenvs.grade(f"\\boxed{{{tower}}}", "\\sqrt{2}"), 1)
        print(f"{tower} refused in {1000 * taken:.2f} ms")
    rows = public_rows("math500/test.jsonl")
    pairs = [
        (a["solution"], b["answer"]) for a, b in itertools.pairwise([*rows, rows[0]]) if a["answer"] != b["answer"]
    ]
    start = time.perf_counter()
    with ThreadPoolExecutor(16) as threads:
        right = sum(threads.map(lambda row: textenvs.grade(row["solution"], row["answer"]), rows))
        wrong = sum(threads.map(lambda pair: textenvs.grade(*pair), pairs))
    taken = time.perf_counter() - start
    print(f"MATH-500: {right} right; {wrong} of {len(pairs)} pass against the next answer; {taken:.1f} s")


def vector(copies=1_024, steps=200):
    for env_id in (env["id"] for env in textenvs.list_envs() if env["kind"] == "token"):
        native, sync = (gym.make_vec(env_id, copies, vectorization_mode=mode) for mode in (None, "sync"))
        actions = np.random.default_rng(0).integers(native.single_action_space.n, size=(steps, copies))
        times, played = {native: [], sync: []}, {}
        for run, envs in itertools.product(range(3), (native, sync)):
            envs.reset(seed=run * copies)
            start = time.perf_counter()
            played[envs] = [envs.step(tokens) for tokens in actions]
            times[envs].append(time.perf_counter() - start)
        assert data_equivalence(played[native], played[sync], exact=True)
        fast, slow = (copies * steps / min(times[envs]) for envs in (native, sync))
        print(f"{env_id}, random tokens: {fast:,.0f} steps/s, SyncVectorEnv {slow:,.0f}: {fast / slow:.1f} times")


def recall():
    path = public_file("morehopqa/morehopqa_final_150samples.json")
    env = gym.make("textenvs/Search-v0", data=path, question_key="previous_question", answer_key="previous_answer")
    first, chained = [], []
    for index, row in enumerate(json.loads(path.read_text(encoding="utf-8"))):
        hops = [hop["question"] for hop in row["question_decomposition"] if hop["paragraph_support_title"]]
        for shares, queries in ((first, [row["previous_question"]]), (chained, hops)):
            env.reset(options={"index": index})
            shown = "\n".join(env.step(f"<search>{query}</search>")[0] for query in queries)
            shares.append(fmean(f"\n{title}: " in f"\n{shown}" for title, _ in row["context"]))
    print(f"MoreHopQA recall at 3: {fmean(first):.3f} from the question, {fmean(chained):.3f} from a search a hop")


def corpus(documents=100_000, length=100, vocabulary=200_000):
    generator = np.random.default_rng(0)
    chances = 1 / np.arange(1, vocabulary + 1)  # Zipf's law, so that common words are in most documents
    names = np.array([f"w{rank}" for rank in range(vocabulary)], dtype=object)
    texts = generator.choice(names, (documents, length), p=chances / chances.sum())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "corpus.jsonl")
        path.write_text("".join(json.dumps({"title": "", "text": " ".join(text)}) + "\n" for text in texts))
        settings = {"data": [{"question": "?", "answer": "a"}], "corpus": path}
        first, second = (seconds(lambda: gym.make("textenvs/Search-v0", **settings), 1) for _ in range(2))
        env = gym.make("textenvs/Search-v0", **settings)
    times = []
    for text in texts[:500]:
        env.reset(seed=0)
        times.append(1000 * seconds(lambda text=text: env.step(f"<search>{' '.join(text[:12])}</search>"), 1))
    print(f"{documents:,} documents: first environment {first:.1f} s, second {1000 * second:.1f} ms")
    print(f"a 12-word query: median {median(times):.2f} ms, 99th percentile {quantiles(times, n=100)[-1]:.2f} ms")


if __name__ == "__main__":
    benchmarks = {f.__name__: f for f in (imports, runner, countdown, numbers, formulas, vector, recall, corpus)}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
