"""From bundle format 2, which release 0.2.0 wrote, to format 3, in which every fitted attribute is present.

A regression's calibrated slope is part of its weights, so an older one is simply left as it was fitted.
"""

from typing import Any

import numpy as np

from boldkit.core.migrations.format_2_tff import split_tff
from boldkit.core.migrations.nodes import (
    Arrays,
    Node,
    keep_parameters,
    new_array,
    part,
    parts_in,
    rename,
    without,
)

_PARTS = {"Box": "VolumeMasker", "Cells": "PooledMasker", "Openings": "InitialClusters", "Usual": "Reference"}
_OF_BASELINES = {
    "mixing_": "mixing",
    "linear_": "of_factors",
    "principal_": "principal",
    "autoregression_": "of_principal",
}
_OF_SWITCHING = {"dynamics_": "dynamics", "openings_": "initial_clusters", "spread_": "spread"}
_PROVENANCE: Node = {"n_dropped": 0, "names": [], "knows_names": False, "course": None}


def from_format_2(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, list):
        return [from_format_2(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    node = {key: from_format_2(item, arrays) for key, item in value.items()}
    if "$part" not in node and "$model" not in node:
        return node
    fitted = node["fitted"]
    rename(fitted, "box_", "masker_")
    rename(fitted, "sharpness_", "inverse_temperature_")
    if "pattern_" in fitted:
        fitted.setdefault("adjustment_", None)
    return _part(node, arrays) if "$part" in node else _model(node, arrays)


def _part(node: Node, arrays: Arrays) -> Node:
    name, parameters, fitted = node["$part"], node["parameters"], node["fitted"]
    if "regions_" in fitted:  # a missing region counted as unconnected
        fitted["stand_ins_"] = None
    if name == "Head":
        rename(parameters, "sharpness", "inverse_temperature")
    elif name == "Provenance":
        node["parameters"] = _PROVENANCE | parameters
    elif name == "FactorFeatures" and "amplitudes_" not in fitted:
        n_factors = len(arrays[fitted["dmfa_"]["fitted"]["shapes_"]["$array"]])
        fitted["amplitudes_"] = new_array(np.ones(n_factors), arrays)
    return node | {"$part": _PARTS.get(name, name)}


def _model(node: Node, arrays: Arrays) -> Node:
    name, parameters, fitted = node["$model"], node["parameters"], node["fitted"]
    record = fitted["trained_on_"][0]["parameters"]
    n_people = len(record["people"]) + record["n_dropped"]
    fitted |= {"reference_": fitted.pop("usual_", None), "alignment_": None, "align_on_": None}
    fitted.setdefault(
        "influences_", [{"$tuple": [None, what]} for what in _unchecked(fitted, arrays, n_people)]
    )
    if "task" in parameters:
        fitted.setdefault("scan_adjustment_", None)
        fitted["usual_outputs_"] = None
        lag = {"delay": (fitted["target_"] or {}).get("lag", 0.0)}
        fitted["timing_"] = {"$part": "Timing", "parameters": lag, "fitted": {}}
        fitted.setdefault("smallest_group_", {"$tuple": _smallest_group(fitted, arrays, n_people)})
    if name in ("tfa", "htfa", "ntfa", "dmfa"):
        fitted.setdefault("loadings_", None)
    if name == "htfa" and "weight_spread_" not in fitted:  # everyone had the template's weights
        fitted["weight_spread_"] = new_array(0 * arrays[fitted["weight_prior_"]["$array"]], arrays)
    if name == "dmfa":
        _choose_dmfa(fitted)
        parameters["lag"] = 0.0 if parameters.get("stimulus") else None
    if name == "state-ridge":
        keep_parameters(node, without(parameters, "n_regions"))
    return split_tff(node, arrays) if name in ("tff", "tff-vanilla", "tff-linear") else node


def _choose_dmfa(fitted: Node) -> None:
    """One class had the attributes of either form. Release 0.1.0 fitted no linear baselines."""
    common = {"shapes": fitted["shapes_"], "noise": fitted["noise_"], "baselines": None}
    if "linear_" in fitted:
        moved = {new: fitted.pop(old) for old, new in _OF_BASELINES.items()}
        common["baselines"] = part("LinearBaselines", shapes=fitted["shapes_"], **moved)
    if "dynamics_" in fitted:
        form, moved = "Switching", {new: fitted.pop(old) for old, new in _OF_SWITCHING.items()}
    else:
        form, moved = "Variational", {"weights": fitted.pop("network_")}
    idle = ("n_states", "memory") if form == "Variational" else ()  # a search may have recorded them
    settings = part(f"{form}Settings", **without(fitted["settings_"], "preset", *idle))
    fitted["chain_"] = part(f"{form}DMFA", settings=settings, **common, **moved)


def _unchecked(fitted: Node, arrays: Arrays, n_people: int) -> list[str]:
    """What may be one person's, for all that the stored counts and shares can tell."""
    covariates = {"scales": fitted.get("scales_", {}), "levels": fitted.get("levels_", {})}
    for design in [*parts_in(fitted, "Design"), covariates]:
        if design["scales"] or len(design["levels"]) > 1:
            return [" or ".join([*design["scales"], *design["levels"]])]
    for regimes in parts_in([fitted.get("regimes_"), fitted.get("dynamics_")], "Regimes"):
        # Nobody has most of a state that has several people's worth of the frames.
        if len(shares := arrays[regimes["start"]["$array"]]) > 1 and shares.min() * n_people < 2:
            return [f"brain state {shares.argmin()}"]
    return []


def _smallest_group(fitted: Node, arrays: Arrays, n_people: int) -> list[Any]:
    """At most how many people had the rarest class or level, and its column."""
    sizes: list[list[Any]] = [[n_people, "the target"]]
    if not (fitted["target_"] or {}).get("events"):
        if classes := fitted.get("classes_"):
            sizes.append([n_people // len(classes.get("$labels") or arrays[classes["$array"]]), "the target"])
        for column, shares in fitted.get("levels_", {}).items():
            sizes.append([round(n_people * min(shares.values(), default=1)), column])
    return min(sizes)
