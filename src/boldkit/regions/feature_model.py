"""What the models with features and a head share: predicting, and finding the features that matter."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from boldkit.regions.heads import Head
from boldkit.regions.patterns import Pattern
from boldkit.regions.supervised import Supervised
from boldkit.regions.tuning import Tuned
from boldkit.study import Study


@dataclass(kw_only=True, repr=False, eq=False)
class FeatureModel(Supervised):
    def _features(self, study: Study) -> np.ndarray:
        """(samples, features), each row from its own sample alone."""
        raise NotImplementedError

    def _keep(self, head: Head, features: np.ndarray) -> None:
        self.head_ = head
        self.pattern_ = Pattern.learn(features, head.outputs(features))

    def _keep_tuned(self, tuned: Tuned, features: np.ndarray) -> None:
        self._keep(tuned.head, features)
        self.settings_: dict[str, Any] = tuned.settings
        self._held_out = tuned.held_out

    def _apply(self, study: Study) -> np.ndarray:
        return self.head_.predict(self._features(study))

    def _strength(self, study: Study) -> np.ndarray:
        """(features,) importance for these samples."""
        return self.pattern_.strength(self.head_.outputs(self._features(study)))
