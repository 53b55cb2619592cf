"""The region networks' settings, apart from those sized from the data."""

from typing import Any

PAPER_STGCN: dict[str, Any] = {
    "graph": "absolute",
    "channels": 64,
    "n_blocks": 4,
    "kernel_size": 11,
    "temporal_stride": 1,
    "readout": "pooled",
    "dropout": 0.5,
    "learning_rate": 1e-3,
    "edge_rate": 1.0,
    "weight_decay": 1e-3,
    "batch_size": 64,
    "patience": 30,
}
PAPER_STGCN_STEPS = 60_000

DEFAULT_STGCN: dict[str, Any] = {
    "graph": "partial",
    "channels": 8,
    "n_blocks": 1,
    "kernel_size": 5,
    "temporal_stride": 2,
    "readout": "regional",
    "dropout": 0.3,
    "learning_rate": 3e-3,
    "edge_rate": 30.0,
    "weight_decay": 0.01,
    "batch_size": 16,
    "epochs": 25,
    "patience": None,
}

PAPER_DEEP_FMRI: dict[str, Any] = {
    "pairing": "concatenate",
    "channels": [32, 64, 96],
    "pair_width": 32,
    "hidden": [100, 50, 50],
    "dropout": 0.0,
    "learning_rate": 1e-4,
    "weight_decay": 0.0,
    "batch_size": 16,
    "epochs": 300,
    "patience": 30,
}

DEFAULT_DEEP_FMRI: dict[str, Any] = {
    "pairing": "product",
    "channels": [4],
    "pair_width": 8,
    "hidden": [32],
    "dropout": 0.3,
    "learning_rate": 1e-3,
    "weight_decay": 1e-3,
    "batch_size": 16,
    "epochs": 35,
    "patience": None,
}
