"""`tff-linear`'s features: each frame's principal components, pooled over windows, and whole maps."""

import math
from collections.abc import Iterator
from dataclasses import field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from boldkit.errors import InputError
from boldkit.features.base import Features
from boldkit.geometry import Attribution, Geometry, Volume
from boldkit.linear.components import time_whitening
from boldkit.loading import as_study
from boldkit.nn.tff.footage import footage_of, project_on_shared
from boldkit.nn.tff.inference import FittedEncoder, frame_vectors, in_batches, over_windows
from boldkit.nn.tff.inputs import extent_of
from boldkit.nn.tff.maps import image_of
from boldkit.nn.tff.network import FrameEncoder, Masker, learn_masker
from boldkit.nn.tff.principal import project_on_components
from boldkit.nn.tff.readouts import POOLINGS, in_steps, pooled_embedding
from boldkit.nn.tff.settings import EncoderSettings
from boldkit.parameters import Count
from boldkit.progress import track
from boldkit.sampling.cutting import unlabelled
from boldkit.sampling.kinds import WITHOUT_FRAMES, check_kind, sample_kind
from boldkit.study import Scan, Study
from boldkit.study.windows import WHOLE
from boldkit.training import Runtime, seeded, weights_of

_CPU = Runtime(torch.device("cpu"))
_POSITIONS_WITHOUT_PATCHES, _MOST_POSITIONS = 4_000, 16_000
_MOST_ROWS = 32


def learn_components(
    study: Study, geometry: Geometry, count: int | None, seed: int, same_stimulus: str | None = None
) -> FittedEncoder:
    """The frames' whitened principal components, or those that people share. Volumes are read in cubes."""
    kind = sample_kind(study)
    settings = EncoderSettings(
        width=count or (256 if kind == "events" else 128),  # their patterns lie in weaker components
        anatomy="network" if kind in WITHOUT_FRAMES else "none",
    )
    if isinstance(geometry, Volume):
        extent = extent_of(geometry)
        patch = 1 if math.prod(extent) <= _POSITIONS_WITHOUT_PATCHES else 2
        while math.prod(-(-side // patch) for side in extent) > _MOST_POSITIONS:
            patch += 1
        settings = replace(settings, encoder="patches", patch=patch)
    masker = learn_masker(study, geometry, settings)
    with seeded(seed):
        encoder = FrameEncoder(settings, masker.shape).eval()
    if same_stimulus:
        project_on_shared(encoder, masker, footage_of(unlabelled(study), same_stimulus), _CPU.device, seed)
    else:
        # Whitened fully, an event's many weak components would drown the pattern that people share.
        project_on_components(encoder, masker, study, _CPU.device, seed, whiten=kind != "events")
    return FittedEncoder(masker, settings, weights_of(encoder))


class FrameComponentFeatures(Features):
    """The mean of an event's or an image's components, or a scan's log variances and correlations of them.

    Args:
        encoder: What turns frames into components, as `learn_components` gives it.
        window, stride: In frames. A sample's features are the mean over its windows.
        maps: Those that follow the components, among "anatomy", "amplitude" and "pattern".
        in_time: For events whose frames keep their order: the (steps, steps) whitening of their steps.
    """

    encoder: FittedEncoder
    window: Count
    stride: Count
    maps: list[str] = field(default_factory=list)
    in_time: np.ndarray | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the kind of sample, and so how to pool its frames."""
        study = as_study(X)
        self.preparation_, self.sample_kind_ = dict(study[0].preparation), sample_kind(study)
        self.pooling_ = "products" if self.sample_kind_ == "whole scans" else "means"
        return self

    def pool(self, vectors: Tensor, valid: Tensor) -> Tensor:
        """(windows, features) from (windows, frames, components)."""
        if self.in_time is None:
            return POOLINGS[self.pooling_](vectors, valid)
        return (torch.tensor(self.in_time) @ in_steps(vectors, valid, len(self.in_time))[0]).flatten(1)

    def in_order(self, study: Study, steps: int) -> tuple["FrameComponentFeatures", np.ndarray]:
        """The features that keep the order of these events' frames, and their values."""
        series = torch.cat(
            [
                in_steps(vectors[None], torch.ones(1, len(vectors), dtype=torch.bool), steps)[0]
                for vectors in self._encoded_in_batches(study)
            ]
        )
        whitening = time_whitening([(series, torch.ones(series.shape[:2], dtype=torch.bool))], steps)
        ordered = replace(self, window=WHOLE, in_time=whitening.numpy()).fit(study)
        return ordered, (whitening @ series).flatten(1).numpy()

    def by_window(self, study: Study) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each sample, its (windows, features) pooled components, and its maps end to end."""
        for masker, scan, vectors in self._encoded(study):
            maps = [image_of(kind, masker, scan) for kind in self.maps]
            yield self._pooled(self.pool, vectors, scan), np.concatenate([[], *maps])

    def training_rows(self, study: Study) -> list[np.ndarray]:
        """For each sample, (rows, features) without the maps. Single frames show what is noise."""
        rows = []
        for scan, vectors in zip(study, self._encoded_in_batches(study), strict=True):
            if self.pooling_ == "means":
                parts = vectors.tensor_split(min(_MOST_ROWS, len(vectors)))
                rows.append(torch.stack([part.mean(dim=0) for part in parts]).numpy())
            else:
                rows.append(self._pooled(POOLINGS["products"], vectors, scan).mean(axis=0, keepdims=True))
        return rows

    def embeddings(self, study: Study) -> np.ndarray:
        """(samples, values): the mean components, and then their products if those are the features."""
        read = partial(pooled_embedding, pooling=self.pooling_) if self.in_time is None else self.pool
        return np.array(
            [self._pooled(read, vectors, scan).mean(0) for _, scan, vectors in self._encoded(study)]
        )

    def _learn(self, study: Study) -> np.ndarray:
        return self.fit(study)._apply(study)

    def _apply(self, study: Study) -> np.ndarray:
        return np.array([np.append(windows.mean(axis=0), maps) for windows, maps in self.by_window(study)])

    def _to_brain(self, weights: np.ndarray, study: Study) -> Attribution:
        raise InputError("A product of components has no one place in the brain. Call the model's explain.")

    def _pooled(self, read: Any, vectors: Tensor, scan: Scan) -> np.ndarray:
        return over_windows(read, vectors, scan, self.window, self.stride).numpy()

    def _encoded_in_batches(self, study: Study) -> Iterator[Tensor]:
        """For training. A prediction must not depend on its company, even by rounding."""
        masker, encoder = self.encoder.masker, self.encoder.module()
        if self.sample_kind_ == "whole scans":
            yield from (
                frame_vectors(encoder, masker, scan, _CPU) for scan in track(study, "Encoding", len(study))
            )
            return
        for batch in in_batches(encoder, masker, [(scan, 0, scan.n_frames) for scan in study], _CPU.device):
            yield from (
                rows[valid] for rows, valid in zip(encoder.frame_vectors(batch), batch.valid, strict=True)
            )

    def _encoded(self, study: Study) -> Iterator[tuple[Masker, Scan, Tensor]]:
        """Through a copy of the masker, so that what it keeps of these scans goes with them."""
        check_kind(study, self.sample_kind_)
        masker, encoder = replace(self.encoder.masker), self.encoder.module()
        masker.space.check(study)
        for scan in track(study, "Encoding", len(study)):
            yield masker, scan, frame_vectors(encoder, masker, scan, _CPU)
