"""A closed-form start for fine-tuning: the frame head, fitted to the frozen encoder's vectors."""

import numpy as np
import torch

from boldkit.progress import track
from boldkit.tff.examples import Examples
from boldkit.tff.heads import Predictor, frame_means, frame_products
from boldkit.tff.inference import frame_vectors
from boldkit.tff.inputs import Box
from boldkit.tff.ridge import MOST_SAMPLES, fit_ridge
from boldkit.training import Runtime

_MOST_ROWS = 32


class Probe:
    """Encodes the examples once, to fit the head to any of them."""

    def __init__(self, network: Predictor, box: Box, examples: Examples, runtime: Runtime) -> None:
        self.examples, self.rows = examples, {}
        chosen = examples.thinned(MOST_SAMPLES)
        network.to(runtime.device).eval()
        for position in track(chosen, "Probing", len(chosen)):
            with torch.no_grad(), runtime.autocast():
                vectors = frame_vectors(network.backbone, box, examples.scans[position], runtime).cpu()
            # Single frames show a linear model which directions are noise. Products need the whole scan.
            parts = vectors.tensor_split(min(_MOST_ROWS, len(vectors)))
            pool, parts = (
                (frame_means, parts) if network.pool is frame_means else (frame_products, (vectors,))
            )
            self.rows[position] = torch.cat([pool(part[None], torch.ones(1, len(part))) for part in parts])
        network.cpu()

    @torch.no_grad()
    def fit(self, network: Predictor, positions: np.ndarray) -> None:
        positions = np.intersect1d(positions, list(self.rows))
        some = self.examples.at(positions)
        ridge = fit_ridge([self.rows[i].numpy() for i in positions], some.targets, some.units, some.offsets)
        network.frame_head.weight.copy_(torch.from_numpy(ridge.weights.T))
        network.frame_head.bias.copy_(torch.from_numpy(ridge.intercept))
