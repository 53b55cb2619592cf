"""Real frames beside what an autoencoder made of them."""

import numpy as np
from matplotlib.figure import Figure

from boldkit.report.page import Picture, Section, figure_style


def reconstruction_section(slices: dict[str, np.ndarray], channel: str) -> Section:
    caption = (
        f"The middle slice of the {channel} channel, in z-units, after pre-training. "
        "The scan was set apart from pre-training, if there was more than one."
    )
    if channel == "voxel":
        caption += " Most of a single frame is noise, which the network should not reproduce."
    return Section("Reconstruction", pictures=[Picture.of(_slices(slices, channel), caption)])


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
