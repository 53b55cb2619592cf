"""Tables with headings, as people and spreadsheets save them. Every cell stays text."""

import csv
import gzip
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from boldkit.errors import InputError
from boldkit.readers.disk import reading, require
from boldkit.readers.limits import MAX_TABLE_BYTES, MAX_TABLE_CELLS
from boldkit.readers.roles import calls_a_person, is_standard
from boldkit.text import heading, some

MISSING = {"", "n/a", "na", "nan", "null", "#n/a", "<na>", "-9999", "-9999.0", "-", "–", "—", ".", "?"}
MISSING |= {"#value!", "#div/0!", "#ref!"}

DOUBLED = "doubled:"
PEOPLE = ("participant_id", "")
"""For `read_table`: a table of people, whatever it calls them."""
_ALWAYS_USED = ("duration", "participant_id", "path", "tr", "session", "run", "events", "confounds", "mask")
_TITLE_ROWS = 30
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a"))
_EITHER_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

Row = dict[str, str | None]
Lines = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    path: Path
    headings: dict[str, str]
    """Each column's name, as `text.heading` spells it, and its heading as it was typed."""
    rows: list[Row]
    """Missing cells are None."""
    lines: list[int]
    doubled: dict[str, str] = field(default_factory=dict)
    """The headings that spell one name, and differ in their cells. Such a column is not in `rows`."""

    @property
    def respelled(self) -> dict[str, str]:
        """The headings that are not their key, and under `DOUBLED` and their key those that clash."""
        return {name: typed for name, typed in self.headings.items() if typed != name} | {
            DOUBLED + name: doubled_message(self.path.name, typed) for name, typed in self.doubled.items()
        }


def read_table(path: Path, wanted: Sequence[str]) -> Table:
    """Read the table whose heading row has one of the `wanted` columns, whatever stands above it."""
    delimiter, lines = _workbook(path, wanted) if path.suffix.lower() == ".xlsx" else _delimited(path, wanted)
    (_, typed), *body = lines
    names = [heading(cell) for cell in typed]
    # Data frames are saved with a first column that has no heading.
    columns = {name: place for place, name in enumerate(names) if name or (place == 0 and "" in wanted)}
    doubled = {}
    if repeated := sorted({name for place, name in enumerate(names) if name and columns[name] != place}):
        for name in repeated:
            places = [place for place, other in enumerate(names) if other == name]
            if any(len({"".join(cells[place : place + 1]) for place in places}) > 1 for _, cells in body):
                doubled[name] = " and ".join(typed[place] for place in places)
                if name in (*wanted, *_ALWAYS_USED) or is_standard(name):
                    raise InputError(doubled_message(path, doubled[name]))
    # Beside a class +, a dash is the other class, and no gap.
    signed = {
        place for place in columns.values() if any(cells[place : place + 1] == ["+"] for _, cells in body)
    }
    _limit_cells(path, len(body) * len(columns))
    rows, numbers = [], []
    for number, cells in body:
        is_remark = bool(cells) and cells[0].startswith("#") and not any(cells[1:])
        if not any(cells) or is_remark or cells == typed:
            continue
        if any(cells[max(columns.values()) + 1 :]):
            raise InputError(
                f"{path}, line {number}, has more cells than there are headings. "
                "Give every column a heading, and quote any value that holds the separator."
            )
        if len(cells) <= max(columns.values()) and re.search(r"\t|;|  ", cells[0]):
            raise InputError(f"{path}, line {number}, is not separated as the headings are. Mend the line.")
        cells += [""] * (len(names) - len(cells))
        rows.append(
            {
                name: _value(cells[place], place in signed)
                for name, place in columns.items()
                if name not in doubled
            }
        )
        numbers.append(number)
    headings = {name: typed[place] for name, place in columns.items() if name not in doubled}
    table = Table(path, headings, rows, numbers, doubled)
    _read_decimal_commas(table, has_semicolons=delimiter == ";")
    return table


def doubled_message(table: object, headings: str) -> str:
    name = heading(headings.partition(" and ")[0])
    return f"{table} has more than one column named {name}: {headings}. Rename or remove one."


def read_text(path: Path) -> str:
    require(path)
    with reading(path), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        too_large = path.stat().st_size > MAX_TABLE_BYTES
        content = b"" if too_large else file.read(MAX_TABLE_BYTES + 1 if path.suffix == ".gz" else -1)
    if too_large or len(content) > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TABLE_BYTES // 10**6} MB for a table. Trim it.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(
            f"{path} is not UTF-8 text: it has another encoding, or NUL bytes. Save it as 'CSV UTF-8'."
        )
    return text


