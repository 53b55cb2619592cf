"""What boldkit raises and warns with."""

import warnings


class InputError(ValueError):
    """Bad data or settings. The message names the file, the cause and the remedy."""


class TrainingError(RuntimeError):
    """Training cannot go on, as when the loss is no longer finite."""


class BoldkitWarning(UserWarning):
    """The work goes on, but the researcher should know."""


def warn(message: str) -> None:
    warnings.warn(message, BoldkitWarning, stacklevel=3)
