"""python -m benchmarks.tff_scores --out DIR: score TFF beside what could replace each of its parts.

Running it again resumes. Try changes with --validation, which leaves the test people unseen.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import boldkit
from benchmarks.tff_cases import CASES, Place, Split
from boldkit.allocator import keep_freed_memory
from boldkit.files import read_json, write_json

PRETRAININGS: dict[str, dict[str, Any]] = {
    "whole": {},
    "none": {"stage1_epochs": 0, "stage2_epochs": 0},
    "no-layers": {"n_layers": 0},
}
# The model, the pre-training that it starts from, and its own parameters.
VARIANTS: dict[str, tuple[str, str | None, dict[str, Any]]] = {
    "tff": ("tff", "whole", {}),
    "no fine-tuning": ("tff", "whole", {"epochs": 0}),
    "no steps": ("tff", "none", {"epochs": 0}),
    "bypassed": ("tff", "no-layers", {}),
    "control": ("tff", "none", {}),
    "tff-vanilla": ("tff-vanilla", None, {}),
    "tff-linear": ("tff-linear", "whole", {}),
    "best": ("best", None, {}),
    "tangent": ("tangent", None, {}),
}
USUAL = ["tff", "no steps", "tff-linear"]


def pretrained(split: Split, kind: str, place: Place) -> Any:
    bundle = (
        place.folder
        / f"{split.pretraining}-{kind}-{place.seed * place.reseeds}{'-validation' * place.validation}"
    )
    if not bundle.exists():
        settings = {"random_state": place.seed * place.reseeds, "same_stimulus": split.same_stimulus}
        boldkit.TFF(**settings, **PRETRAININGS[kind]).fit(split.unlabelled).save(bundle)
    return boldkit.load(bundle)


def score(split: Split, variant: str, place: Place) -> dict[str, Any]:
    name, start, parameters = VARIANTS[variant]
    if start:
        parameters = parameters | {"init": pretrained(split, start, place)}
    X, y, started = split.samples.X, split.samples.y, time.process_time()
    model: Any = boldkit.make_model(name, split.samples.task, random_state=place.seed, **parameters)
    model.fit(X[split.labelled], y[split.labelled])
    cost, new, truth = time.process_time() - started, X[split.scored], y[split.scored]
    if split.metric == "accuracy":
        value = balanced_accuracy_score(truth, model.predict(new))
    elif split.metric == "auc":
        value = roc_auc_score(truth, model.predict_proba(new)[:, 1])
    else:
        value = np.corrcoef(truth, model.predict(new))[0, 1]
    people = len(set(X[split.labelled].participant_ids))
    return {"score": float(value), "cpu_seconds": cost, "people": people, "scored": len(new)}


def results(out: Path, validation: bool = False) -> pd.DataFrame:
    """One row for each case, variant, seed and fold."""
    return pd.DataFrame([row for path in _scores(out, validation).glob("*.json") for row in read_json(path)])


def _scores(out: Path, validation: bool) -> Path:
    return out / ("validation" if validation else "test")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tff_scores", description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=USUAL)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--reseed", action="store_true", help="pre-train again for each seed")
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    keep_freed_memory()
    warnings.simplefilter("ignore", boldkit.BoldkitWarning)
    for case in arguments.cases:
        for seed in arguments.seeds:
            place = Place(arguments.out.resolve() / "work", seed, arguments.validation, arguments.reseed)
            splits = CASES[case](place)
            for variant in arguments.variants:
                path = _scores(arguments.out, arguments.validation) / f"{case} {variant} {seed}.json"
                if not path.exists():
                    key = {"case": case, "variant": variant, "seed": seed}
                    write_json(path, [key | score(split, variant, place) for split in splits])
                    print(
                        case,
                        variant,
                        seed,
                        pd.DataFrame(read_json(path))[["score", "cpu_seconds"]].mean().round(3).tolist(),
                        flush=True,
                    )
    table = results(arguments.out, arguments.validation).pivot_table("score", "case", "variant")
    print(table.reindex(index=CASES, columns=VARIANTS).dropna(how="all").round(3).to_string(na_rep="-"))


if __name__ == "__main__":
    main()
