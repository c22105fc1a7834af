"""Decision regions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from nearkin.model.model import Model
from nearkin.plot import canvas
from nearkin.plot import plane as planes
from nearkin.plot.canvas import Target
from nearkin.plot.plane import Plane
from nearkin.search.index import RunOptions
from nearkin.selection.candidates import listed_p, listed_values
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.frames import Columns, Tabular
from nearkin.support.labels import encode_labels
from nearkin.support.types import ClassWeight, OneOrMany, PowerOrForm
from nearkin.support.validation import checked_count
from nearkin.voting.rules import checked_vote_settings
from nearkin.voting.weights import WeightsLike

MOST_CELLS = 16_000_000
MOST_PANELS = 24

# The mesh is classified in parts of about this many numbers.
PART_CELLS = 2**22

# With more classes than this, colours repeat, so regions get their names written on them.
MOST_UNNAMED = len(canvas.COLOURS)

# (points, whether shares are wanted) -> (class numbers, the winners' shares or None)
Classifier = Callable[[Array, bool], tuple[Array, Array | None]]


@dataclass(frozen=True, eq=False, repr=False)
class Regions(Tabular):
    """One panel. `predictions[i, j]` is the class at (xs[j], ys[i]).

    `to_frame()` has each class's share of the panel.
    """

    figure: Figure | SubFigure
    ax: Axes
    columns: list[int]
    xs: Array
    ys: Array
    predictions: Array
    image: AxesImage
    boundary: Line2D
    points: list[PathCollection]

    def _summary(self) -> str:
        cells = f"{len(self.xs):,} x {len(self.ys):,} cells"
        return f"columns {self.columns[0]} and {self.columns[1]}, {cells}"

    def _columns(self, count: int) -> Columns:
        classes, codes = encode_labels(self.predictions.ravel())
        return {"class": classes, "share": np.bincount(codes) / len(codes)}


class FittedClassifier(Protocol):
    """Any that follows scikit-learn's conventions, or a pipeline that ends in one."""

    def predict(self, X: Any, /) -> Array: ...


class _Panel(NamedTuple):
    classifier: Classifier
    setting: list[str]
    note: str


def decision_regions(
    X: ArrayLike,
    y: ArrayLike,
    model: FittedClassifier | None = None,
    *,
    columns: Sequence[str | int] | None = None,
    n_neighbors: OneOrMany[int] = 5,
    weights: WeightsLike = "uniform",
    p: OneOrMany[PowerOrForm] = 2,
    scale: str | None = None,
    class_weight: ClassWeight = None,
    shade: bool = False,
    step: float | None = None,
    resolution: int = 500,
    margin: float | None = None,
    feature_names: Sequence[str] | None = None,
    note: str = "",
    ax: Target = None,
) -> Regions | list[Regions]:
    """Shades the plane by the class that would be predicted there, under the training rows.

    Parameters
    ----------
    X, y : the training rows, as numbers, and their labels
    model : fitted classifier, optional
        Draws its predictions: a slice, with the other columns at their medians. Without a model, a
        classifier is fitted on the two columns alone.
    columns : two names or positions, optional
        By default, the two that classify best.
    n_neighbors, weights, p, scale, class_weight
        Of that classifier. A sequence for `n_neighbors` or `p` makes a panel for each value.
    shade : bool, default=False
        Paler where the winner has less of the vote.
    step, resolution
        The mesh's spacing, in the columns' units; or else its number of cells each way.
    margin : float, optional
        Around the rows, in the columns' units. By default 6% of their range.
    feature_names : sequence of str, optional
        A data frame has its own.
    note : str, optional
        Added to the title.
    ax : Axes, or one for each panel, optional

    Returns
    -------
    A `Regions`, or a list of them if there are several panels.
    """
    plane = planes.make_plane(X, y, columns, feature_names)
    xs, ys = _mesh(plane.points, step, checked_count(resolution, "resolution"), margin)
    if model is None:
        ks, ps = listed_values(n_neighbors, "n_neighbors"), listed_p(p)
        if len(ks) * len(ps) > MOST_PANELS:
            raise ValueError(f"That makes {len(ks) * len(ps)} panels; the limit is {MOST_PANELS}.")
        wanted = [
            panel for one in ps for panel in _refits(plane, ks, weights, one, scale, class_weight)
        ]
    else:
        wanted = [_slice(plane, model, X)]
    if note:
        wanted = [one._replace(note="; ".join(filter(None, [one.note, note]))) for one in wanted]
    width = max(len(plane.labels.classes), plane.table.shape[1])
    votes = [_vote_on_mesh(panel.classifier, xs, ys, shade, width) for panel in wanted]
    axes = canvas.panels(ax, len(wanted), canvas.PANEL if len(wanted) == 1 else (4.2, 3.6))
    drawn = [_draw(*parts, plane, xs, ys) for parts in zip(axes, wanted, votes, strict=True)]
    planes.class_legend(axes[0], plane.labels.classes, canvas.is_own(ax))
    canvas.show_text_as_typed(axes, canvas.is_own(ax))
    return drawn[0] if len(drawn) == 1 else drawn