def _delimited(path: Path, wanted: Sequence[str]) -> tuple[str, Lines]:
    text = read_text(path)
    top = list(islice(io.StringIO(text, newline=None), _TITLE_ROWS))
    with reading(path):
        readings = {
            (delimiter, place): [_clean(cell) for cell in next(_reader([line], delimiter), [])]
            for place, line in enumerate(top)
            for delimiter in "\t;,|"
        }
    scores = {key: _heading_score(cells, wanted) for key, cells in readings.items()}
    if not any(scores.values()):
        raise _no_heading(path, wanted, next((line.strip() for line in top if line.strip()), ""))
    delimiter, first = max(scores, key=scores.__getitem__)
    _limit_cells(path, text.count(delimiter) + text.count("\n"))
    reader = _reader(islice(io.StringIO(text, newline=None), first, None), delimiter)
    lines: Lines = []
    with reading(path):
        for cells in reader:
            start = lines[-1][0] + 1 if lines else first + 1
            # A quote left open swallows the rows below it without a word.
            if any("\n" in cell and cell.count(delimiter) >= len(lines[0][1]) - 1 for cell in cells if lines):
                raise InputError(f"{path}, line {start}, opens a quote that it does not close. Mend it.")
            lines.append((first + reader.line_num, [_clean(cell) for cell in cells]))
    return delimiter, lines


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _workbook(path: Path, wanted: Sequence[str]) -> tuple[str, Lines]:
    import openpyxl

    require(path)
    with reading(path), path.open("rb") as file:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_TABLE_BYTES:
            raise InputError(f"{path} unpacks to over {MAX_TABLE_BYTES // 10**6} MB, the limit. Trim it.")
        found = {}
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs record them wrongly
            lines, n_cells = [], 0
            for line, cells in enumerate(sheet.iter_rows(values_only=True), 1):
                _limit_cells(path, n_cells := n_cells + len(cells) + 1)
                lines.append((line, [_cell_text(cell) for cell in cells]))
            scores = [_heading_score(cells, wanted) for _, cells in lines[:_TITLE_ROWS]]
            if any(scores) and sheet.sheet_state == "visible":
                found[sheet.title] = lines[scores.index(max(scores)) :]
    if not found:
        raise _no_heading(path, wanted, "")
    if len(found) > 1:
        raise InputError(f"{path} has several sheets that could be meant ({some(found)}). Keep only one.")
    return "", found.popitem()[1]


def _heading_score(cells: list[str], wanted: Sequence[str]) -> float:
    """0 where the row cannot be the headings. A title may hold a wanted word, but has fewer cells."""
    names = [heading(cell) for cell in cells]
    filled = sum(map(bool, names))
    if any(name and name in wanted for name in names):
        return 1 + filled
    if wanted != PEOPLE:
        return 0
    if any(calls_a_person(name) > 1 or name == "id" for name in names):
        return 1 + filled
    # Without a telling word, the headings are the first of the widest rows of words.
    width = max((place + 1 for place, name in enumerate(names) if name), default=0)
    words = [cell for cell in cells if cell and not _EITHER_NUMBER.fullmatch(cell)]
    are_headings = width > 1 and 2 * len(words) >= width and not re.search(r"[\t;]", "".join(cells))
    return width / (width + 1) if are_headings else 0


def _no_heading(path: Path, wanted: Sequence[str], first_line: str) -> InputError:
    starts = f" It starts with {first_line[:80]!r}." if first_line else ""
    return InputError(
        f"{path} has no column named {wanted[0]}.{starts} "
        "Give it a row of headings, separated by tabs, commas or semicolons."
    )


def _limit_cells(path: Path, count: int) -> None:
    if count > MAX_TABLE_CELLS:
        raise InputError(f"{path} is over the limit of {MAX_TABLE_CELLS:,} cells for a table. Trim it.")


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return "" if cell is None else _clean(str(cell))


def _clean(cell: str) -> str:
    if not cell.isascii() or "\x1a" in cell:
        cell = unicodedata.normalize("NFC", cell).translate(_INVISIBLE).replace("\xa0", " ").replace("−", "-")
    return cell.strip()


def _value(cell: str, has_signs: bool = False) -> str | None:
    if has_signs and cell in ("-", "–"):
        return "-"
    return None if cell.lower() in MISSING else cell


def _read_decimal_commas(table: Table, has_semicolons: bool) -> None:
    """Turn 23,5 into 23.5. The likes of 1,234 could mean thousands, and stay text unless the table tells."""
    columns = {name: [cell for row in table.rows if (cell := row[name])] for name in table.headings}
    numeric = {name: cells for name, cells in columns.items() if all(map(_EITHER_NUMBER.fullmatch, cells))}
    clear = "".join(cell for cells in numeric.values() for cell in cells if not _THOUSANDS.fullmatch(cell))
    commas_are_decimal = "." not in clear and ("," in clear or has_semicolons)
    for name, cells in numeric.items():
        marked = [cell for cell in cells if "," in cell or "." in cell]
        is_ambiguous = all(map(_THOUSANDS.fullmatch, marked))
        points = [cell for cell in marked if "." in cell]
        if points and is_ambiguous and "," in clear:
            raise InputError(
                f"{table.path} has decimal commas, so {points[0]} in the column {name} could mean thousands. "
                "Save it with one kind of decimal mark, and without thousands separators."
            )
        if len(points) < len(marked) and (commas_are_decimal or not is_ambiguous):
            for row in table.rows:
                row[name] = _value((row[name] or "").replace(",", "."))
