"""In format 2 one class was the network, `tff-linear`, and the mixture of the two that release 0.1.0 had."""

import numpy as np

from boldkit.core.migrations.nodes import Arrays, Node, keep_parameters, new_array, part, without

_REMOVED = ("linear", "frame_head", "encoder", "patch", "principal_start", "reconstruct", "masked_share")
_OF_LINEAR = ("random_state", "task", "adjust", "harmonize", "width", "window", "stride")
_OF_ENCODER = ("encoder", "patch", "channels", "blocks", "width", "anatomy", "voxel_channel")
_POOLINGS = {"linear": "means", "quadratic": "products", "none": None}


def split_tff(node: Node, arrays: Arrays) -> Node:
    fitted, settings = node["fitted"], node["fitted"]["settings_"]
    pooling, maps = _POOLINGS[settings["frame_head"]], fitted.pop("maps_", [])
    anatomy = {"linear": "token", "both": "network"}.get(settings["anatomy"], settings["anatomy"])
    patch = settings["patch"] if settings["encoder"] == "patches" else 1
    fitted["settings_"] = without(settings, "linear", "frame_head") | {"anatomy": anatomy, "patch": patch}
    if "task" in node["parameters"]:
        fitted |= {"target_mean_": 0.0, "target_scale_": 1.0, "usual_anatomy_": None} | fitted
        if pooling and not fitted["finetuned_"]:
            return _linear(node, pooling, [model["parameters"] for model in maps], arrays)
    keep_parameters(node, without(node["parameters"], *_REMOVED))
    if pooling or maps:
        fitted |= {"pooling_": pooling, "maps_": maps}
        return node | {"$model": "tff-0.1"}
    return node


def _linear(node: Node, pooling: str, maps: list[Node], arrays: Arrays) -> Node:
    """Features and a head. The transformer, which took no part, is left behind."""
    fitted, settings, weights = node["fitted"], node["fitted"]["settings_"], node["fitted"]["weights_"]
    encoder = part(
        "FittedEncoder",
        masker=fitted["masker_"],
        settings=part("EncoderSettings", **{name: settings[name] for name in _OF_ENCODER}),
        weights={
            name.removeprefix("backbone."): array
            for name, array in weights.items()
            if name.startswith(("backbone.encoder.", "backbone.projection."))
        },
    )
    sizes = {name: settings[name] for name in ("window", "stride")}
    features = part(
        "FrameComponentFeatures", encoder=encoder, maps=[model["kind"] for model in maps], **sizes
    )
    is_still = settings["window"] == 1 and settings["reconstruct"] == "global"
    kind = "events" if settings["events"] else "3D images" if is_still else "whole scans"
    features["fitted"] = {"preparation_": fitted["preparation_"], "sample_kind_": kind, "pooling_": pooling}

    stacked = np.vstack(
        [
            arrays[weights["frame_head.weight"]["$array"]].T,
            *(arrays[model["weights"]["$array"]] for model in maps),
        ]
    )
    biases = [weights["frame_head.bias"], *(model["intercept"] for model in maps)]
    intercept = np.sum([arrays[bias["$array"]] for bias in biases], axis=0, dtype=float)
    head = part(
        "Head",
        centre=new_array(np.zeros(len(stacked), np.float32), arrays),
        weights=new_array(fitted["target_scale_"] * stacked, arrays),
        intercept=new_array(fitted["target_mean_"] + fitted["target_scale_"] * intercept, arrays),
        inverse_temperature=1.0 if node["parameters"]["task"] == "classification" else None,
    )
    removed = {name: settings[name] for name in ("adjust", "harmonize") if name in settings}
    anatomy = {"anatomy": "none"} if node["parameters"]["anatomy"] == "none" else {}
    keep_parameters(node, [*_OF_LINEAR, *anatomy])
    node["fitted"] = without(fitted, "masker_", "weights_", "slices_", "finetuned_") | {
        "features_": features,
        "head_": head,
        "settings_": {"width": settings["width"], **sizes, **removed},
    }
    return node | {"$model": "tff-linear"}
