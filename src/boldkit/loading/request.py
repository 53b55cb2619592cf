"""The keywords of `load_study`, `prepare` and `check`, checked, and the survey of DATA that they ask for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from boldkit.checks.agreement import compare_headers, turned_ones
from boldkit.errors import InputError
from boldkit.files import absolute
from boldkit.loading.in_memory import as_files, setting_of
from boldkit.loading.prepared import INDEX, is_prepared, open_prepared, read_index
from boldkit.loading.survey import Survey
from boldkit.readers.discovery import Choice, discover
from boldkit.readers.records import repetition_time
from boldkit.readers.roles import Columns
from boldkit.readers.selection import as_select, listed
from boldkit.study.codes import Declared
from boldkit.study.inspection import inspect
from boldkit.study.masking import open_mask
from boldkit.study.mesh import Mesh
from boldkit.study.preparation import Preparation, differences


@dataclass(frozen=True)
class Request:
    """Which DATA to load and how, after every option has been validated."""

    data: Path
    choice: Choice
    mask: Any
    tr: float | None
    jobs: int
    skip_bad: bool
    given: Mapping[str, Any]
    """The preparation's options that the user gave."""
    preparation: Preparation
    n_regions: int | None = None
    mesh: Mesh | None = None
    declared: Declared = field(default_factory=Declared)

    @classmethod
    def of(
        cls,
        data: Any,
        *,
        labels: Any = None,
        participant_label: Any = None,
        select: Mapping[str, Any] | None = None,
        mask: Any = None,
        tr: float | None = None,
        jobs: int = 1,
        skip_bad: bool = False,
        like: Mapping[str, Any] | None = None,
        n_regions: int | None = None,
        space: str | None = None,
        mesh: Any = None,
        missing: Any = None,
        real: Any = None,
        participant_column: str | None = None,
        session_column: str | None = None,
        family_column: str | None = None,
        site_column: str | None = None,
        **preparation: Any,
    ) -> "Request":
        data, tables, held = as_files(data, labels, participant_column)
        if not isinstance(jobs, int) or (jobs < 1 and jobs != -1):
            raise InputError(f"jobs is {jobs!r}, but must be 1 or more, or -1 for every core.")
        path = absolute(Path(data))
        choice = Choice(
            [absolute(table) for table in tables],
            [str(label) for label in listed(participant_label)],
            as_select(select),
            space,
            Columns(participant_column, session_column, family_column, site_column),
            held,
        )
        given = {key: value for key, value in preparation.items() if value is not None}
        return cls(
            data=path.parent if path.name == INDEX else path,
            choice=choice,
            mask=absolute(Path(mask)) if isinstance(mask, str | os.PathLike) else mask,
            tr=None if tr is None else repetition_time(tr, "--tr"),
            jobs=(os.cpu_count() or 1) if jobs == -1 else jobs,
            skip_bad=skip_bad,
            given=given,
            preparation=Preparation.of(given, like),
            n_regions=n_regions,
            mesh=Mesh.read(mesh) if mesh else None,
            declared=Declared.of(missing, real),
        )

    @property
    def settings(self) -> dict[str, Any]:
        """What makes one prepared study another, as opposed to the same one brought up to date."""
        return {
            "data": setting_of(self.data),
            "labels": [setting_of(table) for table in self.choice.labels],
            "participant_label": list(self.choice.participant_label),
            "select": dict(self.choice.select),
            "mask": str(self.mask) if isinstance(self.mask, Path) else self.mask is not None,
            "tr": self.tr,
            "space": self.choice.space,
            "mesh": self.mesh and self.mesh.key,
            "preparation": self.preparation.as_dict(),
        }

    def survey(self) -> Survey:
        """Read names, tables and headers. Only a prepared study's survey has stored scans yet."""
        survey = self._prepared() if is_prepared(self.data) else self._raw()
        survey.declare(self.declared)
        return survey

    def _raw(self) -> Survey:
        if (self.data / ".boldkit").is_dir() and (self.data / "scans").is_dir():
            raise InputError(f"{self.data} is not fully prepared. Run `boldkit prepare` again to finish it.")
        if self.mask is not None:
            open_mask(self.mask)
        survey = Survey(discover(self.data, self.choice), self.preparation)
        survey.listing.tables += self.choice.labels
        for record in survey.listing.records:
            record.mask, record.mesh = record.mask if self.mask is None else self.mask, self.mesh
        before_headers = [list(record.problems) for record in survey.listing.records]
        survey.read_headers(self.tr, self.jobs)
        turned = set(turned_ones(survey.found, self.n_regions))
        for place, record in [
            (place, item.record) for place, item in enumerate(survey.found) if item in turned
        ]:
            record.is_turned, record.problems, record.timing_error = True, before_headers[place], ""
            survey.found[place] = inspect(record, self.preparation, self.tr)
            message = (
                "Its rows are as many as the regions, so it is transposed, and is read as frames × regions."
            )
            record.report("warning", message)
        compare_headers(survey.listing, survey.found, self.preparation)
        return survey

    def _prepared(self) -> Survey:
        survey = open_prepared(self.data, self.choice, self.tr, self.mesh)
        stored = survey.preparation.as_dict()
        unlike = differences(stored, Preparation.of(self.given, stored).as_dict())
        if self.mask is not None and self.settings["mask"] != read_index(self.data)["settings"]["mask"]:
            unlike = unlike or "another mask"
        if unlike:
            raise InputError(
                f"{self.data} is already prepared, and otherwise than asked ({unlike}). "
                "Leave those options out, or prepare the original scans with them."
            )
        return survey
