"""TFF: a 3D autoencoder and a transformer on whole volumes."""

from boldkit.models.tff.self_supervised import TFF
from boldkit.models.tff.supervised import TFFClassifier, TFFRegressor

__all__ = ["TFF", "TFFClassifier", "TFFRegressor"]
