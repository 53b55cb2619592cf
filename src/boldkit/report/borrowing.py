"""What a comparison's report says of borrowed people and models."""

from typing import Any

from boldkit.report.findings import Findings
from boldkit.report.wording import METRIC_NAMES, called, listed, people, with_interval
from boldkit.text import counted

_VERDICTS = {"better": "a clear gain", "worse": "a clear loss"}


def borrowing_sentences(findings: Findings, name: str) -> list[str]:
    own, borrowed, finished = f"{name}-own", f"{name}-borrowed", findings.ranked(control=False)
    if not (loan := findings["models"][name]["loan"]) or own not in finished or borrowed not in finished:
        return []

    def gain(other: str) -> str:
        row = findings.differences[name, other]
        verdict = _VERDICTS.get(row["verdict"], "which may be chance")
        return f"{with_interval(row['difference'], row['low'], row['high'])}, {verdict}"

    return [
        f"The {METRIC_NAMES[findings.metric]} of {called(name)} is {findings.stated(own)} from your own "
        f"people alone, {findings.stated(borrowed)} from {_source(loan)} alone, and "
        f"{findings.stated(name)} from both. Borrowing added {gain(own)}. "
        f"Your own people added {gain(borrowed)}."
    ]


def borrowing_methods(findings: Findings) -> str:
    loans = {name: loan for name, model in findings["models"].items() if (loan := model["loan"])}
    if not (names := [name for name, loan in loans.items() if loan["part"] == "both"]):
        return ""
    sentences = [f"{listed(names)} borrowed from {_source(loans[names[0]])}."]
    if loans[names[0]]["has_cohort"]:
        sentences.append("The borrowed people trained one further model of each kind, and were never tested.")
    sentences.append(
        "Its outputs were centred on each training set and added to those of that set's own model, with "
        "weights from its held-out predictions. Rows ending in -own and -borrowed are those parts alone."
    )
    if loans[names[0]]["has_other_target"]:
        sentences.append("A model of another target gave features to a ridge regression (He et al., 2022).")
    return " ".join(sentences)


def _source(loan: dict[str, Any]) -> str:
    if not loan["n_inits"]:
        return f"{people(loan['people'])} of another cohort"
    return f"{counted(loan['n_inits'] + loan['has_cohort'], 'borrowed model')} of {people(loan['people'])}"
