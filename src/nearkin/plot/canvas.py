"""What the figures share: axes, colours, safe text, and saving."""

import io
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from nearkin.metrics.definitions import is_matrix
from nearkin.support.arrays import Array

# Okabe and Ito's colours, and three of Paul Tol's, which stay apart for colour-blind readers. Past
# ten classes they repeat with other markers.
COLOURS = [
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9"),
    *("#D55E00", "#332288", "#999933", "#882255", "#777777"),
]
MARKERS = "os^Dv<>PXp*"
INK = "#222222"

# What a figure may be drawn on: axes, or an empty figure to fill. None asks for a new figure.
Target = Axes | Sequence[Axes] | Array | Figure | None

FORMATS = ("png", "svg", "pdf")
PANEL = (5.6, 4.4)  # Inches.


def colour_of(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def marker_of(number: int) -> str:
    return MARKERS[number % len(MARKERS)]


def as_text(value: object, most: int = 32) -> str:
    """A short, printable label. Dollar signs are escaped, since they would start a formula."""
    text = "".join(c if c.isprintable() else " " for c in str(value))
    text = text if len(text) <= most else f"{text[: most - 9]}\N{HORIZONTAL ELLIPSIS}{text[-8:]}"
    return text.replace("$", r"\$")


def name_of_p(p: Any) -> str:
    if not is_matrix(p):
        return "p = \N{INFINITY}" if p == math.inf else f"p = {p:g}"
    rows = (", ".join(f"{value:.3g}" for value in row) for row in np.asarray(p, float))
    return "W = [[" + "], [".join(rows) + "]]" if len(p) == 2 else "W"


def panels(ax: Any, count: int, size: tuple[float, float] = PANEL, across: int = 3) -> list[Axes]:
    """Returns `count` axes: the given ones, or new ones in the given Figure or a new pyplot one."""
    if ax is not None and not isinstance(ax, Figure):
        axes = list(np.ravel(ax))
        if len(axes) < count:
            raise ValueError(f"There are {count} panels to draw, but ax has only {len(axes)}.")
        return axes[:count]
    if ax is None:
        from matplotlib import pyplot  # It picks a backend, which only a new figure needs.

        ax = pyplot.figure()
    columns = 2 if count == 4 else min(count, across)
    rows = math.ceil(count / columns)
    ax.set_size_inches(size[0] * columns, size[1] * rows)
    ax.set_layout_engine("constrained")
    return [ax.add_subplot(rows, columns, number + 1) for number in range(count)]


def legend_below(ax: Axes, handles: Sequence[Any], labels: Sequence[str], is_own: bool) -> None:
    """Adds a legend: below the axes if we laid the figure out, and otherwise inside them."""
    longest = max(map(len, labels))
    look: dict[str, Any] = {"fontsize": "small", "handletextpad": 0.3, "columnspacing": 1.0}
    if not is_own:
        ax.legend(handles, labels, ncols=math.ceil(len(labels) / 10), **look)
        return
    figure = ax.get_figure(root=True)
    assert figure is not None
    width, height = figure.get_size_inches()
    columns = max(min(len(labels), int(width / (0.45 + 0.068 * longest))), 1)
    figure.set_size_inches(width, height + 0.2 * math.ceil(len(labels) / columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, **look)


def show_text_as_typed(axes: Sequence[Axes], is_own: bool) -> None:
    """Undoes `text.usetex`, under which a label such as 50% or a_b would be run as TeX."""
    for artist in [axes[0].figure] if is_own else axes:
        for text in artist.findobj(Text):
            text.set(usetex=False, parse_math=True)  # `as_text` has escaped the dollar signs.


def is_own(ax: Any) -> bool:
    """Whether this `ax` argument leaves the layout of the whole figure to us."""
    return ax is None or isinstance(ax, Figure)


def render(draw: Callable[[Figure], Any], kind: str, *, for_browser: bool = False) -> bytes:
    """Draws on a figure that pyplot does not know of, and returns the file's content."""
    figure, stream = Figure(), io.BytesIO()
    # A browser has fonts for any script.
    settings: Any = {"svg.fonttype": "none" if for_browser else "path", "svg.hashsalt": "nearkin"}
    # A matplotlibrc can ask for LaTeX or for images in other files, so only its fonts are kept.
    settings |= {
        name: one
        for name, one in mpl.rcParams.find_all(r"^font\.").items()
        if isinstance(one, list)
    }
    with style.context(["default", settings]), warnings.catch_warnings():
        if for_browser:
            warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(figure)
        figure.savefig(
            stream,
            format=kind,
            dpi=140,
            bbox_inches="tight",
            metadata={"Date": None} if kind == "svg" else {},
        )
    return stream.getvalue()
