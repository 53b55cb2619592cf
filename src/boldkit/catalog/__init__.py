"""Models by name. A family of models is imported only when one of them is made or loaded."""

from boldkit.catalog.entries import MODELS
from boldkit.catalog.making import load, make_model, name_of

__all__ = ["MODELS", "load", "make_model", "name_of"]
