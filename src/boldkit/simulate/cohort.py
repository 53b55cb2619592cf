"""A simulated cohort, written as BIDS derivatives with a manifest and the truth."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import nibabel as nib
import numpy as np
import pandas as pd

from boldkit import __version__
from boldkit.files import PathLike, write_image, write_json, write_table, write_text
from boldkit.outputs import output_folder
from boldkit.parameters import Count, Natural, NonNegative, Positive, check_parameters
from boldkit.progress import track
from boldkit.simulate.cortex import Cortex
from boldkit.simulate.person import CENTRES_MM, NETWORK_OF, NETWORKS, TR, Brain, Effect, Person, Site

MANIFEST = "manifest.tsv"
_SPACE = "space-MNI152NLin2009aSym"
_YOUNGEST, _OLDEST = 20, 80
_TOP = {"group": 1, "age": 2}


@dataclass(frozen=True)
class _Design:
    n_people: Count
    n_frames: Count
    voxel_size: Positive
    effect: Effect
    effect_size: NonNegative
    target: Literal["group", "age"]
    n_sites: Count
    n_runs: Count
    seed: Natural
    series: bool
    surface: Literal["cifti", "gifti"] | None


def simulate_study(
    out: PathLike,
    *,
    n_people: int = 40,
    n_frames: int = 120,
    voxel_size: float = 8.0,
    effect: Effect = "coupling",
    effect_size: float = 1.0,
    target: Literal["group", "age"] = "group",
    n_sites: int = 2,
    n_runs: int = 1,
    seed: int = 0,
    series: bool = False,
    surface: Literal["cifti", "gifti"] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a simulated study in which `effect` depends on `target`, and return its manifest's path.

    The seed also chooses the sites and the affected regions, so split one study to train and to test.

    Args:
        out: The folder to write.
        n_people, n_frames, n_sites, n_runs: The study's size.
        voxel_size: In millimetres.
        effect: "coupling" of two regions, which of two regions is in the "lead", one region's "amplitude",
            "anatomy", or "none".
        effect_size: A multiple of the usual size.
        target: The column that the effect depends on: "group" or "age".
        seed: Seeds every random draw.
        series: Whether to write the series of the 24 simulated regions, in place of images.
        surface: "cifti" or "gifti", for runs on fsaverage5, or with a `voxel_size` over 8 on a coarser mesh.
        overwrite: Whether to replace a study that was simulated with other settings.
    """
    design = _Design(
        n_people, n_frames, voxel_size, effect, effect_size, target, n_sites, n_runs, seed, series, surface
    )
    check_parameters(design)
    with output_folder(out, MANIFEST, overwrite) as output:
        brain = Cortex(voxel_size) if surface and not series else Brain(voxel_size)
        # A study from before there were series must still count as finished.
        if output.claim(
            {key: value for key, value in asdict(design).items() if value is not False and value is not None}
        ):
            output.reserve(
                [MANIFEST, "participants.tsv", "dataset_description.json", "truth.json", ".bidsignore"]
            )
            with output.staged() as stage:
                _write_study(stage, design, brain)
    return Path(out, MANIFEST)


