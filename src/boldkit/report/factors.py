"""The sections of a factor model's report."""

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boldkit.core.summary import FactorSummary
from boldkit.report.page import COLOURS, Picture, Section, figure_style

_MAX_PANELS = 9
_MNI_BOX = np.array([[-80, -115, -75], [80, 80, 90]])


@figure_style()
def factor_sections(factors: FactorSummary) -> list[Section]:
    preview = factors.preview
    sections = [_factors(factors), *([_slices(preview)] if preview else [])]
    if "initial_states" in preview:
        caption = "Each point is one training sequence's first state, on the two dimensions that show most."
        sections.append(
            Section(
                "Clusters",
                pictures=[_scatter(preview["initial_states"], caption)],
                tables=[factors.cluster_sizes],
            )
        )
        sections.append(_trajectories(preview))
    if "forecast" in preview:
        sections.append(_forecasts(preview["forecast"]))
    if "participants" in preview:
        people = _scatter(preview["participants"], "Each point is one participant's embedding.")
        table = factors.stimulus_embeddings
        stimuli = [_stimuli(table)] if table is not None and len(table) > 1 else []
        sections.append(Section("Embeddings", pictures=[people, *stimuli]))
    return sections


def _factors(factors: FactorSummary) -> Section:
    from nilearn.plotting import plot_markers

    if factors.loadings is not None:
        return _loadings(factors.loadings)
    centres, widths, voxels = factors.centres, factors.widths, np.asarray(factors.coordinates)
    figure = Figure(figsize=(9, 3.2))
    inside = ((voxels >= _MNI_BOX[0]) & (voxels <= _MNI_BOX[1])).all(axis=1).mean()
    if inside > 0.95 and np.ptp(voxels, axis=0).min() > 60:
        caption = "Factor centres on a glass brain, which assumes MNI space. Size and colour show the width."
        # One factor for the global signal would otherwise shrink all others to dots.
        widest = min(widths.max(), 2 * np.median(widths))
        caption += f" They stop at {widest:.0f} mm." * int(widest < widths.max())
        plot_markers(
            widths,
            centres,
            node_size=250 * (widths / widest).clip(max=1) ** 2 + 5,
            node_cmap="viridis",
            node_vmin=0,
            node_vmax=widest,
            alpha=0.7,
            axes=figure.add_subplot(),
        )
    else:
        caption = "Factors at half their height, over a mask that is not a whole brain in MNI space."
        _projections(figure, voxels, centres, widths)
    text = (
        f"{len(widths)} factors on {len(voxels):,} locations, with a full width at half maximum of "
        f"{widths.min():.3g} to {widths.max():.3g} mm (median {np.median(widths):.3g}). "
        "factors.tsv lists them. "
        f"The noise is {factors.noise:.2g} of a scaled scan's standard deviation."
    )
    return Section("Factors", [text], [Picture.of(figure, caption)])


def _loadings(loadings: np.ndarray) -> Section:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="region", ylabel="factor")
    figure.colorbar(axes.imshow(loadings, "RdBu_r", vmin=-1, vmax=1, aspect="auto"), label="loading")
    text = f"{len(loadings)} factors with free loadings. For round ones, give --atlas or --mesh."
    return Section("Factors", [text], [Picture.of(figure, "Each factor's loading on each region.")])


def _projections(figure: Figure, voxels: np.ndarray, centres: np.ndarray, widths: np.ndarray) -> None:
    extent = np.ptp(voxels, axis=0)
    planes = [plane for plane in ([1, 2], [0, 2], [0, 1]) if extent[plane].min() > 0.05 * extent.max()] or [
        [0, 1]
    ]
    for place, plane in enumerate(planes, start=1):
        labels = {"xlabel": f"{'xyz'[plane[0]]} (mm)", "ylabel": f"{'xyz'[plane[1]]} (mm)"}
        axes = figure.add_subplot(1, len(planes), place, aspect="equal", **labels)
        axes.plot(*np.unique(voxels[:, plane].round(), axis=0).T, "s", markersize=3.5, color="0.88", zorder=0)
        for centre, width in zip(centres[:, plane], widths, strict=True):
            axes.add_artist(mpl.patches.Circle(centre, width / 2, color=COLOURS[0], alpha=0.25))
        axes.plot(*centres[:, plane].T, ".", color=COLOURS[0])
    figure.set_layout_engine("constrained")


