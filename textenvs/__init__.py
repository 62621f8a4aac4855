"""Gymnasium environments for reinforcement learning on language models. Importing this never loads torch."""

from textenvs.base import Outcome, TextEnv, Traits
from textenvs.chat import Chat
from textenvs.contract import check_env
from textenvs.episodes import Episode, Episodes, Policy
from textenvs.errors import InputError, ToolError
from textenvs.evaluation import Evaluation, evaluate
from textenvs.grading import grade
from textenvs.kl_penalty import KLPenalty
from textenvs.pairs import Pairs
from textenvs.planning import policy_value, value_iteration
from textenvs.registry import list_envs, register_all
from textenvs.replies import Tool, extract_answer, find_call
from textenvs.rng import Rng
from textenvs.token_view import TokenMDP

__version__ = "0.1.0"
__all__ = [
    "Chat",
    "Episode",
    "Episodes",
    "Evaluation",
    "InputError",
    "KLPenalty",
    "Outcome",
    "Pairs",
    "Policy",
    "Rng",
    "TextEnv",
    "TokenMDP",
    "Tool",
    "ToolError",
    "Traits",
    "check_env",
    "evaluate",
    "extract_answer",
    "find_call",
    "grade",
    "list_envs",
    "policy_value",
    "value_iteration",
]

register_all()
