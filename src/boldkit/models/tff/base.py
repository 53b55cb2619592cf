"""What the self-supervised and the supervised estimators share."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from boldkit.core.estimator import Estimator, OnDevice
from boldkit.core.summary import Embedding, FitSummary
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError
from boldkit.geometry import Geometry
from boldkit.models.tff.settings import PAPER_GRID, Parameters, idle_settings
from boldkit.nn.tff.inference import FittedEncoder, frame_vectors, mean_image, over_windows, restored
from boldkit.nn.tff.network import Autoencoder, Embedder, Masker, learn_masker
from boldkit.nn.tff.settings import EncoderSettings, TFFSettings
from boldkit.nn.tff.stages import for_inference, pretrain
from boldkit.progress import track
from boldkit.study import Study
from boldkit.training import Runtime, weights_of


class TFFBase(Parameters, OnDevice, Estimator):
    """Once fitted: the `masker_` that it reads scans through, its `settings_`, and its `weights_`."""

    def transform(self, X: Any) -> np.ndarray:
        """(samples, values): one vector for each scan or event, the mean over its windows."""
        network = self._network()
        rows = self._read(
            self._new_scans(X), network, lambda vectors, valid, mean: network.embed(vectors, valid)
        )
        return np.array([windows.mean(axis=0) for windows in rows])

    def embed(self, X: Any) -> Embedding:
        """`transform`, with the participant and scan of each row."""
        study = self._new_scans(X)
        return Embedding(self.transform(study), study.keys)

    def summary(self) -> FitSummary:
        """The resolved settings, the loss curves, and what else a report says of this fit."""
        summary, idle = super().summary(), idle_settings(self._settings, isinstance(self, Supervised))
        settings = {key: value for key, value in summary.settings.items() if key not in idle}
        return replace(summary, settings=settings, slices=self.slices_)

    def forget_people(self) -> None:
        """For an export: also drop the slices that the report shows."""
        super().forget_people()
        self.slices_: dict[str, np.ndarray] = {}
        # Only training reads these weights, and their path may be one of the user's.
        self.perceptual_weights = None
        self.settings_["perceptual_weights"] = Path(self.settings_["perceptual_weights"]).name

    def frame_encoder(self) -> FittedEncoder:
        """The part of the network before the transformer."""
        weights = self._backbone_weights()
        weights = {name: value for name, value in weights.items() if not name.startswith("transformer.")}
        return FittedEncoder(self.masker_, EncoderSettings.of(self.settings_), weights)

    @property
    def _settings(self) -> TFFSettings:
        return TFFSettings.of(self.settings_)

    def _build(self) -> Embedder:
        raise NotImplementedError

    def _pretrain(
        self, study: Study, scans: Study, geometry: Geometry, settings: TFFSettings, runtime: Runtime
    ) -> Autoencoder:
        """Learn the masker from the samples, and run stages 1 and 2 on `scans`."""
        # The authors crop 2 mm MNI scans to one box, on which a frame's code is the transformer's width.
        self.masker_: Masker = learn_masker(study, geometry, settings, PAPER_GRID)
        trained = pretrain(self.masker_, settings, scans, runtime, self.random_state)
        self.history_, self.slices_ = trained.history, trained.slices
        return trained.network

    def _keep(self, network: Embedder, settings: TFFSettings) -> None:
        # A copy of the masker has none of the training scans in its cache.
        self.settings_, self.weights_, self.masker_ = (
            asdict(settings),
            weights_of(network),
            replace(self.masker_),
        )

    def _backbone_weights(self) -> dict[str, np.ndarray]:
        found = {name: value for name, value in self.weights_.items() if name.startswith("backbone.")}
        return {name.removeprefix("backbone."): value for name, value in found.items()}

    def _runtime(self) -> Runtime:
        return for_inference(Runtime.choose(self.device, self.precision), self._settings)

    def _network(self) -> Any:
        check_is_fitted(self)
        return restored(self._build, self.weights_)

    def check_has_time(self, study: Study) -> None:
        """Refuse 3D images, if the model learned from time series."""
        if self._settings.reconstruct == "voxel" and (still := [s for s in study if s.whole().n_frames == 1]):
            raise InputError(
                f"{still[0].name} is a 3D image, and the model learned from time series. Give those."
            )

    def _masker_for(self, study: Study) -> Masker:
        """A copy, so that what it keeps of these scans goes with it. Refuses scans that do not fit."""
        self.masker_.space.check(study)
        self.check_has_time(study)
        return replace(self.masker_)

    def _read(self, study: Study, network: Any, read: Callable[..., Tensor]) -> list[np.ndarray]:
        """For each sample, what `read(vectors, valid, mean)` makes of each of its windows."""
        masker, runtime, settings = self._masker_for(study), self._runtime(), self._settings
        network.to(runtime.device)
        results = []
        with torch.no_grad(), runtime.autocast():
            for scan in track(study, "Encoding", len(study)):
                vectors = frame_vectors(network, masker, scan, runtime)
                mean = mean_image(masker, scan, runtime.device) if settings.reads_anatomy else None
                rows = over_windows(partial(read, mean=mean), vectors, scan, settings.span, settings.stride)
                results.append(rows.float().cpu().numpy())
        return results