def _slices(preview: dict[str, Any]) -> Section:
    if preview["frames"] is None:
        return _carpets(preview)
    n_frames, rows, columns = preview["real"].shape
    height = np.clip(2.1 * preview["aspect"] * rows / columns, 1, 3)
    figure = Figure(figsize=(2.1 * n_frames + 1, 2 * height + 0.4), layout="constrained")
    grid = figure.subplots(2, n_frames, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    limit = np.nanpercentile(np.abs(preview["real"]), 99.5) or 1.0
    colours = mpl.colormaps["RdBu_r"].with_extremes(bad="0.8")
    for row, name in zip(grid, ("real", "reconstructed"), strict=True):
        row[0].set_ylabel(name)
        for axes, values in zip(row, preview[name], strict=True):
            image = axes.imshow(
                values, colours, vmin=-limit, vmax=limit, origin="lower", aspect=preview["aspect"]
            )
            axes.spines[:].set_visible(False)
    for axes, frame in zip(grid[0], preview["frames"], strict=True):
        axes.set_title(f"frame {frame}")
    figure.colorbar(image, ax=grid, shrink=0.7, label="scaled signal")
    caption = "The slice with most signal, at a few frames of the first training scan."
    return Section("Reconstruction", pictures=[Picture.of(figure, caption)])


def _carpets(preview: dict[str, Any]) -> Section:
    figure = Figure(figsize=(9, 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2, sharey=True), ("real", "reconstructed"), strict=True):
        axes.imshow(preview[name][0], "RdBu_r", vmin=-3, vmax=3, aspect="auto")
        axes.set(title=name, xlabel="frame", ylabel="location")
    return Section(
        "Reconstruction", pictures=[Picture.of(figure, "The first frames of the first training scan.")]
    )


def _plane(points: np.ndarray) -> np.ndarray:
    return np.pad(points[:, :2], ((0, 0), (0, max(0, 2 - points.shape[1]))))


def _scatter(labelled: dict[str, Any], caption: str) -> Picture:
    points = _plane(labelled["points"])
    panels = list(labelled["colours"].items())[:_MAX_PANELS] or [("", np.full(len(points), ""))]
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(3.3 * columns + 0.4, 3 * rows), layout="constrained")
    for place, (name, labels) in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, place, title=f"by {name}"[:40] if name else "")
        levels = np.unique(labels)
        marks = []
        for index, level in enumerate(levels):
            shape = "o^s"[index // len(COLOURS) % 3]
            marks += axes.plot(*points[labels == level].T, shape, markersize=4, alpha=0.7)
        if name:
            axes.legend(
                marks, [level[:20] for level in levels], fontsize=7, loc="upper left", bbox_to_anchor=(1, 1)
            )
    return Picture.of(figure, caption)


def _stimuli(embeddings: pd.DataFrame) -> Picture:
    figure = Figure(figsize=(4, 3.2), layout="constrained")
    axes, points = figure.add_subplot(), _plane(embeddings.iloc[:, 1:].to_numpy())
    axes.plot(*points.T, "o", markersize=4)
    for name, point in zip(embeddings["stimulus"][:40], points, strict=False):
        axes.annotate(name[:20], point, xytext=(3, 3), textcoords="offset points", fontsize=7)
    return Picture.of(figure, "The stimuli's embeddings.")


def _trajectories(preview: dict[str, Any]) -> Section:
    states = preview["states"]
    figure = Figure(figsize=(9.5, 3), layout="constrained")
    over_time, plane = figure.subplots(1, 2, width_ratios=[2.2, 1])
    over_time.plot(states, linewidth=1, label=[f"state {axis}" for axis in range(states.shape[1])])
    over_time.set(xlabel="frame")
    over_time.legend(fontsize=7, ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    for sequence in np.split(_plane(states), preview["starts"][1:]):
        plane.plot(*sequence.T, color=COLOURS[0], linewidth=0.8, alpha=0.6)
        plane.plot(*sequence[0], "o", color=COLOURS[1], markersize=4)
    plane.set(xlabel="state 0", ylabel="state 1")
    caption = "The leading states through the first training scan. Dots mark where sequences begin."
    return Section("Trajectories", pictures=[Picture.of(figure, caption)])


def _forecasts(series: dict[str, np.ndarray]) -> Section:
    n_frames, n_voxels = series["truth"].shape
    figure = Figure(figsize=(9.5, 1.5 * n_voxels + 0.7), layout="constrained")
    column, frames = figure.subplots(n_voxels, sharex=True, squeeze=False)[:, 0], np.arange(1, n_frames + 1)
    for voxel, axes in enumerate(column):
        axes.plot(frames, series["truth"][:, voxel], color="0.2", linewidth=1.4, label="truth")
        for name in filter(series.__contains__, ("dmfa", "dmfa-linear", "running-mean")):
            width = 1.2 if name == "dmfa" else 0.6
            axes.plot(frames, series[name][:, voxel], linewidth=width, label=name)
        axes.set_ylabel(f"factor {voxel}")
    column[-1].set_xlabel("frame")
    _legend_above(column[0])
    caption = (
        "One-step forecasts of the voxels at three factors' centres, in the scan's own units. "
        "This is a training scan: for a test, run boldkit forecast on others."
    )
    return Section("Forecasts", pictures=[Picture.of(figure, caption)])


def _legend_above(axes: Axes) -> None:
    axes.legend(fontsize=8, ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