def _mesh(points: Array, step: float | None, resolution: int, margin: float | None) -> list[Array]:
    if (step is not None and not 0 < step < np.inf) or (
        margin is not None and not 0 <= margin < np.inf
    ):
        raise ValueError("step must be above 0, and margin 0 or more.")
    low, high = points.min(axis=0), points.max(axis=0)
    room = np.where(high > low, 0.06 * (high - low) if margin is None else margin, margin or 1.0)
    low, high = low - room, high + room
    counts = (
        np.full(2, max(resolution, 2.0))
        if step is None
        else np.ceil((high - low) / step - 1e-9) + 1
    )
    if counts.prod() > MOST_CELLS:
        raise ValueError(
            f"The mesh would have {counts[0]:,.0f} x {counts[1]:,.0f} cells, and the limit is "
            f"{MOST_CELLS:,}. Take a larger step or a lower resolution."
        )
    steps = (high - low) / (counts - 1) if step is None else [step, step]
    return [low[j] + steps[j] * np.arange(max(counts[j], 2)) for j in range(2)]


def _refits(
    plane: Plane, ks: list[Any], weights: Any, p: Any, scale: str | None, class_weight: Any
) -> Iterator[_Panel]:
    fitted = planes.fit_plane(plane, p, scale, class_weight)
    for k in ks:
        model = fitted.with_settings(checked_vote_settings(k, weights), RunOptions())
        setting = planes.name_of_setting(k, weights, p, scale)
        yield _Panel(partial(_classify, model), setting, plane.refit_note)


def _classify(model: Model, points: Array, shade: bool) -> tuple[Array, Array | None]:
    winners, *probabilities = model.class_numbers(points, shade)
    return winners, probabilities[0].max(axis=1) if shade else None


def _slice(plane: Plane, model: Any, X: Any) -> _Panel:
    classes, medians = plane.labels.classes, np.median(plane.table, axis=0)
    if not hasattr(model, "classes_") or not np.isin(model.classes_, classes).all():
        raise ValueError("model must be a classifier that has been fitted on these labels.")

    def classifier(points: Array, shade: bool) -> tuple[Array, Array | None]:
        rows: Any = np.tile(medians.astype(np.float64), (len(points), 1))
        rows[:, plane.pair] = points
        if hasattr(model, "feature_names_in_") and hasattr(X, "columns"):
            rows = type(X)(dict(zip(X.columns, rows.T, strict=True)))
        shares = model.predict_proba(rows).max(axis=1) if shade else None
        return np.searchsorted(classes, model.predict(rows)), shares

    last = model.steps[-1][1] if hasattr(model, "steps") else model
    params = getattr(last, "best_params_", None) or last.get_params()
    setting = [type(last).__name__]
    if "n_neighbors" in params:
        setting = [f"k = {params['n_neighbors']}", planes.name_of_weights(params.get("weights"))]
    others = len(plane.names) - 2
    return _Panel(
        classifier, setting, f"slice, with the other {others} at their medians" * bool(others)
    )


