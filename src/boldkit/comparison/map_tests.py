"""p-values and effects for the places of a map, from shuffles like those that test the scores.

The test is of the scans, and not of a model: a model's weight at one place depends on all the others, so no
p-value of it could hold for that place alone.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from boldkit.comparison.lineup import ComparedModel
from boldkit.comparison.permutations import shuffler_for
from boldkit.comparison.protocol import Protocol
from boldkit.explaining.measures import of_regions, of_voxels
from boldkit.features.learned import default_count, learn_parcels
from boldkit.geometry import Atlas, Attribution, Parcels, Space
from boldkit.geometry.base import LEVEL, TEST_COLUMNS
from boldkit.models.specs import OF_REGIONS
from boldkit.sampling import Samples
from boldkit.scoring.association import Association, Effects, adjusted_p, beyond_chance
from boldkit.scoring.folds import combined


@dataclass(frozen=True)
class MapTest:
    tables: dict[str, pd.DataFrame]
    """For edges, regions and voxels, a row for each place, with its strongest measure."""
    regions: Parcels | None
    space: Space | None

    @classmethod
    def of(
        cls,
        protocol: Protocol,
        model: ComparedModel,
        space: Space | None,
        atlas: Atlas | None,
        with_edges: bool,
        positive: int | None,
        count: int,
    ) -> "MapTest":
        samples, study, estimator = protocol.samples, protocol.study, model.estimator
        if alignment := estimator.learn_alignment(study):
            study = alignment.apply(study)
        voxels = space if study[0].grid and model.spec.name not in OF_REGIONS else None
        if atlas is None and space and (with_edges or not voxels):  # which needs no label
            atlas = learn_parcels(study, space, default_count(space))
        regions = Parcels.of(study, atlas) if atlas or not study[0].grid else None
        shuffler, dependence = shuffler_for(protocol, model.name, positive), samples.dependence
        orders = [np.arange(len(study)), *(shuffler.order([protocol.seed, 3, n]) for n in range(count))]
        people = dependence.people * (not dependence.is_trait)
        cells = combined(people, protocol.strata.get(model.name, 0 * people))
        if protocol.holds_out_groups:
            cells = combined(cells, protocol.folds[0])
        groups = _sharing_a_target(samples, cells, orders)
        # The timing of events is chosen from the labels, and so anew for each shuffle.
        search, by_timing = estimator.timing_search(study), defaultdict(list)
        for order in orders:
            by_timing[search and search(samples.y[order])].append(samples.targets[order])
        effects: dict[tuple[str, str], Effects] = {}
        largest: dict[tuple[str, str], list[float]] = defaultdict(list)
        for timing, shuffled in by_timing.items():  # the real labels come first
            timed = estimator.cut(study, timing) if timing else study
            measures = of_regions(timed, regions, with_edges) if regions else []
            for measure in measures + (of_voxels(timed, voxels) if voxels else []):
                association = Association.of(measure.values, cells, groups)
                kind = measure.level, measure.name
                largest[kind].extend(association.largest(shuffled))
                if kind not in effects:
                    effects[kind] = association.effects(samples.targets, positive)
        return cls(
            _tables(effects, {kind: np.array(found) for kind, found in largest.items()}), regions, space
        )

    def added_to(self, found: Attribution) -> Attribution:
        names = np.array(self.regions.names() if self.regions else [])
        of_regions, edges = self._of_regions(), found.edges
        if edges is not None and "edges" in self.tables:
            later, earlier = np.tril_indices(len(names), -1)
            tested = self.tables["edges"][TEST_COLUMNS[1:]].assign(pair=_pairs(names[earlier], names[later]))
            edges = edges.assign(pair=_pairs(edges["region"], edges["other"])).merge(tested, "left", "pair")
            edges = edges.drop(columns="pair")
        of_voxels, regions = self._of_voxels(of_regions), found.regions
        assert regions is not None
        if "places" in regions.attrs and of_voxels is not None:  # its rows are the map's peaks
            tested = of_voxels.loc[regions.attrs["places"]]
        else:
            tested = of_regions.set_axis(names).reindex(regions["region"].astype(str))
        regions = regions.join(tested[TEST_COLUMNS].reset_index(drop=True))
        if of_voxels is None or self.space is None:
            return replace(found, regions=regions, edges=edges)
        images: dict[str, Any] = {
            name: self.space.image(of_voxels[name].fillna(absent).to_numpy(float))
            for name, absent in (("effect", 0.0), ("p_adjusted", 1.0))
        }
        return replace(found, regions=regions, edges=edges, **images)

    def counts(self) -> dict[str, Any]:
        """For the report: how many places of each measure were tested, and how many are significant."""
        return {
            level: {
                "tested": len(table),
                "significant": table[table["p_adjusted"] <= LEVEL]["measure"].value_counts().to_dict(),
            }
            for level, table in self.tables.items()
        }

    def _of_regions(self) -> pd.DataFrame:
        """A region also counts by its strongest edge, and by its strongest voxel."""
        if self.regions is None:
            return pd.DataFrame()
        parts = [self.tables[level] for level in ("regions",) if level in self.tables]
        if "edges" in self.tables:
            parts += [
                self.tables["edges"].set_axis(ends) for ends in np.tril_indices(self.regions.n_locations, -1)
            ]
        if "voxels" in self.tables:
            parts.append(self.tables["voxels"].set_axis(self._region_of_voxels()))
        return _strongest(pd.concat(parts)).reindex(range(self.regions.n_locations))

    def _of_voxels(self, of_regions: pd.DataFrame) -> pd.DataFrame | None:
        """Where no voxel was tested, each shows its region. Else only connectivity needs the regions."""
        if self.space is None:
            return None
        parts = [self.tables["voxels"]] if "voxels" in self.tables else []
        if self.regions:
            shown = of_regions[of_regions["measure"] == "connectivity"] if parts else of_regions
            parts.append(shown.reindex(self._region_of_voxels()).reset_index(drop=True))
        return _strongest(pd.concat(parts))

    def _region_of_voxels(self) -> np.ndarray:
        assert self.regions and self.space
        return self.regions.rows_in(self.space)


def _sharing_a_target(samples: Samples, cells: np.ndarray, orders: list[np.ndarray]) -> np.ndarray | None:
    """The largest groups whose samples have one target, in the real order and in every shuffle."""
    dependence = samples.dependence
    for wholes in (dependence.groups, dependence.people, dependence.runs):
        groups = combined(wholes, cells)
        first = np.unique(groups, return_index=True)[1][groups]
        if all(np.array_equal(samples.targets[order], samples.targets[order[first]]) for order in orders):
            return groups if groups.max() + 1 < len(groups) else None
    return None


def _tables(
    effects: dict[tuple[str, str], Effects], largest: dict[tuple[str, str], np.ndarray]
) -> dict[str, pd.DataFrame]:
    """Both are by level and measure. `largest` has the real labels' value, and then each shuffle's."""
    null = np.max([beyond_chance(values, values) for values in largest.values()], axis=0)[1:]
    by_level = defaultdict(list)
    for (level, measure), found in effects.items():
        explained = beyond_chance(found.explained, largest[level, measure])
        table = pd.DataFrame(found._replace(explained=explained)._asdict())
        by_level[level].append(table.assign(measure=measure, p_adjusted=adjusted_p(explained, null)))
    return {level: _strongest(pd.concat(tables)) for level, tables in by_level.items()}


def _strongest(table: pd.DataFrame) -> pd.DataFrame:
    """Of the rows with one index, that which the target explains most."""
    ranked = table.rename(columns={"size": "effect"}).sort_values("explained", ascending=False, kind="stable")
    return ranked[~ranked.index.duplicated()].sort_index()


def _pairs(ends: Any, others: Any) -> list[str]:
    return ["\t".join(sorted(map(str, pair))) for pair in zip(ends, others, strict=True)]
