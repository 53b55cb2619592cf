"""The report of a finished model on another cohort, drawn from its `evaluation.json` alone."""

from pathlib import Path
from typing import Any

from boldkit.files import PathLike, read_stored
from boldkit.report.comparison import predictions_section, scores_section, subgroups_section
from boldkit.report.comparison_figures import forest
from boldkit.report.dependence import resampled, scope_sentences, seen_cautions
from boldkit.report.findings import Findings
from boldkit.report.page import Section, write_page
from boldkit.report.wording import METRIC_NAMES, called, number, people, sentence
from boldkit.scoring.intervals import RESAMPLES

EVALUATION = "evaluation.json"
FORMAT_VERSION = 2


def read_evaluation(folder: PathLike) -> dict[str, Any]:
    summary = read_stored(Path(folder, EVALUATION), FORMAT_VERSION)
    if summary["format_version"] == 1:  # it knew no stimulus, and scored adjusted models among everybody
        summary.update(
            format_version=2,
            stimulus=None,
            seen_moments=False,
            seen_unchecked=False,
            other_runs=0,
            reference=None,
        )
        for model in summary["models"].values():
            model["matched_on"] = None
    return summary


def write_evaluation_report(folder: PathLike, figures: str = "svg", out: Path | None = None) -> Path:
    findings, path = Findings(read_evaluation(folder)), Path(out or folder, "report.html")
    sections = [scores_section(findings, [forest(findings)]), predictions_section(findings)]
    sections += [subgroups_section(findings)] if findings["subgroups"] else []
    sections.append(Section("Methods", [_methods(findings)]))
    write_page(
        path,
        f"Predicting {findings.target} in {'other runs' if findings['other_runs'] else 'another cohort'}",
        verdict(findings),
        sections,
        figures,
    )
    return path


def verdict(findings: Findings) -> list[str]:
    (name,) = findings["models"]
    sentences = seen_cautions("the model", findings.summary)
    claim = "predicts" if findings.beats_chance(name) else "does not clearly predict"
    sentences.append(
        f"{sentence(called(name))} {claim} {findings.target} in this cohort: {METRIC_NAMES[findings.metric]} "
        f"{findings.stated(name).replace('(', '(95% interval ')} on {findings['n_scored']} "
        f"{findings['scored']}, where chance is {number(findings.chance)}."
    )
    if count := findings["other_runs"]:
        sentences.append(
            f"These are other runs of people whom the model was trained on, or of relatives ({count} of "
            f"{findings['n_people']}). The score compares each person's own samples, and says "
            "nothing of new people."
        )
    return [*sentences, *scope_sentences(findings, name, held_out=False), *findings["cautions"]]


def _methods(findings: Findings) -> str:
    (name,) = findings["models"]
    grouping = (
        "person" if findings["grouped_by"] == "participant_id" else findings.heading(findings["grouped_by"])
    )
    positive = (
        f" The positive class was {findings['positive']}." if len(findings["classes"] or ()) == 2 else ""
    )
    lost = (
        f" Another {findings['left_out']} samples were left out (cohort.tsv)." if findings["left_out"] else ""
    )
    return (
        f"A finished {name} model was applied to {people(findings['n_people'])} with boldkit "
        f"{findings['version']}.{_site(findings)}{lost}{positive} The 95% intervals come from {RESAMPLES} "
        f"bootstrap resamples of {resampled(findings, f' by {grouping}')}. They describe this model on "
        "people like these, and leave out the luck of its training set."
    )


def _site(findings: Findings) -> str:
    if not (reference := findings["reference"]):
        return " It was unchanged, so any shift of a new site is in its predictions."
    whom = f", taken to be {reference['assumed']}," if reference["assumed"] else ""
    return (
        f" Its outputs were shifted, so that {people(reference['people'])} of this site{whom} who were not "
        "scored had the mean outputs of held-out training people with their labels. The intervals leave out "
        "the error of that shift."
    )
