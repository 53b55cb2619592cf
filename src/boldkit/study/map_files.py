"""Maps as files, in the format of the data that they were made from."""

from pathlib import Path
from typing import Any

import pandas as pd

from boldkit.files import write_image, write_table


def write_map(stem: Path, image: Any) -> str:
    """Returns the file's name."""
    if isinstance(image, pd.DataFrame):
        write_table(path := stem.with_name(f"{stem.name}.tsv"), image)
    else:
        write_image(path := stem.with_name(f"{stem.name}.nii.gz"), image)
    return path.name
