"""Maps and the reliance test, in the report of a comparison and in that of `boldkit explain`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from boldkit.explaining.reliance import AT_CHANCE, IGNORES, RELIES, SMALLEST_DROP
from boldkit.geometry import Attribution
from boldkit.report.maps import MAP_CAVEAT, higher, map_tables, model_pictures, slices_for
from boldkit.report.methods import applied
from boldkit.report.page import Section, write_page
from boldkit.report.wording import (
    METRIC_NAMES,
    called,
    listed,
    number,
    place,
    sentence,
    unbroken,
    with_interval,
)
from boldkit.sampling.kinds import sample_kind
from boldkit.study import Study

Row = Mapping[str, Any]

_ALTERATIONS = {
    "swapped": "mean image swapped with another person's",
    "frozen": "frozen to the mean image",
    "shuffled": "frames shuffled",
}


def write_explanation_report(
    path: Path, name: str, lead: str, study: Study, found: Attribution, outline: Row, reliance: Sequence[Row]
) -> None:
    pictures = model_pictures(name, found, slices_for({name: found}), higher(name, sample_kind(study)))
    methods = (
        f"{applied(name, study)} Maps of linear models are activation patterns (Haufe et al., 2014), and "
        f"those of networks follow their gradients."
    ) + " The model was also scored again on altered scans." * bool(reliance)
    sections = [
        Section("Where it looks", [MAP_CAVEAT], pictures, map_tables(found)),
        *([reliance_section(reliance)] if reliance else []),
        Section("Methods", [methods]),
    ]
    sentences = [
        lead,
        sentence(f"{called(name)} looks most at {strongest(outline)}."),
        *reliance_sentences(reliance),
    ]
    write_page(path, f"What drives {called(name)}", sentences, sections, "svg")


def strongest(outline: Row) -> str:
    if outline["peak"] is None:
        return f"region {outline['regions'][0]['region']}"
    return place(outline["peak"])


def reliance_sentences(rows: Sequence[Row]) -> list[str]:
    """One for each set of models that rely on the same things. A model at chance has nothing to lose."""
    alike: dict[tuple[tuple[str, ...], tuple[str, ...]], list[str]] = {}
    for model in dict.fromkeys(row["model"] for row in rows if row["verdict"] != AT_CHANCE):
        model_rows = [row for row in rows if row["model"] == model and row["verdict"] != IGNORES]
        used = tuple(row["removed"] for row in model_rows if row["verdict"] == RELIES)
        alike.setdefault(
            (used, tuple(row["removed"] for row in model_rows if row["removed"] not in used)), []
        ).append(called(model))
    sentences = []
    for (used, unused), models in alike.items():
        if (used, unused) == (("activity",), ()):  # a model that can read nothing else
            continue
        if used:
            rest = f", and not clearly on {listed(unused, 'or')}" if unused else ""
            sentences.append(
                f"{listed(models)} {'rely' if models[1:] else 'relies'} on {listed(used)}{rest}."
            )
        elif unused:
            sentences.append(f"Taking away {listed(unused, 'or')} did not clearly hurt {listed(models)}.")
    return list(map(sentence, sentences))


def reliance_section(rows: Sequence[Row], with_scores: bool = True) -> Section:
    """A comparison's page leaves out the scores, which it gives over all repeats and not only the first."""
    metric = METRIC_NAMES[rows[0]["metric"]]
    table = pd.DataFrame(
        {
            "model": row["model"],
            "taken away": row["removed"],
            "scans": _ALTERATIONS[row["alteration"]],
            metric: f"{number(row['intact'])}\u00a0→\u00a0{number(row['altered'])}",
            "drop": unbroken(with_interval(row["drop"], row["low"], row["high"])),
            "verdict": row["verdict"],
        }
        for row in rows
    )
    table = table if with_scores else table.drop(columns=metric)
    note = (
        "The trained model was scored again on altered scans, with its outputs centred within each test set. "
        f"It relies on what was taken away if the 95% interval of its drop in {metric} lies above zero, "
        f"and the drop is at least {SMALLEST_DROP:.0%} of its margin over chance. "
        "With few people, or two things that each suffice, a reliance can go unseen."
    )
    return Section("What did it use?", [note], tables=[table])
