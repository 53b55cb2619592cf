"""The answer of a comparison, in a few sentences."""

from collections.abc import Sequence

from boldkit.report.borrowing import borrowing_sentences
from boldkit.report.confounds import added_sentences, dependence_sentences
from boldkit.report.dependence import scope_sentences, seen_cautions
from boldkit.report.explanation import reliance_sentences
from boldkit.report.findings import Findings
from boldkit.report.maps import test_sentence
from boldkit.report.timing import timing_sentence
from boldkit.report.within import within_sentences
from boldkit.report.wording import (
    METRIC_NAMES,
    called,
    listed,
    number,
    people,
    sentence,
    stated_p,
    with_interval,
)


def answer(findings: Findings) -> list[str]:
    models = _ranked(findings)
    sentences = []
    if models:
        sentences += [
            _best(findings, models[0]),
            *(text for name in models for text in borrowing_sentences(findings, name)),
            *_within_people(findings, models[0]),
            *within_sentences(findings, models[0]),
            *scope_sentences(findings, models[0]),
            timing_sentence(findings) * findings.beats_chance(models[0]),
            *_rivals(findings, models),
        ]
    sentences += filter(None, (_against_simpler(findings, name, models) for name in models))
    undermining = []
    for control in findings.ranked(control=True):
        if findings["models"][control]["kind"] == "constant":
            continue
        sentences.append(_control(findings, control, models))
        if models and _undermines(findings, control, models[0]):
            undermining.append(sentences.pop())
    if models:
        sentences += added_sentences(findings, models[0])
        undermining += dependence_sentences(findings, models[0]) if findings.beats_chance(models[0]) else []
    if findings["lacks_motion"] and any(map(findings.beats_chance, models)):
        sentences.append("No measure of head motion was found, so no control rules it out.")
    tests = (findings["maps"].get(name, {}).get("test") for name in models)
    sentences += [test_sentence(test, findings.target) for test in filter(None, tests)][:1]
    if relying := reliance_sentences([row for row in findings["reliance"] if row["model"] in models]):
        sentences.append(" ".join(relying))
    if truth := findings.summary.get("simulated"):
        sentences.append(truth)
    return list(map(sentence, filter(None, [*_cautions(findings), *undermining, *sentences]))) or [
        "Only the constant control was scored."
    ]


def _ranked(findings: Findings) -> list[str]:
    return [name for name in findings.ranked(control=False) if name in findings.asked_for]


def _best(findings: Findings, best: str) -> str:
    target = findings.target
    whose = f" of {people(findings['n_people'])}" * (findings["scored"] in ("events", "activation maps"))
    score = (
        f"{METRIC_NAMES[findings.metric]} {findings.stated(best).replace('(', '(95% interval ')} "
        f"on {findings['n_scored']} held-out {findings['scored']}{whose}, where chance is "
        f"{number(findings.chance)}"
    )
    if (p := findings.scores[best, findings.metric].get("p")) is not None:
        score += f" ({stated_p(p)}, by {findings['permutations']['count']:,} permutations)"
    elif findings["within"] and findings.beats_chance(best, findings.metric) and findings.metric != "r2":
        score += f" ({stated_p(findings.differences[best, 'constant']['p'] or 1)})"
    alone = len(_ranked(findings)) == 1
    if findings.beats_chance(best, findings.metric):
        claim = f"{called(best)} predicts {target}{'' if alone else ' with the highest score'}: {score}."
        if findings.metric == (usual := findings.deciding[0]):
            return claim
        return (
            f"{claim} That is a score of their order alone: its {METRIC_NAMES[usual]}, "
            f"{findings.stated(best, usual)}, is not clearly above chance."
        )
    above = [name for name in _ranked(findings) if findings.beats_chance(name)]
    if above:
        return (
            f"{called(best)} has the highest score, {score}. Only for {listed(list(map(called, above)))} is "
            f"it clearly above chance."
        )
    is_lucky = (
        findings.n_models > 2 and (findings.scores[best, findings.metric]["low"] or 0) > findings.chance
    )
    tries = f", given that {findings.n_models} were tried" * is_lucky
    return (
        f"No model predicts {target} clearly better than chance{tries}. {sentence(called(best))} reaches "
        f"{score}."
    )


def _within_people(findings: Findings, model: str) -> list[str]:
    if (model, "r_within") not in findings.scores or findings["within"] or findings["within_people"]:
        return []
    return [f"Within people, r is {findings.stated(model, 'r_within')}."]


