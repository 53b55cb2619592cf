"""Which of a header's claims about space and time can be trusted."""

from itertools import product
from typing import Any

import nibabel as nib
import numpy as np

from boldkit.errors import InputError
from boldkit.readers.limits import LONGEST_TR, MAX_FRAMES, MAX_VOXELS, SHORTEST_TR

_SECONDS = {"sec": 1.0, "unknown": 1.0, "msec": 1e-3, "usec": 1e-6}
_NIFTI_TIME_UNITS = {0: "unknown", 8: "sec", 16: "msec", 24: "usec"}
_AFNI_TIME_UNITS = {77001: "msec", 77002: "sec"}
_GIVE_TR = "Give the true one with --tr, a sidecar or the manifest's tr column."


def extent(image: Any, name: str) -> tuple[tuple[int, ...], int]:
    """The three spatial sides as stored, and the number of frames."""
    shape = tuple(int(side) for side in image.shape)
    sides = (*shape, 1, 1)[:3]
    later = [side for side in shape[3:] if side != 1]
    if len(later) > 1:
        raise InputError(f"{name} has the shape {shape}, and a scan has at most four axes. Split it.")
    n_frames = later[0] if later else 1
    if min(*sides, n_frames) < 1:
        raise InputError(f"{name} has the shape {shape}, which holds nothing. Export it again.")
    if sides[0] * sides[1] * sides[2] > MAX_VOXELS or n_frames > MAX_FRAMES:
        raise InputError(
            f"{name} claims the shape {shape}, past the limits of {MAX_VOXELS:,} voxels a frame and "
            f"{MAX_FRAMES:,} frames. Its header is probably damaged: copy or export it again."
        )
    if image.dataobj.dtype.kind not in "fiub":
        raise InputError(f"{name} holds complex or colour values. Give the magnitude image.")
    return sides, n_frames


def world(image: Any, sides: tuple[int, ...], name: str) -> tuple[np.ndarray, list[str]]:
    """The affine in millimetres, and what the researcher should know about it."""
    affine, header, notes = image.affine, image.header, []
    unoriented = "Its header does not give its orientation, so left and right are as nibabel assumes."
    if isinstance(header, nib.Nifti1Header):
        qform = _qform(header)
        if not header["sform_code"]:
            notes += [unoriented] * (qform is None)
        elif qform is not None and not _is_valid(affine):
            affine = qform
            notes.append("Its sform is not valid, so the qform is used.")
        elif qform is not None and np.linalg.det(affine) * np.linalg.det(qform) < 0:
            raise InputError(
                f"The sform and qform of {name} have opposite handedness, so left cannot be told from right. "
                "Find out which is true, and copy it over the other (fslorient -copysform2qform)."
            )
        elif qform is not None and not same_place(affine, qform, sides):
            notes.append("Its sform and qform disagree. The sform is used.")
        if _is_valid(affine):
            affine = _in_millimetres(affine, int(header["xyzt_units"]) % 8)
    elif isinstance(header, nib.AnalyzeHeader) and np.array_equal(affine, header.get_base_affine()):
        notes.append(unoriented)
    if not _is_valid(affine):
        raise InputError(f"{name} has no valid affine, so its voxels cannot be placed. Mend its header.")
    return np.array(affine, dtype=float), notes


def claims_mni(image: Any) -> bool:
    """Whether the header says that its world is the MNI template's."""
    header = image.header
    if isinstance(header, nib.Nifti1Header):
        return bool((header["sform_code"] or header["qform_code"]) == nib.nifti1.xform_codes["mni"])
    # nibabel's get_space fails on a template's full name, such as MNI_2009c_asym.
    is_afni = isinstance(header, nib.brikhead.AFNIHeader)
    return is_afni and str(header.info.get("TEMPLATE_SPACE")).startswith("MNI")


def corners(sides: tuple[int, ...], affine: np.ndarray) -> np.ndarray:
    """(8, 3) outer corners of a field of view, in millimetres."""
    return np.array(list(product(*((-0.5, side - 0.5) for side in sides)))) @ affine[:3, :3].T + affine[:3, 3]


def same_place(affine: np.ndarray, other: np.ndarray, sides: tuple[int, ...]) -> bool:
    return bool(np.abs(corners(sides, affine - other)).max() < 0.1)


def header_tr(image: Any) -> tuple[float | None, str | None]:
    """The repetition time in seconds where it is believable, and any doubt about it."""
    header = image.header
    zooms = header.get_zooms()
    value, unit = float(zooms[3]) if len(zooms) > 3 and image.shape[3] > 1 else 0.0, "unknown"
    if isinstance(header, nib.Nifti1Header):
        unit = _NIFTI_TIME_UNITS.get(int(header["xyzt_units"]) & 56, "other units")
    elif isinstance(header, nib.brikhead.AFNIHeader):
        unit = _AFNI_TIME_UNITS.get(header.info.get("TAXIS_NUMS", [0, 0, 0])[2], "unknown")
    elif isinstance(header, nib.freesurfer.mghformat.MGHHeader):
        unit = "msec"
    seconds = round(value * _SECONDS.get(unit, 0.0), 6)
    claim = f"Its header gives a repetition time of {value:g} ({'no unit' if unit == 'unknown' else unit})"
    if not SHORTEST_TR <= seconds <= LONGEST_TR or (value, unit) == (1, "unknown"):
        return None, f"{claim}, which is not used. {_GIVE_TR}"
    return seconds, f"{claim}, which some tools write as a placeholder. {_GIVE_TR}" if value == 1 else None


def _qform(header: nib.Nifti1Header) -> np.ndarray | None:
    try:
        qform = header.get_qform() if header["qform_code"] else None
    except (ValueError, nib.spatialimages.HeaderDataError):
        return None
    return qform if _is_valid(qform) else None


def _is_valid(affine: np.ndarray | None) -> bool:
    return affine is not None and bool(np.isfinite(affine).all() and abs(np.linalg.det(affine)) > 1e-15)


def _in_millimetres(affine: np.ndarray, unit_code: int) -> np.ndarray:
    """Metres and microns are believed only where millimetres would be absurd."""
    size = np.abs(affine[:3, :3]).max()
    scale = 1e3 if unit_code == 1 and size < 0.05 else 1e-3 if unit_code == 3 and size > 50 else 1.0
    return np.diag([scale, scale, scale, 1]) @ affine
