import threading
import time

import numpy as np
import pytest
import torch
from model_zoo import Chatter, save_model

import textenvs
from textenvs_agents import GRPO, PPO, TurnGRPO


@pytest.fixture(scope="module")
def make_agent(tmp_path_factory):
    model = save_model("llama", tmp_path_factory.mktemp("llama"))
    small = {"prompts": 2, "group_size": 2, "max_new_tokens": 6, "learning_rate": 3e-3, "device": "cpu"}
    return lambda agent=GRPO, env=Chatter, **settings: agent(env, model, **small | settings)


class Tools(Chatter):
    waits_on_tools = True

    def advance(self, state, action, rng):
        time.sleep(0.002 * rng.below(3))
        return super().advance(state, action, rng)


def test_a_stuck_tool_holds_up_no_other_episode(make_agent):
    others_ended, calls = threading.Event(), []

    class OneStuck(Tools):
        def advance(self, state, action, rng):
            calls.append(threading.get_ident())
            if len(calls) == 1:
                assert others_ended.wait(30)
            elif len(calls) > 11 * 3:  # two later draws have run whole
                others_ended.set()
            return textenvs.Outcome(state, "x", {"accuracy": textenvs.Rng(action).random()})

    assert make_agent(env=OneStuck, max_staleness=2).learn(1).progress.turns == 12
    assert others_ended.is_set()


@pytest.mark.parametrize("env", [Chatter, Tools])
def test_the_problems_are_lockstep_ones_and_no_token_is_older_than_the_bound(make_agent, env):
    agent, lockstep, versions, ages = make_agent(env=env, max_staleness=2), make_agent(env=env), [], set()
    for step in range(6):
        versions.append(agent.actor.frozen_copy())
        agent.step()
        assert [e.seed for e in agent.batch.episodes] == [e.seed for e in lockstep.rollouts.collect(step).episodes]
        for t in agent.batch.trajectories:
            newest_first = np.array([agent.log_probs(version, [t])[0] for version in versions[::-1]])
            assert t.log_probs == pytest.approx(newest_first[0], abs=1e-4)
            errors = np.abs(newest_first[:3] - t.sampler_log_probs)
            assert errors.min(0).max() < 1e-4
            ages |= set(errors.argmin(0))
    agent.rollouts.close()
    assert max(ages) > 0


def test_stale_tokens_take_truncated_importance_weights(make_agent):
    agent = make_agent(kl_coef=0)
    batch = agent.collect()

    def gradient(gap):
        for t in batch.trajectories:
            t.sampler_log_probs = [log_prob - gap for log_prob in t.log_probs]
        agent.optimiser.zero_grad()
        agent.backward(batch.trajectories, agent.advantages(batch))
        return torch.cat([weight.grad.flatten() for weight in agent.optimiser.masters.values()]).norm().item()

    assert [gradient(gap) / gradient(0) for gap in (np.log(0.5), np.log(5))] == pytest.approx([0.5, 2], rel=1e-4)


def test_the_replay_buffer_holds_the_last_steps_and_costs_no_turns(make_agent):
    agent, sizes = make_agent(PPO, replay_steps=2, epochs=1), []
    update = agent.update
    agent.update = lambda trajectories, advantages: sizes.append(len(trajectories)) or update(trajectories, advantages)
    turns = [agent.step() and agent.batch.turns for _ in range(4)]
    assert (sizes, agent.progress.turns) == ([4, 8, 12, 12], sum(turns))


def test_a_fault_in_a_tool_reaches_the_caller_and_no_thread_is_left(make_agent, tmp_path):
    class Faulty(Tools):
        def advance(self, state, action, rng):
            raise ZeroDivisionError

    before = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        make_agent(env=Faulty, max_staleness=1).learn(100)
    assert threading.active_count() <= before
    make_agent(TurnGRPO, Tools, max_staleness=1, branch=1, eval_episodes=2).learn(40, out=tmp_path)
    assert TurnGRPO.load(tmp_path, env=Tools).learn(40, out=tmp_path).progress.turns >= 80


def test_async_rollouts_learn():
    bandit = GRPO("textenvs/ToolChoice-v0", env_args={"think_cost": 2}, max_staleness=2).learn(3_000)
    assert textenvs.evaluate(bandit.policy, bandit.task.split("validation")).mean_return > 2
    agent = GRPO("textenvs/Reverse-v0", env_args={"length": 3}, max_staleness=2, device="cpu").learn(30_000)
    assert textenvs.evaluate(agent.policy, agent.task.split("validation")).score > 0.6
