"""Reducing an importance map to what a report shows: its projections, peak, and top regions and edges."""

from typing import Any

from boldkit.explaining.maps import projections
from boldkit.files import records
from boldkit.geometry import Attribution, Space

_ROWS_SHOWN = 5


def outline(attribution: Attribution, space: Space | None) -> dict[str, Any]:
    """As much of a `located` map as a report shows."""
    shown: dict[str, Any] = {"views": [], "peak": None}
    if space is not None and attribution.image is not None:
        peak = space.sampled(attribution.image).argmax()
        shown = {
            "views": projections(attribution.image, space),
            "peak": None if space.coordinates is None else space.coordinates[peak].tolist(),
        }
    tables = {name: getattr(attribution, name) for name in ("regions", "edges")}
    return shown | {
        name: [] if table is None else records(table[:_ROWS_SHOWN]) for name, table in tables.items()
    }