def _rivals(findings: Findings, models: Sequence[str]) -> list[str]:
    best, others = models[0], models[1:]
    beaten = [
        f"{called(name)} at {findings.stated(name)}" for name in others if findings.beats_rival(best, name)
    ]
    level = [
        f"{called(name)} at {findings.stated(name)}"
        for name in others
        if not findings.beats_rival(best, name)
    ]
    parts = [f"{called(best)} is better than {listed(beaten)}."] if beaten else []
    parts += [f"These data cannot tell {called(best)} apart from {listed(level, 'or')}."] if level else []
    return [" ".join(map(sentence, parts))] if parts else []


def _against_simpler(findings: Findings, name: str, models: Sequence[str]) -> str | None:
    """What a network added to the simplest model that it contains, at the largest training size."""
    described = findings["models"]
    model = described[name]
    if model["train_share"] < max(
        variant["train_share"] for variant in described.values() if variant["family"] == model["family"]
    ):
        return None
    if model["made_by"] != model["kind"]:
        return f"With its settings, {name} is {model['made_by']}: no network made its predictions."
    alike = [
        other
        for other in models
        if (described[other]["made_by"], described[other]["train_share"])
        == (model["beside"], model["train_share"])
    ]
    if not alike:
        return None
    simpler = model["beside"] if model["beside"] in alike else alike[0]
    row = findings.differences[name, simpler]
    verdict = {"better": "a clear gain", "worse": "a clear loss"}.get(row["verdict"], "which may be chance")
    return (
        f"To {simpler}, the linear model that it contains, {name} added "
        f"{with_interval(row['difference'], row['low'], row['high'])} in "
        f"{METRIC_NAMES[findings.metric]}, {verdict}."
    )


def _undermines(findings: Findings, control: str, model: str) -> bool:
    if findings["models"][control]["kind"] == "covariates" and findings["models"][model]["removed"]:
        # Among people of like confounds, the control has only its other columns to score with.
        is_alike = findings["models"][control]["matched_on"] and findings.beats_chance(control)
        return bool(is_alike) and not findings.beats(model, control)
    has_a_result = findings.beats_chance(control) or findings.beats_chance(model)
    return has_a_result and not findings.beats(model, control)


def _control(findings: Findings, control: str, models: Sequence[str]) -> str:
    described, score = findings["models"][control], findings.stated(control)
    subject, cause = "the mean image", "anatomy or the scanner, and not on brain activity"
    if described["kind"] != "mean-image":
        subject = f"the covariates control ({listed(list(map(findings.heading, described['columns'])))})"
        cause = "those, and not on the brain"
        if described["matched_on"] and set(described["columns"]) <= set(described["matched_on"]):
            return ""
    opening = subject[0].upper() + subject[1:]
    doubted = [name for name in models if _undermines(findings, control, name)]
    ahead = [name for name in models if findings.beats(name, control)]
    if not doubted:
        if not findings.beats_chance(control):
            return f"{opening} is not clearly above chance, at {score}."
        tail = f", but less well than {listed(list(map(called, ahead)))}" if ahead else ""
        return f"{opening} predicts {findings.target} above chance, at {score}{tail}."
    outdone = [name for name in doubted if findings.beats(control, name)]
    level = [name for name in doubted if name not in outdone]
    claims = [
        f"{listed(list(map(called, names)))} {'are' if names[1:] else 'is'} {relation}"
        for names, relation in ((outdone, "worse than"), (level, "not clearly better than"))
        if names
    ]
    escapes = (
        f" {sentence(listed(list(map(called, ahead))))} {'do' if ahead[1:] else 'does'} better than it."
        if ahead
        else ""
    )
    return (
        f"{', and '.join(claims)} {subject}, whose {METRIC_NAMES[findings.metric]} is {score}. "
        f"Such a score may rest on {cause}.{escapes}"
    )


def _cautions(findings: Findings) -> list[str]:
    cautions = []
    failed = dict.fromkeys(row["model"] for row in findings["failures"])
    if unscored := [name for name in failed if not findings["models"][name]["seconds"]]:
        cautions.append(f"This comparison is incomplete: {listed(unscored)} failed, and cannot be scored.")
    for work, is_fold in (("explaining", True), ("permuting", False)):
        failed_models = (row["model"] for row in findings["failures"] if bool(row["fold"]) == is_fold)
        if names := [name for name in dict.fromkeys(failed_models) if name not in unscored]:
            cautions.append(
                f"This comparison is incomplete: {work} {listed(list(map(called, names)))} failed."
            )
    for name, model in findings["models"].items():
        if name in findings.asked_for:
            cautions += seen_cautions(
                f"the model that {name} {'borrowed' if model['loan'] else 'started from'}", model
            )
    return cautions
