"""Jobs, such as one fold of one model, that any process can run, resume, or find already done."""

import shutil
import time
import traceback
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.filebasedimages import ImageFileError
from sklearn.base import clone

from boldkit.comparison.explaining import RECORD, FoldExplanation
from boldkit.comparison.resources import ONE_AT_A_TIME, pinned
from boldkit.core.keeping import logged_to, resumable
from boldkit.core.summary import History
from boldkit.errors import BoldkitWarning, InputError, TrainingError
from boldkit.explaining.rescoring import outputs_of, rescored
from boldkit.files import read_json, write_array, write_json, write_text
from boldkit.study import Study
from boldkit.terms import ON_COMMAND_LINE, speaking_of_flags


@dataclass(frozen=True)
class Outcome:
    outputs: np.ndarray
    """For each test sample, its probabilities or its value."""
    seconds: float
    settings: dict[str, Any]
    warnings: list[str]
    validation_losses: list[float]
    """For each epoch of a network's training on the labels."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    model: str
    estimator: Any
    threads: int
    folder: Path
    """Named after all that decides the outcome, so that whatever is found there can be used."""
    repeat: int = 0
    fold: int = 0
    """Like `repeat`, 0 for a job that is not one fold."""
    on_command_line: bool = field(default_factory=ON_COMMAND_LINE.get)

    @property
    def is_scored(self) -> bool:
        return (self.folder / "outcome.json").exists()

    @property
    def is_done(self) -> bool:
        return self.is_scored

    @property
    def seconds(self) -> float:
        return float(read_json(self.folder / "outcome.json")["seconds"])

    def forget_if_damaged(self) -> None:
        """A crash can leave an empty file where a file system does not keep its writes in order."""
        try:
            self._read()
        except (ValueError, KeyError, TypeError, OSError, EOFError, ImageFileError):
            for file in list(self.folder.glob("*.json")):
                file.unlink()

    def _read(self) -> object:
        return self.seconds

    def __call__(self) -> str | None:
        """Do the job, unless it is done. Returns why it failed, if it did."""
        with ONE_AT_A_TIME, speaking_of_flags(self.on_command_line):
            if self.is_done:
                return None
            try:
                with pinned(self.threads):
                    self._work()
            except OSError:
                raise  # a full disk would fail every other job too
            except Exception as error:
                write_text(self.folder / "error.txt", traceback.format_exc())
                if isinstance(error, InputError | TrainingError):
                    return str(error)
                return f"{type(error).__name__}: {error} (details in {self.folder / 'error.txt'})"
            shutil.rmtree(self.folder / "checkpoints", ignore_errors=True)
            return None

    def _work(self) -> None:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class Fold(Job):
    train: Study
    y: np.ndarray
    test: Study
    explains: bool = False
    tensorboard: Path | None = None

    def __str__(self) -> str:
        return f"{self.model}, repeat {self.repeat}, fold {self.fold}"

    @property
    def is_explained(self) -> bool:
        return (self.folder / RECORD).exists()

    @property
    def is_done(self) -> bool:
        return self.is_scored and (self.is_explained or not self.explains)

    def outcome(self) -> Outcome:
        return Outcome(np.load(self.folder / "outputs.npy"), **read_json(self.folder / "outcome.json"))

    def _read(self) -> object:
        return self.outcome(), self.is_explained and FoldExplanation.read(self.folder)

    def _work(self) -> None:
        started, scratch = time.perf_counter(), self.folder / "checkpoints"
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", BoldkitWarning)
            with resumable(scratch), logged_to(self.tensorboard):
                model = clone(self.estimator).fit(self.train, self.y)
            outputs = outputs_of(model, self.test)
            summary = model.summary()
            last_stage: History = next(reversed(summary.curves.values()), [])
            outcome = Outcome(
                outputs=outputs,
                seconds=time.perf_counter() - started,
                settings={key: str(value) for key, value in summary.settings.items()},
                warnings=sorted({str(item.message) for item in caught if item.category is BoldkitWarning}),
                validation_losses=[row["validation_loss"] for row in last_stage if "validation_loss" in row],
            )
            facts = dict(vars(outcome))
            write_array(self.folder / "outputs.npy", facts.pop("outputs"))
            write_json(self.folder / "outcome.json", facts)  # last, since it says that the fold is scored
            if self.explains:
                altered = rescored(model, self.test, outputs, scratch)
                FoldExplanation(model.explain(self.test), altered).write(self.folder)
