"""Learning the filter in time through which the head sees which component leads which."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from boldkit.sampling.targets import as_columns

_FALSE_ALARMS = 0.02
_NOISE_Z = 3.0


def learn_lag_filter(
    samples: Iterable[Tensor], targets: np.ndarray, n_groups: int, window: int
) -> tuple[float, ...]:
    """Weights of the lags from 1 on, from each sample's (windows, frames, components), with 0 for padding.

    They follow the pairs whose lead goes with the target more than any would by chance. Choosing among
    weaker ones would flatter the head's own cross-validation, so without any the filter is a lag of 1.
    """
    wanted = as_columns(targets)[:, int(targets.dtype.kind != "f" and targets.max() == 1) :]
    columns = torch.from_numpy((wanted - wanted.mean(axis=0)) / (wanted.std(axis=0) + 1e-12)).float()
    sums = squares = products = torch.zeros(())
    for series, column in zip(samples, columns, strict=True):
        ahead = torch.stack([lagged_products(series, lag) for lag in range(1, window)])
        leads = (ahead - ahead.mT).flatten(1) / len(series)
        sums, squares, products = (
            sums + leads,
            squares + leads.square(),
            products + column[:, None, None] * leads,
        )
    correlations = products / (len(targets) * squares - sums.square()).clamp(min=1e-12).sqrt()
    profiles = (correlations.clamp(-0.999, 0.999).atanh() * max(n_groups - 3, 0) ** 0.5).mT.flatten(0, 1)
    peaks = profiles.gather(1, profiles.abs().argmax(dim=1, keepdim=True))
    # So far into the tail, Fisher's z is not normal in a small study.
    freedom = max(n_groups - 2, 1)
    bar = np.arcsinh(stats.t.isf(_FALSE_ALARMS / 2 / profiles.numel(), freedom) / freedom**0.5)
    clear = peaks[:, 0].abs() > bar * max(n_groups - 3, 0) ** 0.5
    if not clear.any():
        return (1.0,)
    weights = torch.nn.functional.softshrink(profiles[clear] * peaks[clear].sign(), _NOISE_Z).sum(dim=0)
    return tuple(np.trim_zeros((weights / weights.norm()).numpy().astype(float).round(3), "b").tolist())


def lagged_products(series: Tensor, lag: int) -> Tensor:
    return series[:, :-lag].flatten(0, 1).T @ series[:, lag:].flatten(0, 1)
