"""Samples: what a model is given, its target, and which samples depend on one another."""

from boldkit.sampling.cutting import find_samples, labelled, losses, target_warnings
from boldkit.sampling.dependence import Dependence
from boldkit.sampling.kinds import Kind, sample_kind
from boldkit.sampling.samples import Samples

__all__ = [
    "Dependence",
    "Kind",
    "Samples",
    "find_samples",
    "labelled",
    "losses",
    "sample_kind",
    "target_warnings",
]
