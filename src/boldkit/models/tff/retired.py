"""The default TFF of release 0.1.0, which pooled its frames' vectors beside a network on CLS.

No model of today can stand for it. Only the migrations make one, and it can be applied, but not fitted.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldkit.core.summary import FitSummary
from boldkit.errors import InputError
from boldkit.geometry import Attribution
from boldkit.models.tff.notes import map_notes
from boldkit.models.tff.self_supervised import TFF
from boldkit.models.tff.supervised import TFFSupervised
from boldkit.nn.tff.heads import Predictor
from boldkit.nn.tff.network import Embedder
from boldkit.nn.tff.readouts import POOLINGS, pooled_embedding
from boldkit.study import Study


class _PooledEmbedder(Embedder):
    pooling: str

    def embed(self, vectors: Tensor, valid: Tensor) -> Tensor:
        return pooled_embedding(vectors, valid, self.pooling)


class _PooledPredictor(_PooledEmbedder, Predictor):
    frame_head: nn.Linear

    def read_out(self, vectors: Tensor, valid: Tensor, mean: Tensor | None = None) -> Tensor:
        of_network = super().read_out(vectors, valid, mean)
        with torch.autocast(vectors.device.type, enabled=False):
            return of_network + self.frame_head(POOLINGS[self.pooling](vectors, valid))


class _Retired:
    pooling_: str | None
    maps_: list[Any]

    def _fit(self, study: Study, y: Any) -> None:
        raise InputError(
            "This is the TFF of an earlier release. Fit a new tff, with it as --init if you like."
        )


class PooledTFF(_Retired, TFF, auto_wrap_output_keys=None):
    """Pre-trained alone. Its embedding pools the frames' vectors, and not the transformer's tokens."""

    def summary(self) -> FitSummary:
        return replace(super().summary(), name="tff")

    def _build(self) -> Embedder:
        network = _PooledEmbedder(self._settings, self.masker_.shape)
        network.pooling = str(self.pooling_)
        return network


class HybridTFF(_Retired, TFFSupervised):
    """Adds up a head on CLS, a linear head on the frames' vectors, and linear models of maps."""

    loss: str | None = None

    def summary(self) -> FitSummary:
        summary = super().summary()
        notes = [*summary.notes, *["A linear head on the frames' vectors is added."] * bool(self.pooling_)]
        name = "tff" if self.pretrain else "tff-vanilla"
        return replace(summary, name=name, notes=[*notes, *map_notes([model.kind for model in self.maps_])])

    def _build(self) -> Predictor:
        if not self.pooling_:
            return super()._build()
        network = _PooledPredictor(self._settings, self.masker_.shape, self._n_outputs)
        network.pooling = self.pooling_
        network.frame_head = nn.Linear(*self.weights_["frame_head.weight"].shape[::-1])
        return network

    def _window_outputs(self, study: Study) -> list[np.ndarray]:
        masker = replace(self.masker_)
        return [
            outputs + self.target_scale_ * sum(model.outputs(masker, scan) for model in self.maps_)
            for scan, outputs in zip(study, super()._window_outputs(study), strict=True)
        ]

    def _explain(self, study: Study, maps: Any = ()) -> Attribution:
        return super()._explain(study, self.maps_)
