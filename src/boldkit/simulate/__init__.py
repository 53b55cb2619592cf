"""Simulated studies with a known truth."""

from boldkit.simulate.cohort import simulate_study
from boldkit.simulate.task import simulate_task

__all__ = ["simulate_study", "simulate_task"]
