"""Opening a scan, whatever form it has."""

import glob
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from boldkit.errors import InputError
from boldkit.readers.disk import require
from boldkit.readers.images import FrameFiles, StackedVolume, Volumes, load_image
from boldkit.readers.names import IMAGE_ENDINGS, TEXT_ENDINGS, split_name
from boldkit.readers.records import Record
from boldkit.readers.series import Series, cifti_series, read_npy, read_text_series
from boldkit.readers.surfaces import HemispherePair, StackedMap, Surfaces, is_hemisphere, is_right_of_a_pair
from boldkit.text import natural_order

Source = Volumes | Series | Surfaces


def open_source(source: Any, name: str) -> Source:
    """Read a scan's header. Its values come from `chunks()`."""
    if isinstance(source, list):
        return FrameFiles(source)
    if isinstance(source, pd.DataFrame):
        named = not isinstance(source.columns, pd.RangeIndex)
        return Series(name, source.to_numpy(), [str(label) for label in source.columns] if named else None)
    if isinstance(source, np.ndarray):
        return Series(name, source)
    if isinstance(source, nib.Cifti2Image):
        return cifti_series(source, name)
    if isinstance(source, nib.filebasedimages.FileBasedImage):
        return Volumes(source, name)
    if not isinstance(source, Path):
        raise InputError(
            f"{name} is of type {type(source).__name__}. Give a path, an image or a (frames, regions) array."
        )
    ending = split_name(source.name)[1]
    if ending == ".npy":
        return read_npy(source)
    if is_hemisphere(source):
        return HemispherePair(source)
    if ending.removesuffix(".gz") in (".1d", *TEXT_ENDINGS):
        return read_text_series(source)
    if not ending.endswith((*IMAGE_ENDINGS, ".img", ".img.gz", ".brik", ".brik.gz")):
        require(source)
        raise InputError(
            f"{source} is of no type that boldkit reads. A scan is NIfTI, Analyze, AFNI, CIFTI or GIFTI, or "
            "a region series in .npy, .1D, .tsv, .csv, .txt or .ptseries.nii."
        )
    opened = open_source(load_image(source), str(source))
    opened.files = opened.files or [source]
    return opened


def open_record(record: Record) -> Source:
    source = open_source(record.source, record.name)
    if (place := record.volume) is not None:
        if isinstance(source, Series):
            return replace(source, values=source.values[place : place + 1], tr=None)
        return (
            StackedMap(source, place) if isinstance(source, Surfaces) else StackedVolume(record.source, place)
        )
    if isinstance(source, Surfaces) and source.holds_maps and source.n_frames > 1:
        raise InputError(
            f"{source.name} is CIFTI that holds scalar maps (.dscalar.nii), and no series. Give a "
            ".dtseries.nii or .ptseries.nii, or a manifest with a row for each of its maps."
        )
    return source.turned() if record.is_turned and isinstance(source, Series) else source


def frame_files(path: Path) -> Path | list[Path]:
    """The 3D frames in a folder or under a pattern with `*`, in order. Any other path is itself."""
    if path.is_dir():
        found = [file for file in path.iterdir() if split_name(file.name)[1] in IMAGE_ENDINGS]
    elif "*" in path.name and not path.exists():
        found = list(path.parent.glob("*".join(map(glob.escape, path.name.split("*")))))
    else:
        return path
    found = [file for file in found if not is_right_of_a_pair(file)]
    # An Analyze or AFNI image is two files.
    one_each = {split_name(file.name)[0]: file for file in sorted(found) if not file.name.startswith(".")}
    files = sorted(one_each.values(), key=natural_order)
    return files if len(files) > 1 else files[0] if files else path
