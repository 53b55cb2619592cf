"""Topographic factor analysis and its hierarchical form (Manning et al., 2014 and 2018)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boldkit.factors.base import FactorModel, Piece
from boldkit.factors.gaussian import Normal, weight_posterior
from boldkit.factors.pooled import WeightMoments, adapt, fit_hierarchy, fit_pooled
from boldkit.factors.refine import ShapePrior
from boldkit.factors.scaled import ScaledScan
from boldkit.parameters import Count
from boldkit.storable import storable
from boldkit.study import Scan, Study
from boldkit.training.holdout import independent_units


@storable
@dataclass(kw_only=True, repr=False, eq=False)
class TFA(FactorModel):
    """One set of factors for all training scans, with weights that are independent over time."""

    def _preset(self, study: Study) -> dict[str, Any]:
        return {"noise": 0.1} if self.preset == "paper" else {}

    def _fit(self, study: Study) -> None:
        solution, moments = fit_pooled(self._kernel, partial(self._chunks, study), self.settings_)
        self._keep(solution.shapes, moments)

    def _keep(self, shapes: Tensor, moments: WeightMoments) -> None:
        self.shapes_ = shapes.numpy()
        self.noise_ = self.settings_["noise"] or moments.noise
        self.weight_prior_ = torch.stack(moments.prior).numpy()

    def _infer(self, scaled: ScaledScan) -> list[Piece]:
        shapes = self._shapes_of(scaled)
        projections, gram, _ = scaled.products(shapes)
        weights = weight_posterior(projections, gram, Normal(*torch.tensor(self.weight_prior_)), self.noise_)
        return [Piece(0, scaled.scan.n_frames, shapes, weights.mean)]

    def _shapes_of(self, scaled: ScaledScan) -> Tensor:
        return self._template

    def _draw_weights(self, piece: Piece, n_draws: int) -> dict[str, Normal]:
        return {"log_likelihood": Normal(*torch.tensor(self.weight_prior_)[:, None, None])}

    def _chunks(self, scans: Sequence[Scan]) -> Iterator[Tensor]:
        for scan in scans:
            yield from self._scaled(scan).chunks()


@storable
@dataclass(kw_only=True, repr=False, eq=False)
class HTFA(TFA):
    """Each person's factors vary around a template, by a spread that is learned in up to `rounds` rounds."""

    rounds: Count | None = None

    def _preset(self, study: Study) -> dict[str, Any]:
        return super()._preset(study) | {"rounds": 10 if self.preset == "paper" else 5}

    def _fit(self, study: Study) -> None:
        super()._fit(study)
        units = independent_units(study)
        members = [
            partial(self._chunks, study[np.flatnonzero(units == unit)]) for unit in dict.fromkeys(units)
        ]
        hierarchy = fit_hierarchy(
            self._kernel, members, self._template, self.noise_, self.settings_["rounds"]
        )
        moments = WeightMoments(len(self.shapes_))
        for read, shapes in zip(members, hierarchy.members, strict=True):
            moments.add(self._kernel, read, shapes)
        self._keep(hierarchy.template, moments)
        self.spread_ = hierarchy.spread.numpy()

    def _shapes_of(self, scaled: ScaledScan) -> Tensor:
        prior = ShapePrior.diagonal(self._template, torch.tensor(self.spread_))
        return adapt(self._kernel, scaled.chunks, prior, self.noise_).shapes

    def _draw_shapes(self, piece: Piece) -> Tensor:
        return Normal(self._template, torch.tensor(self.spread_).log()).sample()
