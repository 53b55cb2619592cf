"""Public studies, downloaded by nilearn's fetchers and listed in a manifest."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boldkit.errors import InputError
from boldkit.files import PathLike, write_image, write_table, write_text
from boldkit.outputs import output_folder
from boldkit.progress import console
from boldkit.readers.abide import decoded
from boldkit.readers.disk import reading
from boldkit.readers.images import load_image
from boldkit.readers.tables import read_table

MANIFEST = "manifest.tsv"
_DOWNLOADS = "nilearn"

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class _PublicStudy:
    download: Callable[[Path, int | None, str | None], tuple[Rows, str]]
    """Returns the manifest's rows, and nilearn's description of the data."""
    terms: str


def fetch(name: str, out: PathLike, *, n_people: int | None = None, derivative: str | None = None) -> Path:
    """Download a public study, and return the path of its manifest.

    Args:
        name: "development-fmri", "abide" or "haxby".
        out: The folder to download into.
        n_people: How many people. The default is all, or one for haxby.
        derivative: ABIDE's: `func_preproc` by default, or region series such as `rois_ho`.
    """
    if name not in _STUDIES:
        raise InputError(f"There is no public study named '{name}'. Choose from {', '.join(_STUDIES)}.")
    if derivative and name != "abide":
        raise InputError(f"--derivative chooses among ABIDE's files, and {name} has none. Leave it out.")
    if n_people is not None and n_people < 1:
        raise InputError(f"--n-people is {n_people}, but must be 1 or more.")
    folder, study = Path(out).expanduser().resolve(), _STUDIES[name]
    notice = f"Terms of {name}: {study.terms}"
    terms = folder / "TERMS.txt"
    is_ours = terms.exists() and terms.read_bytes().startswith(f"Terms of {name}:".encode())
    if (folder / MANIFEST).exists() and not is_ours:
        raise InputError(f"{out} holds the manifest of another study. Choose another --out.")
    console.print(notice)
    with output_folder(folder, MANIFEST) as output:
        if not is_ours:
            output.reserve([terms.name])
            if name == "haxby":  # whose runs are written beside the manifest
                output.reserve(f"sub-{number}" for number in range(1, 7))
        try:
            rows, description = study.download(folder, n_people, derivative)
        except OSError as error:
            if error.errno is not None:  # the disk's errors have one, and those of requests do not
                raise
            raise InputError(
                f"{name} could not be downloaded ({type(error).__name__}). "
                "Check the network, then run the same command to resume."
            ) from error
        write_text(terms, f"{notice}\n\nnilearn's description:\n\n{description}\n")
        relative = [{key: _cell(value, folder) for key, value in row.items()} for row in rows]
        write_table(folder / MANIFEST, pd.DataFrame(relative))
    return folder / MANIFEST


def _cell(value: Any, folder: Path) -> Any:
    return value.relative_to(folder).as_posix() if isinstance(value, Path) else value


def _development_fmri(folder: Path, n_people: int | None, _derivative: str | None) -> tuple[Rows, str]:
    from nilearn import datasets

    data = datasets.fetch_development_fmri(n_people, reduce_confounds=False, data_dir=folder / _DOWNLOADS)
    people = pd.DataFrame(data.phenotypic).to_dict("records")
    rows = [
        {"participant_id": None, "path": Path(scan), "confounds": Path(confounds), "tr": 2.0, **person}
        for scan, confounds, person in zip(data.func, data.confounds, people, strict=True)
    ]
    return rows, str(data.description)


def _abide(folder: Path, n_people: int | None, derivative: str | None) -> tuple[Rows, str]:
    from nilearn import datasets

    derivative = derivative or "func_preproc"
    if not re.fullmatch("func_preproc|rois_(aal|cc200|cc400|dosenbach160|ez|ho|tt)", derivative):
        raise InputError(
            f"--derivative is '{derivative}', but must be func_preproc, or rois_ followed by aal, cc200, "
            "cc400, dosenbach160, ez, ho or tt."
        )
    chosen = {}
    if n_people is not None:  # nilearn's first people are one site's patients
        listed = pd.DataFrame(datasets.fetch_abide_pcp(folder / _DOWNLOADS, derivatives=[]).phenotypic)
        # In turn, each site gives two patients and two controls.
        turn = listed.groupby(["SITE_ID", "DX_GROUP"]).cumcount()
        ordered = listed.assign(round=turn // 2, turn=turn).sort_values(
            ["round", "SITE_ID", "turn", "DX_GROUP"]
        )
        chosen = {"SUB_ID": ordered["SUB_ID"][:n_people].tolist()}
    data = datasets.fetch_abide_pcp(folder / _DOWNLOADS, derivatives=[derivative], **chosen)
    # nilearn returns region series as arrays, without their paths or labels.
    home = folder / _DOWNLOADS / "ABIDE_pcp"
    ending = ".1D" if derivative.startswith("rois") else ".nii.gz"
    table = read_table(home / "Phenotypic_V1_0b_preprocessed1.csv", ["file_id"])
    row_of = {row["file_id"]: row for row in table.rows}
    rows = [
        {
            "participant_id": person,
            "path": home / "cpac" / "nofilt_noglobal" / f"{person}_{derivative}{ending}",
            **decoded(row_of[person]),
            **{column: row_of[person].get(column) for column in ("fiq", "viq", "piq", "ados_total")},
        }
        for person in data.phenotypic["FILE_ID"]
    ]
    return rows, str(data.description)


def _haxby(folder: Path, n_people: int | None, _derivative: str | None) -> tuple[Rows, str]:
    """nilearn gives a person's twelve runs as one image, and a label for each frame."""
    from nilearn import datasets

    numbers = [2] if n_people is None else list(range(1, min(n_people, 6) + 1))
    data = datasets.fetch_haxby(folder / _DOWNLOADS, subjects=numbers)
    write_text(
        folder / "TERMS.txt", "Terms of haxby:\n"
    )  # marks the runs as ours, should this be interrupted
    tr, rows = 2.5, []
    for number, scan, labels in zip(numbers, data.func, data.session_target, strict=True):
        image, person = load_image(Path(scan)), f"sub-{number}"
        with reading(scan):
            frames, values = pd.read_csv(labels, sep=" "), np.asanyarray(image.dataobj)
        for chunk, run in frames.groupby("chunks"):
            stem = f"{person}_run-{chunk + 1:02d}"
            path, events = folder / person / f"{stem}_bold.nii.gz", folder / person / f"{stem}_events.tsv"
            write_image(path, type(image)(values[..., run.index], image.affine, image.header))
            write_table(events, _blocks(list(run["labels"]), tr))
            rows.append(
                {"participant_id": person, "run": chunk + 1, "path": path, "events": events, "tr": tr}
            )
    return rows, str(data.description)


def _blocks(labels: list[str], tr: float) -> pd.DataFrame:
    blocks, start = [], 0
    for label, frames in groupby(labels):
        length = len(list(frames))
        if label != "rest":
            blocks.append((start * tr, length * tr, label))
        start += length
    return pd.DataFrame(blocks, columns=["onset", "duration", "trial_type"])


_STUDIES = {
    "development-fmri": _PublicStudy(
        _development_fmri,
        "nilearn gives its use as unrestricted for non-commercial research. "
        "Cite Richardson, Lisandrelli, Riobueno-Naylor and Saxe 2018 (OpenNeuro ds000228).",
    ),
    "abide": _PublicStudy(
        _abide,
        "for non-commercial research only. Cite Di Martino et al. 2014, and Craddock et al. 2013 for the "
        "Preprocessed Connectomes Project.",
    ),
    "haxby": _PublicStudy(
        _haxby,
        "CC BY-SA 3.0 as distributed with PyMVPA (nilearn states no licence). "
        "Cite Haxby, Gobbini, Furey, Ishai, Schouten and Pietrini 2001.",
    ),
}
