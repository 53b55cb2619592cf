"""What a comparison's report says of confounds."""

from typing import Any

import pandas as pd

from boldkit.report.findings import Findings
from boldkit.report.page import Section
from boldkit.report.wording import (
    METRIC_NAMES,
    called,
    listed,
    number,
    p_value,
    stated_p,
    unbroken,
    with_interval,
)

_LEVEL = 0.05


def dependence_sentences(findings: Findings, model: str) -> list[str]:
    """Allowing for the number of columns that were tested. One that is matched on cannot earn a score."""
    matched = findings["models"][model]["matched_on"] or ()
    rows = [row for row in findings["confounds"] if row["model"] == model and row["column"] not in matched]
    found = [
        f"{findings.heading(row['column'])} ({stated_p(row['p'])})"
        for row in rows
        if row["p"] * len(rows) <= _LEVEL
    ]
    if not found:
        return []
    return [
        f"The predictions of {called(model)} depend on {listed(found)} more than {findings.target} itself "
        f"explains."
    ]


def added_sentences(findings: Findings, model: str) -> list[str]:
    verdicts = {"better": "beat", "worse": "do worse than"}
    return [
        f"Scored among everybody, {called(model)} and the covariates together "
        f"{verdicts.get(row['verdict'], 'do not clearly beat')} the covariates alone: "
        f"{METRIC_NAMES[findings.metric]} {number(row['together'])} against "
        f"{number(row['covariates'])}, a difference of {_difference(row)}."
        for row in findings["added_value"]
        if (row["model"], row["metric"]) == (model, findings.metric)
    ]


def confound_sections(findings: Findings) -> list[Section]:
    notes, tables = [], []
    if added := [row for row in findings["added_value"] if row["metric"] == findings.metric]:
        notes.append(
            "Each adjusted model's evidence was added to that of the covariates control, and scored by "
            f"{METRIC_NAMES[findings.metric]} among everybody. A gain counts only if the model also beats "
            "chance among those of like covariates."
        )
        rows = [
            {
                "model": row["model"],
                "covariates alone": number(row["covariates"]),
                "together": number(row["together"]),
                "difference": unbroken(_difference(row)),
                "p": p_value(row["p"]),
            }
            for row in added
        ]
        tables.append(pd.DataFrame(rows))
    if findings["confounds"]:
        notes.append(
            "The partial confounder test compares the share of the predictions' variance that a column "
            f"explains with the share that its relation to {findings.target} alone would give. The p-values "
            "are not adjusted for their number."
            + " Removing a column that goes with the target can leave a dependence the other way."
            * bool(added)
        )
        rows = [
            {
                "model": row["model"],
                "column": findings.heading(row["column"]),
                "explained": f"{row['explained']:.1%}",
                "expected": f"{row['expected']:.1%}",
                "p": p_value(row["p"]),
            }
            for row in findings["confounds"]
        ]
        tables.append(pd.DataFrame(rows))
    return [Section("Confounds", notes, tables=tables)] if tables else []


def confound_methods(findings: Findings) -> list[str]:
    alike: dict[tuple[str, str], list[str]] = {}
    for name, model in findings["models"].items():
        if removed := model["removed"]:
            steps = []
            if removed["covariates"]:
                steps.append(
                    f"{listed(list(map(findings.heading, removed['covariates'])))} by linear regression"
                )
            if removed["site"]:
                steps.append(
                    f"{findings.heading(removed['site'])} by ComBat (Johnson et al., "
                    "2007) with unshrunk means"
                )
            source = (
                "the scans' means, amplitudes and covariances" if model["adjusts_scans"] else "the features"
            )
            alike.setdefault((listed(steps), source), []).append(name)
    sentences = [
        f"For {listed(names)}, we removed {steps} from {source}, fitted to each "
        "training set without the target."
        for (steps, source), names in alike.items()
    ]
    sites = {model["removed"]["site"] for model in findings["models"].values() if model["removed"]}
    if findings["site_column"] in sites - {None} and (findings["leave_out"] or findings["within_sites"]):
        sentences.append(
            "That harmonised the training sites alone. A left-out site got the pooled parameters, so its own "
            "shift remained, and can trade its sensitivity against its specificity."
        )
    matched: dict[str, list[str]] = {}
    for name, model in findings["models"].items():
        if model["matched_on"]:
            matched.setdefault(listed(list(map(findings.heading, model["matched_on"]))), []).append(name)
    sentences += [
        f"Scores and shuffles of {listed(names)} stayed within strata of the target's propensity score, "
        f"given {given}."
        for given, names in matched.items()
    ]
    if columns := list(dict.fromkeys(findings.heading(row["column"]) for row in findings["confounds"])):
        sentences.append(
            f"Dependence on {listed(columns)} was tested by the partial confounder test (Spisak, 2022), "
            "with 1,000 conditional permutations."
        )
    return sentences


def _difference(row: dict[str, Any]) -> str:
    return with_interval(row["difference"], row["low"], row["high"])
