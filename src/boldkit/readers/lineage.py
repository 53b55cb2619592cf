"""The BIDS data sets that a derivative was made from, which hold its events and labels."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from boldkit.errors import InputError
from boldkit.files import read_json

_MOST_ANCESTORS = 8


def lineage(root: Path) -> list[Path]:
    """The rawest first, and `root` last."""
    found = [root]
    for later in found:  # which grows on the way
        for earlier in _sources(later):
            if earlier.resolve() not in map(Path.resolve, found) and len(found) <= _MOST_ANCESTORS:
                found.append(earlier)
    return found[::-1]


def raw_above(root: Path) -> list[Path]:
    return [above.parent for above in (root, *root.parents[:3]) if above.name == "derivatives"][:1]


def made_by(root: Path) -> str:
    """The name of the pipeline that wrote a data set, in lower case and without punctuation."""
    description = _description(root)
    credited = description.get("GeneratedBy", [description.get("PipelineDescription")])
    first = credited[0] if isinstance(credited, list) and credited else None  # the last to run comes first
    return "".join(filter(str.isalnum, str(first.get("Name", "")).lower())) if isinstance(first, dict) else ""


def preprocessed_beside(root: Path) -> list[Path]:
    """fMRIPrep's and NiBabies' outputs among the same derivatives, which later pipelines start from."""
    starts = ("fmriprep", "nibabies")
    if root.parent.name != "derivatives" or made_by(root) in starts:
        return []
    return [other for other in sorted(root.parent.glob("*/")) if made_by(other) in starts]


def _sources(root: Path) -> list[Path]:
    above = raw_above(root)
    inside = [root / "sourcedata", *sorted(root.glob("sourcedata/*/"))]
    beside = [top / name for top in above for name in ("rawdata", "sourcedata", "sourcedata/raw")]
    # The sourcedata of a raw data set is what the scanner wrote.
    others = [*_linked(root), *inside, *beside] if _description(root).get("DatasetType") != "raw" else []
    return [*filter(_is_data_set, others), *above]


def _is_data_set(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("dataset_description.json", "participants.tsv"))


def _linked(root: Path) -> list[Path]:
    description = _description(root)
    links, sources = description.get("DatasetLinks"), description.get("SourceDatasets")
    named = list(links.values()) if isinstance(links, dict) else []
    named += (
        [link.get("URL") for link in sources if isinstance(link, dict)] if isinstance(sources, list) else []
    )
    addresses = (urlparse(text) for text in named if isinstance(text, str))
    local = [link.netloc + link.path for link in addresses if link.scheme in ("", "file")]
    return [(root / url2pathname(path.removeprefix("localhost"))).resolve() for path in local if path]


def _description(root: Path) -> dict[str, object]:
    with suppress(OSError, InputError):
        if isinstance(found := read_json(root / "dataset_description.json"), dict):
            return found
    return {}
