"""The report of a comparison, drawn from its `comparison.json` alone."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import pandas as pd

from boldkit.comparison.summary import read_summary
from boldkit.explaining.stored import read_attribution
from boldkit.files import PathLike
from boldkit.geometry.base import TEST_COLUMNS
from boldkit.report import comparison_figures as draw
from boldkit.report.comparison_answer import answer
from boldkit.report.comparison_methods import limits, methods
from boldkit.report.confounds import confound_sections
from boldkit.report.explanation import reliance_section, strongest
from boldkit.report.findings import Findings
from boldkit.report.maps import (
    MAP_CAVEAT,
    higher,
    map_tables,
    model_pictures,
    slices_for,
    test_sentence,
    tested_pictures,
)
from boldkit.report.page import Picture, Section, fragment, write_page
from boldkit.report.within import people_sections
from boldkit.report.wording import (
    METRIC_NAMES,
    listed,
    number,
    p_value,
    people,
    stated_p,
    unbroken,
    with_interval,
)

_MAX_REASONS = 30
_MODELS_IN_A_TABLE = 4
_OF_THE_TEST = [*TEST_COLUMNS, "significant"]
_TEST_NOTE = (
    "Each place is tested by itself, and the p-values hold over all of them. A significant place goes with "
    "the target in these people, for whatever reason: a site or head motion that was not adjusted for will "
    "do. The "
    "test does not show that a model uses the place, nor that other places hold nothing. The effect is "
    "{effect}, and the difference is in the measure's own units. A region counts by its strongest measure, "
    "edge or voxel. "
    "The tables in maps/{name} have every place."
)


def write_comparison_report(folder: PathLike, figures: str = "svg", out: Path | None = None) -> Path:
    findings = Findings(read_summary(folder))
    sections = [_failures(findings)] if findings["failures"] else []
    opening: list[Picture] = []
    if findings["scores"]:
        brain, of_maps = _maps(findings, Path(folder)) if findings["maps"] else ([], [])
        opening = [draw.forest(findings), *brain]
        sections += [scores_section(findings), *of_maps]
        sections += people_sections(findings)
        sections += confound_sections(findings)
        sections += (
            [reliance_section(findings["reliance"], with_scores=False)] if findings["reliance"] else []
        )
        sections += [_differences(findings), predictions_section(findings), *_learning(findings)]
    if findings["sites"]:
        sections.append(_sites(findings))
    if findings["subgroups"]:
        sections.append(subgroups_section(findings))
    sections += [
        _cohort(findings),
        _runs(findings),
        Section("What the intervals leave out", limits(findings)),
        Section("Methods", methods(findings)),
    ]
    path = Path(out or folder, "report.html")
    title = f"Predicting {findings.target}" + (
        " in a simulated study" if findings.summary.get("simulated") else ""
    )
    write_page(path, title, answer(findings), sections, figures, opening)
    return path


def headline_html(findings: Findings) -> str:
    """The answer, any failures and the scores, for a notebook."""
    sections = [_failures(findings)] if findings["failures"] else []
    return fragment(
        answer(findings),
        [*sections, *([scores_section(findings, [draw.forest(findings)])] if findings["scores"] else [])],
    )


def _everyone(findings: Findings) -> list[str]:
    return [*findings.ranked(control=False), *findings.ranked(control=True)]


def _failures(findings: Findings) -> Section:
    advice = "Remove the cause and run the same command again: the jobs that finished are kept."
    return Section("Failed jobs", [advice], tables=[pd.DataFrame(findings["failures"])], is_urgent=True)


def scores_section(findings: Findings, pictures: Sequence[Picture] = ()) -> Section:
    metrics = list(dict.fromkeys(row["metric"] for row in findings["scores"]))
    # Metrics are rows, since eight intervals side by side would not fit the page.
    table = pd.DataFrame(
        {"": list(map(METRIC_NAMES.get, metrics))}
        | {name: [_cell(findings, name, metric) for metric in metrics] for name in _everyone(findings)}
    )
    tables = [table.iloc[:, [0, *part]].map(unbroken) for part in _in_parts(range(1, table.shape[1]))]
    spreads = [
        f"{number(spread)} for {name}"
        for name in findings.ranked(control=False)
        if (spread := findings.scores[name, findings.metric].get("sd")) is not None
    ]
    opening = f"The standard deviation of {METRIC_NAMES[findings.metric]} between repeats is"
    notes = [f"{opening} {listed(spreads)}."] if spreads else []
    return Section("Scores", notes, pictures, tables)


def _cell(findings: Findings, name: str, metric: str) -> str:
    p = findings.scores[name, metric].get("p")
    return findings.stated(name, metric) + ("" if p is None else f", {stated_p(p)}")


def _in_parts(columns: range) -> list[range]:
    size = -(-len(columns) // -(-len(columns) // _MODELS_IN_A_TABLE))
    return [columns[start : start + size] for start in range(0, len(columns), size)]


def subgroups_section(findings: Findings) -> Section:
    metrics = findings.deciding if findings["classes"] else ["mae", "r"]
    rows: dict[tuple[str, ...], dict[str, object]] = {}
    for row in findings["subgroups"]:
        if row["metric"] in metrics and not findings["models"][row["model"]]["control"]:
            key = {
                "column": findings.heading(row["column"]),
                "subgroup": row["subgroup"],
                "model": row["model"],
            }
            table_row = rows.setdefault(tuple(key.values()), key | {"n": row["n"]})
            table_row[METRIC_NAMES[row["metric"]]] = unbroken(
                with_interval(row["value"], row["low"], row["high"])
            )
    note = "The same predictions, scored within each subgroup. subgroups.tsv has every metric."
    return Section("By subgroup", [note], tables=[pd.DataFrame(rows.values())])


def _differences(findings: Findings) -> Section:
    rows = [
        {
            "model": model,
            "against": other,
            "difference": with_interval(row["difference"], row["low"], row["high"]),
            "verdict": row["verdict"],
        }
        | ({"p": p_value(row["p"]), "adjusted p": p_value(row["p_adjusted"])} if "p" in row else {})
        for model, other in combinations(_everyone(findings), 2)
        for row in [findings.differences[model, other]]
        if not findings["models"][model]["control"]
    ]
    note = (
        f"Differences in {METRIC_NAMES[findings.metric]} on the same {findings['scored']}, with 95% "
        "intervals. The verdict is the interval's, for that pair alone. differences.tsv has every metric."
    )
    return Section("Paired differences", [note], tables=[pd.DataFrame(rows)] if rows else [])


def predictions_section(findings: Findings) -> Section:
    if findings["classes"]:
        pictures = [draw.roc(findings), draw.confusions(findings)]
        pictures += [draw.calibration(findings)] if findings.has_calibration else []
        return Section("Predictions", pictures=pictures)
    return Section("Predictions", pictures=[draw.predicted_against_true(findings)])


def _learning(findings: Findings) -> list[Section]:
    models = {name: model for name, model in findings["models"].items() if model["seconds"]}
    families: dict[str, list[str]] = {}
    for name in sorted(models, key=lambda name: models[name]["train_share"]):
        families.setdefault(models[name]["family"], []).append(name)
    sections = []
    if grown := [names for names in families.values() if len({models[n]["train_share"] for n in names}) > 1]:
        sections.append(Section("Training-set size", pictures=[draw.by_training_size(findings, grown)]))
    if networks := [names[-1] for names in families.values() if models[names[-1]]["convergence"]]:
        sections.append(Section("Convergence", pictures=[draw.convergence(findings, networks)]))
    return sections


def _maps(findings: Findings, folder: Path) -> tuple[list[Picture], list[Section]]:
    """The one brain figure that opens the page, and the sections with the others."""
    outlines = {name: findings["maps"][name] for name in _everyone(findings) if name in findings["maps"]}
    shown = [name for name in outlines if findings.beats_chance(name)]
    maps = {name: read_attribution(folder / "maps" / name) for name in outlines}
    tested = next((name for name, outline in outlines.items() if outline.get("test")), None)
    slices = slices_for({name: maps[name] for name in [*filter(None, [tested]), *shown]})
    rows, pictures, tables = [], [], []
    for name, outline in outlines.items():
        peak = strongest(outline) if name in shown else "not shown, as the model is not clearly above chance"
        rows.append({"model": name, "peak": peak, "agreement": number(outline["agreement"])})
    for name in shown:
        model = findings["models"][name]
        measure = higher(model["kind"], findings["scored"], "True" in model["settings"].get("amplitudes", ()))
        pictures += model_pictures(name, maps[name], slices, measure, findings["positive"])
        untested = (
            table.drop(columns=_OF_THE_TEST, errors="ignore")
            for table in map_tables(maps[name], "importance")
        )
        tables += [table.assign(model=name) for table in untested]
    note = (
        f"Each fold's model is explained on its held-out {findings['scored']}, and the folder maps holds the "
        "mean. Agreement is the mean correlation between two folds' maps. Folds share training data, so "
        f"maps of mere noise can agree too: read it beside the score. {MAP_CAVEAT}"
    ) + " It is the group's map: every person's models count in it." * bool(findings["within"])
    note += " For one, give --permutations." * (tested is None)
    significant, sections = [], []
    if tested:
        test, effect = outlines[tested]["test"], _effect(findings)
        significant = tested_pictures(tested, maps[tested], slices, test, effect)
        notes = [test_sentence(test, findings.target), _TEST_NOTE.format(effect=effect, name=tested)]
        sections.append(
            Section("Where the brain differs", notes, significant[1:], map_tables(maps[tested], "effect"))
        )
    first = significant[:1] or pictures[:1]
    others = [picture for picture in pictures if picture not in first]
    return first, [*sections, Section("Where the models look", [note], others, [pd.DataFrame(rows), *tables])]


def _effect(findings: Findings) -> str:
    if not (classes := findings["classes"]):
        return f"the correlation with {findings.target}"
    return f"Cohen's d for {findings['positive']}" if len(classes) == 2 else "η² between the classes"


def _sites(findings: Findings) -> Section:
    column = findings.heading(findings["site_column"])
    note = f"Each {column} was tested by models that had never seen it."
    if findings["within"]:
        note = f"The mean of people's own scores at each {column}."
    elif not (findings["leave_out"] or findings["within_sites"]):
        note = (
            f"Models were trained on all sites. To see how they do at a new one, give --leave-out {column}."
        )
    rows = [row for row in findings["sites"] if row["metric"] == findings.metric]
    uniform = list(dict.fromkeys(f"{row['site']} ({row['n']})" for row in rows if row["value"] is None))
    if uniform and findings["within_sites"] and findings["classes"]:
        note += (
            f" In {listed(uniform)} there is a single class, which has no part in balanced accuracy, AUC, "
            "sensitivity or specificity. sites.tsv has the accuracy there."
        )
    return Section(f"By {column}", [note], [draw.by_site(findings)])


def _cohort(findings: Findings) -> Section:
    sentences = [f"Every model met the same {findings['n_scans']} scans of {people(findings['n_people'])}."]
    if findings["classes"]:
        counts = zip(findings["classes"], findings["class_counts"], strict=True)
        sentences.append(
            f"The {findings['scored']} are {listed([f'{count} {name}' for name, count in counts])}."
        )
    excluded = sorted(findings["excluded"].items(), key=lambda item: -item[1])
    total = sum(count for _, count in excluded)
    sentences.append(f"Left out: {total}, named in cohort.tsv." if total else "Nobody was left out.")
    table = pd.DataFrame(excluded[:_MAX_REASONS], columns=["reason", "left out"])
    tables = [pd.DataFrame(rows)] if (rows := findings["demographics"]) else []
    return Section("Cohort", [" ".join(sentences)], tables=tables + [table] * bool(total))


def _runs(findings: Findings) -> Section:
    rows = [
        {
            "model": name,
            "seconds a fold": f"{sum(model['seconds']) / len(model['seconds']):.1f}",
            "in all": f"{sum(model['seconds']):.0f}",
            "settings": "; ".join(f"{key} {_span(values)}" for key, values in model["settings"].items()),
        }
        for name, model in findings["models"].items()
        if model["seconds"]
    ]
    notes = [
        f"{name}: {message}"
        for name, model in findings["models"].items()
        for message in model["warnings"][:1]
    ]
    return Section("Run times and settings", notes, tables=[pd.DataFrame(rows)])


def _span(values: list[str]) -> str:
    """One setting's values over the folds."""
    numbers = pd.to_numeric(pd.Series(values), errors="coerce")
    if numbers.isna().any():
        return " or ".join(values)
    return " to ".join(dict.fromkeys(f"{value:.4g}" for value in (numbers.min(), numbers.max())))
