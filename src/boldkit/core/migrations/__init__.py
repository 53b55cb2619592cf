"""Every step from an old bundle format to today's. Models know only today's."""

import numpy as np

from boldkit.core.migrations.format_1 import from_format_1
from boldkit.core.migrations.format_2 import from_format_2
from boldkit.core.migrations.nodes import Node

FORMAT_VERSION = 3


def migrated(model: Node, arrays: dict[str, np.ndarray], version: int) -> Node:
    """A model's description in today's format. Arrays that it then needs are added to `arrays`."""
    if version < 2:
        model = from_format_1(model)
    return from_format_2(model, arrays) if version < 3 else model
