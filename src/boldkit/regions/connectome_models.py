"""The linear baselines on connectivity: `tangent`, `roi-svm` and `ica-svm`."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from threadpoolctl import threadpool_limits

from boldkit.estimator import Attribution
from boldkit.files import write_image
from boldkit.parameters import Count, Positive
from boldkit.regions.attributions import of_edges, on_components, on_regions
from boldkit.regions.connectomes import (
    correlation_features,
    log_amplitudes,
    shrunk_correlation,
    tangent_features,
    whitener,
)
from boldkit.regions.feature_model import FeatureModel
from boldkit.regions.heads import tuning_units
from boldkit.regions.learned import default_count, independent_maps
from boldkit.regions.region_model import RegionModel
from boldkit.regions.ridge import fit_ridge
from boldkit.regions.screening import KeptShare, clearly_best_share
from boldkit.regions.supervised import AsClassifier, AsRegressor
from boldkit.regions.svm import fit_svm
from boldkit.storable import storable
from boldkit.study import Space, Study


def one_thread() -> threadpool_limits:
    """Threads cost far more than they give on many small matrices."""
    return threadpool_limits(1, user_api="blas")


@dataclass(kw_only=True, repr=False, eq=False)
class EdgeModel(RegionModel, FeatureModel):
    """Its features are the edges between its regions, and then perhaps a value for each region."""

    def _explain(self, study: Study) -> Attribution:
        edges, own = np.split(self._strength(study), [math.comb(len(self.regions_.labels), 2)])
        importance = np.maximum(of_edges(edges), own) if len(own) else of_edges(edges)
        return on_regions(self.regions_, study, importance, edges)


@dataclass(kw_only=True, repr=False, eq=False)
class Tangent(EdgeModel):
    """Ridge regression on connectomes in the tangent space at the training scans' geometric mean.

    The regions' `amplitudes` join the edges if that predicts better for people left out of training.
    """

    penalty: Positive | None = None
    amplitudes: bool | None = None

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        with one_thread():
            matrices, amplitudes = _measured(self._learn_regions(study, scaled=True))
            self.whitening_ = whitener(matrices)
            edges = tangent_features(matrices, self.whitening_)
        choices = [False, True] if self.amplitudes is None else [bool(self.amplitudes)]
        features = {used: np.hstack([edges, amplitudes]) if used else edges for used in choices}
        ridges = {
            used: fit_ridge(features[used], targets, tuning_units(study), self.penalty) for used in choices
        }
        used = min(choices, key=lambda used: ridges[used].error)
        self._keep(ridges[used].head, features[used])
        self.settings_ = {"n_regions": len(matrices[0]), "penalty": ridges[used].penalty, "amplitudes": used}

    def _features(self, study: Study) -> np.ndarray:
        with one_thread():
            matrices, amplitudes = _measured(self._series(study, scaled=True))
            edges = tangent_features(matrices, self.whitening_)
        return np.hstack([edges, amplitudes]) if self.settings_["amplitudes"] else edges


def _measured(series: Iterable[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    pairs = [(shrunk_correlation(one), log_amplitudes(one)) for one in series]
    return [matrix for matrix, _ in pairs], np.array([amplitudes for _, amplitudes in pairs])


@dataclass(kw_only=True, repr=False, eq=False)
class CorrelationSvm(FeatureModel):
    """A support vector machine on the correlations between series, which a subclass provides."""

    absolute: bool | None = None
    kernel: Literal["linear", "rbf"] | None = None
    cost: Positive | None = None
    edge_share: KeptShare | None = None

    def _series(self, study: Study) -> Iterable[np.ndarray]:
        raise NotImplementedError

    def _learn_svm(self, series: Iterable[np.ndarray], study: Study, targets: np.ndarray) -> None:
        paper = self.preset == "paper"
        self.settings_ = self._resolve({"absolute": paper, "edge_share": 1.0 if paper else None})
        features, units = correlation_features(series, self.settings_["absolute"]), tuning_units(study)
        share = self.settings_["edge_share"] or clearly_best_share(
            features, targets, units, self.random_state
        )
        svm = fit_svm(features, targets, units, self.random_state, self.kernel, self.cost, share)
        self._keep(svm.head, features)
        self.settings_ |= {"edge_share": share, "kernel": svm.kernel, "cost": svm.cost}

    def _features(self, study: Study) -> np.ndarray:
        return correlation_features(self._series(study), self.settings_["absolute"])


@dataclass(kw_only=True, repr=False, eq=False)
class RoiSvm(EdgeModel, CorrelationSvm):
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

    def _explain(self, study: Study) -> Attribution:
        names = [f"component-{number}" for number in range(len(self.components_))]
        return on_components(self.space_, self.components_, names, self._strength(study))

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
