"""Principal components: what the best linear code of the same size makes of held-out scans."""

import torch

from boldkit.linear.components import principal_components
from boldkit.models.factors.base import FactorModel
from boldkit.study import Study

_SPARE = 5  # the streamed decomposition keeps several times the components that it is asked for


def pca_errors(model: FactorModel, training: Study, held_out: Study) -> list[float]:
    """Each held-out scan's `reconstruction_error`, with the model's voxels, scaling and number of factors."""
    n_factors = len(model.shapes_)
    chunks = (rows for scan in training for rows in model._scaled(scan).chunks())
    components = torch.nn.functional.normalize(principal_components(chunks, n_factors, _SPARE * n_factors))
    errors = []
    for scan in held_out:
        kept = energy = 0.0
        for rows in model._scaled(scan).chunks():
            kept += float((rows @ components.T).square().sum())
            energy += float(rows.square().sum())
        errors.append(max(1 - kept / energy, 0))
    return errors
