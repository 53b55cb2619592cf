"""A sequence of prepared scans."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
import pandas as pd

from boldkit.errors import InputError, warn
from boldkit.identifiers import one_spelling
from boldkit.readers.identities import respelled
from boldkit.readers.records import Exclusion
from boldkit.readers.roles import Role, find_role
from boldkit.readers.selection import find_column
from boldkit.study.codes import codes_message, suspect_codes
from boldkit.study.scan import Scan
from boldkit.text import columns_of, some


class Study(Sequence[Scan]):
    """Prepared scans with their labels. Index it with a number, a slice, positions or a boolean mask.

    `load_study` makes one. `np.asarray(study[0])` is a scan's frames × locations.

    Args:
        scans: Scans of other studies, to join or reorder them.
        excluded: The scans that were left out, each with its reason.
        sources: The files that it was read from, which no command may overwrite.
    """

    def __init__(
        self, scans: Iterable[Scan], excluded: Iterable[Exclusion] = (), sources: Iterable[Path] = ()
    ) -> None:
        self._scans = tuple(scans)
        self.excluded = tuple(excluded)
        self._roles: dict[str, str | None] = {}
        self.sources = frozenset(sources)

    def __reduce__(self) -> Any:
        return Study, (self._scans, self.excluded)

    def __len__(self) -> int:
        return len(self._scans)

    def __iter__(self) -> Iterator[Scan]:
        return iter(self._scans)

    @overload
    def __getitem__(self, key: int) -> Scan: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | np.ndarray) -> "Study": ...
    def __getitem__(self, key: Any) -> "Scan | Study":
        if isinstance(key, int | np.integer):
            return self._scans[key]
        return Study((self._scans[i] for i in np.arange(len(self))[key]), self.excluded, self.sources)

    def __repr__(self) -> str:
        return f"Study({len(self)} scans of {len(set(self.participant_ids))} people)"

    def _repr_html_(self) -> str:
        sizes = pd.DataFrame([{"frames": scan.n_frames, "tr": scan.tr} for scan in self])
        table = self.keys.dropna(axis=1, how="all").join(sizes)
        table = table.join(self.labels.drop(columns=list(table), errors="ignore"))
        left_out = f", {len(self.excluded)} left out" if self.excluded else ""
        return f"<p><b>{self!r}</b>{left_out}</p>{table.to_html(max_rows=10, max_cols=20)}"

    @property
    def participant_ids(self) -> np.ndarray:
        return self._ids.copy()

    @cached_property
    def _ids(self) -> np.ndarray:
        return np.array([scan.participant_id for scan in self])

    def in_one_spelling(self, column: str) -> "Study":
        """With one spelling for each of a column's groups."""
        if not (canonical := one_spelling(filter(None, (scan.labels.get(column) for scan in self)))):
            return self
        warn(respelled(self.heading(column), canonical))
        scans = (
            replace(scan, labels={**scan.labels, column: canonical[name]})
            if (name := scan.labels.get(column)) in canonical
            else scan
            for scan in self
        )
        return Study(scans, self.excluded, self.sources)

    @property
    def keys(self) -> pd.DataFrame:
        """`participant_id`, `scan` and `onset`: how output tables name each sample."""
        return pd.DataFrame(
            {
                "participant_id": self.participant_ids,
                "scan": [scan.name for scan in self],
                "onset": np.array([scan.onset for scan in self], dtype=float),
            }
        )

    def column(self, name: str) -> str:
        """The column of `labels` that the user means by `name`, in whatever case it was typed."""
        columns = [*columns_of(scan.labels for scan in self), "participant_id"]
        return find_column(name, columns, (scan.headings for scan in self))

    def role(self, role: Role) -> str | None:
        """The column of `labels` that holds each scan's site or family, if there is one."""
        if role not in self._roles:
            known = {scan.roles[role] for scan in self if role in scan.roles}
            if len(columns := known - {None}) > 1:
                raise InputError(f"The scans have their {role} in the columns {some(columns)}. Use one name.")
            labels = [scan.labels for scan in self]
            found = next(iter(columns), None) if known else find_role(role, self._ids.tolist(), labels)
            self._roles[role] = found if found and any(row.get(found) is not None for row in labels) else None
        return self._roles[role]

    def check_codes(self, column: str) -> None:
        """Stop at a number that may be a code for a missing value. Call it for every column that is used."""
        cells = {str(cell) for scan in self if (cell := scan.labels.get(column)) is not None}
        real = frozenset().union(*{scan.real_codes for scan in self})
        if codes := suspect_codes(column, cells, real):
            raise InputError(codes_message(self.heading(column), codes))

    def heading(self, column: str) -> str:
        """A column of `labels`, or of the events, as its table spells it: for reports and messages."""
        return next((scan.headings[column] for scan in self if column in scan.headings), column)

    @property
    def labels(self) -> pd.DataFrame:
        """One row of labels for each scan, as text."""
        return self._labels.copy()

    @cached_property
    def _labels(self) -> pd.DataFrame:
        return pd.DataFrame([{**scan.labels, "participant_id": scan.participant_id} for scan in self])


def one_per_run(scans: Iterable[Scan]) -> list[Scan]:
    """One of the samples, such as events, that were cut from each stored run."""
    return list({scan.folder: scan for scan in scans}.values())
