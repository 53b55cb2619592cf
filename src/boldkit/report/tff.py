"""The sections of a TFF bundle's report."""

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
    if hasattr(model, "anatomy_") and model.settings_["anatomy"] in ("linear", "both"):
        sections.append(Section("Anatomy", [_anatomy_sentence(model.anatomy_ is not None)]))
    return sections


def _anatomy_sentence(used: bool) -> str:
    if used:
        return (
            "The mean image predicted the target in cross-validation on the training people, so a linear "
            "model of it is part of every prediction. The network adds what that model leaves unexplained."
        )
    return "Predictions use no linear model of the mean image, as the training data gave no evidence for one."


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
