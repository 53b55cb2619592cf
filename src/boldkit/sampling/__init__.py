"""Samples: what a model is given, its target, and which samples depend on one another."""

from boldkit.sampling.samples import Labelled, doubts, find_samples, labelled, losses

__all__ = ["Labelled", "doubts", "find_samples", "labelled", "losses"]
