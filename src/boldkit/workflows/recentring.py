"""Re-centring a finished model on a new site, whose scanner shifts everybody's predictions alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from boldkit.core.supervised import Supervised
from boldkit.errors import InputError
from boldkit.evaluation.description import names_controls, positive_class
from boldkit.identifiers import identity
from boldkit.sampling.dependence import people_of
from boldkit.study import Study
from boldkit.text import heading, number, some
from boldkit.workflows.samples import new_samples

FEWEST_PEOPLE = 5


@dataclass(frozen=True)
class Recentring:
    shift: np.ndarray
    """(outputs,) log odds, or a value: what the site adds."""
    n_people: int
    assumed: str | None
    """The class that the reference was taken to be, where it has no labels."""

    @classmethod
    def on(cls, model: Supervised, reference: Study, scored: Study) -> "Recentring":
        """Each reference sample is compared with training samples of its label, so no effect is removed."""
        if model.usual_outputs_ is None:
            raise InputError(
                "This model kept no held-out outputs to compare --reference with. Fit it again: as tff, or "
                "as a linear model such as tangent or best."
            )
        samples, labels = new_samples(model, reference)
        _check_apart(samples, scored)
        if (is_known := model.trained_on_[0].has_scans(samples)).any():
            names = some(sorted(set(samples.participant_ids[is_known])), 3)
            raise InputError(
                f"The model was trained on {names}, whose outputs show no shift. Give --reference other "
                f"people."
            )
        if (count := len(set(people_of(samples)))) < FEWEST_PEOPLE:
            raise InputError(
                f"--reference has {count} people, too few for a mean. Give {FEWEST_PEOPLE} or more."
            )
        targets, assumed = _targets(model, labels or [None] * len(samples))
        expected = targets @ model.usual_outputs_[1:] + model.usual_outputs_[0]
        errors = pd.DataFrame(model.decision_values(samples) - expected)
        return cls(errors.groupby(people_of(samples)).mean().mean().to_numpy(), count, assumed)

    def apply(self, outputs: np.ndarray) -> np.ndarray:
        """To (samples, classes) probabilities or (samples,) values."""
        if outputs.ndim == 1:
            return np.asarray(outputs - self.shift)
        return np.asarray(softmax(np.log(outputs + 1e-300) - self.shift, axis=1))


def _targets(model: Supervised, labels: list[str | None]) -> tuple[np.ndarray, str | None]:
    record: Mapping[str, Any] = model.target_ or {}
    needs = f"Give --reference the column {record.get('heading', 'of the target')}, for all of its scans."
    if model.task == "regression":
        if None in (values := [label and number(label) for label in labels]):
            raise InputError(f"People of other values than training's would shift every prediction. {needs}")
        return np.array(values)[:, None], None
    classes, assumed = list(map(str, model.classes_)), None
    if not any(labels) and len(classes) == 2:
        assumed = classes[1 - (positive_class(classes, record.get("positive")) or 0)]
        if not names_controls(assumed):
            raise InputError(f"--reference has no labels, and '{assumed}' may be no controls. {needs}")
    names, known = [heading(label or assumed or "") for label in labels], list(map(heading, classes))
    if strange := sorted({name or "n/a" for name in names if name not in known}):
        raise InputError(f"--reference has {some(strange)}, and the model knows {some(classes)}. {needs}")
    return np.eye(len(classes))[list(map(known.index, names))], assumed


def _check_apart(reference: Study, scored: Study) -> None:
    ids, scans = set(map(identity, scored.participant_ids)), {scan.fingerprint for scan in scored}
    both = {
        s.participant_id for s in reference if identity(s.participant_id) in ids or s.fingerprint in scans
    }
    if both:
        raise InputError(f"{some(sorted(both), 3)} are in DATA and in --reference. Give other people.")
    sites = {
        name
        for study in (reference, scored)
        for scan in study
        if (name := scan.labels.get(study.role("site") or ""))
    }
    if len(set(map(identity, sites))) > 1:
        raise InputError(
            f"--reference re-centres one site, and these scans are of {some(sorted(sites))}. "
            "Choose one in DATA with --select, and list only its people in --reference."
        )
