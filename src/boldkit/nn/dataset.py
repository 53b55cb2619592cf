"""A study's windows, for anyone's own training loop."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from boldkit.errors import InputError
from boldkit.geometry import Atlas, Geometry, learn_geometry
from boldkit.geometry.frames import Frames
from boldkit.loading import as_study
from boldkit.nn.series import cut
from boldkit.sampling import Samples
from boldkit.study import windows


class WindowDataset(Dataset):
    """Windows as (frames, locations) float32 z-scores, each paired with its target if there is one.

    No window spans a scrubbed frame, and a stretch that is too short is repeated. A class's target is its
    place in `classes`. `owners` gives each window's sample.

    Args:
        X: A study or a list of scans, or what `samples` returns, which brings its labels.
        window: Frames in a window.
        stride: Frames from one window to the next. By default they do not overlap.
        y: A label for each sample.
        atlas: A label image or its path, to average images into regions.
        like: The training set's dataset, whose locations and classes a held-out one must share.
    """

    def __init__(
        self,
        X: Any,
        window: int,
        stride: int | None = None,
        *,
        y: Any = None,
        atlas: Any = None,
        like: "WindowDataset | None" = None,
    ) -> None:
        stride = window if stride is None else stride
        if not all(isinstance(count, int | np.integer) and count >= 1 for count in (window, stride)):
            raise InputError(f"window is {window!r} and stride {stride!r}. Give whole numbers of 1 or more.")
        self.study, y = (X.study, X.y if y is None else y) if isinstance(X, Samples) else (as_study(X), y)
        self.geometry: Geometry = (
            learn_geometry(self.study, None if atlas is None else Atlas.read(atlas))
            if like is None
            else like.geometry
        )
        self.geometry.check(self.study)
        self.window, self._frames = window, Frames(self.geometry)
        self._keys = [
            (place, *span) for place, scan in enumerate(self.study) for span in windows(scan, window, stride)
        ]
        self.owners = np.array([place for place, _, _ in self._keys])
        self.classes: list[Any] | None = None if like is None else like.classes
        self._targets = None if y is None else self._coded(np.asarray(y))

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: int) -> Tensor | tuple[Tensor, Tensor]:
        place, start, stop = self._keys[index]
        frames = self._frames.read(self.study[place], start, stop).astype(np.float32)
        values = torch.from_numpy(cut(frames, 0, stop - start, self.window))
        return values if self._targets is None else (values, self._targets[place])

    def _coded(self, y: np.ndarray) -> Tensor:
        if y.shape != (len(self.study),):
            raise InputError(f"y must hold one label for each of the {len(self.study)} samples.")
        if y.dtype.kind == "f":
            return torch.tensor(y, dtype=torch.float32)
        self.classes = self.classes or np.unique(y).tolist()
        if unknown := set(y.tolist()) - set(self.classes):
            raise InputError(f"The class '{min(unknown)}' is not among those of the dataset given as like.")
        return torch.tensor(np.searchsorted(self.classes, y))
