"""An exported model's card, in Markdown with the Hugging Face Hub's front matter."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from boldkit import __version__
from boldkit.core.estimator import Estimator
from boldkit.core.registry import spec_of
from boldkit.core.states import StateModel
from boldkit.core.supervised import Supervised
from boldkit.geometry import Parcels
from boldkit.geometry.dense import Dense
from boldkit.report.bundle import lead
from boldkit.report.findings import Findings
from boldkit.report.wording import METRIC_NAMES, number, people
from boldkit.storable import parts_of
from boldkit.text import counted, some

CARD = "README.md"
# The hub refuses a card whose licence is not one of its identifiers.
_HUB_LICENCES = re.compile(
    r"mit|apache-2\.0|bsd-[23]-clause|cc0-1\.0|cc-by(-nc)?(-sa|-nd)?-4\.0|pddl|odbl|odc-by"
)
REMAINS = (
    "What remains is group-level data (weights, masks, atlases, means over people, loss curves, settings, "
    "and the names of classes, covariates and sites) and a salted hash of each training scan's content, by "
    "which someone who has a scan can tell that it was trained on. There are no IDs, paths, slices, "
    "per-person factors or training rows."
)
_LIMITS = (
    "This is a research model and no medical device. It has met only its training study's people, scanners "
    "and preprocessing, and may do much worse on others: score it on your own cohort before you rely on it."
)


def model_card(
    model: Estimator, licence: str | None, summaries: Sequence[dict[str, Any]], cautions: Sequence[str]
) -> str:
    summary, licence = model.summary(), (licence or "").strip()
    spec, front = spec_of(summary.name), {"library_name": "boldkit", "tags": ["fmri", summary.name]}
    if licence:
        front["license"] = licence.lower() if _HUB_LICENCES.fullmatch(licence.lower()) else "other"
    settings = {"preset": model.preset, "seed": model.random_state, **summary.settings}
    scores = [part for result in summaries for part in _scores(Findings(result))]
    sections = {
        "Use": [f"With boldkit {__version__} or later:", f"```sh\n{_command(model)}\n```"],
        "What it takes": [_text(_takes(model)), _listing("preparation", model.preparation_)],
        "How it was trained": [
            *map(_text, [*_earlier(model), *summary.notes]),
            _listing("setting", settings),
        ],
        "How it was scored": scores or ["No scores were given with this model."],
        "Limits": [_LIMITS, *map(_text, cautions)],
        "What it holds": [REMAINS],
        "Licence": [_text(licence) or "None was given, so ask its authors before you use it."],
        "References": list(map(_text, spec.citations.values())),
    }
    blocks = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in front.items()), "---"]),
        f"# A fitted {summary.name} model",
        _text(f"{lead(model, summary)[0]} It is {spec.summary}."),
        *(
            block
            for title, paragraphs in sections.items()
            if paragraphs
            for block in (f"## {title}", *paragraphs)
        ),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _command(model: Estimator) -> str:
    if isinstance(model, Supervised):
        return "boldkit predict MODEL your-scans --out predictions.tsv"
    if not isinstance(model, StateModel) or model.summary().factors:
        return "boldkit embed MODEL your-scans --out embeddings"
    return "boldkit states MODEL your-scans --out states"


def _takes(model: Estimator) -> str:
    spaces = [part for part in parts_of(model) if isinstance(part, Dense)]
    regions = next((part.source or part for part in parts_of(model) if isinstance(part, Parcels)), None)
    sentences = ["It reads no scans, only labels."]
    if regions and regions.atlas and set(regions.labels) <= set(map(str, regions.atlas.labels)):
        sentences = [
            f"Preprocessed scans in the space of its atlas ({regions.atlas.grid}), or series of that atlas's "
            f"{regions.n_locations} regions."
        ]
    elif regions:
        sentences = [
            f"Series of {regions.n_locations} regions ({some(regions.labels, 3)}), as frames × regions."
        ]
    elif spaces:
        sentences = [f"Preprocessed scans, registered to the training scans' template ({spaces[0].grid})."]
    if times := model.repetition_times_:
        sentences.append(f"It was trained at a TR of {some(f'{tr:g}' for tr in times)} s.")
    if isinstance(model, Supervised) and model.target_ and model.target_["events"]:
        sentences.append(f"A sample is one event of a scan's events table, read with a {model.timing_}.")
    if align_on := model.align_on_:
        sentences.append(f"Each person also needs scans with {align_on}, of the training people's stimulus.")
    if isinstance(model, Supervised) and (model.adjust or model.harmonize):
        sentences.append("It needs the label columns that its settings name under adjust and harmonize.")
    return " ".join([*sentences, "boldkit prepares new scans as it did those:"])


def _earlier(model: Estimator) -> list[str]:
    return [
        f"It builds on a model that was trained on {counted(len(record.scans), 'scan')} of "
        f"{people(record.n_people)}."
        for record in model.trained_on_[1:]
    ]


def _scores(findings: Findings) -> list[str]:
    """Beside the controls, without which a score says little."""
    names = [*findings.ranked(control=False), *findings.ranked(control=True)]
    metrics = ["balanced_accuracy", "auc"] if findings["classes"] else ["r2", "r", "mae"]
    metrics = [metric for metric in metrics if all((name, metric) in findings.scores for name in names)]
    tested = f"{findings['n_scored']} {findings['scored']}"
    if findings["is_evaluation"]:
        source = "other runs of its training people" if findings["other_runs"] else "another cohort"
        how, seen = f"A finished model was scored on {tested} of {source}.", findings["seen_people"]
        how += " Caution: training had the same moments of the stimulus." * findings["seen_moments"]
    else:
        how = f"Models were cross-validated on {tested} in {findings['folds']} folds, fitted anew in each."
        seen = max(model["seen_people"] for model in findings["models"].values())
    how += f" Caution: {seen} of them had been seen in training." * bool(seen)
    rows = [[name, *(findings.stated(name, metric) for metric in metrics)] for name in names]
    return [
        _text(f"{how} The target was {findings.target}, and chance is {number(findings.chance)}."),
        _table(["model", *(f"{METRIC_NAMES[metric]} (95% interval)" for metric in metrics)], rows),
    ]


def _listing(heading: str, values: Mapping[str, Any]) -> str:
    rows = [[name, str(value)] for name, value in values.items() if value is not None]
    return _table([heading, "value"], rows) if rows else ""


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [map(_text, headings), ["---"] * len(headings), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(words: str) -> str:
    """Labels are the user's, and must not become markup."""
    return re.sub(r"[\\`*\[\]<>|&#$~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(words.split()))
