"""What the models of region series share: where their regions come from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np
import pandas as pd

from boldkit.files import write_image, write_table
from boldkit.parameters import Count
from boldkit.regions.atlas import Atlas, Regions
from boldkit.regions.learned import default_count, learn_parcels
from boldkit.regions.supervised import Supervised
from boldkit.study import Space, Study


@dataclass(kw_only=True, repr=False, eq=False)
class RegionModel(Supervised):
    """Takes region series, or images with an `atlas`, or else learns `n_regions` parcels."""

    # The bundle keeps the atlas itself, in `regions_`, and not the path to it.
    atlas: Any = field(default=None, metadata={"stored": False})
    n_regions: Count | None = None

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if self.atlas is None and getattr(self, "region_source_", None) == "atlas":
            twin.atlas = self.regions_.atlas
        return twin

    def _learn_regions(self, study: Study, scaled: bool = False) -> Iterator[np.ndarray]:
        """Set `regions_`, and give the training scans' (frames, regions) series."""
        atlas = None if self.atlas is None else Atlas.read(self.atlas)
        self.region_source_ = "series" if atlas is None else "atlas"
        if atlas is None and all(scan.grid for scan in study):
            space = Space.learn(study)
            atlas = learn_parcels(study, space, self.n_regions or default_count(space))
            self.region_source_ = "learned"
        self.regions_: Regions = Regions.of(study, atlas)
        self.empty_regions_ = self.regions_.check(study)
        return self.regions_.series(study, scaled)

    def _series(self, study: Study, scaled: bool = False) -> Iterator[np.ndarray]:
        self.regions_.check(study)
        return self.regions_.series(study, scaled)

    def _write_tables(self, folder: Path) -> None:
        labels = self.regions_.labels
        empty = [self.empty_regions_.get(label, 0) for label in labels]
        write_table(folder / "regions.tsv", pd.DataFrame({"label": labels, "empty_in_scans": empty}))
        if atlas := self.regions_.atlas:
            write_image(folder / "atlas.nii.gz", nib.Nifti1Image(atlas.volume, atlas.grid.affine))
