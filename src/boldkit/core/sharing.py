"""A copy of a fitted model that holds nothing of any one participant."""

from collections.abc import Iterator
from typing import Any

from boldkit.confounds.design import Design
from boldkit.core.bundle import stored_copy
from boldkit.core.estimator import Estimator
from boldkit.core.influence import MOST_OF_ONE_PERSON
from boldkit.core.registry import spec_for
from boldkit.errors import InputError
from boldkit.storable import parts_of

FEW_PEOPLE = 10


def without_people(model: Estimator) -> Estimator:
    """Each part that keeps something of a person has a `_forget_people`, which drops it or refuses."""
    copy = stored_copy(model)
    for part in parts_of(copy):
        if forget := getattr(part, "_forget_people", None):
            forget()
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
        for share, what in vars(part).get("influences_", ()):
            if share > MOST_OF_ONE_PERSON:
                yield f"{what} rests on one person, who has {share:.0%} of the weight in it."
        if isinstance(part, Estimator) and "influences_" not in vars(part) and (unknown := _unchecked(part)):
            yield f"This bundle is too old to record whether {unknown} singles out one person."


def _unchecked(model: Any) -> str | None:
    """What the stored counts and shares of a bundle from 0.2.0 or before cannot clear."""
    fitted = vars(model)
    designs = [part for part in parts_of(model) if isinstance(part, Design)]
    for design in [*designs, Design(fitted.get("scales_", {}), fitted.get("levels_", {}))]:
        if design.scales or len(design.levels) > 1:
            return " or ".join([*design.scales, *design.levels])
    regimes = fitted.get("regimes_") or getattr(fitted.get("dynamics_"), "regimes", None)
    # Nobody has most of a state that has several people's worth of the frames.
    if regimes and len(regimes.start) > 1 and regimes.start.min() * model.trained_on_[0].n_people < 2:
        return f"brain state {regimes.start.argmin()}"
    return None


def _smallest_group(model: Any) -> tuple[int, str]:
    fitted, everyone = vars(model), model.trained_on_[0].n_people
    sizes = [(everyone, "The training set")]
    sizes += [(record.n_people, "The pre-training set") for record in model.trained_on_[1:]]
    if group := fitted.get("smallest_group_"):
        sizes.append((group[0], f"The rarest value of {group[1]}"))
    elif not (fitted.get("target_") or {}).get("events"):  # format 1 has no record of it
        if "classes_" in fitted:
            sizes.append((everyone // len(model.classes_), "The rarest value of the target"))
        for column, shares in fitted.get("levels_", {}).items():
            sizes.append((round(everyone * min(shares.values(), default=1)), f"The rarest value of {column}"))
    return min(sizes, key=lambda size: size[0])


def _package(part: Any) -> str:
    spec = spec_for(part) if isinstance(part, Estimator) else None
    return (spec and spec.package) or type(part).__module__.partition(".")[0]
