"""TFF: a 3D autoencoder and a transformer on whole volumes."""

from boldkit.tff.self_supervised import TFF
from boldkit.tff.supervised import TFFClassifier, TFFRegressor

__all__ = ["TFF", "TFFClassifier", "TFFRegressor"]
