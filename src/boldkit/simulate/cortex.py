"""A simulated cortex on fsaverage, which nilearn ships, and its runs as CIFTI or GIFTI."""

from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import stats
from scipy.spatial import KDTree

from boldkit.files import write_image, write_json
from boldkit.simulate.person import CENTRES_MM, REGION_SIGMA_MM, TR, Brain


class Cortex(Brain):
    """Regions are round along the cortex, at the vertices nearest to their usual places."""

    def __init__(self, spacing_mm: float) -> None:
        from nilearn.datasets import load_fsaverage

        self.level = 5 if spacing_mm <= 8 else 4 if spacing_mm <= 16 else 3
        self.n_left, meshes = 10 * 4**self.level + 2, load_fsaverage("fsaverage5")

        def both(kind: str) -> np.ndarray:
            return np.vstack(
                [meshes[kind].parts[side].coordinates[: self.n_left] for side in ("left", "right")]
            )

        self.coordinates, self.grey = (both("pial") + both("white_matter")) / 2, np.ones(2 * self.n_left)
        # The spheres are scaled to about the cortex's area, and moved apart.
        self.positions = 0.75 * both("sphere") + np.repeat([[-500, 0, 0], [500, 0, 0]], self.n_left, axis=0)
        self.vertices = KDTree(self.coordinates).query(CENTRES_MM)[1]

    def smooth_field(self, rng: np.random.Generator, sigma_mm: float) -> np.ndarray:
        waves = np.cos(
            self.positions @ rng.normal(0, 0.7 / sigma_mm, (3, 40)) + rng.uniform(0, 2 * np.pi, 40)
        )
        return np.asarray(stats.zscore(waves.sum(axis=1)))

    def blobs(self, centres: np.ndarray) -> np.ndarray:
        usual = KDTree(CENTRES_MM).query(centres.reshape(-1, 3))[1]
        moved = self.positions[self.vertices[usual]] + centres - CENTRES_MM[usual]
        squares = np.array([np.square(self.positions - centre).sum(axis=1) for centre in moved])
        return np.exp(-squares.reshape(len(moved), len(self.grey)) / (2 * REGION_SIGMA_MM**2)).astype(
            np.float32
        )

    def write(self, stem: Path, frames: np.ndarray, kind: str) -> Path:
        """Returns the file, or the left one of two."""
        sides, space = ("CortexLeft", "CortexRight"), f"space-fsaverage{self.level}"
        write_json(
            stem.with_name(f"{stem.name}_{space}_bold.json"), {"RepetitionTime": TR, "TaskName": "rest"}
        )
        if kind == "cifti":
            left, right = (nib.cifti2.BrainModelAxis.from_mask(np.ones(self.n_left), side) for side in sides)
            image = nib.Cifti2Image(frames, (nib.cifti2.SeriesAxis(0, TR, len(frames)), left + right))
            image.nifti_header.set_intent("ConnDenseSeries")
            write_image(path := stem.with_name(f"{stem.name}_{space}_bold.dtseries.nii"), image)
            return path
        paths = [stem.with_name(f"{stem.name}_hemi-{side}_{space}_bold.func.gii") for side in "LR"]
        for path, side, part in zip(paths, sides, np.split(frames, 2, axis=1), strict=True):
            arrays = [
                nib.gifti.GiftiDataArray(frame, "time series", meta={"TimeStep": f"{1000 * TR:g}"})
                for frame in part
            ]
            write_image(
                path,
                nib.GiftiImage(meta=nib.gifti.GiftiMetaData(AnatomicalStructurePrimary=side), darrays=arrays),
            )
        return paths[0]
