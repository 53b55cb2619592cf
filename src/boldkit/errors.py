"""What boldkit raises and warns with. Messages are written with flags, and put into Python's terms there."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from boldkit.terms import in_callers_terms


class InputError(ValueError):
    """Bad data or settings. The message names the file, the cause and the remedy."""

    def __str__(self) -> str:
        return in_callers_terms(super().__str__())


class MissingField(InputError, AttributeError):
    """A fitted model lacks something that it should have learned."""


class TrainingError(RuntimeError):
    """Training cannot go on, as when the loss is no longer finite."""

    def __str__(self) -> str:
        return in_callers_terms(super().__str__())


class BoldkitWarning(UserWarning):
    """The work goes on, but the researcher should know."""


def warn(message: str) -> None:
    warnings.warn(in_callers_terms(message), BoldkitWarning, stacklevel=3)


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """Yields a list that holds boldkit's warnings once the block has ended. They are given all the same."""
    messages: list[str] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", BoldkitWarning)
            yield messages
    finally:  # a warning often tells why the block failed
        for item in caught:
            if item.category is BoldkitWarning and str(item.message) not in messages:
                messages.append(str(item.message))
            warnings.warn_explicit(item.message, item.category, item.filename, item.lineno)
