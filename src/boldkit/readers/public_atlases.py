"""The atlases that nilearn fetches, by name: `msdl`, `schaefer-200`, `harvard-oxford-cort-prob-2mm`."""

import inspect
import re
from typing import Any

from boldkit.errors import InputError
from boldkit.text import some

_PREFIX = "fetch_atlas_"
_CHOICES = (
    "n_rois",
    "yeo_networks",
    "dimension",
    "n_networks",
    "resolution",
    "atlas_name",
    "level_name",
    "version",
    "atlas_type",
)
"""What follows an atlas's name gives those of these that its fetcher takes, in order."""
_DEFAULTS = {"harvard_oxford": "cort-maxprob-thr25-2mm", "juelich": "maxprob-thr25-2mm", "talairach": "gyrus"}


def fetch_atlas(text: str) -> tuple[Any, dict[int, str]]:
    """The atlas's image or path, and its regions' names: by label, or for soft maps counted from 1."""
    from nilearn import datasets

    known = [name.removeprefix(_PREFIX) for name in dir(datasets) if name.startswith(_PREFIX)]
    known = [name for name in known if name not in ("surf_destrieux", "craddock_2012")]  # no 3D atlases
    typed = [
        (name, found) for name in known if (found := re.fullmatch(_spellings(name), text, re.IGNORECASE))
    ]
    if not typed:
        offered = some((re.sub(r"_\d+$", "", name).replace("_", "-") for name in known), 30)
        raise InputError(f"The atlas {text} does not exist. Give a file, or one of these names: {offered}.")
    name, choice = typed[0][0], typed[0][1]["choice"] or _DEFAULTS.get(typed[0][0])
    fetcher = getattr(datasets, _PREFIX + name)
    taken = inspect.signature(fetcher).parameters
    keys = [key for key in _CHOICES if key in taken]
    values = [] if not choice else choice.split("-") if choice[0].isdecimal() else [choice]
    if len(values) > len(keys):
        raise InputError(f"The atlas {name} has no variant {choice}. Give its name alone.")
    options: dict[str, Any] = {"verbose": 0} | {key: 2 for key in taken if key == "resolution_mm"}
    options |= {key: int(text) if text.isdecimal() else text for key, text in zip(keys, values, strict=False)}
    try:
        found = fetcher(**options)
    except ValueError as error:
        raise InputError(f"nilearn has no atlas {text}: {' '.join(str(error).split())}") from error
    except OSError as error:
        if error.errno is not None:  # the disk's errors have one, and those of requests do not
            raise
        raise InputError(
            f"The atlas {text} could not be downloaded ({type(error).__name__}). Check the network, or "
            "fetch it on another machine and set NILEARN_DATA to a copy of its folder."
        ) from error
    return found["maps"], _names(found)


def _spellings(name: str) -> str:
    """Its first word is enough, and the year may be left out."""
    first, *others = name.split("_")
    return (
        f"(?:{_PREFIX})?{first}"
        + "".join(f"(?:[-_ ]?{word})?" for word in others)
        + r"(?:(?:[-_: ]|(?=\d))(?P<choice>.+))?"
    )


def _names(found: Any) -> dict[int, str]:
    labels, table = found.get("labels"), found.get("lut")
    if table is not None:
        pairs = zip(table["index"], table["name"], strict=True)
        return {int(label): str(name).strip() for label, name in pairs if int(label)}
    if labels is None:
        return {}
    if hasattr(labels, "columns"):  # DiFuMo's table
        labels = labels[next(column for column in labels.columns if "name" in column.lower())]
    names = [name.decode() if isinstance(name, bytes) else str(name) for name in labels]
    return dict(enumerate(names[names[0].lower() == "background" :], 1))
