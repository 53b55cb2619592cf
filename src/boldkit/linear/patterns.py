"""Activation patterns (Haufe et al. 2014): what a model's outputs look like in its features.

Weights mislead as a map, since a feature may be weighted only to cancel noise in another.
"""

from dataclasses import dataclass

import numpy as np

from boldkit.linear.heads import weighted_rows
from boldkit.storable import storable


@storable
@dataclass(frozen=True, eq=False)
class Pattern:
    """How the features vary with a model's outputs in training, from which its map is drawn."""

    centre: np.ndarray
    """(outputs,) their mean in training."""
    spread: np.ndarray
    """(outputs,) their standard deviation in training."""
    loadings: np.ndarray
    """(features, outputs): the regression of the training features on the outputs."""

    @classmethod
    def learn(cls, features: np.ndarray, outputs: np.ndarray) -> "Pattern":
        centre = outputs.mean(axis=0)
        # The classes' outputs have a constant sum, so one direction holds only rounding error.
        unmixing = np.linalg.pinv(outputs - centre, 1e-6)
        loadings = weighted_rows(features, features.mean(axis=0), unmixing.T)
        return cls(centre, outputs.std(axis=0), loadings.astype(np.float32))

    def directions(self, outputs: np.ndarray) -> np.ndarray:
        """(outputs, features): how far each feature moves as an output rises by its standard deviation."""
        deviations = outputs - self.centre
        moments = deviations.T @ deviations / len(outputs)
        return np.asarray((self.loadings @ moments / np.maximum(np.sqrt(np.diag(moments)), 1e-30)).T)

    def strength(self, outputs: np.ndarray) -> np.ndarray:
        """(features,) the root mean square, over samples, of the part of each that these outputs imply."""
        deviations = outputs - self.centre
        moments = deviations.T @ deviations / len(outputs)
        return np.sqrt(np.maximum(np.sum(self.loadings @ moments * self.loadings, axis=1), 0))
