"""What a pre-trained TFF needs in order to read another study: its atlas, and a word on its TR."""

from dataclasses import replace

import numpy as np

from boldkit.errors import InputError, warn
from boldkit.geometry import Atlas, Geometry, Parcels
from boldkit.models.tff.base import TFFBase
from boldkit.nn.tff.network import Masker
from boldkit.study import Study
from boldkit.text import some

_LEAST_MAPPED = 0.5
_SAME_TR = 0.05
# One atlas at two resolutions, and one that lost a few empty regions, are still that atlas.
_SAME_PLACES, _SAME_LABELS = 0.6, 0.95


def carried_over(start: TFFBase, study: Study, atlas: Atlas | None) -> Masker:
    """The pre-trained model's masker, as it reads this study. Warns where the scans are unlike its own."""
    space = _geometry_for(start.masker_.space, study, atlas)
    _warn_of_other_tr(start.repetition_times_, study)
    if start.reference_ and not (isinstance(space, Parcels) and space.source):
        start.reference_.warn_of_misfits(study)
    space.check(study)
    start.check_has_time(study)
    return replace(start.masker_, space=space)  # type: ignore[arg-type]


def _geometry_for(known: Geometry, study: Study, atlas: Atlas | None) -> Geometry:
    """The pre-trained model's geometry, which reads another atlas's series through their overlap."""
    series = [scan for scan in study if scan.regions]
    if not series:
        return known
    if not isinstance(known, Parcels):
        raise InputError(
            f"init was pre-trained on whole images, and {series[0].name} is a region series, which holds too "
            "little to rebuild them. Give images, or pre-train on series."
        )
    new = Parcels.of(series, atlas)
    for candidate in (known, replace(known, source=None)):
        if _are_alike(candidate.source or candidate, new):
            return candidate
    unlike = f"The series' {new.n_locations} regions are not the {known.n_locations} that init knows"
    if known.atlas_labels() is None:
        raise InputError(
            f"{unlike}, and init does not know where its own lie. Pre-train it with their --atlas."
        )
    if new.atlas_labels() is None:
        raise InputError(f"{unlike}. To map between the two, give the --atlas that has the series' labels.")
    mapped = replace(known, source=new)
    reached = int(np.count_nonzero(mapped.overlaps.sum(axis=1)))
    if reached < _LEAST_MAPPED * known.n_locations:
        raise InputError(
            f"{unlike}, and their atlas reaches only {reached} of those. Use atlases that are registered to "
            "one template, and cover the same brain."
        )
    warn(f"{unlike}. {reached} of those are read as means of the regions that overlap them.")
    return mapped


def _warn_of_other_tr(known: list[float], study: Study) -> None:
    new = sorted({scan.tr for scan in study if scan.tr})
    if known and (unlike := [tr for tr in new if not np.isclose(tr, known, rtol=_SAME_TR).any()]):
        warn(
            f"init was pre-trained at a TR of {some(f'{tr:g}' for tr in known)} s, and these scans have "
            f"{some(f'{tr:g}' for tr in unlike)} s. Fine-tuning takes frames as they are, so its windows "
            f"span another time. To keep their span, set --resample-tr to {np.median(known):g}."
        )


def _are_alike(known: Parcels, new: Parcels) -> bool:
    """Atlases number their regions alike, so labels decide only where an atlas is not known."""
    if known.atlas_labels() is not None and new.atlas_labels() is not None:
        assert known.atlas and new.atlas
        if known.atlas.key != new.atlas.key:
            space = known.atlas.space
            known_labels, theirs = (
                parcels.on(space.grid, space.voxels) for parcels in (known.atlas, new.atlas)
            )
            if np.mean(known_labels == theirs) < _SAME_PLACES:
                return False
    shared = len(set(known.labels) & set(new.labels))
    if known.has_no_names or new.has_no_names:
        return known.labels == new.labels
    return shared >= _SAME_LABELS * max(known.n_locations, new.n_locations)
