"""What a summary keeps of a map: its peak, and its strongest region."""

from typing import Any

from boldkit.files import records
from boldkit.geometry import Attribution, Space


def outline(attribution: Attribution, space: Space | None) -> dict[str, Any]:
    """Of a `located` map."""
    peak = None
    if space is not None and attribution.image is not None and space.coordinates is not None:
        peak = space.coordinates[space.sampled(attribution.image).argmax()].tolist()
    return {"peak": peak, "regions": [] if attribution.regions is None else records(attribution.regions[:1])}
