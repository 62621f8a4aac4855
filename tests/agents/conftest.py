from functools import cache

import pytest
from model_zoo import DEVICES, Chatter, save_model

from textenvs_agents import GRPO


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    return cache(lambda kind: save_model(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def make_agent(zoo):
    def make(agent=GRPO, kind="llama", env=Chatter, **settings):
        small = {"prompts": 3, "group_size": 4, "max_new_tokens": 12, "learning_rate": 1e-3}
        return agent(env, zoo(kind), **small | {"device": "cpu", "precision": "fp32"} | settings)

    return make
