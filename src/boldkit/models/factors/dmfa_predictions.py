"""What a fitted DMFA, and the linear forecasts beside it, expect of a scan's frames."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boldkit.linear.autoregression import Lagged
from boldkit.models.factors.base import Piece
from boldkit.models.factors.dmfa_direct import DirectDMFA
from boldkit.models.factors.filtering import States
from boldkit.models.factors.forecast import (
    Predictor,
    forecast_frames,
)
from boldkit.models.factors.forecasters import (
    LinearForecaster,
    past_of,
    scan_mean,
    stimuli_of,
)
from boldkit.models.factors.gaussian import Normal
from boldkit.models.factors.scaled import ScaledScan, in_space_order


def forecasts(
    model: Any, frozen: Any, scaled: ScaledScan
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    is_direct = isinstance(frozen, DirectDMFA)
    basis = frozen.basis if is_direct else model._basis
    own, baselines = in_space_order(model._kernel, basis), _baselines(model, basis)
    predictors = {
        "dmfa": Predictor(own, frozen.predict, model.linear_)
        if is_direct
        else Predictor(own, frozen.predictor(scaled, basis), None)
    }
    for name, (theirs, linear) in baselines.items():
        where = own if theirs is basis else in_space_order(model._kernel, theirs)
        predictors[name] = Predictor(where, partial(_linearly, linear), linear)
    orders = [part.order for _, linear in baselines.values() for part in (linear.components, linear.rest)]
    stimuli = stimuli_of(model.settings_["stimulus"], model.settings_["stimuli"])(scaled.scan)
    return forecast_frames(scaled, predictors, max([model.settings_.get("memory", 1), *orders]), stimuli)


def forecast_preview(model: Any, scaled: ScaledScan) -> dict[str, np.ndarray]:
    """(frames, 3) series at the peaks of the three leading factors."""
    voxels = model.components_[:3].argmax(axis=1)
    chunks = [
        {name: values[:, voxels] for name, values in {"truth": truth, **forecasts}.items()}
        for truth, forecasts in forecasts(model, model._frozen(), scaled)
    ]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def with_expectations(model: Any, scaled: ScaledScan, pieces: list[Piece]) -> list[Piece]:
    frozen, expected = model._frozen(), _linear_weights(model, scaled)
    pieces = [
        replace(piece, latents=piece.latents | {"model": frozen, "linear": expected}) for piece in pieces
    ]
    if isinstance(frozen, DirectDMFA):
        return pieces
    projections, gram, _ = scaled.products(frozen.template)
    filtered, steps = frozen.follow(scaled.scan, projections, gram)
    scored = []
    for piece in pieces:
        before, smoothed = steps[piece.start : piece.stop], piece.latents["states"]
        previous = {
            "log_likelihood": States(filtered.states.mean[0, before], filtered.states.covariance[0, before]),
            "log_likelihood_smoothed": States(smoothed.mean[:-1], smoothed.covariance[:-1]),
        }
        scored.append(replace(piece, latents=piece.latents | {"previous": previous}))
    return scored


def _baselines(model: Any, basis: Tensor) -> dict[str, tuple[Tensor, LinearForecaster]]:
    if "linear_" not in vars(model):
        return {}
    return {
        "dmfa-linear": (basis, model.linear_),
        "autoregression": (torch.tensor(model.principal_), model.autoregression_),
    }


def _linear_weights(model: Any, scaled: ScaledScan) -> dict[str, Normal]:
    """What each linear forecast, and the default dynamics, expect of a cleaned scan's weights."""
    scan, basis, found = scaled.scan, model._basis, {}
    stimuli = stimuli_of(model.settings_["stimulus"], model.settings_["stimuli"])(scan)
    energy = float(model._kernel.maps(model._template.float()).square().sum())

    def normal(components: np.ndarray, variance: float) -> Normal:
        """The bound sees a covariance only through its trace in the image."""
        mean = torch.from_numpy(components @ model.mixing_)
        return Normal(mean[None], torch.full_like(mean[None], 0.5 * np.log(variance / energy + 1e-12)))

    for name, (theirs, linear) in _baselines(model, basis).items():
        values, into = (
            torch.cat([rows @ theirs.T for rows in scaled.chunks()]).numpy(),
            (theirs @ basis.T).numpy(),
        )
        predicted = linear.predict(past_of(scan, values, stimuli)) + scan_mean(scan, values)
        variance = np.trace(into.T @ linear.components.innovation @ into)
        found[f"log_likelihood_{name}"] = normal(predicted @ into, variance)
    if "dynamics_" in vars(model):
        found = {
            "log_likelihood": normal(model._frozen().follow(scaled)[1], model.dynamics_.variance)
        } | found
        found["log_likelihood_smoothed"] = normal(
            model._frozen().follow(scaled, True)[1], model.dynamics_.variance
        )
    return found


def _linearly(linear: LinearForecaster, past: Lagged, values: np.ndarray) -> np.ndarray:
    return linear.predict(past)


def smoothed_frames(frozen: Any, scaled: ScaledScan, pieces: list[Piece]) -> Iterator[np.ndarray]:
    for piece, expected in zip(pieces, frozen.smoothed(pieces), strict=True):
        maps = scaled.kernel.maps(piece.shapes.float())
        for weights in expected.float().split(32):
            yield from scaled.restore(weights @ maps)
