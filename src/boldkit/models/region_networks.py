"""The TFF paper's two baselines, `stgcn` and `deep-fmri`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch

from boldkit.errors import InputError
from boldkit.linear.connectomes import correlation
from boldkit.linear.tangent_space import means_of, shrunk
from boldkit.models.network_model import RegionNetwork, Training
from boldkit.nn.heads import FlatHead, MeanHead, Network
from boldkit.nn.region_backbones import DeepFMRIBackbone, STGCNBackbone
from boldkit.nn.supervised import MIN_STEPS_IN_EPOCH
from boldkit.parameters import Count, Positive

_PAPER_STGCN_STEPS = 60_000


@dataclass(frozen=True, kw_only=True)
class STGCNSettings(Training):
    learning_rate: float = 3e-3
    epochs: int = 25
    weight_decay: float = 0.01
    graph: str = "partial"
    channels: int = 8
    n_blocks: int = 1
    kernel_size: int = 5
    temporal_stride: int = 2
    readout: str = "regional"
    edge_rate: float = 30.0


class STGCN(RegionNetwork):
    """The spatio-temporal graph convolutional network of Gadgil et al. (2020).

    With A the regions' graph, Δ its degrees and E a learned matrix that starts as ones, each block mixes
    regions by Δ^−½ A Δ^−½ ⊙ (E ⊙ E + (E ⊙ E)ᵀ), and then convolves over time. Below, "a / b" are the values
    of "default" and "paper", whose four blocks follow the authors' code.

    It trains on random windows, by cross-entropy or the absolute error, and averages windows that overlap by
    half. "default" warms the rate up and lets it decay. Where validation chooses no epoch, batch
    normalisation's statistics are measured again for the final weights.

    Args:
        graph: "partial", the inverse of the mean correlations / "absolute" correlations.
        n_blocks, channels: 1, 8 / 4, 64.
        kernel_size, temporal_stride: 5, 2 / 11, 1.
        readout: "regional", each region's features / "pooled", their mean.
        window: 100 / 128 frames, or the median scan if shorter.
        learning_rate, edge_rate: The rate and its multiple for E: 0.003, 30 / 0.001, 1.
        dropout, weight_decay, batch_size: 0.3, 0.01, 16 / 0.5, 0.001, 64.
        epochs, patience: 25 and none / up to 60,000 steps and 30, judged on 15% of the people.
        atlas, n_regions: As for `Tangent`.
    """

    graph: Literal["partial", "absolute"] | None = None
    channels: Count | None = None
    n_blocks: Count | None = None
    kernel_size: Count | None = None
    temporal_stride: Count | None = None
    readout: Literal["regional", "pooled"] | None = None
    edge_rate: Positive | None = None

    _title = "ST-GCN"

    def _preset(self, lengths: Sequence[int]) -> STGCNSettings:
        typical = int(np.median(lengths))
        if self.preset != "paper":
            return STGCNSettings(window=min(100, typical))
        return STGCNSettings(
            window=min(128, typical),
            learning_rate=1e-3,
            epochs=_PAPER_STGCN_STEPS // max(MIN_STEPS_IN_EPOCH, len(lengths) // 64),
            patience=30,
            batch_size=64,
            weight_decay=1e-3,
            dropout=0.5,
            graph="absolute",
            channels=64,
            n_blocks=4,
            kernel_size=11,
            temporal_stride=1,
            readout="pooled",
            edge_rate=1.0,
        )

    def _study_series(self, series: Sequence[np.ndarray]) -> None:
        if STGCNSettings.of(self.settings_).graph == "absolute":
            strength = np.abs(
                np.average(
                    [correlation(scan_series) for scan_series in series],
                    0,
                    [len(scan_series) for scan_series in series],
                )
            )
            degree = strength.sum(axis=1)
        else:
            strength = np.linalg.inv(means_of(map(shrunk, series))[0])
            degree = 2 * np.diag(strength)  # the edges' importance starts by doubling the graph
        self.graph_ = (strength / np.sqrt(np.outer(degree, degree))).astype(np.float32)

    def _faster(self) -> dict[str, float]:
        rate = STGCNSettings.of(self.settings_).edge_rate
        return {} if rate == 1 else {"backbone.importance": rate}

    def _network(self) -> Network:
        settings = STGCNSettings.of(self.settings_)
        backbone = STGCNBackbone(
            torch.tensor(self.graph_),
            channels=settings.channels,
            n_blocks=settings.n_blocks,
            kernel_size=settings.kernel_size,
            temporal_stride=settings.temporal_stride,
            dropout=settings.dropout if settings.readout == "pooled" else 0.0,
        )
        if settings.readout == "pooled":
            return Network(backbone, MeanHead(settings.channels, self._n_outputs))
        return Network(
            backbone, FlatHead([settings.channels * len(self.graph_), self._n_outputs], settings.dropout)
        )


@dataclass(frozen=True, kw_only=True)
class DeepFMRISettings(Training):
    epochs: int = 35
    pairing: str = "product"
    channels: Sequence[int] | int = field(default_factory=lambda: [4])
    pair_width: int = 8
    hidden: Sequence[int] | int = field(default_factory=lambda: [32])


class DeepFMRI(RegionNetwork):
    """The end-to-end connectivity network of Riaz et al. (2020).

    One convolutional encoder reads every region, one small network scores every pair, and a classifier reads
    the scores. It trains as `STGCN` does. Below, "a / b" are the values of "default" and "paper".

    Args:
        pairing: "product", two encodings' correlation over time, standardised over the batch / "concatenate".
        channels: [4] / [32, 64, 96].
        pair_width, hidden: 8, [32] / 32, [100, 50, 50].
        window: 100 frames, or the median scan if shorter / the shortest scan.
        learning_rate, batch_size: 0.001, 16 / 0.0001, 16.
        dropout, weight_decay: 0.3, 0.001 / 0, 0.
        epochs, patience: 35 and none / 300 and 30.
        atlas, n_regions: As for `Tangent`.
    """

    pairing: Literal["product", "concatenate"] | None = None
    channels: list[Count] | Count | None = None
    pair_width: Count | None = None
    hidden: list[Count] | Count | None = None

    _title = "Deep-fMRI"

    def _preset(self, lengths: Sequence[int]) -> DeepFMRISettings:
        if self.preset != "paper":
            return DeepFMRISettings(window=min(100, int(np.median(lengths))))
        return DeepFMRISettings(
            window=min(lengths),
            learning_rate=1e-4,
            epochs=300,
            patience=30,
            weight_decay=0.0,
            dropout=0.0,
            pairing="concatenate",
            channels=[32, 64, 96],
            pair_width=32,
            hidden=[100, 50, 50],
        )

    def _network(self) -> Network:
        settings, regions = DeepFMRISettings.of(self.settings_), self.regions_.n_locations
        channels, hidden = (np.atleast_1d(widths).tolist() for widths in (settings.channels, settings.hidden))
        if not channels:
            raise InputError("channels is empty. Give one number for each layer of the encoder.")
        backbone = DeepFMRIBackbone(
            regions,
            settings.window,
            channels=channels,
            pair_width=settings.pair_width,
            pairing=settings.pairing,
        )
        widths = [math.comb(regions, 2), *hidden, self._n_outputs]
        return Network(
            backbone, FlatHead(widths, settings.dropout, standardise=settings.pairing == "product")
        )
