"""Signed maps and the strongest edges, drawn on the brain."""

import warnings
from functools import cache
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from boldkit.explaining.views import surface_views
from boldkit.geometry import Atlas, Attribution
from boldkit.geometry.surface import Surface
from boldkit.report.page import Picture, figure_style
from boldkit.study import Grid

MOST_CLASSES = 8
_EDGES_SHOWN = 20
_FAINTEST = 0.25  # of the largest value
_TEMPLATE = " The background is the ICBM 152 template (Fonov et al., 2011), which the map's extent fits."


def brain_pictures(name: str, found: Attribution, positive: str | None = None) -> list[Picture]:
    """Of two classes only one is drawn, since the other's map is its negative."""
    shown = list(found.signed)[:MOST_CLASSES]
    shown = [positive if positive in shown else shown[1]] if len(shown) == 2 else shown
    pictures = []
    if shown and found.image is not None:
        maps = {f"{name}: {label}": found.signed[label].image for label in shown}
        some = f" These are the first {MOST_CLASSES} classes." if len(found.signed) > MOST_CLASSES else ""
        caption = "Red is higher, and blue lower, as the model leans towards that class or a higher value."
        pictures += signed_maps(maps, caption + some)
    if (
        found.edges is not None
        and found.regions is not None
        and "x" in found.regions
        and fits_template(found.image)
    ):
        edges = found.signed[shown[0]].edges if len(shown) == 1 else None
        meaning = f" Red edges are stronger, and blue weaker, with “{shown[0]}”." if edges is not None else ""
        drawn = {name: found.edges if edges is None else edges}
        pictures.append(connectomes(drawn, found.regions, f"The {_EDGES_SHOWN} strongest edges.{meaning}"))
    return pictures


@figure_style()
def signed_maps(maps: dict[str, Any], caption: str) -> list[Picture]:
    """A row of slices for each titled image, through its peak. Faint values are left out."""
    from nilearn.plotting import plot_stat_map

    if not isinstance(next(iter(maps.values())), nib.Nifti1Image):
        return _on_surface(maps, caption)
    maps = {title: image for title, image in maps.items() if np.any(image.dataobj)}
    if not maps:
        return []
    figure = Figure(figsize=(7.4, 2.1 * len(maps)))
    rows = figure.subplots(len(maps), squeeze=False, gridspec_kw={"hspace": 0.25})[:, 0]
    is_known = all(map(fits_template, maps.values()))
    for axes, (title, image) in zip(rows, maps.items(), strict=True):
        values = np.asarray(image.dataobj)
        values = values / np.abs(values).max()
        peak = nib.affines.apply_affine(image.affine, np.unravel_index(np.abs(values).argmax(), values.shape))
        flat = [nib.io_orientation(image.affine)[axis, 0] for axis in range(3) if values.shape[axis] == 1]
        outline = nib.Nifti1Image(np.where(values != 0, 0.8, 0).astype("f"), image.affine)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # nilearn remarks on masks that are empty or uniform
            plot_stat_map(
                nib.Nifti1Image(values.astype("f"), image.affine),
                _template() if is_known else outline,
                cut_coords=[peak[int(flat[0])]] if flat else peak,
                display_mode="xyz"[int(flat[0])] if flat else "ortho",
                axes=axes,
                threshold=_FAINTEST,
                symmetric_cbar=True,
                draw_cross=False,
                black_bg=False,
                dim=0 if is_known else 1,
                resampling_interpolation="nearest",
            )
        axes.set_title(title, loc="left", weight="bold")
    scale = f" Values are shares of the peak, from {_FAINTEST:g}."
    return [Picture.of(figure, caption + scale + _TEMPLATE * is_known)]


def _on_surface(maps: dict[str, Any], caption: str) -> list[Picture]:
    figure = Figure(figsize=(8.4, 1.7 * len(maps)), layout="constrained")
    for row, (title, image) in zip(figure.subplots(len(maps), 4, squeeze=False), maps.items(), strict=True):
        space = Surface.of_image(image)
        values = space.sampled(image)
        if not (views := surface_views(space, values / (np.abs(values).max() or 1))):
            return []
        for axes, view in zip(row, views, strict=True):
            drawn = axes.imshow(view["rows"], "coolwarm", vmin=-1, vmax=1, origin="lower")
            axes.set_axis_off()
            axes.text(0.5, -0.04, view["title"], transform=axes.transAxes, ha="center", va="top", size=7)
        row[0].set_title(title, loc="left", weight="bold")
    figure.colorbar(drawn, ax=figure.axes, shrink=0.7, label="share of the peak")
    return [Picture.of(figure, caption)]


@figure_style()
def connectomes(tables: dict[str, pd.DataFrame], regions: pd.DataFrame, caption: str) -> Picture:
    """A row for each titled table of `region, other, importance`."""
    from nilearn.plotting import plot_connectome

    places = regions.set_index(regions["region"].astype(str))[["x", "y", "z"]].dropna()
    figure = Figure(figsize=(7.4, 2.5 * len(tables)))
    rows = figure.subplots(len(tables), squeeze=False)[:, 0]
    for axes, (title, edges) in zip(rows, tables.items(), strict=True):
        edges = edges.astype({"region": str, "other": str})
        edges = edges[edges["region"].isin(places.index) & edges["other"].isin(places.index)]
        edges = edges.sort_values("importance", key=abs, ascending=False)[:_EDGES_SHOWN]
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
    return Picture.of(figure, caption)


def fits_template(image: Any) -> bool:
    """Whether a map fills most of the template's brain in each direction, and little outside it."""
    if not isinstance(image, nib.Nifti1Image):
        return image is not None and Surface.of_image(image).grid.mesh is not None
    places = Grid.of(image.shape, image.affine).coordinates(np.flatnonzero(image.dataobj))
    if not len(places):
        return False
    return bool(_brain().at(places).mean() > 0.85 and (np.ptp(places, axis=0) > (100, 130, 90)).all())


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
