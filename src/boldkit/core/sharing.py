"""A copy of a fitted model that holds nothing of any one participant."""

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

from boldkit.core.bundle import stored_copy
from boldkit.core.estimator import Estimator
from boldkit.core.influence import MOST_OF_ONE_PERSON
from boldkit.core.registry import spec_for
from boldkit.core.supervised import Supervised
from boldkit.errors import InputError
from boldkit.storable import parts_of

FEW_PEOPLE = 10


@runtime_checkable
class KeepsPeople(Protocol):
    """A model, or a part of one, that may hold something of one person, which it drops or refuses to."""

    def forget_people(self) -> None: ...


def without_people(model: Estimator) -> Estimator:
    copy = stored_copy(model)
    for part in parts_of(copy):
        if isinstance(part, KeepsPeople):
            part.forget_people()
    return copy


def cautions(model: Estimator, allow_single: bool) -> list[str]:
    """Where "group-level" means little, or could not be checked."""
    people, where = _smallest_group(model)
    found = [f"{where} is one person, so what the model learned of it is that person's own."] * (people < 2)
    found = found or list(dict.fromkeys(_exposures(model)))
    if found and not allow_single:
        raise InputError(
            f"{found[0]} Fit the model again, to more people or without that part. With the consent of "
            "those concerned, give --allow-single."
        )
    if 2 <= people < FEW_PEOPLE:
        found.append(f"{where} is only {people} people, and what is learned from so few may tell of them.")
    if foreign := sorted({_package(part) for part in parts_of(model)} - {"boldkit"}):
        found.append(
            f"Parts of this model come from {', '.join(foreign)}. boldkit cannot check what they keep."
        )
    return found


def _exposures(model: Estimator) -> Iterator[str]:
    """What may be one person's, in the model or in one inside it."""
    for part in parts_of(model):
        for share, what in part.influences_ if isinstance(part, Estimator) else ():
            if share is None:
                yield f"This bundle is too old to record whether {what} singles out one person."
            elif share > MOST_OF_ONE_PERSON:
                yield f"{what} rests on one person, who has {share:.0%} of the weight in it."


def _smallest_group(model: Estimator) -> tuple[int, str]:
    sizes = [(model.trained_on_[0].n_people, "The training set")]
    sizes += [(record.n_people, "The pre-training set") for record in model.trained_on_[1:]]
    if isinstance(model, Supervised):
        size, column = model.smallest_group_
        sizes.append((size, f"The rarest value of {column}"))
    return min(sizes, key=lambda size: size[0])


def _package(part: Any) -> str:
    spec = spec_for(part) if isinstance(part, Estimator) else None
    return (spec and spec.package) or type(part).__module__.partition(".")[0]
