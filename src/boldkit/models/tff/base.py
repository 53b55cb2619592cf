"""What the self-supervised and the supervised estimators share."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from boldkit.core.estimator import Estimator, OnDevice
from boldkit.core.summary import Embedding, FitSummary
from boldkit.errors import InputError
from boldkit.models.tff.settings import PAPER_GRID, Parameters, check_settings, preset_values
from boldkit.nn.tff.heads import frame_means, frame_products
from boldkit.nn.tff.inference import frame_vectors, over_windows
from boldkit.nn.tff.inputs import Box, extent_of
from boldkit.nn.tff.network import Backbone
from boldkit.progress import track
from boldkit.study import Study, Volume
from boldkit.training import Runtime, Schedule


class TFFBase(Parameters, OnDevice, Estimator):
    def transform(self, X: Any) -> np.ndarray:
        """(samples, values): one vector for each scan or event, the mean over its windows."""
        network = self._network()
        read = partial(self._window_vectors, network.backbone)
        return np.array([rows.mean(axis=0) for rows in self._read(X, network, read)])

    def embed(self, X: Any) -> Embedding:
        """`transform`, with the participant and scan of each row."""
        return self._embed(self._new_scans(X))

    def summary(self) -> FitSummary:
        """The resolved settings, the loss curves, and what else a report says of this fit."""
        return replace(super().summary(), slices=self.slices_)

    def _embed(self, study: Study) -> Embedding:
        return Embedding(self.transform(study), study.keys)

    def _window_vectors(self, backbone: Backbone, vectors: Tensor, valid: Tensor) -> Tensor:
        """(windows, values): what the model's head would read."""
        if self.settings_["frame_head"] == "none":
            return self._summary(backbone, vectors, valid)
        products = [frame_products(vectors, valid)] if self.settings_["frame_head"] == "quadratic" else []
        return torch.cat([frame_means(vectors, valid), *products], dim=1)

    def _summary(self, backbone: Backbone, vectors: Tensor, valid: Tensor) -> Tensor:
        return backbone.summary(vectors, valid)

    def _build(self) -> nn.Module:
        raise NotImplementedError

    def _learn_box(self, study: Study) -> None:
        """Resolve the settings, and learn the mask, crop and scaling."""
        space = Volume.learn(study)
        extent = extent_of(space)
        self.settings_ = self._settings(preset_values(self.preset, study, extent))
        # The authors crop 2 mm MNI scans to one box, on which a frame's code is the transformer's width.
        fits_paper = all(np.less_equal(extent, PAPER_GRID) & np.less_equal(PAPER_GRID, space.grid.shape))
        size = PAPER_GRID if self.preset == "paper" and fits_paper else extent
        patch = self.settings_["patch"] if self.settings_["encoder"] == "patches" else 1
        self.box_ = Box.learn(study, space, tuple(side + -side % patch if side > 1 else 1 for side in size))

    def _settings(self, preset: dict[str, Any]) -> dict[str, Any]:
        settings = self._resolve(preset)
        if self.stride is None:
            settings["stride"] = max(settings["window"] // 2, 1)
        if self.perceptual_weights is not None and self.perceptual_loss is None:
            settings["perceptual_loss"] = True
        check_settings(settings)
        return settings

    def _schedule(self, epochs: int, learning_rate: float) -> Schedule:
        annealed = self.settings_["preset"] == "default"
        return Schedule(
            epochs=epochs,
            learning_rate=learning_rate,
            weight_decay=self.settings_["weight_decay"],
            patience=self.settings_["patience"],
            warmup=0.1 if annealed else 0.0,
            final_rate=0.05 if annealed else 1.0,
            clip_norm=1.0 if annealed else None,
        )

    def _network(self) -> Any:
        check_is_fitted(self)
        # Drawing the paper's 100 million starting weights takes longer than predicting a short scan.
        with torch.device("meta"):
            network = self._build()
        weights = {
            name: torch.from_numpy(np.require(value, requirements="W"))
            for name, value in self.weights_.items()
        }
        network.load_state_dict(weights, assign=True)
        return network.eval().requires_grad_(False)

    def _scans_in_space(self, X: Any) -> Study:
        study = self._new_scans(X)
        self.box_.space.check(study)
        if self.settings_["reconstruct"] == "voxel" and (
            still := [s for s in study if s.whole().n_frames == 1]
        ):
            raise InputError(
                f"{still[0].name} is a 3D image, and the model learned from time series. Give those."
            )
        return study

    def _read(self, X: Any, network: Any, read: Callable[[Tensor, Tensor], Tensor]) -> list[np.ndarray]:
        """For each sample, what `read` makes of the frame vectors of each of its windows."""
        study = self._scans_in_space(X)
        runtime = Runtime.choose(self.device, self.precision)
        network.to(runtime.device)
        results = []
        with torch.no_grad(), runtime.autocast():
            for scan in track(study, "Encoding", len(study)):
                vectors = frame_vectors(network.backbone, self.box_, scan, runtime)
                rows = over_windows(read, vectors, scan, self.settings_["window"], self.settings_["stride"])
                results.append(rows.float().cpu().numpy())
        return results
