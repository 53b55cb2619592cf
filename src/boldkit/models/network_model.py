"""A network on windows of region series: any backbone, one of our heads, and the one training loop."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import torch
from annotated_types import Ge
from torch import nn

from boldkit.core.estimator import SEARCH_SHARE, OnDevice
from boldkit.core.registry import name_of
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError, warn
from boldkit.features.maps import on_edges, with_signs
from boldkit.features.regions import OnRegions
from boldkit.geometry import Attribution
from boldkit.linear.connectomes import edges
from boldkit.nn.heads import FlatHead, MeanHead, Network
from boldkit.nn.series import SeriesSupervision, all_windows, coupling_gradients, mean_prediction
from boldkit.nn.supervised import Labels
from boldkit.parameters import Count, NonNegative, Positive, Settings, Share
from boldkit.sampling.holdout import hold_out
from boldkit.sampling.targets import are_classes
from boldkit.study import Study
from boldkit.training import Runtime, Schedule, load_weights, seeded, train, weights_of

_LEAST_SPREAD = 1e-3  # of logits, or of standardised targets
TwoOrMore = Annotated[int, Ge(2), "a whole number of 2 or more"]


@dataclass(frozen=True, kw_only=True)
class Training(Settings):
    """The resolved settings that every network on regions has."""

    window: int
    learning_rate: float = 1e-3
    epochs: int = 30
    patience: int | None = None
    batch_size: int = 16
    weight_decay: float = 1e-3
    dropout: float = 0.3


class RegionNetwork(OnDevice, OnRegions, Supervised):
    """A parameter left at None comes from the preset."""

    window: TwoOrMore | None = None
    learning_rate: Positive | None = None
    epochs: Count | None = None
    patience: Count | None = None
    batch_size: TwoOrMore | None = None
    weight_decay: NonNegative | None = None
    dropout: Share | None = None

    def _preset(self, lengths: Sequence[int]) -> Training:
        """`lengths` holds the frames in each training sample's longest unbroken stretch."""
        raise NotImplementedError

    def _network(self) -> Network:
        raise NotImplementedError

    def _study_series(self, series: Sequence[np.ndarray]) -> None:
        """Learn whatever the network is built around."""

    def _faster(self) -> dict[str, float]:
        return {}

    @property
    def _title(self) -> str:
        return name_of(self)

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        runtime, seed = Runtime.of(self), self.random_state
        self._learn_regions(study)
        series = list(self.regions_.series(study))
        lengths = [max(stop - start for start, stop in scan.segments()) for scan in study]
        self.settings_ = self._resolve(asdict(self._preset(lengths))) | {"n_regions": series[0].shape[1]}
        plan = Training.of(self.settings_)
        if plan.window < 2:
            raise InputError(f"{self._title} needs a window of 2 or more frames. Give it longer samples.")
        self.search_ = [
            {"learning_rate": plan.learning_rate, "window": plan.window} | row for row in self.search_
        ]
        self._study_series(series)
        self.target_scale_ = None
        if not are_classes(targets):
            self.target_scale_ = [float(targets.mean()), float(targets.std()) or 1.0]
            targets = ((targets - self.target_scale_[0]) / self.target_scale_[1]).astype(np.float32)
        split = hold_out(study, targets, SEARCH_SHARE if plan.patience else 0, seed)
        labels = Labels(study, targets, split, "cross_entropy" if are_classes(targets) else "absolute_error")
        with seeded(seed):
            network = self._network()
        objective = SeriesSupervision(
            self._title, network, labels, series, plan.window, plan.batch_size, self._faster()
        )
        schedule = Schedule(
            epochs=plan.epochs,
            learning_rate=plan.learning_rate,
            weight_decay=plan.weight_decay,
            patience=plan.patience,
            warmup=0.0 if self.preset == "paper" else 0.05,
            final_rate=1.0 if self.preset == "paper" else 0.05,
        )
        self.history_ = {self._title: train(objective, schedule, runtime, seed)}
        if not len(split[1]):  # an epoch chosen by validation was judged with its statistics as they are
            objective.settle_normalisation(runtime.device, seed)
        self.network_ = weights_of(network)
        some = range(0, len(study), max(1, len(study) // 8))
        stacks = (all_windows(study[place], series[place], plan.window) for place in some)
        outputs = torch.stack([mean_prediction(network.eval(), stack, False) for stack in stacks])
        if np.ptp(outputs.numpy(), axis=0).max() < _LEAST_SPREAD:
            warn(
                f"{self._title} predicts the same for every scan. "
                "Lower weight_decay or learning_rate, or raise epochs."
            )

    def _restored(self) -> nn.Module:
        with seeded(0):
            network = self._network()
        load_weights(network, self.network_)
        return network.eval().requires_grad_(False).to(Runtime.of(self).device)

    def _stacks(self, study: Study) -> Iterator[torch.Tensor]:
        self.regions_.check(study)
        for scan, series in zip(study, self.regions_.series(study), strict=True):
            yield all_windows(scan, series, self.settings_["window"])

    def _apply(self, study: Study) -> np.ndarray:
        network, scale = self._restored(), self.target_scale_
        rows = [mean_prediction(network, stack, scale is None) for stack in self._stacks(study)]
        outputs = torch.stack(rows).double().numpy()
        if scale is None:
            return outputs / outputs.sum(axis=1, keepdims=True)
        return scale[0] + scale[1] * outputs[:, 0]

    def _explain(self, study: Study) -> Attribution:
        network = self._restored()
        gradients = np.zeros((self._n_outputs, *2 * [self.regions_.n_locations]))
        for stack in self._stacks(study):
            gradients += coupling_gradients(network, stack).numpy() / len(study)
        if self.target_scale_ is None:
            gradients -= gradients.mean(axis=0)  # what moves every class alike changes no probability
        by_output = np.array([edges(gradient + gradient.T) for gradient in gradients])
        draw = partial(on_edges, self.regions_, study)
        signed = {str(place): with_signs(draw, gradient) for place, gradient in enumerate(by_output)}
        return replace(draw(np.linalg.norm(by_output, axis=0)), signed=signed)


class NetworkModel(RegionNetwork):
    """A base for your own PyTorch backbone on windows of region series. A subclass gives `make_backbone`.

    Args:
        head: "flat" reads all tokens side by side, and "mean" their mean.
        window: Frames in a window: by default 100, or a typical sample's length if that is less.
        learning_rate, epochs, batch_size, weight_decay: For Adam: by default 0.001, 30, 16 and 0.001.
        dropout: In the flat head: by default 0.3.
        patience: Stop after this many epochs without a better loss on people who are set apart.
        atlas: A label image or its path.
        n_regions: How many regions to learn from images that have no atlas.
        adjust, harmonize: Label columns to remove from the scans: covariates, and a site.
        task: "classification" or "regression".
        preset, random_state, device, devices, precision: As for every network.
    """

    head: Literal["flat", "mean"] = "flat"

    def make_backbone(self, n_regions: int, window: int) -> nn.Module:
        """A module whose `forward_features` turns (batch, window, n_regions) to (batch, tokens, width)."""
        raise NotImplementedError(f"{type(self).__name__} must define make_backbone.")

    def _preset(self, lengths: Sequence[int]) -> Training:
        return Training(window=min(100, int(np.median(lengths))))

    def _network(self) -> Network:
        plan, n_regions = Training.of(self.settings_), self.regions_.n_locations
        backbone: Any = self.make_backbone(n_regions, plan.window)
        with torch.no_grad():
            shape = tuple(backbone.eval().forward_features(torch.randn(2, plan.window, n_regions)).shape)
        if len(shape) != 3 or shape[0] != 2:
            raise InputError(
                f"The backbone of {self._title} gives {shape} for a batch of 2 windows. "
                "Its forward_features must return (batch, tokens, width)."
            )
        if self.head == "mean":
            return Network(backbone, MeanHead(shape[2], self._n_outputs))
        return Network(backbone, FlatHead([shape[1] * shape[2], self._n_outputs], plan.dropout))
