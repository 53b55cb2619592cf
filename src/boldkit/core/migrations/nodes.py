"""Reading and writing the JSON that `storable.encode` makes of models and their parts."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

Node = dict[str, Any]
Arrays = dict[str, np.ndarray]


def part(name: str, /, **parameters: Any) -> Node:
    return {"$part": name, "parameters": parameters, "fitted": {}}


def new_array(values: np.ndarray, arrays: Arrays) -> Node:
    arrays[name := f"migrated-{len(arrays)}"] = values
    return {"$array": name}


def parts_in(value: Any, name: str) -> Iterator[Node]:
    """The parameters of each part of that name, however deep it lies."""
    if isinstance(value, dict) and value.get("$part") == name:
        yield value["parameters"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from parts_in(item, name)


def rename(values: Node, old: str, new: str) -> None:
    if old in values:
        values[new] = values.pop(old)


def without(values: Node, *names: str) -> Node:
    return {name: value for name, value in values.items() if name not in names}


def keep_parameters(node: Node, names: Iterable[str]) -> None:
    """Drop a model's other parameters, from its record of a search too."""
    dropped = set(node["parameters"]) - set(names)
    node["parameters"] = without(node["parameters"], *dropped)
    node["fitted"]["search_"] = [without(row, *dropped) for row in node["fitted"]["search_"]]
