"""Confound tables: head motion, and the regressors and frames that a strategy chooses."""

import re
import shutil
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from boldkit.errors import InputError
from boldkit.files import read_json
from boldkit.readers.disk import require
from boldkit.readers.matrices import read_matrix
from boldkit.text import some

MOTION = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
SHORTEST_STRETCH = 5
_DISPLACEMENT = re.compile(r"(framewise_?displacement|fd)(_?(power|filtered))?", re.IGNORECASE)
_HEAD_RADIUS = 50.0
_BEFORE_FMRIPREP_1_2 = dict(
    zip(
        ["X", "Y", "Z", "RotX", "RotY", "RotZ", "FramewiseDisplacement"],
        [*MOTION, "framewise_displacement"],
        strict=True,
    )
)


class Confounds:
    """One run's table of nuisance signals, such as fMRIPrep's, or a bare file of motion parameters."""

    def __init__(self, path: Path, n_frames: int | None = None, acquired: np.ndarray | None = None) -> None:
        """`acquired` numbers the scan's frames, for a table that also has rows for those that are gone."""
        self.path, self._matrix = path, read_matrix(path)
        rows = self._matrix.rows
        if acquired is not None and n_frames and n_frames <= acquired[-1] < len(rows):
            self._matrix = replace(self._matrix, rows=[rows[number] for number in acquired])
        if n_frames is not None and len(self._matrix.rows) != n_frames:
            raise InputError(
                f"{path} has {len(self._matrix.rows)} rows, but its scan has {n_frames} frames. "
                "Use the table of this very run, and drop frames from neither or both."
            )
        names = self._matrix.headings or _motion_order(path.name, self._matrix.n_columns)
        self._names = [_BEFORE_FMRIPREP_1_2.get(name, name) for name in names[: self._matrix.n_columns]]

    @property
    def n_rows(self) -> int:
        return len(self._matrix.rows)

    def mean_fd(self) -> float | None:
        """Mean framewise displacement in millimetres, where the table gives it or the units of its motion."""
        if given := [name for name in self._names if _DISPLACEMENT.fullmatch(name)]:
            displacement = self._columns([min(given, key=len)])[1:, 0]
        elif set(MOTION) <= set(self._names):
            steps = np.abs(np.diff(self._columns(MOTION), axis=0))
            angles = np.radians(steps[:, 3:]) if self.path.name.startswith("Movement_Regr") else steps[:, 3:]
            displacement = steps[:, :3].sum(axis=1) + _HEAD_RADIUS * angles.sum(axis=1)
        else:
            return None
        known = displacement[np.isfinite(displacement)]
        return float(known.mean()) if len(known) else None

    def unsteady(self) -> np.ndarray:
        """The numbers of the first frames that fMRIPrep found not to be in a steady state."""
        names = [name for name in self._names if name.startswith(("non_steady_state", "NonSteadyState"))]
        return np.flatnonzero(np.nan_to_num(self._columns(names)).any(axis=1)) if names else np.zeros(0, int)

    def choose(
        self, strategy: str, fd_threshold: float | None, dvars_threshold: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (frames, terms) regressors, and the numbers of the frames to keep."""
        kept = None
        if strategy == "all" or (strategy == "motion" and not self._names and self._matrix.n_columns == 6):
            regressors = self._matrix.values()
        elif strategy == "motion":
            regressors = self._columns(MOTION)
        else:
            regressors, kept = self._through_nilearn(strategy, fd_threshold, dvars_threshold)
        if kept is not None and not len(kept):  # nilearn centres the regressors on no frames
            return regressors[:, :0], kept
        # Differences between frames have no first value.
        regressors[0] = np.where(np.isnan(regressors[0]), regressors[:2][-1], regressors[0])
        if not np.isfinite(regressors).all():
            row = np.argwhere(~np.isfinite(regressors[1:]))[:1, 0].sum() + 2
            raise InputError(f"{self.path} lacks a value in row {row}; only the first may. Fill it in.")
        return regressors, np.arange(len(regressors)) if kept is None else kept

    def _columns(self, names: list[str]) -> np.ndarray:
        if absent := [name for name in names if name not in self._names]:
            raise InputError(
                f"{self.path} lacks the columns {some(absent)}. Add them, or use --confounds all."
            )
        return self._matrix.values([self._names.index(name) for name in names])

    def _through_nilearn(
        self, strategy: str, fd_threshold: float | None, dvars_threshold: float | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        from nilearn.interfaces.fmriprep import load_confounds_strategy

        remedy = "Use fMRIPrep's table (1.4 or later), or --confounds motion or all."
        if self._matrix.headings is None:
            raise InputError(f"{self.path} has no headings, which --confounds {strategy} needs. {remedy}")
        table = pd.DataFrame(self._matrix.values(), columns=self._matrix.headings)
        limits = {"fd_threshold": fd_threshold, "std_dvars_threshold": dvars_threshold}
        settings = {**limits, "scrub": SHORTEST_STRETCH} if strategy == "scrubbing" else {}
        # nilearn finds the table from an image's name, and ours may be named anything and lie anywhere.
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            copy = Path(folder, "sub-0_desc-confounds_timeseries.tsv")
            table.to_csv(copy, sep="\t", index=False, na_rep="n/a")
            if strategy == "compcor":
                sidecar = self.path.with_suffix(".json")
                require(sidecar)
                read_json(sidecar)
                shutil.copyfile(sidecar, copy.with_suffix(".json"))
            try:
                image = str(Path(folder, "sub-0_desc-preproc_bold.nii.gz"))
                regressors, kept = load_confounds_strategy(image, strategy, **settings)
            except (ValueError, KeyError, IndexError) as error:
                cause = " ".join(str(error).split())[:300]
                raise InputError(
                    f"{self.path} does not have what --confounds {strategy} needs ({cause}). {remedy}"
                ) from error
        return np.array(regressors, dtype=float), kept


def _motion_order(file_name: str, n_columns: int) -> list[str]:
    """The columns of the motion files of HCP, SPM and FSL, which have no headings."""
    if n_columns == 1 and re.search(
        r"(^|[_-])(fd|framewise.?displacement)([_-]?power)?[_.]", file_name, re.IGNORECASE
    ):
        return ["framewise_displacement"]
    if file_name.startswith(("Movement_Regr", "rp_")):
        return MOTION
    return MOTION[3:] + MOTION[:3] if file_name.endswith(".par") else []
