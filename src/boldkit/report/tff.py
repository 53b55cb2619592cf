"""The sections of a TFF bundle's report."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from boldkit.report.page import Picture, Section, figure_style
from boldkit.tff.base import TFFBase


def tff_sections(model: TFFBase) -> list[Section]:
    sections = []
    if slices := getattr(model, "slices_", None):
        channel = model.settings_["reconstruct"]
        caption = (
            f"The middle slice of the {channel} channel, in z-units, after pre-training. "
            "The scan was set apart from pre-training, if there was more than one."
        )
        noise = " Most of a single frame is noise, which the network should not reproduce." * (
            channel == "voxel"
        )
        sections.append(
            Section("Reconstruction", pictures=[Picture.of(_slices(slices, channel), caption + noise)])
        )
    if hasattr(model, "maps_") and model.settings_["frame_head"] != "none":
        sections.append(Section("What makes the predictions", _parts(model)))
    return sections


def _parts(model: Any) -> list[str]:
    names = {
        "anatomy": "the mean image",
        "amplitude": "each voxel's amplitude",
        "pattern": "the event's voxels",
    }
    maps = [
        f"A linear model of {names[part.kind]} is added, weighted by how well it cross-validated on the "
        "training data."
        for part in model.maps_
    ]
    network = (
        "The whole network was fine-tuned on the labels."
        if model.finetuned_
        else "On the held-apart data, fine-tuning did not clearly beat a linear head on the frozen encoder. "
        "So that head predicts, fitted to all the training data, and the transformer takes no part."
    )
    return [network, *(maps or ["No linear model of the mean image is used."])]


@figure_style()
def _slices(slices: dict[str, np.ndarray], channel: str) -> Figure:
    count, width, height = slices["real"].shape
    figure = Figure(figsize=(2.3 * count + 1.2, min(4.6 * height / width, 5.5) + 0.6), layout="constrained")
    grid = figure.subplots(2, count, squeeze=False)
    limit = float(np.percentile(np.abs(np.nan_to_num(slices["real"])), 99.5)) or 1.0
    for row, (name, frames) in zip(grid, slices.items(), strict=True):
        for axes, frame in zip(row, frames, strict=True):
            colours = "RdBu_r" if channel == "voxel" else "gray"
            image = axes.imshow(frame.T, origin="lower", cmap=colours, vmin=-limit, vmax=limit)
            axes.set(xticks=[], yticks=[], frame_on=False)
        row[0].set_ylabel(name)
    for axes, title in zip(
        grid[0], ("first frame", "middle frame", "last frame") * (count == 3), strict=False
    ):
        axes.set_title(title)
    figure.colorbar(image, ax=grid, shrink=0.6)
    return figure
