"""The tangent space's logarithms for many scans at once, as suits a GPU."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from boldkit.linear.connectomes import edges
from boldkit.linear.tangent_space import SMALLEST_SHARE, Connectome
from boldkit.training import Runtime

_VALUES_ON_DEVICE = 2**26


def tangent_vectors_on(
    device_name: str, connectomes: Iterable[Connectome], whitening: np.ndarray
) -> Iterator[np.ndarray]:
    """As `tangent_vectors`."""
    device = Runtime.choose(device_name).device
    factor = torch.tensor(whitening, dtype=torch.float32, device=device)
    square = torch.tensor(whitening @ whitening, dtype=torch.float32, device=device)

    def whitened(connectome: Connectome) -> Tensor:
        rows = torch.tensor(connectome.rows, device=device) @ factor
        return torch.addmm(square, rows.T, rows, beta=float(connectome.floor))

    matrices = map(whitened, connectomes)
    while batch := list(islice(matrices, max(_VALUES_ON_DEVICE // square.numel(), 1))):
        values, vectors = torch.linalg.eigh(torch.stack(batch))
        logs = values.maximum(SMALLEST_SHARE * values[:, -1:]).log()
        yield from map(edges, ((vectors * logs[:, None]) @ vectors.mT).cpu().numpy())
