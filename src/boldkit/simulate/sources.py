"""The DMFA paper's synthetic design: radial sources in groups that take turns."""

from dataclasses import asdict, dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy.signal import lfilter

from boldkit.files import PathLike, write_image, write_json, write_table
from boldkit.outputs import output_folder
from boldkit.parameters import Count, Natural, Positive, check_parameters
from boldkit.simulate.brain import brain_mask
from boldkit.simulate.cohort import MANIFEST

N_SOURCES, N_GROUPS, BLOCK_FRAMES = 30, 3, 5
TR = 2.0
_FWHM_MM = (15.0, 25.0)
_BASELINE, _SIGNAL_STD = 1000.0, 5.0
# The first six taps are the authors'. Of the other 13 we know only that they are a shallow undershoot.
_RESPONSE = np.concatenate([[0, 0.14, 0.45, 0.46, 0.19, 0.03], -0.03 * np.hanning(15)[1:-1]])


@dataclass(frozen=True)
class _Design:
    n_people: Count
    n_frames: Count
    voxel_size: Positive
    signal_to_noise: Positive
    seed: Natural


def simulate_sources(
    out: PathLike,
    *,
    n_people: int = 1,
    n_frames: int = 150,
    voxel_size: float = 3.0,
    signal_to_noise: float = 20.0,
    seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Write the design as BIDS derivatives with its ground truth, and return the manifest's path.

    People share the sources and differ in their noise. `signal_to_noise` is a ratio of standard deviations.
    """
    design = _Design(n_people, n_frames, voxel_size, signal_to_noise, seed)
    check_parameters(design)
    with output_folder(out, MANIFEST, overwrite) as output:
        mask = brain_mask(voxel_size)
        if output.claim({"design": "sources", **asdict(design)}):
            output.reserve([MANIFEST, "dataset_description.json"])
            with output.staged() as stage:
                _write_design(stage, design, mask)
    return Path(out, MANIFEST)


def _write_design(out: Path, design: _Design, mask: nib.Nifti1Image) -> None:
    rng, n_frames, voxel_size = np.random.default_rng(design.seed), design.n_frames, design.voxel_size
    inside = np.asarray(mask.dataobj) > 0
    coordinates = apply_affine(mask.affine, np.argwhere(inside))
    centres = rng.choice(coordinates, N_SOURCES) + voxel_size * rng.uniform(-0.5, 0.5, (N_SOURCES, 3))
    sources = pd.DataFrame(centres, columns=["x", "y", "z"]).assign(
        fwhm=rng.uniform(*_FWHM_MM, N_SOURCES),
        group=np.arange(N_SOURCES) * N_GROUPS // N_SOURCES,
        amplitude=rng.standard_normal(N_SOURCES),
    )
    turn = np.arange(n_frames) // BLOCK_FRAMES % N_GROUPS
    active = turn[:, None] == sources["group"].to_numpy()
    weights = lfilter(_RESPONSE, 1, active * sources["amplitude"].to_numpy(), axis=0)
    squares = np.square(coordinates - centres[:, None]).sum(-1)
    signal = weights @ np.exp2(-4 * squares / sources[["fwhm"]].to_numpy() ** 2)
    signal *= _SIGNAL_STD / (np.sqrt(signal.var(axis=0).mean()) or 1)

    starts = np.arange(0, n_frames, BLOCK_FRAMES)
    events = pd.DataFrame(
        {
            "onset": starts * TR,
            "duration": np.diff([*starts, n_frames]) * TR,
            "trial_type": [f"group{group}" for group in turn[starts]],
        }
    )
    rows = []
    for person in (f"sub-{number + 1:02d}" for number in range(design.n_people)):
        stem = f"{person}/func/{person}_task-turns"
        files = {
            "path": f"{stem}_space-MNI152NLin2009aSym_desc-preproc_bold.nii.gz",
            "mask": f"{stem}_space-MNI152NLin2009aSym_desc-brain_mask.nii.gz",
            "events": f"{stem}_events.tsv",
        }
        volumes = np.zeros((*inside.shape, n_frames), dtype=np.float32)
        volumes[inside] = (
            _BASELINE + signal + rng.normal(0, _SIGNAL_STD / design.signal_to_noise, signal.shape)
        ).T
        image = nib.Nifti1Image(volumes, mask.affine)
        image.header.set_xyzt_units("mm", "sec")
        image.header.set_zooms((voxel_size,) * 3 + (TR,))
        write_image(out / files["path"], image)
        write_json(out / files["path"].replace(".nii.gz", ".json"), {"RepetitionTime": TR})
        write_image(out / files["mask"], mask)
        write_table(out / files["events"], events)
        rows.append({"participant_id": person, "tr": TR, **files})

    description = {"Name": "Simulated sources", "BIDSVersion": "1.9.0", "DatasetType": "derivative"}
    write_json(out / "dataset_description.json", description | {"GeneratedBy": [{"Name": "boldkit"}]})
    write_table(out / "truth" / "sources.tsv", sources.rename_axis("source").reset_index())
    write_table(out / "truth" / "sequences.tsv", pd.DataFrame({"start": starts, "group": turn[starts]}))
    write_table(out / "truth" / "weights.tsv", pd.DataFrame(weights).add_prefix("source"))
    write_table(out / MANIFEST, pd.DataFrame(rows))
