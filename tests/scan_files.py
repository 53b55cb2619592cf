"""Small scans and tables on disk, for the tests of readers and studies."""

import json

import nibabel as nib
import numpy as np

from boldkit.workflows.check import check

AFFINE = np.array([[3.0, 0, 0, -9], [0, 3, 0, -6], [0, 0, 3, -6], [0, 0, 0, 1]])


def bold(seed=0, shape=(6, 5, 4, 12)):
    """Whole numbers around 1000, which every storage type holds exactly."""
    return np.random.default_rng(seed).integers(900, 1100, shape).astype(np.float32)


def image(values, affine=AFFINE, tr=2.0, unit="sec", kind=nib.Nifti1Image):
    made = kind(values, affine)
    if values.ndim == 4:
        made.header["pixdim"][4] = tr
        made.header.set_xyzt_units("mm", unit)
    return made


def save(path, values=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    seed = list(path.as_posix().encode()[-120:])
    image(bold(seed) if values is None else values, **options).to_filename(path)
    return path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        content = "".join("\t".join(map(str, row)) + "\n" for row in content)
    elif isinstance(content, dict):
        content = json.dumps(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def volumes(scan):
    """(x, y, z, frames) as acquired, with NaN outside the scan's mask."""
    values = np.full((np.prod(scan.grid.shape), scan.n_frames), np.nan)
    values[scan.voxels] = scan.uncleaned().T
    return values.reshape(*scan.grid.shape, -1)


def told(data, severity, **options):
    """All that `check` says at one severity."""
    problems = check(data, **options).problems
    return "\n".join(f"{p.path}: {p.message}" for p in problems if p.severity == severity)
