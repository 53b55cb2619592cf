"""Simulated sources with a known truth, and the plain formulas, for the factor benchmarks and tests."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from boldkit.geometry import Volume
from boldkit.loading import load_study
from boldkit.study import Grid


def ellipsoid(n_voxels, voxel_size=3.0):
    """A space of about that many voxels, a little longer than it is wide."""
    radii = (n_voxels / (1.6 * np.pi)) ** (1 / 3) * np.array([1, 1.2, 1])
    shape = (2 * radii + 3).astype(int)
    positions = np.indices(shape).reshape(3, -1).T - (shape - 1) / 2
    affine = nib.affines.from_matvec(voxel_size * np.eye(3), -voxel_size * (shape - 1) / 2)
    return Volume(Grid.of(shape, affine), np.flatnonzero(np.square(positions / radii).sum(1) < 1))


def plant(space, n_sources, fwhm, rng):
    """Centres anywhere in the mask, off the lattice, and widths from the range `fwhm`."""
    centres = rng.choice(space.coordinates, n_sources, replace=False)
    return centres + space.grid.voxel_size * rng.uniform(-0.5, 0.5, centres.shape), rng.uniform(
        *fwhm, n_sources
    )


def source_maps(coordinates, centres, widths):
    return np.exp2(-4 * cdist(centres, coordinates, "sqeuclidean") / widths[:, None] ** 2)


def dense_products(coordinates, frames, shapes):
    """Y Fᵀ and F Fᵀ with every factor on every voxel, for (sets, frames, voxels) and (sets, factors, 4)."""
    squares = torch.cdist(shapes[..., :3], coordinates[None]).square()
    factors = torch.exp(-squares / shapes[..., 3:].exp())
    return frames @ factors.mT, factors @ factors.mT


def oscillating(n_frames, n_sources, rng, memory=0.95):
    """Pairs of weights that turn around each other, with periods of 8 to 20 frames, and fade."""
    turn = memory * np.exp(2j * np.pi / np.linspace(8, 20, -(-n_sources // 2)))
    kicks = rng.standard_normal((n_frames + 50, len(turn), 2)) @ [1, 1j]
    for frame in range(1, len(kicks)):
        kicks[frame] += turn * kicks[frame - 1]
    return np.hstack([kicks.real, kicks.imag])[50:, :n_sources]


def noisy(signal, signal_to_noise, rng):
    return signal + rng.standard_normal(signal.shape, dtype=np.float32) * signal.std() / signal_to_noise


def write_scans(folder, space, scans, **columns):
    """Write (frames, voxels) arrays on a baseline of 1000, one person each. Returns the manifest's path."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    space.image(np.ones(len(space.voxels))).to_filename(folder / "mask.nii")
    rows = []
    for number, frames in enumerate(scans):
        space.image(1000 + frames).to_filename(folder / f"scan{number}.nii")
        rows.append({"participant_id": f"sub-{number:03}", "path": f"scan{number}.nii", "mask": "mask.nii"})
    pd.DataFrame(rows).assign(tr=2.0, **columns).to_csv(folder / "manifest.tsv", sep="\t", index=False)
    return folder / "manifest.tsv"


def study_of(folder, space, scans, detrend=True, **columns):
    return load_study(write_scans(folder, space, scans, **columns), detrend=detrend)


def within_a_voxel(found, planted, space):
    """How many planted centres have a found one of their own within one voxel's side."""
    missed = cdist(planted, found) > space.grid.voxel_size.min()
    return int((~missed[linear_sum_assignment(missed)]).sum())


def grouped_study(folder, space, rng, n_people=8, fwhm=(14, 22)):
    """Ten sources at a signal-to-noise of 1. Even and odd people have them in slightly different places,
    and the stimuli a1 to a3 drive other sources than b1 to b3. Returns the study, centres and widths."""
    centres, widths = plant(space, 10, fwhm, rng)
    shift = rng.normal(0, 0.3, centres.shape) * space.grid.voxel_size
    names = [f"{kind}{number}" for number in (1, 2, 3) for kind in "ab"]
    responses = np.tile(rng.standard_normal((2, 10)), (3, 1)) + 0.2 * rng.standard_normal((6, 10))
    scans = []
    for person in range(n_people):
        maps = source_maps(space.coordinates, centres + (-1) ** person * shift, widths)
        scans.append(noisy((responses.repeat(10, axis=0) + rng.standard_normal((60, 10))) @ maps, 1, rng))
    manifest = write_scans(folder, space, scans, events="events.tsv")
    events = pd.DataFrame({"onset": np.arange(6) * 20, "duration": 20, "trial_type": names})
    events.to_csv(manifest.with_name("events.tsv"), sep="\t", index=False)
    return load_study(manifest), centres, widths
