"""The TFF paper's two baselines, `stgcn` and `deep-fmri`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from torch import nn

from boldkit.errors import InputError, warn
from boldkit.estimator import Attribution, OnDevice
from boldkit.parameters import Count, NonNegative, Positive, Range, Share
from boldkit.regions.attributions import of_edges, on_regions
from boldkit.regions.connectomes import correlation, edges, shrunk_correlation
from boldkit.regions.networks import DeepFMRINetwork, STGCNNetwork
from boldkit.regions.presets import (
    DEFAULT_DEEP_FMRI,
    DEFAULT_STGCN,
    PAPER_DEEP_FMRI,
    PAPER_STGCN,
    PAPER_STGCN_STEPS,
)
from boldkit.regions.region_model import RegionModel
from boldkit.regions.supervised import AsClassifier, AsRegressor, are_classes
from boldkit.regions.window_task import (
    MIN_STEPS_IN_EPOCH,
    Sample,
    WindowTask,
    coupling_gradients,
    mean_prediction,
)
from boldkit.storable import storable
from boldkit.study import Study
from boldkit.training import History, Runtime, Schedule, hold_out, load_weights, seeded, train, weights_of

VALIDATION_SHARE = 0.15
_LEAST_SPREAD = 1e-3  # of logits, or of standardised targets


@dataclass(kw_only=True, repr=False, eq=False)
class RegionNetwork(OnDevice, RegionModel):
    """A network on windows of region series. A parameter left at None comes from the preset.

    Lists of `learning_rate` or `window` are searched on people set apart from the training scans.
    """

    window: Count | list[Count] | None = None
    learning_rate: Positive | list[Positive] | None = None
    epochs: Count | None = None
    patience: Count | None = None
    batch_size: Annotated[int, Range("a whole number of 2 or more", 2)] | None = None
    weight_decay: NonNegative | None = None
    dropout: Share | None = None

    title: ClassVar[str]

    def _preset(self, lengths: Sequence[int]) -> dict[str, Any]:
        """`lengths` holds the frames in each training sample's longest unbroken stretch."""
        raise NotImplementedError

    def _network(self, settings: dict[str, Any]) -> nn.Module:
        raise NotImplementedError

    def _study_series(self, series: Sequence[np.ndarray]) -> None:
        """Learn whatever the network is built around."""

    def _learn(self, study: Study, targets: np.ndarray) -> None:
        runtime = Runtime.of(self)
        samples = [Sample(*pair) for pair in zip(study, self._learn_regions(study), strict=True)]
        self.settings_ = self._resolve(self._preset([sample.longest_stretch for sample in samples]))
        self._study_series([sample.series for sample in samples])
        self.target_scale_ = None
        if not are_classes(targets):
            self.target_scale_ = [float(targets.mean()), float(targets.std()) or 1.0]
            targets = ((targets - self.target_scale_[0]) / self.target_scale_[1]).astype(np.float32)
        grid = self._grid()
        stops_early = self.settings_["patience"] is not None
        everyone = hold_out(study, targets, 0, self.random_state)
        split = hold_out(study, targets, VALIDATION_SHARE, self.random_state)
        best = None
        self.search_: list[dict[str, float]] = []
        for settings in grid if len(grid) > 1 else []:
            if not len(split[1]):
                raise InputError("Too few people to set some apart for a search. Give one rate and window.")
            network, history = self._train(samples, targets, split, settings, runtime)
            loss = min(row["validation_loss"] for row in history)
            if all(loss < tried["validation_loss"] for tried in self.search_):
                self.settings_, best = settings, (network, history)
            self.search_.append(
                {key: settings[key] for key in ("learning_rate", "window")} | {"validation_loss": loss}
            )
        if len(grid) == 1:
            self.settings_ = grid[0]
        if best is None or not stops_early:
            best = self._train(samples, targets, split if stops_early else everyone, self.settings_, runtime)
        self.network_, self.history_ = weights_of(best[0]), {self.title: best[1]}
        self.settings_["n_regions"] = len(self.regions_.labels)
        self._check_alive(best[0].cpu().eval(), samples[:: max(1, len(samples) // 8)])

    @torch.no_grad()
    def _check_alive(self, network: nn.Module, samples: Sequence[Sample]) -> None:
        outputs = [mean_prediction(network, sample, self.settings_["window"], False) for sample in samples]
        if np.ptp(torch.stack(outputs).numpy(), axis=0).max() < _LEAST_SPREAD:
            warn(
                f"{self.title} predicts the same for every scan. "
                "Lower weight_decay or learning_rate, or raise epochs."
            )

    def _grid(self) -> list[dict[str, Any]]:
        rates, lengths = (np.atleast_1d(self.settings_[key]).tolist() for key in ("learning_rate", "window"))
        if not rates or not lengths or min(lengths) < 2:
            raise InputError(
                f"{self.title} needs a learning rate, and a window of 2 or more frames. Set them."
            )
        return [
            self.settings_ | {"learning_rate": rate, "window": length}
            for rate, length in product(rates, lengths)
        ]

    def _train(
        self,
        samples: Sequence[Sample],
        targets: np.ndarray,
        split: tuple[np.ndarray, np.ndarray],
        settings: dict[str, Any],
        runtime: Runtime,
    ) -> tuple[nn.Module, History]:
        with seeded(self.random_state):
            network = self._network(settings)
        task = WindowTask(self.title, network, samples, targets, split, settings)
        decay: dict[str, Any] = {} if self.preset == "paper" else {"warmup": 0.05, "final_rate": 0.05}
        plan = {key: settings[key] for key in ("epochs", "learning_rate", "weight_decay", "patience")}
        history = train(task, Schedule(**plan, **decay), runtime, self.random_state)
        if not len(split[1]):  # an epoch chosen by validation was judged with its statistics as they are
            task.settle_normalisation(runtime.device, self.random_state)
        return network, history

    def _restored(self) -> nn.Module:
        with seeded(0):
            network = self._network(self.settings_)
        load_weights(network, self.network_)
        return network.eval()

    def _apply(self, study: Study) -> np.ndarray:
        runtime, scale = Runtime.of(self), self.target_scale_
        network = self._restored().to(runtime.device)
        with torch.no_grad():
            rows = [
                mean_prediction(network, Sample(scan, series), self.settings_["window"], scale is None)
                for scan, series in zip(study, self._series(study), strict=True)
            ]
        outputs = torch.stack(rows).double().numpy()
        return (
            outputs / outputs.sum(axis=1, keepdims=True)
            if scale is None
            else scale[0] + scale[1] * outputs[:, 0]
        )

    def _explain(self, study: Study) -> Attribution:
        network = self._restored().to(Runtime.of(self).device).requires_grad_(False)
        gradients = np.zeros((self._n_outputs, *2 * [len(self.regions_.labels)]))
        for sample in map(Sample, study, self._series(study)):
            gradients += coupling_gradients(network, sample, self.settings_["window"]).numpy() / len(study)
        if self.target_scale_ is None:
            gradients -= gradients.mean(axis=0)  # what moves every class alike changes no probability
        strength = edges(np.linalg.norm(gradients + gradients.transpose(0, 2, 1), axis=0))
        return on_regions(self.regions_, study, of_edges(strength), strength)

    @property
    def _n_outputs(self) -> int:
        return len(self.classes_) if self.target_scale_ is None else 1


@dataclass(kw_only=True, repr=False, eq=False)
class STGCN(RegionNetwork):
    """The spatio-temporal graph convolutional network of Gadgil et al. (2020)."""

    graph: Literal["partial", "absolute"] | None = None
    channels: Count | None = None
    n_blocks: Count | None = None
    kernel_size: Count | None = None
    temporal_stride: Count | None = None
    readout: Literal["regional", "pooled"] | None = None
    edge_rate: Positive | None = None

    title = "ST-GCN"

    def _preset(self, lengths: Sequence[int]) -> dict[str, Any]:
        typical = int(np.median(lengths))
        if self.preset == "paper":
            steps = max(MIN_STEPS_IN_EPOCH, len(lengths) // PAPER_STGCN["batch_size"])
            return PAPER_STGCN | {"window": min(128, typical), "epochs": PAPER_STGCN_STEPS // steps}
        return DEFAULT_STGCN | {"window": min(100, typical)}

    def _study_series(self, series: Sequence[np.ndarray]) -> None:
        if self.settings_["graph"] == "absolute":
            strength = np.abs(
                np.average([correlation(one) for one in series], 0, [len(one) for one in series])
            )
            degree = strength.sum(axis=1)
        else:
            strength = np.linalg.inv(np.mean([shrunk_correlation(one) for one in series], axis=0))
            degree = 2 * np.diag(strength)  # the edges' importance starts by doubling the graph
        self.graph_ = (strength / np.sqrt(np.outer(degree, degree))).astype(np.float32)

    def _network(self, settings: dict[str, Any]) -> nn.Module:
        keys = ("channels", "n_blocks", "kernel_size", "temporal_stride", "dropout", "readout")
        return STGCNNetwork(
            torch.tensor(self.graph_), self._n_outputs, **{key: settings[key] for key in keys}
        )


@dataclass(kw_only=True, repr=False, eq=False)
class DeepFMRI(RegionNetwork):
    """The end-to-end connectivity network of Riaz et al. (2020)."""

    pairing: Literal["product", "concatenate"] | None = None
    channels: list[Count] | Count | None = None
    pair_width: Count | None = None
    hidden: list[Count] | Count | None = None

    title = "Deep-fMRI"

    def _preset(self, lengths: Sequence[int]) -> dict[str, Any]:
        if self.preset == "paper":
            return PAPER_DEEP_FMRI | {"window": min(lengths)}
        return DEFAULT_DEEP_FMRI | {"window": min(100, int(np.median(lengths)))}

    def _network(self, settings: dict[str, Any]) -> nn.Module:
        widths = {key: np.atleast_1d(settings[key]).tolist() for key in ("channels", "hidden")}
        if not widths["channels"]:
            raise InputError("channels is empty. Give one number for each layer of the encoder.")
        others = {key: settings[key] for key in ("pair_width", "dropout", "pairing")}
        return DeepFMRINetwork(
            len(self.regions_.labels), settings["window"], self._n_outputs, **widths, **others
        )


@storable
class STGCNClassifier(AsClassifier, STGCN): ...


@storable
class STGCNRegressor(AsRegressor, STGCN): ...


@storable
class DeepFMRIClassifier(AsClassifier, DeepFMRI): ...


@storable
class DeepFMRIRegressor(AsRegressor, DeepFMRI): ...
