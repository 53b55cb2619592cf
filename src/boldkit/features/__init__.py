"""Scikit-learn transformers from samples to vectors, each with `to_brain` to map a vector of weights back."""

from boldkit.features.connectivity import ComponentFeatures, CorrelationFeatures, TangentFeatures
from boldkit.features.regions import RegionFeatures, ResponseFeatures, SpectrumFeatures
from boldkit.features.states import StateFeatures
from boldkit.features.timing import LaggedFeatures, WindowFeatures
from boldkit.features.voxels import VoxelFeatures

__all__ = [
    "ComponentFeatures",
    "CorrelationFeatures",
    "LaggedFeatures",
    "RegionFeatures",
    "ResponseFeatures",
    "SpectrumFeatures",
    "StateFeatures",
    "TangentFeatures",
    "VoxelFeatures",
    "WindowFeatures",
]
