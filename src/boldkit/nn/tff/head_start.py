"""Where fine-tuning starts: a head fitted in closed form to the backbone's tokens.

A small study cannot teach a head from zero before the backbone has memorised its people.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from boldkit.linear.focused import MOST_SAMPLES, fit_focused
from boldkit.linear.heads import Head
from boldkit.linear.ridge import fit_ridge
from boldkit.linear.screening import explained_shares
from boldkit.linear.tuning import choose
from boldkit.nn.sampling import spread_windows
from boldkit.nn.tff.examples import Examples
from boldkit.nn.tff.heads import Predictor
from boldkit.nn.tff.inference import in_batches
from boldkit.nn.tff.maps import MapModel, fit_maps
from boldkit.nn.tff.network import Backbone, Masker
from boldkit.nn.tff.pooled import Gain
from boldkit.nn.tff.readouts import Readout, product_prior
from boldkit.nn.tff.settings import TFFSettings
from boldkit.sampling.dependence import tuning_units
from boldkit.sampling.holdout import inner_splits
from boldkit.study import Scan, windows

FOCUSES = (0.0, 1.0, 2.0)
"""Powers of the share of a cell's variance that the target explains, to use as its gain."""
_SAMPLES_TO_CHOOSE = 1_000
_MOST_ROWS = 20_000
_FRAMES_TO_SETTLE = 20_000
# CLS holds anatomy at this many times its log odds, so that the layers' own changes are small beside it.
_ANATOMY_SCALE = 8.0


