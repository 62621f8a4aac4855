import gymnasium as gym
import pytest


@pytest.fixture(scope="session")
def make():
    """Make a task by its short name, and start the episode of `seed`."""

    def started(name, seed=0, **settings):
        env = gym.make(f"textenvs/{name}-v0", **settings)
        env.reset(seed=seed)
        return env

    return started


@pytest.fixture(scope="session")
def reply_to():
    """Return the result of an action, and leave the episode where it was."""

    def step(env, action):
        before = env.snapshot()
        result = env.step(action)
        env.restore(before)
        return result

    return step
