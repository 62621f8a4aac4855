"""Episodes inside your own trainer: a table of logits learns GuessNumber from group-relative returns."""

from collections import defaultdict

import gymnasium as gym
import numpy as np

import textenvs

GUESSES, GROUP = 7, 16
logits = defaultdict(lambda: np.zeros(GUESSES))  # one row for each history of hints
generator = np.random.default_rng(0)


def chances(history):
    weights = np.exp(logits[history] - logits[history].max())
    return weights / weights.sum()


env = gym.make("textenvs/GuessNumber-v0", numbers=GUESSES)
with textenvs.Episodes(env, problems=8, group=GROUP) as episodes:
    for step in range(150):
        episodes.reset(seed=step)
        choices = defaultdict(list)
        while ids := episodes.live:
            for n in ids:
                history = tuple(episodes[n].observations)
                choices[n].append((history, generator.choice(GUESSES, p=chances(history))))
            episodes.step(ids, [str(choices[n][-1][1] + 1) for n in ids])

        scored = [episode for episode in episodes.all() if episode.error is None]
        for episode in scored:
            siblings = [other.total_reward for other in scored if other.group == episode.group]
            advantage = episode.total_reward - np.mean(siblings)
            for history, guess in choices[episode.id]:
                logits[history] += 0.1 * advantage * (np.eye(GUESSES)[guess] - chances(history))
        if step % 50 == 0 or step == 149:
            print(f"step {step}: success {np.mean([episode.success for episode in scored]):.2f}")
