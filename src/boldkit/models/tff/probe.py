"""A closed-form start for fine-tuning: the frame head, fitted to the frozen encoder's vectors."""

from typing import Any

import numpy as np
import torch

from boldkit.linear.focused import MOST_SAMPLES, fit_focused
from boldkit.models.tff.examples import Examples
from boldkit.nn.tff.heads import Predictor, frame_means, frame_products, product_prior
from boldkit.nn.tff.inference import frame_vectors, over_windows
from boldkit.nn.tff.inputs import Box
from boldkit.progress import track
from boldkit.training import Runtime

_MOST_ROWS = 32


class Probe:
    """Encodes the examples once, to fit the head to any of them."""

    def __init__(
        self, network: Predictor, box: Box, settings: dict[str, Any], examples: Examples, runtime: Runtime
    ) -> None:
        self.examples, self.rows = examples, {}
        self.prior = 1.0 if network.pool is frame_means else product_prior(settings["width"])
        chosen = examples.thinned(MOST_SAMPLES)
        network.to(runtime.device).eval()
        for position in track(chosen, "Probing", len(chosen)):
            scan = examples.scans[position]
            with torch.no_grad(), runtime.autocast():
                vectors = frame_vectors(network.backbone, box, scan, runtime).float().cpu()
            if network.pool is frame_means:
                # Single frames show a linear model which directions are noise.
                rows = [part.mean(dim=0) for part in vectors.tensor_split(min(_MOST_ROWS, len(vectors)))]
            else:
                rows = [
                    over_windows(frame_products, vectors, scan, settings["window"], settings["stride"]).mean(
                        dim=0
                    )
                ]
            self.rows[position] = torch.stack(rows)
        network.cpu()

    @torch.no_grad()
    def fit(self, network: Predictor, positions: np.ndarray) -> float:
        """Set the head, and return the factor that the examples' offsets keep beside it."""
        positions = np.intersect1d(positions, list(self.rows))
        some = self.examples.at(positions)
        ridge = fit_focused(
            [self.rows[i].numpy() for i in positions], some.targets, some.units, some.offsets, self.prior
        )
        network.frame_head.weight.copy_(torch.from_numpy(ridge.weights.T))
        network.frame_head.bias.copy_(torch.from_numpy(ridge.intercept))
        return ridge.offset_factor