def _vote_on_mesh(
    classifier: Classifier, xs: Array, ys: Array, shade: bool, width: int
) -> tuple[Array, Array | None]:
    winners, shares = np.empty((len(ys), len(xs)), np.int32), np.empty((len(ys) * shade, len(xs)))
    for part in threads.split(len(ys), PART_CELLS // width // len(xs)):
        points = np.stack(np.meshgrid(xs, ys[part]), axis=-1).reshape(-1, 2)
        found, found_shares = classifier(points, shade)
        winners[part] = found.reshape(-1, len(xs))
        if found_shares is not None:
            shares[part] = found_shares.reshape(-1, len(xs))
    return winners, shares if shade else None


def _draw(
    ax: Axes, panel: _Panel, votes: tuple[Array, Array | None], plane: Plane, xs: Array, ys: Array
) -> Regions:
    (winners, shares), classes = votes, plane.labels.classes
    x_edges, y_edges = (
        np.append(one, 2 * one[-1] - one[-2]) - (one[1] - one[0]) / 2 for one in (xs, ys)
    )
    extent = x_edges[0], x_edges[-1], y_edges[0], y_edges[-1]
    pixels = _pixels(winners, shares, len(classes))
    image = ax.imshow(pixels, extent=extent, origin="lower", aspect="auto", interpolation="nearest")
    (boundary,) = ax.plot(*_boundary(winners, x_edges, y_edges), color="#555555", lw=0.5)
    boundary.set_rasterized(np.size(boundary.get_xdata()) > 10_000)
    points, sample_note = planes.draw_points(ax, plane)
    if len(classes) > MOST_UNNAMED:
        _name_regions(ax, winners, classes, xs, ys)
    ax.set(xlim=extent[:2], ylim=extent[2:])
    notes = [panel.note, sample_note]
    planes.set_title(
        ax, panel.setting, notes, "paler where the vote is closer" * (shares is not None)
    )
    return Regions(ax.figure, ax, plane.pair, xs, ys, classes[winners], image, boundary, points)


def _pixels(winners: Array, shares: Array | None, class_count: int) -> Array:
    inks = 255 * (1 - to_rgba_array([canvas.colour_of(j) for j in range(class_count)]))
    inks[:, 3] = 0
    if shares is None:
        return (255 - 0.3 * inks).astype(np.uint8).take(winners, axis=0)
    strength = 0.04 + 0.46 * (shares - 1 / class_count) / (1 - 1 / max(class_count, 2))
    pixels: Array = 255 - strength[..., None].astype(np.float32) * inks.astype(np.float32)[winners]
    return pixels.astype(np.uint8)


def _boundary(winners: Array, x_edges: Array, y_edges: Array) -> tuple[Array, Array]:
    """The edges between cells of different classes, parted by NaN.

    Contours of the class numbers would stack several lines where class 0 touches class 5.
    """
    i, j = np.nonzero(winners[:, 1:] != winners[:, :-1])
    m, n = np.nonzero(winners[1:] != winners[:-1])
    x = [np.r_[x_edges[j + 1], x_edges[n]], np.r_[x_edges[j + 1], x_edges[n + 1]]]
    y = [np.r_[y_edges[i], y_edges[m + 1]], np.r_[y_edges[i + 1], y_edges[m + 1]]]
    breaks = np.full(len(x[0]), np.nan)
    return np.column_stack([*x, breaks]).ravel(), np.column_stack([*y, breaks]).ravel()


def _name_regions(ax: Axes, winners: Array, classes: Array, xs: Array, ys: Array) -> None:
    """Writes each class's name where its region is widest, if no other name is in the way."""
    from scipy.ndimage import distance_transform_edt

    rows, columns = (np.linspace(0, size - 1, 150).astype(int) for size in winners.shape)
    coarse, spots = winners[rows][:, columns], []
    for code in np.argsort(-np.bincount(coarse.ravel()))[: planes.MOST_IN_LEGEND]:
        depths = distance_transform_edt(np.pad(coarse == code, 1))[1:-1, 1:-1]
        spots.append((depths.max(), code, *np.unravel_index(depths.argmax(), depths.shape)))
    taken: list[tuple[Any, Any, float]] = []
    box = {"boxstyle": "round,pad=0.12", "color": "white", "alpha": 0.8}
    for depth, code, row, column in sorted(spots, reverse=True):
        name = canvas.as_text(classes[code], 14)
        reach = 1.5 + 1.2 * len(name)
        is_clear = all(abs(row - r) > 7 or abs(column - c) > reach + other for r, c, other in taken)
        if depth >= 2 and is_clear:
            taken.append((row, column, reach))
            x, y = xs[columns[column]], ys[rows[row]]
            ax.text(
                x,
                y,
                name,
                ha="center",
                va="center",
                fontsize="small",
                bbox=box,
                zorder=4,
                clip_on=True,
            )
