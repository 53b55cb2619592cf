"""A copy of a fitted model that holds nothing of any one participant."""

from typing import Any

from boldkit.core.bundle import stored_copy
from boldkit.core.estimator import Estimator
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
    if people < 2 and not allow_single:
        raise InputError(
            f"{where} is one person, so what the model learned of it is that person's own. Fit it to more "
            "people or without that group. With their consent, give --allow-single."
        )
    found = []
    if people < FEW_PEOPLE:
        size = "one person" if people < 2 else f"only {people} people"
        found.append(f"{where} is {size}, and what is learned from so few may tell of them.")
    if foreign := sorted({_package(part) for part in parts_of(model)} - {"boldkit"}):
        found.append(
            f"Parts of this model come from {', '.join(foreign)}. boldkit cannot check what they keep."
        )
    return found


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
