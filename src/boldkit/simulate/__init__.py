"""Simulated studies with a known truth."""

from boldkit.simulate.cohort import simulate_study

__all__ = ["simulate_study"]
