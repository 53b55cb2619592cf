"""Text files of numbers, one row a frame, with or without headings: region series and confounds."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boldkit.errors import InputError
from boldkit.readers.disk import reading
from boldkit.readers.limits import MAX_TABLE_CELLS
from boldkit.readers.tables import MISSING, read_text
from boldkit.text import number


@dataclass(frozen=True)
class Matrix:
    """The cells are turned into numbers on demand, since a confounds table has hundreds of unused columns."""

    path: Path
    headings: list[str] | None
    rows: list[list[str]]

    @property
    def n_columns(self) -> int:
        return len(self.rows[0])

    def values(self, columns: list[int] | None = None) -> np.ndarray:
        """(rows, columns) floats, NaN where a cell is missing."""
        cells = self.rows if columns is None else [[row[place] for place in columns] for row in self.rows]
        try:
            return np.array(cells, dtype=float)
        except ValueError:
            return np.array([[self._float(cell, frame) for cell in row] for frame, row in enumerate(cells)])

    def _float(self, cell: str, frame: int) -> float:
        try:
            return float(cell.replace(",", "."))
        except ValueError:
            if cell.strip().lower() in MISSING:
                return np.nan
            raise InputError(
                f"{self.path} has {cell[:40]!r} in row {frame + 1} of its values, where a number is needed. "
                "Keep only headings and numbers in it."
            ) from None


def read_matrix(path: Path) -> Matrix:
    lines = [line for line in read_text(path).splitlines() if line.strip(" \t,;")]
    remarks = [line for line in lines if line.lstrip().startswith("#")]
    lines = [line for line in lines if not line.lstrip().startswith("#")]
    if not lines:
        raise InputError(f"{path} holds no rows of numbers. Check the file.")
    delimiter = next((mark for mark in "\t;," if mark in lines[-1].strip()), None)
    if len(lines) * len(lines[-1].split(delimiter)) > MAX_TABLE_CELLS:
        raise InputError(f"{path} is over the limit of {MAX_TABLE_CELLS:,} cells for a table. Use .npy.")
    with reading(path):
        rows = [_cells(line, delimiter) for line in lines]
        headings = _cells(remarks[-1].lstrip().removeprefix("#"), delimiter) if remarks else None
    if all(not row[-1].strip() for row in rows):
        rows = [row[:-1] for row in rows]
    if headings and not headings[-1].strip():
        headings.pop()
    if _is_heading_row(rows):
        headings, *rows = rows
        if rows and len(rows[0]) == len(headings) + 1:
            headings = ["", *headings]  # R gives its row names no heading
    elif headings and len(headings) != len(rows[0]):
        headings = None
    if not rows:
        raise InputError(f"{path} holds no rows of numbers. Check the file.")
    width = len(headings or rows[-1])
    for place, row in enumerate(rows, 1):
        if len(row) != width:
            raise InputError(
                f"{path} has {len(row)} cells in row {place} of its values, where {width} are expected. "
                "Remove any title, and check that the file is not cut off."
            )
    return Matrix(path, headings and [cell.strip().lstrip("#").strip() for cell in headings], rows)


def _cells(line: str, delimiter: str | None) -> list[str]:
    if '"' in line:
        return next(csv.reader([line if delimiter else line.strip()], delimiter=delimiter or " "))
    return line.split(delimiter)


def _is_heading_row(rows: list[list[str]]) -> bool:
    first = [cell.strip() for cell in rows[0]]
    filled = [cell for cell in first if cell.lower() not in MISSING and "inf" not in cell.lower()[:4]]
    if any(number(cell.replace(",", ".")) is None for cell in filled):
        return True
    # Atlas labels, or a data frame's 0, 1, 2, are whole numbers above values that are not.
    if len(filled) < 2 or len(rows) < 2 or not all(map(str.isdecimal, filled)):
        return False
    counts_up = [int(cell) - int(filled[0]) for cell in filled] == list(range(len(filled)))
    has_fractions = any("." in cell or "," in cell for row in rows[1:4] for cell in row)
    return len(set(filled)) == len(filled) and (has_fractions or (counts_up and int(filled[0]) <= 1))
