"""Principal components: what the best linear code of the same size makes of held-out scans."""

from collections.abc import Iterable

import numpy as np
import torch

from boldkit.factors.scaled import ScaledScan
from boldkit.linear.components import in_chunks, principal_components, varimax

_SPARE = 5  # the streamed decomposition keeps several times the components that it is asked for


def free_loadings(series: Iterable[np.ndarray], count: int) -> np.ndarray:
    """(factors, regions): the leading components, turned by varimax so that each keeps to a few regions."""
    rows = principal_components(in_chunks(map(torch.from_numpy, series), 512), count, max(count, 300 - count))
    directions = torch.nn.functional.normalize(rows).T.double()
    count = len(rows)
    turned = (directions @ varimax(directions)).T.numpy()
    return (turned / turned[np.arange(count), np.abs(turned).argmax(axis=1)][:, None]).astype(np.float32)


def pca_errors(training: Iterable[ScaledScan], held_out: Iterable[ScaledScan], n_factors: int) -> list[float]:
    """The share of each held-out scan's sum of squares that the training scans' components leave."""
    chunks = (rows for scan in training for rows in scan.chunks())
    components = torch.nn.functional.normalize(principal_components(chunks, n_factors, _SPARE * n_factors))
    errors = []
    for scan in held_out:
        kept = energy = 0.0
        for rows in scan.chunks():
            kept += float((rows @ components.T).square().sum())
            energy += float(rows.square().sum())
        errors.append(max(1 - kept / energy, 0))
    return errors
