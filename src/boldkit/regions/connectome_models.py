"""The linear baselines on connectivity: `tangent`, `roi-svm` and `ica-svm`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from threadpoolctl import threadpool_limits

from boldkit.files import write_image
from boldkit.parameters import Count, Positive
from boldkit.regions.connectomes import correlation_features, shrunk_correlation, tangent_features, whitener
from boldkit.regions.heads import tuning_units
from boldkit.regions.learned import default_count, independent_maps
from boldkit.regions.region_model import RegionModel
from boldkit.regions.ridge import fit_ridge
from boldkit.regions.supervised import AsClassifier, AsRegressor, Supervised
from boldkit.regions.svm import fit_svm
from boldkit.storable import storable
from boldkit.study import Space, Study


def one_thread() -> threadpool_limits:
    """Threads cost far more than they give on many small matrices."""
    return threadpool_limits(1, user_api="blas")


@dataclass(kw_only=True, repr=False, eq=False)
class Tangent(RegionModel):
    """Ridge regression on connectomes in the tangent space at the training scans' geometric mean."""

    penalty: Positive | None = None

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        series = self._learn_regions(study)
        with one_thread():
            matrices = [shrunk_correlation(one) for one in series]
            self.whitening_ = whitener(matrices)
            features = tangent_features(matrices, self.whitening_)
        ridge = fit_ridge(features, targets, tuning_units(study), self.penalty)
        self.head_ = ridge.head
        self.settings_ = {"n_regions": len(self.regions_.labels), "penalty": ridge.penalty}

    def _features(self, study: Study) -> np.ndarray:
        with one_thread():
            return tangent_features(map(shrunk_correlation, self._series(study)), self.whitening_)

    def _apply(self, study: Study) -> np.ndarray:
        return self.head_.predict(self._features(study))


@dataclass(kw_only=True, repr=False, eq=False)
class CorrelationSvm(Supervised):
    """A support vector machine on the correlations between series, which a subclass provides."""

    absolute: bool | None = None
    kernel: Literal["linear", "rbf"] | None = None
    cost: Positive | None = None

    def _series(self, study: Study) -> Iterable[np.ndarray]:
        raise NotImplementedError

    def _learn_svm(self, series: Iterable[np.ndarray], study: Study, targets: np.ndarray) -> None:
        self.settings_: dict[str, Any] = self._resolve({"absolute": self.preset == "paper"})
        features = correlation_features(series, self.settings_["absolute"])
        svm = fit_svm(features, targets, tuning_units(study), self.random_state, self.kernel, self.cost)
        self.head_ = svm.head
        self.settings_ |= {"kernel": svm.kernel, "cost": svm.cost}

    def _features(self, study: Study) -> np.ndarray:
        return correlation_features(self._series(study), self.settings_["absolute"])

    def _apply(self, study: Study) -> np.ndarray:
        return self.head_.predict(self._features(study))


@dataclass(kw_only=True, repr=False, eq=False)
class RoiSvm(RegionModel, CorrelationSvm):
    """A support vector machine on the correlations between regions."""

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self._learn_svm(self._learn_regions(study), study, targets)
        self.settings_["n_regions"] = len(self.regions_.labels)


@dataclass(kw_only=True, repr=False, eq=False)
class IcaSvm(CorrelationSvm):
    """A support vector machine on the correlations between the training scans' independent components."""

    n_components: Count | None = None

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        self.space_ = Space.learn(study)
        count = self.n_components or (100 if self.preset == "paper" else default_count(self.space_))
        self.components_ = independent_maps(study, self.space_, count, self.random_state)
        self._learn_svm(self._unmixed(study), study, targets)
        self.settings_["n_components"] = len(self.components_)

    def _series(self, study: Study) -> Iterator[np.ndarray]:
        self.space_.check(study)
        return self._unmixed(study)

    def _unmixed(self, study: Study) -> Iterator[np.ndarray]:
        unmixing = np.linalg.pinv(self.components_.astype(np.float64)).astype(np.float32)
        return (self.space_.view(scan).normalised() @ unmixing for scan in study)

    def _write_tables(self, folder: Path) -> None:
        write_image(folder / "components.nii.gz", self.space_.image(self.components_))


@storable
class TangentClassifier(AsClassifier, Tangent): ...


@storable
class TangentRegressor(AsRegressor, Tangent): ...


@storable
class RoiSvmClassifier(AsClassifier, RoiSvm): ...


@storable
class RoiSvmRegressor(AsRegressor, RoiSvm): ...


@storable
class IcaSvmClassifier(AsClassifier, IcaSvm): ...


@storable
class IcaSvmRegressor(AsRegressor, IcaSvm): ...
