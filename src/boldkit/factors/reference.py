"""Principal components: what the best linear code of the same size makes of held-out scans."""

import torch

from boldkit.factors.base import FactorModel
from boldkit.factors.placement import sketch
from boldkit.study import Study

_SPARE = 4  # the streamed decomposition keeps several times the components that it is asked for


def pca_errors(model: FactorModel, training: Study, held_out: Study) -> list[float]:
    """Each held-out scan's `reconstruction_error`, with the model's voxels, scaling and number of factors."""
    n_factors = len(model.shapes_)
    rows = sketch((rows for scan in training for rows in model._scaled(scan).chunks()), _SPARE * n_factors)
    components = torch.linalg.svd(rows, full_matrices=False).Vh[:n_factors]
    errors = []
    for scan in held_out:
        kept = energy = 0.0
        for rows in model._scaled(scan).chunks():
            kept += float((rows @ components.T).square().sum())
            energy += float(rows.square().sum())
        errors.append(max(1 - kept / energy, 0))
    return errors
