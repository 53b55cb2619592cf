"""A methods paragraph, with its references, written from what a comparison did."""

from typing import Any

from boldkit.models.specs import DEPARTURES
from boldkit.report.borrowing import borrowing_methods
from boldkit.report.confounds import confound_methods
from boldkit.report.dependence import held_apart, resampled
from boldkit.report.findings import Findings
from boldkit.report.methods import prepared
from boldkit.report.timing import timing_sentence
from boldkit.report.wording import METRIC_NAMES, listed, people
from boldkit.scoring.intervals import RESAMPLES

_REGIONS = {
    "atlas": "Region series were the mean signals of an atlas's regions.",
    "learned": "Regions were learned from each training set by Ward's clustering of voxels.",
}
_WORKS = {
    "Haufe et al., 2014": "Haufe S, Meinecke F, Görgen K, Dähne S, Haynes J-D, Blankertz B, Bießmann F "
    "(2014). On the interpretation of weight vectors of linear models in multivariate "
    "neuroimaging. NeuroImage 87:96–110.",
    "He et al., 2022": "He T, An L, Chen P, Chen J, Feng J, Bzdok D, Holmes AJ, Eickhoff SB, Yeo BTT (2022). "
    "Meta-matching as a simple framework to translate phenotypic predictive models from big to small data. "
    "Nature Neuroscience 25:795–804.",
    "Holm, 1979": "Holm S (1979). A simple sequentially rejective multiple test procedure. "
    "Scandinavian Journal of Statistics 6:65–70.",
    "Johnson et al., 2007": "Johnson WE, Li C, Rabinovic A (2007). Adjusting batch effects in microarray "
    "expression data using empirical Bayes methods. Biostatistics 8:118–127.",
    "Spisak, 2022": "Spisak T (2022). Statistical quantification of confounding bias in machine learning "
    "models. GigaScience 11:giac082.",
    "Westfall and Young, 1993": "Westfall PH, Young SS (1993). Resampling-based multiple testing. Wiley.",
}


def methods(findings: Findings) -> list[str]:
    """The paragraph, then one line for each work that it cites."""
    models = findings["models"]
    described = {
        control: [
            _describe(findings, name, model)
            for name, model in models.items()
            if model["control"] == control and (control or name in findings.asked_for)
        ]
        for control in (False, True)
    }
    libraries = ", ".join(
        f"{name} {version}" for name, version in findings["versions"].items() if name != "boldkit"
    )
    sentences = [
        f"We predicted {findings.target} from {findings['n_scans']} scans of "
        f"{people(findings['n_people'])} with boldkit {findings['versions']['boldkit']} ({libraries}).",
        _preparation(findings),
        f"The models were {'; '.join(described[False])}." if described[False] else "",
        *sorted({_REGIONS.get(model["regions"], "") for model in models.values()}),
        f"The controls were {'; '.join(described[True])}.",
        _alignment(findings),
        borrowing_methods(findings),
        _folds(findings),
        held_apart(findings),
        "Masks, scaling, tuning and any stopping rule were learned from each training set alone.",
        *confound_methods(findings),
        _scoring(findings),
        _permuting(findings),
        _explaining(findings),
    ]
    paragraph = " ".join(filter(None, sentences))
    works = {work for model in models.values() for work in model["citations"].values()}
    return [paragraph, *sorted(works | {work for cited, work in _WORKS.items() if cited in paragraph})]


def limits(findings: Findings) -> list[str]:
    """What the intervals leave out."""
    whom = "these people" if findings["people_split"] else "people like these, at these sites"
    sentences = [
        f"The intervals show how the scores might vary among further {findings['scored']} from {whom}."
        if findings["people_split"]
        else f"The intervals show how the scores might vary among other {whom}.",
        "No model was refitted for them: they allow only roughly for the luck of the training sets, and not "
        "at all for new scanners, other preprocessing, or settings chosen after looking at these results.",
        "The opening answer allows for the number of models. The intervals do not, and the highest of "
        "several scores is on average too high.",
        "“Cannot tell apart” does not mean that two models are equal.",
    ]
    if findings["grouped_by"] == "participant_id":
        sentences.append("Families were not grouped: if the study has relatives, give --groups.")
    if findings["lacks_motion"]:
        sentences.append("No head motion was found. Give the confounds files, or a column such as mean_fd.")
    if findings["n_groups"] < 20:
        sentences.append(f"With only {findings['n_groups']} groups to resample, the intervals are rough.")
    return [" ".join(sentences)]


