"""Suites, and scoring agents and policies on them."""

from textenvs_leaderboard.benchmark import run_benchmark
from textenvs_leaderboard.players import PolicyOptions
from textenvs_leaderboard.scoring import score_policy
from textenvs_leaderboard.suite import Suite, load_suite
from textenvs_leaderboard.sweep import run_sweep

__all__ = ["PolicyOptions", "Suite", "load_suite", "run_benchmark", "run_sweep", "score_policy"]
