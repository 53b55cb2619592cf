"""From bundle format 1, which named classes, to format 2, which names registered models and their parts.

These tables describe what release 0.1.0 wrote, and so never change. Arrays keep their old paths.
"""

import re
from typing import Any

from boldkit.core.migrations.nodes import Node

_PARTS = {"Space": "Volume", "Regions": "Parcels"}
_MODELS = {
    **{name: name.lower() for name in ("TFF", "DMFA", "TFA", "HTFA", "NTFA", "STGCN")},
    **{name: name.lower() for name in ("Tangent", "Best", "Constant", "Covariates")},
    "DeepFMRI": "deep-fmri",
    "RoiSvm": "roi-svm",
    "IcaSvm": "ica-svm",
    "DmfaSvm": "dmfa-svm",
    "VoxelLinear": "voxel-linear",
    "MeanImage": "mean-image",
}
_TASKS = {"Classifier": "classification", "Regressor": "regression"}
# A linear model's features, and which of the model's fitted attributes are now theirs.
_FEATURES: dict[str, tuple[str, Node]] = {
    "Tangent": ("TangentFeatures", {}),
    "RoiSvm": ("CorrelationFeatures", {}),
    "IcaSvm": ("ComponentFeatures", {}),
    "DmfaSvm": ("FactorFeatures", {}),
    "VoxelLinear": ("VoxelFeatures", {}),
    "MeanImage": ("VoxelFeatures", {"anatomy_only": True}),
    "TangentMember": ("TangentFeatures", {"mean": "arithmetic"}),
    "CorrelationMember": ("CorrelationFeatures", {}),
    "SpectrumMember": ("SpectrumFeatures", {}),
    "ResponseMember": ("ResponseFeatures", {}),
    "VoxelMember": ("VoxelFeatures", {}),
    "SmoothedMember": ("VoxelFeatures", {"smoothed": True}),
    "FrameMember": ("VoxelFeatures", {"standardise": False}),
}
_MOVED = ("whitening_", "space_", "components_", "dmfa_", "scale_", "sample_kind_")
_WEIGHT_NAMES = [
    (r"readout\.(weight|bias)", r"head.linear.\1"),
    (r"readout\.(.*)", r"head.\1"),
    (r"standardise\.(.*)", r"head.0.\1"),
    (r"classifier\.(\d+)(.*)", lambda found: f"head.{int(found[1]) + 1}{found[2]}"),
    (r"(.*)", r"backbone.\1"),
]


def from_format_1(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(from_format_1, value))
    if not isinstance(value, dict):
        return value
    node = {key: from_format_1(item) for key, item in value.items()}
    if "$class" not in node:
        return node
    name = node.pop("$class")
    stem = re.sub("(Classifier|Regressor)$", "", name)
    parameters, fitted = node["parameters"], node["fitted"]
    if stem in _FEATURES:
        fitted["features_"] = _features(stem, parameters, fitted)
    if stem.endswith("Member"):
        return {"$part": "Member", "parameters": {}, "fitted": fitted}
    if stem not in _MODELS:
        return {"$part": _PARTS.get(name, name), **node}
    if stem != name:
        parameters["task"] = _TASKS[name.removeprefix(stem)]
    if stem == "TFF":
        fitted["settings_"] |= {"norm": "post", "readout": "summary", "context": 0}
    if stem in ("STGCN", "DeepFMRI"):
        _region_network(parameters, fitted)
    node["fitted"] = {"search_": [], "settings_": {}, "history_": {}, "target_": None} | fitted
    return {"$model": _MODELS[stem] if parameters.get("pretrain", True) else "tff-vanilla", **node}


def _features(stem: str, parameters: Node, fitted: Node) -> Node:
    name, fixed = _FEATURES[stem]
    chosen = {key: value for key, value in fitted["settings_"].items() if key in ("amplitudes", "absolute")}
    if "measure" in parameters:
        chosen["estimate"] = parameters["measure"]
    moved = {key: fitted.pop(key) for key in _MOVED if key in fitted}
    moved |= {key: fitted[key] for key in ("regions_", "preparation_") if key in fitted}
    if stem in ("FrameMember", "MeanImage"):
        moved = {"sample_kind_": "events", "scale_": 1.0} | moved
    return {"$part": name, "parameters": fixed | chosen, "fitted": moved}


def _region_network(parameters: Node, fitted: Node) -> None:
    def renamed(key: str) -> str:
        pattern, new = next(rule for rule in _WEIGHT_NAMES if re.fullmatch(rule[0], key))
        return re.sub(pattern, new, key, count=1)  # type: ignore[call-overload]

    fitted["network_"] = {renamed(key): value for key, value in fitted["network_"].items()}
    if not fitted["search_"]:  # a list of one value was no search
        parameters |= {
            key: fitted["settings_"][key] for key in ("learning_rate", "window") if parameters[key]
        }
