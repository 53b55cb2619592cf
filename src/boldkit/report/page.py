"""The building blocks of every report: sections and figures, rendered as one self-contained HTML page."""

import base64
import io
import re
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


@dataclass(frozen=True)
class Picture:
    source: str
    caption: str
    figure: Figure
    extent: Bbox

    @classmethod
    def of(cls, figure: Figure, caption: str) -> "Picture":
        # A notebook shows a figure that pyplot never saw only if it can draw itself.
        figure._repr_png_ = partial(_png, figure, "tight")  # type: ignore[attr-defined]
        extent = _laid_out(figure)
        with _as_it_lies(figure):
            source = "data:image/png;base64," + base64.b64encode(_png(figure, extent)).decode()
        return cls(source, caption, figure, extent)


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


def write_page(
    path: Path, title: str, lead: Sequence[str], sections: Sequence[Section], figures: str | None = None
) -> None:
    """Write a page that opens with the sentences of `lead`. All text is escaped.

    `figures` is "svg" or "pdf", to also write each picture in that format, to the folder figures beside it.
    """
    if figures:
        _write_figures(path.with_name("figures"), sections, figures)
    write_text(path, _rendered("page.html", title=title, lead=lead, sections=sections, version=__version__))


def _write_figures(folder: Path, sections: Sequence[Section], kind: str) -> None:
    pictures = [(section.title, picture) for section in sections for picture in section.pictures]
    # Text stays text, for a journal's editor, and a file's bytes depend on nothing but its figure.
    with (
        figure_style(),
        mpl.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42, "svg.hashsalt": "boldkit"}),
    ):
        for number, (title, picture) in enumerate(pictures, start=1):
            words = "-".join(re.findall("[a-z0-9]+", title.lower()))[:40]
            name = f"figure-{number:02}-{words}.{kind}"
            with atomic(folder / name) as file, _as_it_lies(picture.figure):
                undated = {"Date" if kind == "svg" else "CreationDate": None}
                picture.figure.savefig(
                    file, format=kind, dpi=300, bbox_inches=picture.extent, metadata=undated
                )


def fragment(lead: Sequence[str], sections: Sequence[Section]) -> str:
    """A page's body, without the styles that would alter a notebook."""
    return _rendered("body.html", lead=lead, sections=sections)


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