def _describe(findings: Findings, name: str, model: dict[str, Any]) -> str:
    details = [model["description"]]
    if model["made_by"] != model["kind"]:
        details.insert(0, f"which with its settings was {model['made_by']}")
    if model["kind"] == "tff":
        source = "a pre-trained model" + (" that had seen test people" if model["seen_people"] else "")
        details.append(f"started from {source}" if model["init"] else "trained wholly within each fold")
    if model["columns"]:
        details.append(f"namely {listed(list(map(findings.heading, model['columns'])))}")
    if model["preset"] == "paper" and not model["control"]:
        details.append("with the paper preset")
    elif departure := DEPARTURES.get(model["made_by"]):
        details.append(f"which departs from the published method in {departure}")
    if model["train_share"] < 1:
        details.append(f"trained on {model['train_share']:.0%} of each training set")
    return f"{name}, {', '.join(details)}"


def _preparation(findings: Findings) -> str:
    cleaned = prepared(findings["preparation"], findings["timeless"])
    if findings["scored"] != "events" or "lag" not in findings.summary:
        return cleaned
    if findings["lag"] is None:
        return (
            f"{cleaned} Each event had its own regressor with a double-gamma response, in a model with AR(1) "
            "noise and a ridge penalty. Patterns were its estimates, and models of time read the frames that "
            "covered the response. The response's delay, or else no delay and no model, and the penalty were "
            f"chosen in each training set. {timing_sentence(findings)}"
        )
    return f"{cleaned} A sample was the frames of one event, shifted by {findings['lag']:g} s."


def _alignment(findings: Findings) -> str:
    if not findings["align_on"]:
        return ""
    return (
        f"People were aligned on their scans with {findings['align_on']}, which were no samples: each by "
        "ridge regression onto a template of the training people's, from multi-set canonical correlation."
    )


def _folds(findings: Findings) -> str:
    grouping = "person" if findings["grouped_by"] == "participant_id" else findings["grouped_by"]
    grouping = findings.heading(grouping)
    scheme = f"{findings['folds']} stratified folds, grouped by {grouping}"
    if findings["leave_out"]:
        scheme = f"{findings['folds']} folds, each leaving out one {findings.heading(findings['leave_out'])}"
    if column := findings["within"]:
        scheme = f"folds: up to {findings['folds']} within each person, grouped by {findings.heading(column)}"
    if findings["splitter"]:
        scheme = f"{findings['folds']} folds, made by {findings['splitter']}, which split no {grouping}"
    repeated = f", in each of {findings['repeats']} repeats" if findings["repeats"] > 1 else ""
    return f"All were cross-validated on the same {scheme}{repeated} (seed {findings['seed']})."


def _permuting(findings: Findings) -> str:
    if not (test := findings["permutations"]):
        return ""
    return (
        f"For the scores' p-values, labels were shuffled {test['count']:,} times {test['shuffled']}, "
        "and all that depends on labels, tuning included, was fitted again."
    )


def _explaining(findings: Findings) -> str:
    maps = (
        "Importance maps, which for linear models are activation patterns (Haufe et al., 2014), were made on "
        "each test fold, scaled to sum to one, and averaged."
    )
    rescoring = "To find what they relied on, the models were scored again on altered test scans."
    tested = (
        "Each edge's correlation, and each region's and voxel's signal, was related to the target by itself, "
        "and held against the largest association over the map in as many shuffles (Westfall and Young, "
        "1993). Each kind of measure was counted from the median of its own largest, and samples that always "
        "share a target were averaged."
    )
    is_tested = any(outline.get("test") for outline in findings["maps"].values())
    return " ".join(
        [maps] * bool(findings["maps"]) + [tested] * is_tested + [rescoring] * bool(findings["reliance"])
    )


def _scoring(findings: Findings) -> str:
    averaged = (
        "Predictions were averaged over each person's scans. "
        if (findings["scored"] == "people" and findings["n_scans"] > findings["n_people"])
        else ""
    )
    repeats = ", and averaged over repeats" if findings["repeats"] > 1 else ""
    positive = (
        f" The positive class was {findings['positive']}." if len(findings["classes"] or ()) == 2 else ""
    )
    where = "of all test folds together"
    if findings["within"]:
        where = "of each person apart, and averaged over people"
    elif findings["within_sites"]:
        where = f"within each left-out {findings.heading(findings['site_column'])}, and then combined"
    elif findings["within_folds"]:
        where += f" ({'AUC' if findings['classes'] else 'r'} within each fold)"
    widened = (
        "their number"
        if findings["within"] and findings["n_people"] > 1
        else "the overlap between training sets"
    )
    adjusted = (
        " Its p-value was adjusted for the number of pairs by Holm's method (Holm, 1979)."
        if any("p" in row for row in findings["differences"])
        else ""
    )
    return (
        f"{averaged}Scores were computed on the {findings['n_scored']} {findings['scored']} {where}{repeats}."
        f"{positive} The 95% intervals come from {RESAMPLES} bootstrap resamples of "
        f"{resampled(findings)}, widened for {widened}. Two models were "
        f"said to differ when the interval of their paired difference in {METRIC_NAMES[findings.metric]} "
        f"excluded zero.{adjusted}"
    )
