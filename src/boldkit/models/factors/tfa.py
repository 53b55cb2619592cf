"""Topographic factor analysis and its hierarchical form (Manning et al., 2014 and 2018)."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boldkit.factors.gaussian import Normal, weight_posterior
from boldkit.factors.piece import Piece
from boldkit.factors.pooled import WeightMoments, adapt, fit_hierarchy, fit_pooled
from boldkit.factors.refine import ShapePrior
from boldkit.factors.scaled import ScaledScan
from boldkit.factors.settings import FactorSettings, HTFASettings
from boldkit.models.factors.base import FactorModel
from boldkit.parameters import Count
from boldkit.sampling.dependence import people_or_runs
from boldkit.study import Scan, Study


class TFA(FactorModel):
    """One set of factors for all training scans, with weights that are independent over time.

    Factors are placed one by one where each explains most of the frames' leading components, refined by
    damped Gauss-Newton steps on all voxels, and exchanged for better ones. That finds narrow sources, which
    the published k-means start and sampled soft-L1 loss miss, and nothing in it is random. Centres stay in
    the mask's bounding box, and widths between one voxel and twice that box.

    Args:
        n_factors: At most 500, and 100 in "paper". "default" starts at √voxels or 100, whichever is less, and
            drops factors that explain under 1.5 times what they would of noise. Region series get half as
            many as regions, from 24 to 100. Set it when you compare models.
        scaling: "voxel" removes each voxel's mean, and "scan", as in "paper", one mean for the whole scan.
            The scan is then scaled to a standard deviation of 1.
        noise: The noise's standard deviation on that scale: learned, or 0.1 in "paper".
        atlas: For region series, the label image that places them. Without it, loadings are free.
        preset: "default", which is sized from the data, or "paper".
        random_state: Seeds every random draw.
    """

    def _preset(self, study: Study) -> FactorSettings:
        return FactorSettings(noise=0.1 if self.preset == "paper" else None)

    def _learn(self, study: Study, settings: Any) -> None:
        solution, moments = fit_pooled(self._kernel, partial(self._chunks, study), settings)
        self._keep(solution.shapes, moments, settings.noise)

    def _keep(self, shapes: Tensor, moments: WeightMoments, noise: float | None) -> None:
        self.shapes_ = shapes.numpy()
        self.noise_ = noise or moments.noise
        self.weight_prior_ = torch.stack(moments.prior).numpy()

    def _infer(self, scaled: ScaledScan) -> list[Piece]:
        shapes = self._shapes_of(scaled)
        projections, gram, _ = scaled.products(shapes)
        weights = weight_posterior(projections, gram, self._prior_of(scaled, shapes), self.noise_)
        return [Piece(0, scaled.scan.n_frames, shapes, weights.mean)]

    def _shapes_of(self, scaled: ScaledScan) -> Tensor:
        return self._template

    def _prior_of(self, scaled: ScaledScan, shapes: Tensor) -> Normal:
        return Normal(*torch.tensor(self.weight_prior_))

    def _draw_weights(self, piece: Piece, n_draws: int) -> dict[str, Normal]:
        return {"log_likelihood": Normal(*torch.tensor(self.weight_prior_)[:, None, None])}

    def _chunks(self, scans: Sequence[Scan]) -> Iterator[Tensor]:
        for scan in scans:
            yield from self._scaled(scan).chunks()


class HTFA(TFA):
    """Each person's factors, and their weights' means and spreads, vary around a template.

    It starts from TFA, and learns the template and its spread by expectation-maximisation, in one process.
    With one person, runs take the place of people. A new scan gets factors of its own.

    Args:
        rounds: The most times that people and the template are fitted in turn: 5, or 10 in "paper".
        n_factors, scaling, noise, atlas, preset, random_state: As for `TFA`.
    """

    rounds: Count | None = None

    def _preset(self, study: Study) -> HTFASettings:
        return HTFASettings(noise=0.1, rounds=10) if self.preset == "paper" else HTFASettings()

    def _learn(self, study: Study, settings: HTFASettings) -> None:
        super()._learn(study, settings)
        groups = people_or_runs(study)
        members = [
            partial(self._chunks, study[np.flatnonzero(groups == group)]) for group in dict.fromkeys(groups)
        ]
        hierarchy = fit_hierarchy(self._kernel, members, self._template, self.noise_, settings.rounds)
        of_members = [WeightMoments(len(self.shapes_)) for _ in members]
        for moments, read, shapes in zip(of_members, members, hierarchy.members, strict=True):
            moments.add(self._kernel, read, shapes)
        self._keep(hierarchy.template, WeightMoments.joined(of_members), settings.noise)
        self.spread_ = hierarchy.spread.numpy()
        found = torch.stack([torch.stack(moments.prior) for moments in of_members])
        errors = torch.stack([moments.uncertainty for moments in of_members]).mean(0)
        self.weight_prior_ = found.mean(0).numpy()
        self.weight_spread_ = (found.var(0, correction=0) - errors).clamp_min(1e-6).sqrt().numpy()

    def _prior_of(self, scaled: ScaledScan, shapes: Tensor) -> Normal:
        """The scan's own means and log stds of the weights, drawn towards the template's."""
        template = torch.tensor(self.weight_prior_)
        moments, variance = WeightMoments(len(shapes)), torch.tensor(self.weight_spread_) ** 2
        moments.add(self._kernel, scaled.chunks, shapes)
        return Normal(*template.lerp(torch.stack(moments.prior), variance / (variance + moments.uncertainty)))

    def _draw_weights(self, piece: Piece, n_draws: int) -> dict[str, Normal]:
        template = torch.tensor(self.weight_prior_)[:, None, None]
        spread = torch.tensor(self.weight_spread_)[:, None, None]
        return {"log_likelihood": Normal(*template + spread * torch.randn(2, n_draws, 1, template.shape[-1]))}

    def _shapes_of(self, scaled: ScaledScan) -> Tensor:
        prior = ShapePrior.diagonal(self._template, torch.tensor(self.spread_))
        return adapt(self._kernel, scaled.chunks, prior, self.noise_).shapes

    def _draw_shapes(self, piece: Piece) -> Tensor:
        return Normal(self._template, torch.tensor(self.spread_).log()).sample()
