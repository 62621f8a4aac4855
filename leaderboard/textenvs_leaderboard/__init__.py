"""Suites, and scoring agents and policies on them."""

from textenvs_leaderboard.benchmark import run_benchmark
from textenvs_leaderboard.scoring import score_policy
from textenvs_leaderboard.suite import Suite, load_suite

__all__ = ["Suite", "load_suite", "run_benchmark", "score_policy"]