@dataclass
class HeadStart:
    """Chooses the readout by cross-validation, and sets the head to a ridge regression on it."""

    backbone: Backbone
    masker: Masker
    examples: Examples
    device: torch.device
    seed: int
    anatomy: MapModel | None = None

    @torch.no_grad()
    def choose(self, settings: TFFSettings, readouts: Sequence[str], focuses: Sequence[float]) -> TFFSettings:
        """The readout, the focus and the use of anatomy that cross-validate best on the training samples."""
        self.backbone.to(self.device).eval()
        if list(readouts) == ["products"]:
            kinds = ["anatomy"] if settings.anatomy == "token" and not settings.events else []
            maps, self.examples = fit_maps(kinds, self.masker, self.examples)
            self.anatomy = next(iter(maps), None)
            return replace(settings, readout="products", focus=0.0, reads_anatomy=bool(maps))
        if not isinstance(self.backbone.encoder, Gain):
            focuses = [0.0]
        if len(readouts) * len(focuses) == 1:
            return replace(settings, readout=readouts[0], focus=focuses[0])
        some = self.examples.at(self.examples.thinned(_SAMPLES_TO_CHOOSE))
        groups, responses = tuning_units(some.scans), self._responses(some.scans)
        splits = inner_splits(some.targets, groups, self.seed)
        modules = [Readout(replace(settings, readout=kind)) for kind in readouts]
        outputs: dict[tuple[str, float], list[np.ndarray]] = {
            (kind, focus): [] for focus in focuses for kind in readouts
        }
        gain = self._gain().clone()
        for focus in focuses:
            features: list[np.ndarray] = []
            for train, held in splits:
                if focus or not features:
                    self._gain().copy_(gain * self._focused(responses[train], some.targets[train], focus))
                    features = self._features(modules, some.scans, settings)
                inner = groups[train] if len(set(groups[train])) > 1 else np.arange(len(train))
                for kind, values in zip(readouts, features, strict=True):
                    head = fit_ridge(values[train], some.targets[train], inner).head
                    outputs[kind, focus].append(head.outputs(values[held]))
        self._gain().copy_(gain)
        (readout, focus), _, _ = choose(outputs, splits, some.targets)
        return replace(settings, readout=readout, focus=focus)

    @torch.no_grad()
    def fit(self, network: Predictor, settings: TFFSettings) -> np.ndarray:
        """Set the head of a network that has this backbone, and return its held-out outputs."""
        assert isinstance(network.head, nn.Linear)
        examples, readout = self.examples, network.readout.to(self.device)
        self.backbone.to(self.device).eval()
        if settings.focus:
            self._gain().mul_(
                self._focused(self._responses(examples.scans), examples.targets, settings.focus)
            )
        if settings.readout == "products":
            settle_products(readout, self.backbone, self.masker, examples.scans, self.device, self.seed)
        (features,) = self._features([readout], examples.scans, settings)
        network.cpu()
        used = examples.thinned(MOST_SAMPLES if settings.readout == "products" else _MOST_ROWS)
        some = examples.at(used)
        if settings.readout == "products":
            prior = product_prior(settings.width, lagged=True)
            ridge = fit_focused(list(features[used, None]), some.targets, some.groups, some.offsets, prior)
            weights, intercept, held_out = ridge.weights, ridge.intercept, ridge.held_out
            offsets = ridge.offset_factor * examples.offsets
        else:
            tuned = fit_ridge(features[used], some.targets, tuning_units(some.scans))
            weights, intercept = _as_layer(tuned.head)
            held_out, offsets = (tuned.head.inverse_temperature or 1.0) * tuned.held_out, 0 * examples.offsets
        network.head.weight[:, : readout.size] = torch.from_numpy(weights.T)
        network.head.bias[:] = torch.from_numpy(intercept)
        if self.anatomy is not None:
            self._route_anatomy(network, self.anatomy.times(ridge.offset_factor))
        outputs = features @ weights + intercept
        outputs[used] = held_out
        return np.asarray(outputs + offsets)

    def _route_anatomy(self, network: Predictor, model: MapModel) -> None:
        """Make the mean image's way through CLS to the head start as its ridge regression."""
        assert network.anatomy is not None and isinstance(network.head, nn.Linear)
        count = network.anatomy.out_features
        back = np.linalg.svd(model.weights, full_matrices=count > min(model.weights.shape))[2][:count]
        inward = _ANATOMY_SCALE * model.weights @ back.T
        centre = np.mean([self.masker.mean_image(scan) for scan in self.examples.scans], axis=0)
        network.anatomy.weight[:, self.masker.mask.ravel()] = torch.from_numpy(inward.T)
        network.anatomy.bias[:] = torch.from_numpy(-centre @ inward)
        network.head.weight[:, -count:] = torch.from_numpy(back.T / _ANATOMY_SCALE)
        network.head.bias.add_(torch.from_numpy(model.intercept + centre @ model.weights))

    def _gain(self) -> torch.Tensor:
        encoder = self.backbone.encoder
        return encoder.gain if isinstance(encoder, Gain) else torch.ones(1, device=self.device)

    def _responses(self, scans: Sequence[Scan]) -> np.ndarray:
        if self.backbone.sees_anatomy:
            return np.array([self.masker.mean_image(scan) for scan in scans])
        return np.array([self.masker.scores(scan).mean(axis=0) for scan in scans])

    def _focused(self, responses: np.ndarray, targets: np.ndarray, focus: float) -> torch.Tensor | float:
        if not focus:
            return 1.0
        gains = (explained_shares(responses, targets) + 1e-6) ** focus
        return torch.from_numpy(gains / np.sqrt(np.mean(gains**2))).float().to(self.device)

    def _features(
        self, readouts: list[Readout], scans: Sequence[Scan], settings: TFFSettings
    ) -> list[np.ndarray]:
        """For each readout, (samples, features) averaged over each sample's windows."""
        by_sample = [windows(scan, settings.window, settings.stride) for scan in scans]
        spans = [(scan, *span) for scan, of_scan in zip(scans, by_sample, strict=True) for span in of_scan]
        counts = torch.tensor(list(map(len, by_sample)))
        owners, done = torch.repeat_interleave(counts), 0
        sums = [torch.zeros(len(scans), readout.size) for readout in readouts]
        for batch in in_batches(self.backbone, self.masker, spans, self.device):
            tokens = self.backbone.forward_features(batch)[:, 1:]
            for readout, total in zip(readouts, sums, strict=True):
                values = readout(tokens, batch.valid, self.backbone.transformer).cpu()
                total.index_add_(0, owners[done : done + len(tokens)], values)
            done += len(tokens)
        return [total.div_(counts[:, None]).numpy() for total in sums]


@torch.no_grad()
def settle_products(
    readout: Readout,
    backbone: Backbone,
    masker: Masker,
    scans: Sequence[Scan],
    device: torch.device,
    seed: int,
) -> None:
    spans = spread_windows(scans, readout.window, _FRAMES_TO_SETTLE // readout.window, seed)
    series = [
        backbone.transformer.in_time(backbone.forward_features(batch)[:, 1:])[batch.valid]
        for batch in in_batches(backbone, masker, spans, device)
    ]
    readout.settle(torch.cat(series))


def _as_layer(head: Head) -> tuple[np.ndarray, np.ndarray]:
    inverse_temperature = head.inverse_temperature or 1.0
    return inverse_temperature * head.weights, inverse_temperature * (
        head.intercept - head.centre @ head.weights
    )
