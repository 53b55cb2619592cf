"""Guarding against leakage when a fitted model is tested or fine-tuned.

Scans, people, families and stimuli that it was trained on are refused, unless the user allows them.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from boldkit.errors import InputError
from boldkit.sampling.provenance import Provenance
from boldkit.sampling.samples import Samples
from boldkit.text import some


@dataclass(frozen=True)
class Seen:
    """The overlap between a model's training set and the test samples, where the user allowed it."""

    people: int = 0
    """How many were trained on, or are relatives of someone who was."""
    moments: bool = False
    """Whether the target takes the course that it took in training."""
    is_unchecked: bool = False
    """Whether the model lacks the record that would show more."""
    other_runs: int = 0
    """How many were trained on in other runs, which is a fair test of a target that changes within runs."""

    def joined(self, other: "Seen") -> "Seen":
        return Seen(*map(max, astuple(self), astuple(other)))


def check_unseen(
    records: Sequence[Provenance],
    samples: Samples,
    subject: str,
    allow_seen: bool,
    other_people: bool,
    accepts_other_runs: bool = False,
) -> Seen:
    """Refuse people, families and moments that `subject`, a model with these records, was trained on."""
    study, people = samples.study, samples.dependence.people
    found = {kind: np.zeros(len(study), dtype=bool) for kind in ("scan", "person", "family", "moment")}
    for record in records:
        found["scan"] |= record.has_scans(study) | (not other_people and record.has_names(study, "run"))
        found["moment"] |= record.course.seen(samples.dependence) if record.course else False
        for role in () if other_people else ("person", "family"):
            found[role] |= record.has_names(study, role)
    is_accepted = accepts_other_runs and samples.dependence.changes_within_runs
    again = (found["person"] | found["family"]) & ~found["scan"] & is_accepted
    found |= {role: found[role] & ~again for role in ("person", "family")}
    apart = "If equal IDs are other people here, give --other-people, or a cohort column in both studies. "
    messages = {
        "scan": "was trained on {count} of these people ({names}), so they are no test of it. ",
        "person": "was trained on people with the IDs of {count} of these ({names}). Another scan of a "
        f"training person is no test of it. {apart}",
        "family": "was trained on the families of {count} of these people ({names}), and relatives are too "
        f"alike to be a test of it. {apart}",
    }
    anyway = "give --allow-seen, which the report will state."
    for kind, message in messages.items():
        if found[kind].any() and not allow_seen:
            names = some(sorted(set(study.participant_ids[found[kind]])), 3)
            message = message.format(count=len(set(people[found[kind]])), names=names)
            raise InputError(f"{subject} {message}Leave them out, or {anyway}")
    if found["moment"].any() and not allow_seen:
        raise InputError(
            f"{subject} was trained on runs in which {study.heading(samples.target)} took the same course, "
            "so it could score by recognising the moment of the stimulus. Test it on another stimulus or "
            f"order, cross-validate with `boldkit compare`, which holds moments out, or {anyway}"
        )
    return Seen(
        len(set(people[found["scan"] | found["person"] | found["family"]])),
        bool(found["moment"].any()),
        not other_people and not all(record.knows_names for record in records),
        len(set(people[again])),
    )
