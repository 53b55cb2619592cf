"""What boldkit raises and warns with. Messages are written with flags, and put into Python's terms there."""

import warnings

from boldkit.terms import in_callers_terms


class InputError(ValueError):
    """Bad data or settings. The message names the file, the cause and the remedy."""

    def __str__(self) -> str:
        return in_callers_terms(super().__str__())


class TrainingError(RuntimeError):
    """Training cannot go on, as when the loss is no longer finite."""

    def __str__(self) -> str:
        return in_callers_terms(super().__str__())


class BoldkitWarning(UserWarning):
    """The work goes on, but the researcher should know."""


def warn(message: str) -> None:
    warnings.warn(in_callers_terms(message), BoldkitWarning, stacklevel=3)
