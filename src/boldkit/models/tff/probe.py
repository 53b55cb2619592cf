"""`tff-linear`'s head, fitted in closed form to the frozen encoder's vectors."""

import numpy as np
import torch

from boldkit.linear.focused import MOST_SAMPLES, fit_focused
from boldkit.models.tff.examples import Examples
from boldkit.nn.tff.heads import Predictor
from boldkit.nn.tff.inference import frame_vectors, over_windows
from boldkit.nn.tff.network import Masker
from boldkit.nn.tff.readouts import frame_products, product_prior
from boldkit.nn.tff.settings import TFFSettings
from boldkit.progress import track
from boldkit.training import Runtime

_MOST_ROWS = 32


@torch.no_grad()
def fit_probe(
    network: Predictor, masker: Masker, settings: TFFSettings, examples: Examples, runtime: Runtime
) -> tuple[float, np.ndarray]:
    """Set the head. Returns the factor that the offsets keep beside it, and the held-out outputs of the two.

    Of more than `MOST_SAMPLES` examples, those that the head was not fitted to are held out as they are.
    """
    chosen, is_linear = examples.thinned(MOST_SAMPLES), settings.frame_head == "linear"
    network.to(runtime.device).eval()
    rows = []
    for scan in track(examples.scans, "Probing", len(examples.scans)):
        with runtime.autocast():
            vectors = frame_vectors(network.backbone, masker, scan, runtime).float().cpu()
        if is_linear:  # single frames show a linear model which directions are noise
            parts = [part.mean(dim=0) for part in vectors.tensor_split(min(_MOST_ROWS, len(vectors)))]
        else:
            parts = [
                over_windows(frame_products, vectors, scan, settings.window, settings.stride).mean(dim=0)
            ]
        rows.append(torch.stack(parts).numpy())
    network.cpu()
    some, prior = examples.at(chosen), 1.0 if is_linear else product_prior(settings.width)
    ridge = fit_focused([rows[i] for i in chosen], some.targets, some.groups, some.offsets, prior)
    network.frame_head.weight.copy_(torch.from_numpy(ridge.weights.T))
    network.frame_head.bias.copy_(torch.from_numpy(ridge.intercept))
    held_out = np.array([own.mean(axis=0) for own in rows]) @ ridge.weights + ridge.intercept
    held_out[chosen] = ridge.held_out
    return ridge.offset_factor, held_out + ridge.offset_factor * examples.offsets