def _write_study(folder: Path, design: _Design, brain: Brain) -> None:
    rng = np.random.default_rng([design.seed, 0])
    first = int(rng.integers(len(CENTRES_MM)))
    regions = [first, int(rng.choice(np.flatnonzero(NETWORK_OF[first] != NETWORK_OF)))]
    sites = [Site.draw(brain, rng) for _ in range(design.n_sites)]
    people, scans = [], []
    for number in track(range(design.n_people), "Simulating", design.n_people):
        rng = np.random.default_rng([design.seed, 1, number])
        is_patient, site, age = number % 2, number // 2 % design.n_sites, rng.uniform(_YOUNGEST, _OLDEST)
        # From youngest to oldest is twice the step between groups, which gives a like spread.
        level = is_patient if design.target == "group" else 2 * (age - _YOUNGEST) / (_OLDEST - _YOUNGEST)
        # A lead runs one way in controls and the other in patients, so that nothing else tells them apart.
        dose = design.effect_size * (
            level if design.effect != "lead" else 2 * level / _TOP[design.target] - 1
        )
        person = Person(brain, sites[site], design.effect, dose, regions, rng)
        row = {
            "participant_id": f"sub-{number + 1:03}",
            "group": "patient" if is_patient else "control",
            "age": round(age, 1),
            "site": f"site{site + 1}",
        }
        people.append(row)
        for run in range(1, design.n_runs + 1):
            write: Any = write_series if design.series else write_run
            write = partial(_write_surface, kind=design.surface) if isinstance(brain, Cortex) else write
            path = write(folder, str(row["participant_id"]), run, brain, person.scan(design.n_frames))
            scans.append({**row, "run": run, "path": path, "tr": TR})
    affected = CENTRES_MM[regions[: {"none": 0, "coupling": 2, "lead": 2}.get(design.effect, 1)]]
    truth: dict[str, Any] = {"centers_mm": affected.tolist()}
    if isinstance(brain, Cortex):
        vertices = brain.vertices[regions[: len(affected)]]
        truth = {"centers_mm": brain.coordinates[vertices].tolist(), "vertices": vertices.tolist()}
    else:
        write_image(folder / "truth.nii.gz", as_image(brain, brain.blobs(affected).sum(axis=0) * np.ones(1)))
    write_json(folder / "truth.json", asdict(design) | truth)
    write_json(folder / "dataset_description.json", description())
    # BIDS has no names yet for region series or for runs on a surface.
    unnamed = ["*_timeseries.tsv"] if design.series else ["*_space-fsaverage*"] if design.surface else []
    write_text(folder / ".bidsignore", "".join(f"{name}\n" for name in (MANIFEST, "truth.*", *unnamed)))
    write_table(folder / "participants.tsv", pd.DataFrame(people))
    write_table(folder / MANIFEST, pd.DataFrame(scans))


def write_run(
    folder: Path, participant_id: str, run: int, brain: Brain, frames: np.ndarray, task: str = "rest"
) -> str:
    stem = f"{participant_id}/func/{participant_id}_task-{task}_run-{run}_{_SPACE}"
    write_image(folder / f"{stem}_desc-preproc_bold.nii.gz", as_image(brain, frames.T))
    write_json(
        folder / f"{stem}_desc-preproc_bold.json",
        {"RepetitionTime": TR, "TaskName": task, "SkullStripped": True},
    )
    write_image(folder / f"{stem}_desc-brain_mask.nii.gz", brain.image)
    return f"{stem}_desc-preproc_bold.nii.gz"


def _write_surface(folder: Path, person: str, run: int, brain: Cortex, frames: np.ndarray, kind: Any) -> str:
    stem = folder / person / "func" / f"{person}_task-rest_run-{run}"
    return brain.write(stem, frames, kind).relative_to(folder).as_posix()


def write_series(
    folder: Path, participant_id: str, run: int, brain: Brain, frames: np.ndarray, task: str = "rest"
) -> str:
    path = f"{participant_id}/func/{participant_id}_task-{task}_run-{run}_timeseries.tsv"
    weights = brain.blobs(CENTRES_MM)
    names = [f"{network}-{number}" for network in NETWORKS for number in range(1, 5)]
    write_table(folder / path, pd.DataFrame(frames @ weights.T / weights.sum(axis=1), columns=names))
    return path


def as_image(brain: Brain, values: np.ndarray) -> nib.Nifti1Image:
    volume = np.zeros(brain.mask.shape + values.shape[1:], dtype=np.float32)
    volume[brain.mask] = values
    image = nib.Nifti1Image(volume, brain.image.affine)
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = TR
    return image


def description() -> dict[str, Any]:
    return {
        "Name": "Simulated study",
        "BIDSVersion": "1.9.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "boldkit", "Version": __version__}],
    }
