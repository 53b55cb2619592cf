"""Maskers for volumes, surfaces and parcels: scans as frames × locations, and values back in the brain."""

from boldkit.geometry.atlas import Atlas
from boldkit.geometry.base import Attribution, Geometry
from boldkit.geometry.dense import View
from boldkit.geometry.frames import learn_geometry
from boldkit.geometry.parcels import Parcels
from boldkit.geometry.spaces import Space, learn_dense
from boldkit.geometry.volume import Volume

__all__ = [
    "Atlas",
    "Attribution",
    "Geometry",
    "Parcels",
    "Space",
    "View",
    "Volume",
    "learn_dense",
    "learn_geometry",
]
