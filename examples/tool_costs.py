"""How the costs of ToolChoice change what REINFORCE learns."""

from statistics import fmean

import textenvs
from textenvs_agents import REINFORCE

print(f"{'costs':22}answer  tool  think  reward")
for costs in ({}, {"tool_cost": -0.6}, {"think_cost": 0.5}):
    rows = []
    for seed in range(5):
        agent = REINFORCE("textenvs/ToolChoice-v0", seed=seed, env_args=costs).learn(1_500)
        rows += textenvs.evaluate(agent.policy, "textenvs/ToolChoice-v0", env_args=costs).rows
    answer, tool, think = (fmean(row["actions"] == [action] for row in rows) for action in range(3))
    print(f"{costs!s:22}{answer:6.0%}{tool:6.0%}{think:7.0%}{fmean(row['return'] for row in rows):8.2f}")
