"""Maps and edges, drawn on the brain by nilearn."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from boldkit.geometry import Atlas
from boldkit.geometry.surface import Surface
from boldkit.readers.headers import claims_mni
from boldkit.report.page import Picture, figure_style
from boldkit.report.surface_views import surface_views
from boldkit.study import Grid

EDGES_SHOWN = 20
_SLICES = 6
_FAINTEST = 0.25  # of the largest value
_TEMPLATE = " The background is the ICBM 152 template (Fonov et al., 2011)."


@dataclass(frozen=True)
class Slices:
    """Where all volumes of one page are cut, so that they can be compared."""

    axis: str = "z"
    places: tuple[float, ...] = ()
    background: Any = None
    is_template: bool = False

    @classmethod
    def through(cls, images: Iterable[Any], extent: Any) -> "Slices":
        """The maps' peaks, the first one's before all. `extent` is a map that is 0 only outside the brain."""
        if not isinstance(extent, nib.Nifti1Image) or not np.any(extent.dataobj):
            return cls()
        grid, is_template = Grid.of(extent.shape, extent.affine), fits_template(extent)
        flat = [axis for axis in range(3) if extent.shape[axis] == 1]
        axis = int(nib.io_orientation(extent.affine)[flat[0], 0]) if flat else 2
        heights = np.unique(grid.coordinates(np.flatnonzero(extent.dataobj))[:, axis].round(1))
        wanted = []
        for image in images:
            peak = np.abs(image.dataobj).argmax(keepdims=True).ravel()
            wanted.append(Grid.of(image.shape, image.affine).coordinates(peak)[0, axis])
        places, gap = list[float](), np.ptp(heights) / (2 * _SLICES)
        for height in [
            *wanted,
            *np.quantile(heights, [0.5, 0.3, 0.7, 0.15, 0.85, 0.4, 0.6], method="nearest"),
        ]:
            if len(places) < _SLICES and all(abs(height - other) > gap for other in places):
                places.append(float(height))
        outline = nib.Nifti1Image(
            np.where(np.asarray(extent.dataobj) != 0, 0.8, 0).astype("f"), extent.affine
        )
        return cls("xyz"[axis], tuple(sorted(places)), _template() if is_template else outline, is_template)


@figure_style()
def map_pictures(
    maps: Mapping[str, Any], slices: Slices, name: str, caption: str, is_thresholded: bool = False
) -> list[Picture]:
    """A row for each titled image. Unless they are thresholded, they show shares of their peaks."""
    from nilearn.plotting import plot_stat_map

    if not isinstance(next(iter(maps.values())), nib.Nifti1Image):
        return _on_surface(maps, name, caption, is_thresholded)
    if not (maps := {title: image for title, image in maps.items() if np.any(image.dataobj)}):
        return []
    figure = Figure(figsize=(min(1.5 * len(slices.places) + 1.5, 9), 1.9 * len(maps)))
    rows = figure.subplots(len(maps), squeeze=False, gridspec_kw={"hspace": 0.25})[:, 0]
    for axes, (title, image) in zip(rows, maps.items(), strict=True):
        values = np.asarray(image.dataobj, dtype="f")
        values = values if is_thresholded else values / np.abs(values).max()
        is_signed = bool(values.min() < 0)
        with warnings.catch_warnings(action="ignore"):  # nilearn remarks on masks that are empty or uniform
            plot_stat_map(
                nib.Nifti1Image(values, image.affine),
                slices.background,
                cut_coords=list(slices.places),
                display_mode=slices.axis,
                axes=axes,
                threshold=np.abs(values[values != 0]).min() / 2 if is_thresholded else _FAINTEST,
                cmap="RdBu_r" if is_signed else "YlOrRd",
                symmetric_cbar=is_signed,
                black_bg=False,
                dim=0 if slices.is_template else 1,
                resampling_interpolation="nearest" if is_thresholded else "continuous",
            )
        axes.set_title(title, loc="left", weight="bold")
    scale = "" if is_thresholded else f" Values are shares of the peak, from {_FAINTEST:g}."
    return [Picture.of(figure, caption + scale + _TEMPLATE * slices.is_template, name)]


def _on_surface(maps: Mapping[str, Any], name: str, caption: str, is_thresholded: bool) -> list[Picture]:
    figure = Figure(figsize=(8.4, 1.7 * len(maps)), layout="constrained")
    for row, (title, image) in zip(figure.subplots(len(maps), 4, squeeze=False), maps.items(), strict=True):
        space = Surface.of_image(image)
        peak = np.abs(values := space.sampled(image)).max() or 1
        if not (views := surface_views(space, values if is_thresholded else values / peak)):
            return []
        limit = peak if is_thresholded else 1
        for axes, (side, view) in zip(row, views.items(), strict=True):
            drawn = axes.imshow(view, "coolwarm", vmin=-limit, vmax=limit, origin="lower")
            axes.set_axis_off()
            axes.text(0.5, -0.04, side, transform=axes.transAxes, ha="center", va="top", size=7)
        row[0].set_title(title, loc="left", weight="bold")
    figure.colorbar(drawn, ax=figure.axes, shrink=0.7, label="" if is_thresholded else "share of the peak")
    return [Picture.of(figure, caption, name)]


@figure_style()
def connectomes(tables: dict[str, pd.DataFrame], regions: pd.DataFrame, name: str, caption: str) -> Picture:
    """A row for each titled table of `region, other, importance`."""
    from nilearn.plotting import plot_connectome

    places = regions.set_index(regions["region"].astype(str))[["x", "y", "z"]].dropna()
    figure = Figure(figsize=(7.4, 2.5 * len(tables)))
    rows = figure.subplots(len(tables), squeeze=False)[:, 0]
    for axes, (title, edges) in zip(rows, tables.items(), strict=True):
        edges = edges.astype({"region": str, "other": str})
        edges = edges[edges["region"].isin(places.index) & edges["other"].isin(places.index)]
        edges = edges.sort_values("importance", key=abs, ascending=False)[:EDGES_SHOWN]
        ends, names = pd.factorize(np.concatenate([edges["region"], edges["other"]]))
        matrix = np.zeros((len(names), len(names)))
        matrix[*ends.reshape(2, -1)] = edges["importance"] / (edges["importance"].abs().max() or 1)
        if matrix.any():
            style = {
                "node_color": "#55616f",
                "node_size": 12,
                "edge_vmin": -1,
                "edge_vmax": 1,
                "colorbar": False,
            }
            plot_connectome(matrix + matrix.T, places.loc[names].to_numpy(), axes=axes, **style)
        axes.set_title(title, loc="left", weight="bold")
    return Picture.of(figure, caption, name)


def fits_template(image: Any) -> bool:
    """Whether a map lies in the template's brain, and either fills it or has a header that says MNI."""
    if not isinstance(image, nib.Nifti1Image):
        return image is not None and Surface.of_image(image).grid.mesh is not None
    places = Grid.of(image.shape, image.affine).coordinates(np.flatnonzero(image.dataobj))
    if not len(places):
        return False
    fills = (np.ptp(places, axis=0) > (100, 130, 90)).all()
    return bool((fills or claims_mni(image)) and _brain().at(places).mean() > 0.85)


@cache
def _template() -> Any:
    from nilearn.datasets import load_mni152_template

    image = load_mni152_template()
    return image.slicer[::2, ::2, ::2]


@cache
def _brain() -> Atlas:
    from scipy.ndimage import binary_dilation

    inside = binary_dilation(_template().get_fdata() > 0.2, iterations=2)
    return Atlas(Grid.of(inside.shape, _template().affine), inside.astype(np.int32))
