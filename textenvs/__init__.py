"""Gymnasium environments for reinforcement learning on language models. Importing this never loads torch."""

from textenvs.base import Outcome, TextEnv, Traits
from textenvs.contract import check_env
from textenvs.episodes import Episode, Episodes, Policy
from textenvs.errors import InputError, ToolError
from textenvs.evaluation import Evaluation, evaluate
from textenvs.grading import grade
from textenvs.registry import list_envs, register_all
from textenvs.rng import Rng
from textenvs.token_view import TokenMDP

__version__ = "0.1.0"
__all__ = [
    "Episode",
    "Episodes",
    "Evaluation",
    "InputError",
    "Outcome",
    "Policy",
    "Rng",
    "TextEnv",
    "TokenMDP",
    "ToolError",
    "Traits",
    "check_env",
    "evaluate",
    "grade",
    "list_envs",
]

register_all()
