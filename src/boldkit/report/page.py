"""The building blocks of every report: sections and figures, rendered as one self-contained HTML page."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.transforms import Bbox

from boldkit import __version__
from boldkit.files import atomic, write_text

COLOURS = ("#0b6aa2", "#d9730d", "#2a8f5b", "#b5378c", "#6b5bc4", "#8a6a3b", "#2aa5b8", "#c23b3b")
_MARGIN_INCHES = 0.1


@contextmanager
def figure_style() -> Iterator[None]:
    """Decorates whatever draws."""
    style: Any = {
        "text.parse_math": False,  # labels are users' text, in which $ is a character
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.prop_cycle": cycler(color=COLOURS),
        "legend.frameon": False,
    }
    with mpl.rc_context(style):
        yield


@dataclass(frozen=True, eq=False)
class Picture:
    source: str
    caption: str
    figure: Figure
    extent: Bbox
    name: str
    """Of its file, where a report writes its figures."""

    @classmethod
    def of(cls, figure: Figure, caption: str, name: str = "") -> "Picture":
        # A notebook shows a figure that pyplot never saw only if it can draw itself.
        figure._repr_png_ = partial(_png, figure, "tight")  # type: ignore[attr-defined]
        extent = _laid_out(figure)
        with _as_it_lies(figure):
            source = "data:image/png;base64," + base64.b64encode(_png(figure, extent)).decode()
        return cls(source, caption, figure, extent, name)


def _laid_out(figure: Figure) -> Bbox:
    """Its extent in inches. Left to itself, matplotlib lays a figure out anew each time that it is saved."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    figure.draw_without_rendering()
    return figure.get_tightbbox(renderer).padded(_MARGIN_INCHES)


@contextmanager
def _as_it_lies(figure: Figure) -> Iterator[None]:
    engine = figure.get_layout_engine()
    figure.set_layout_engine(None)
    try:
        yield
    finally:
        figure.set_layout_engine(engine)


def _png(figure: Figure, extent: Bbox | str) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130, bbox_inches=extent)
    return image.getvalue()


@dataclass(frozen=True)
class Section:
    title: str
    paragraphs: Sequence[str] = ()
    pictures: Sequence[Picture] = ()
    tables: Sequence[pd.DataFrame] = ()
    is_urgent: bool = False
    """Whether it never folds away."""


def write_page(
    path: Path,
    title: str,
    lead: Sequence[str],
    sections: Sequence[Section],
    figures: str | None = None,
    opening: Sequence[Picture] = (),
) -> None:
    """Write a page that opens with the sentences of `lead`. All text is escaped.

    `figures` is "svg" or "pdf", to also write each picture in that format, to the folder figures beside it.
    Where there are `opening` pictures, they follow the lead, and the sections fold away.
    """
    if figures:
        pictures = [*opening, *(picture for section in sections for picture in section.pictures)]
        _write_figures(path.with_name("figures"), pictures, figures)
    parts = {"title": title, "lead": lead, "opening": opening, "sections": sections}
    write_text(path, _rendered("page.html", version=__version__, **parts))


def _write_figures(folder: Path, pictures: Sequence[Picture], kind: str) -> None:
    # Text stays text, for a journal's editor, and a file's bytes depend on nothing but its figure.
    with (
        figure_style(),
        mpl.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42, "svg.hashsalt": "boldkit"}),
    ):
        for picture in pictures:
            with atomic(folder / f"{picture.name}.{kind}") as file, _as_it_lies(picture.figure):
                undated = {"Date" if kind == "svg" else "CreationDate": None}
                picture.figure.savefig(
                    file, format=kind, dpi=300, bbox_inches=picture.extent, metadata=undated
                )


def fragment(lead: Sequence[str], sections: Sequence[Section]) -> str:
    """A page's body, without the styles that would alter a notebook."""
    return _rendered("body.html", lead=lead, opening=(), sections=sections)


def _rendered(template: str, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("boldkit.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["cell"] = _cell
    return templates.get_template(template).render(**values)


def _cell(value: Any) -> str:
    if value is None or value != value:
        return "n/a"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
