"""What a model relies on: how much of its score it loses when held-out scans are altered."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from boldkit.explaining.altered import REMOVES
from boldkit.scoring.tables import Scored, score_tables

COLUMNS = ["model", "removed", "alteration", "metric", "intact", "altered", "drop", "low", "high", "verdict"]
RELIES, UNCLEAR, AT_CHANCE = "relies on it", "not clearly", "not above chance"
IGNORES = "cannot use it"
"""The outputs stayed as they were, so this is how the model is built, and no finding."""
SMALLEST_DROP = 0.1
"""As a share of the margin over chance. In a large study, any disturbance costs a measurable trifle."""
MIN_SAMPLES = 4
"""In one test set. Scores are centred within each, which leaves nothing of fewer."""


def centred(outputs: np.ndarray) -> np.ndarray:
    """One test set's outputs, less what they have in common.

    An altered scan is unlike any in training, which can push all outputs one way even in a model that has
    lost no information. Only how the samples differ from one another tells what it still knows.
    """
    if outputs.ndim == 1:
        return np.asarray(outputs - outputs.mean())
    logits = np.log(np.maximum(outputs, np.finfo(float).tiny))
    # Rounded, so that outputs that were all equal are still tied.
    return np.asarray(softmax(np.round(logits - logits.mean(axis=0), 10), axis=1))


def reliance_rows(scored: Scored, seed: int) -> list[dict[str, Any]]:
    """One row for each alteration, from the `centred` outputs under it and under the name `intact`."""
    is_class = scored.outputs["intact"].ndim == 3
    metric, chance = ("auc", 0.5) if is_class else ("r", 0.0)
    scores, differences = score_tables(replace(scored, positive=1 if is_class else None), seed, prior=False)
    scores = scores[scores["metric"] == metric].set_index("model")
    drops = differences[(differences["metric"] == metric) & (differences["model"] == "intact")]
    intact = scores.loc["intact"]
    # Below chance there is nothing more to lose. An adjusted model gets there by its covariates alone.
    margin = max(intact["value"] - chance, 0)
    drops = drops.assign(
        **{
            end: drops[end].clip(upper=most)
            for end, most in (
                ("difference", margin),
                ("low", max(intact["low"] - chance, 0)),
                ("high", max(intact["high"] - chance, 0)),
            )
        }
    )

    def verdict(drop: Any) -> str:
        if not intact["low"] > chance:
            return AT_CHANCE
        if np.allclose(
            scored.outputs[drop.other], scored.outputs["intact"], 0, 1e-3 * scored.outputs["intact"].std()
        ):
            return IGNORES
        is_large = drop.difference >= SMALLEST_DROP * margin
        return RELIES if drop.verdict == "better" and is_large else UNCLEAR

    return [
        {
            "removed": REMOVES[drop.other],
            "alteration": drop.other,
            "metric": metric,
            "intact": intact["value"],
            "altered": scores.loc[drop.other, "value"],
            "drop": drop.difference,
            "low": drop.low,
            "high": drop.high,
            "verdict": verdict(drop),
        }
        for drop in drops.itertuples()
    ]
