"""TFF: an encoder of frames and a transformer over them, pre-trained without labels."""

from boldkit.models.tff.self_supervised import TFF
from boldkit.models.tff.supervised import TFFClassifier, TFFRegressor

__all__ = ["TFF", "TFFClassifier", "TFFRegressor"]
