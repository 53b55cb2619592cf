"""What a report shows and says of the models' maps, and of the test of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from boldkit.geometry import Attribution
from boldkit.geometry.base import LEVEL
from boldkit.geometry.spaces import space_of_image
from boldkit.report.brain import EDGES_SHOWN, Slices, connectomes, fits_template, map_pictures
from boldkit.report.page import Picture
from boldkit.report.wording import called, listed, p_value

MAP_CAVEAT = "A model's map shows what it uses, and is no test of where the brain differs."
_MOST_CLASSES, _ROWS_SHOWN = 8, 8
_HIGHER = {
    **dict.fromkeys(("roi-svm", "ica-svm"), "connectivity"),
    "tangent": "connectivity, or amplitude if its settings list amplitudes,",
    "mean-image": "mean image",
}


def slices_for(maps: Mapping[str, Attribution]) -> Slices:
    drawn = [found for found in maps.values() if found.image is not None]
    images = [image for found in drawn for image in (_significant(found), found.image) if image is not None]
    return Slices.through(images, drawn[0].image) if drawn else Slices()


def higher(kind: str, scored: str, amplitudes: bool | None = None) -> str:
    """What is higher where a model's signed map is red."""
    if kind == "tangent" and amplitudes is not None:
        return "connectivity or amplitude, whichever stands out more," if amplitudes else "connectivity"
    of_samples = {"events": "response", "activation maps": "activation"}
    return _HIGHER.get(kind) or of_samples.get(
        scored, "mean image, amplitude or connectivity, as the model blends them,"
    )


def model_pictures(
    name: str, found: Attribution, slices: Slices, measure: str, positive: str | None = None
) -> list[Picture]:
    """Of two classes only one is drawn, since the other's map is its negative."""
    shown = list(found.signed)[:_MOST_CLASSES]
    shown = [positive if positive in shown else shown[1]] if len(shown) == 2 else shown
    pictures = []
    if found.image is not None:
        pictures += map_pictures({name: found.image}, slices, f"map-{name}", f"Where {called(name)} looks.")
    if shown and found.image is not None:
        maps = {f"{name}: {label}": found.signed[label].image for label in shown}
        some = f" These are the first {_MOST_CLASSES} classes." * (len(found.signed) > _MOST_CLASSES)
        caption = f"The {measure} is higher (red) or lower (blue) as the model leans that way.{some}"
        pictures += map_pictures(maps, slices, f"signed-map-{name}", caption)
    if _can_draw_edges(found):
        edges = found.signed[shown[0]].edges if len(shown) == 1 else None
        drawn, caption = found.edges, f"The {EDGES_SHOWN} strongest edges."
        if edges is not None:
            drawn, caption = edges, f"{caption} Red edges are stronger, and blue weaker, with “{shown[0]}”."
        pictures.append(connectomes({name: drawn}, found.regions, f"edges-{name}", caption))
    return pictures


def tested_pictures(
    name: str, found: Any, slices: Slices, test: Mapping[str, Any], effect: str
) -> list[Picture]:
    """Only the places that are significant over the whole map. Edges come first where there are any."""
    pictures = []
    if (
        _can_draw_edges(found)
        and "p_adjusted" in (edges := found.edges)
        and (edges["p_adjusted"] <= LEVEL).any()
    ):
        edges = edges[edges["p_adjusted"] <= LEVEL].assign(importance=lambda table: table["effect"])
        strongest = f" These are the {EDGES_SHOWN} strongest of {len(edges)}." * (len(edges) > EDGES_SHOWN)
        caption = (
            f"Edges with a corrected p of {LEVEL} or less, coloured by {effect}: red is positive.{strongest}"
        )
        pictures.append(
            connectomes({"connectivity": edges}, found.regions, f"significant-edges-{name}", caption)
        )
    if (image := _significant(found)) is not None:
        names = sorted({key for level in test.values() for key in level["significant"]})
        measures = listed(names or [""], "or")
        caption = f"Where the {measures} has a corrected p of {LEVEL} or less. Colours are {effect}."
        pictures += map_pictures({measures: image}, slices, f"significant-map-{name}", caption, True)
    return pictures


def test_sentence(test: Mapping[str, Any], target: str) -> str:
    found = [
        f"the {measure} of {count:,} of {level['tested']:,} {places}"
        for places, level in test.items()
        for measure, count in level["significant"].items()
    ]
    if not found:
        return f"None of the {listed(list(test), 'or')} goes with {target} by itself, corrected over the map."
    return f"Corrected over the map, {target} goes with {listed(found)}."


def map_tables(found: Attribution, by: str = "importance") -> list[pd.DataFrame]:
    """The strongest rows: `by` the "importance" to the model, or by the "effect" that was tested."""
    tables = []
    for table in (found.regions, found.edges, found.networks):
        if table is None or table.empty:
            continue
        if by == "effect" and by in table:
            order = np.lexsort((-table["effect"].abs().fillna(0), table["p_adjusted"].fillna(1)))
            table = (
                table.iloc[order]
                .drop(columns="importance")
                .assign(p_adjusted=lambda rows: rows["p_adjusted"].map(p_value))
            )
        table = table if "network" in table.columns[:1] else table[:_ROWS_SHOWN]
        tables.append(
            table.drop(columns=["other_x", "other_y", "other_z"], errors="ignore").dropna(axis=1, how="all")
        )
    return tables


def _significant(found: Attribution) -> Any:
    if found.p_adjusted is None:
        return None
    space = space_of_image(found.p_adjusted)
    values = space.sampled(found.effect) * (space.sampled(found.p_adjusted) <= LEVEL + 1e-6)
    return space.image(values) if values.any() else None


def _can_draw_edges(found: Any) -> bool:
    return (
        found.edges is not None
        and found.regions is not None
        and "x" in found.regions
        and fits_template(found.image)
    )
