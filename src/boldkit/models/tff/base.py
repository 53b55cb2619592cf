"""What the self-supervised and the supervised estimators share."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from boldkit.core.estimator import Estimator, OnDevice
from boldkit.core.summary import Embedding, FitSummary
from boldkit.errors import InputError
from boldkit.models.tff.settings import (
    PAPER_GRID,
    Parameters,
    asks_for_linear_parts,
    check_settings,
    preset_for,
)
from boldkit.nn.tff.cells import PooledMasker
from boldkit.nn.tff.inference import frame_vectors, mean_image, over_windows
from boldkit.nn.tff.inputs import VolumeMasker, extent_of
from boldkit.nn.tff.network import Masker
from boldkit.nn.tff.readouts import frame_means, frame_products
from boldkit.nn.tff.settings import TFFSettings
from boldkit.progress import track
from boldkit.study import Atlas, Study, Volume, learn_geometry
from boldkit.training import Runtime, Schedule


class TFFBase(Parameters, OnDevice, Estimator):
    def transform(self, X: Any) -> np.ndarray:
        """(samples, values): one vector for each scan or event, the mean over its windows."""
        network = self._network()
        rows = self._read(self._new_scans(X), network, partial(self._window_vectors, network))
        return np.array([own.mean(axis=0) for own in rows])

    def embed(self, X: Any) -> Embedding:
        """`transform`, with the participant and scan of each row."""
        study = self._new_scans(X)
        return Embedding(self.transform(study), study.keys)

    def summary(self) -> FitSummary:
        """The resolved settings, the loss curves, and what else a report says of this fit."""
        return replace(super().summary(), slices=self.slices_)

    @property
    def _resolved(self) -> TFFSettings:
        return TFFSettings.of(self.settings_)

    def forget_people(self) -> None:
        super().forget_people()
        self.slices_: dict[str, np.ndarray] = {}
        # Only training reads these weights, and their path may be one of the user's.
        self.perceptual_weights = None
        self.settings_["perceptual_weights"] = Path(self.settings_["perceptual_weights"]).name

    def _window_vectors(self, network: Any, vectors: Tensor, valid: Tensor, mean: Tensor) -> Tensor:
        """(windows, values): what the model's head would read."""
        settings = self._resolved
        if settings.frame_head != "none":
            products = [frame_products(vectors, valid)] if settings.frame_head == "quadratic" else []
            return torch.cat([frame_means(vectors, valid), *products], dim=1)
        transformer = network.backbone.transformer
        if settings.readout == "summary":
            return self._summary(transformer, vectors, valid)
        tokens = transformer(vectors, valid, slice(1, None))
        if settings.readout == "products":
            return torch.cat([frame_means(tokens, valid), network.readout(tokens, valid, transformer)], dim=1)
        return network.readout(tokens, valid, transformer)

    def _summary(self, transformer: nn.Module, vectors: Tensor, valid: Tensor) -> Tensor:
        return transformer(vectors, valid, slice(1))[:, 0]

    def _build(self) -> nn.Module:
        raise NotImplementedError

    def _is_linear(self) -> bool:
        return asks_for_linear_parts(self.get_params(deep=False)) if self.linear is None else self.linear

    def _learn_box(self, study: Study, linear: bool) -> None:
        """Resolve the settings, and learn the mask, crop and scaling."""
        # Images are read whole. An atlas only says where the columns of series lie.
        atlas = None if self.atlas is None or all(scan.grid for scan in study) else Atlas.read(self.atlas)
        space = learn_geometry(study, atlas)
        extent = extent_of(space) if isinstance(space, Volume) else None
        preset = preset_for(self.preset, linear, self.get_params(deep=False), study, extent)
        settings = self._settle(preset, extent is not None)
        if not isinstance(space, Volume) or extent is None or settings.encoder == "linear":
            space.check(study)
            self.masker_: Masker = PooledMasker.learn(study, space)
            return
        # The authors crop 2 mm MNI scans to one box, on which a frame's code is the transformer's width.
        fits_paper = all(np.less_equal(extent, PAPER_GRID) & np.less_equal(PAPER_GRID, space.grid.shape))
        size = PAPER_GRID if settings.preset == "paper" and fits_paper else extent
        patch = settings.patch if settings.encoder == "patches" else 1
        self.masker_ = VolumeMasker.learn(
            study, space, tuple(side + -side % patch if side > 1 else 1 for side in size)
        )

    def _settle(self, preset: TFFSettings, images: bool) -> TFFSettings:
        """Set `settings_` to the preset's values, under the user's."""
        values = self._resolve(asdict(preset))
        values |= {"preset": preset.preset, "linear": preset.linear}
        if self.stride is None:
            values["stride"] = max(values["window"] // 2, 1)
        if self.perceptual_weights is not None and self.perceptual_loss is None:
            values["perceptual_loss"] = True
        if preset.linear:
            values |= {"readout": "none", "epochs": 0}
            values |= {"frame_head": preset.frame_head} if values["frame_head"] == "none" else {}
        elif asks_for_linear_parts(values):
            raise InputError("linear is false, and frame_head or anatomy asks for linear parts. Drop one.")
        self.settings_ = values
        check_settings(self._resolved, images)
        return self._resolved

    def _schedule(self, epochs: int, learning_rate: float) -> Schedule:
        settings = self._resolved
        annealed = settings.preset == "default"
        return Schedule(
            epochs=epochs,
            learning_rate=learning_rate,
            weight_decay=settings.weight_decay,
            patience=settings.patience,
            warmup=0.1 if annealed else 0.0,
            final_rate=0.05 if annealed else 1.0,
            clip_norm=1.0 if annealed else None,
        )

    def _runtime(self) -> Runtime:
        """For everything but training, which alone takes several devices."""
        runtime = Runtime.choose(self.device, self.precision)
        return replace(runtime, bf16=runtime.bf16 and self._resolved.norm != "pre")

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

    def _box_for(self, study: Study) -> Masker:
        """A copy, so that what it keeps of these scans goes with it. Refuses scans that do not fit."""
        self.masker_.space.check(study)
        if self._resolved.reconstruct == "voxel" and (still := [s for s in study if s.whole().n_frames == 1]):
            raise InputError(
                f"{still[0].name} is a 3D image, and the model learned from time series. Give those."
            )
        return replace(self.masker_)

    def _read(self, study: Study, network: Any, read: Callable[..., Tensor]) -> list[np.ndarray]:
        """For each sample, what `read(vectors, valid, mean)` makes of each of its windows."""
        masker, runtime, settings = self._box_for(study), self._runtime(), self._resolved
        network.to(runtime.device)
        results = []
        with torch.no_grad(), runtime.autocast():
            for scan in track(study, "Encoding", len(study)):
                vectors = frame_vectors(network.backbone, masker, scan, runtime)
                mean = mean_image(masker, scan, runtime.device) if settings.reads_anatomy else None
                rows = over_windows(partial(read, mean=mean), vectors, scan, settings.window, settings.stride)
                results.append(rows.float().cpu().numpy())
        return results
