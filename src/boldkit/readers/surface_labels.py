"""Atlases on the cortex: `.dlabel.nii`, and pairs of `.label.gii` or `.annot`."""

import re
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from boldkit.errors import InputError
from boldkit.readers.disk import reading
from boldkit.readers.images import load_image
from boldkit.readers.region_names import distinct
from boldkit.readers.surfaces import Layout, hemispheres

ENDINGS = (".dlabel.nii", ".gii", ".annot")
_NO_REGION = re.compile(
    r"\?+$|(.*[._-])?(unknown|none|unassigned|unlabell?ed)$|background|.*medial.?wall", re.IGNORECASE
)


def read_surface_labels(source: Any) -> tuple[Layout, np.ndarray, dict[int, str]]:
    """The locations, their labels with 0 for no region, and the labels' names."""
    if isinstance(source, Path) and not source.name.endswith(".nii"):
        (left, names), (right, more) = map(_one_side, hemispheres(source))
        left, right = _regions_only(left, names), _regions_only(right, more)
        if set(left) & set(right) - {0}:  # each side counts from the start
            names, more = (
                {
                    key: f"{side}_{name}" if name in more.values() and name in names.values() else name
                    for key, name in table.items()
                }
                for side, table in (("L", names), ("R", more))
            )
            right, more = (
                np.where(right, right + left.max(), 0),
                {key + int(left.max()): name for key, name in more.items()},
            )
        layout, labels = Layout.of_hemispheres(len(left), len(right)), np.concatenate([left, right])
        names = {
            key: name
            for table, side in ((names, left), (more, right))
            for key, name in table.items()
            if key in side
        }
    else:
        image = load_image(source) if isinstance(source, Path) else source
        with reading(source):
            table, axis = image.header.get_axis(0), image.header.get_axis(1)
        if not isinstance(table, nib.cifti2.LabelAxis) or not isinstance(axis, nib.cifti2.BrainModelAxis):
            raise InputError(f"{source} is CIFTI, but holds no dense labels. Give a .dlabel.nii.")
        names = {int(key): str(name) for key, (name, _) in table.label[0].items()}
        layout, labels = Layout.of_axis(axis, str(source)), _regions_only(np.asarray(image.dataobj)[0], names)
    return (
        layout,
        labels,
        distinct({int(key): names.get(int(key), str(key)) for key in np.unique(labels) if key}),
    )


def _one_side(path: Path) -> tuple[np.ndarray, dict[int, str]]:
    with reading(path):
        if path.suffix == ".annot":
            labels, _, names = nib.freesurfer.read_annot(path)
            table = {key: name.decode() for key, name in enumerate(names)}
        else:
            image = load_image(path)
            labels, table = (
                image.darrays[0].data.reshape(image.darrays[0].dims[0]),
                image.labeltable.get_labels_as_dict(),
            )
    # Where unlabelled vertices are -1, the label 0 is a region like any other.
    if (path.suffix == ".annot" or labels.min() < 0) and table.get(0) and not _NO_REGION.match(table[0]):
        return labels + 1, {key + 1: name for key, name in table.items() if key >= 0}
    return labels, table


def _regions_only(labels: np.ndarray, names: dict[int, str]) -> np.ndarray:
    labels = np.rint(np.nan_to_num(labels)).astype(np.int32).clip(0)
    return labels * ~np.isin(labels, [key for key, name in names.items() if _NO_REGION.match(name or "")])
