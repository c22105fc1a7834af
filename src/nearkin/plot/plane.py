"""Two columns of a table, with the rows drawn as points."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.lines import Line2D

from nearkin.metrics import definitions
from nearkin.metrics.transforms import checked_scale, fit_scale, standard_scaling
from nearkin.model.model import Model
from nearkin.plot import canvas
from nearkin.search.index import RunOptions, SearchSettings
from nearkin.selection.leave_one_out import leave_one_out
from nearkin.support import lazy
from nearkin.support.arrays import Array
from nearkin.support.labels import Labels, single_labels
from nearkin.support.sparse import as_dense
from nearkin.support.validation import as_numbers, as_queries
from nearkin.tables.table import listed

# Beyond this many, a sample of the rows is drawn. Votes still come from all of them.
MOST_POINTS = 3000
MOST_IN_LEGEND = 40

# The best two columns are looked for among this many, on this many rows.
SHORTLIST, TRIAL_ROWS = 8, 2000


class Plane(NamedTuple):
    table: Array  # With all its columns.
    pair: list[int]
    names: list[str]  # Of all the columns.
    labels: Labels

    @property
    def points(self) -> Array:
        return self.table[:, self.pair].astype(np.float64)

    @property
    def refit_note(self) -> str:
        return f"refit on these 2 of {len(self.names)} columns" * (len(self.names) > 2)


def make_plane(X: Any, y: Any, columns: Any, feature_names: Sequence[str] | None) -> Plane:
    X, y = lazy.in_memory(X, y)
    table = as_dense(as_queries(as_numbers(X, "X")))
    count = table.shape[1]
    given = getattr(X, "columns", None) if feature_names is None else feature_names
    names = [f"column {j}" for j in range(count)] if given is None else [*map(str, given)]
    if count < 2 or len(names) != count:
        raise ValueError(f"A plot needs 2 columns or more, each with a name, but X has {count}.")
    labels = single_labels(y, len(table))
    if columns is None:
        return Plane(table, best_pair(table, labels.codes), names, labels)
    wanted = [names.index(one) if one in names else one for one in columns]
    if len(set(wanted)) != 2 or len(wanted) != 2 or any(one not in range(count) for one in wanted):
        raise ValueError(f"columns must be two names or positions among {listed(names, 20)}.")
    return Plane(table, [int(one) for one in wanted], names, labels)


def best_pair(table: Array, codes: Array) -> list[int]:
    """The two columns that classify best by themselves, by leave-one-out."""
    if table.shape[1] == 2 or len(table) < 3:
        return [0, 1]
    rows = np.random.default_rng(0).permutation(len(table))[:TRIAL_ROWS]
    sample, codes = as_dense(standard_scaling(table[rows]).apply(table[rows])), codes[rows]
    sizes = np.bincount(codes).clip(1)
    between = np.array([(np.bincount(codes, column) ** 2 / sizes).sum() for column in sample.T])
    shortlist = sorted(np.argsort(-between, kind="stable")[:SHORTLIST].tolist())
    k = min(10, max(len(rows) // 5, 1))
    pairs = [list(pair) for pair in itertools.combinations(shortlist, 2)]
    return max(pairs, key=lambda pair: leave_one_out(sample[:, pair], codes, k).accuracy)


def fit_plane(plane: Plane, p: Any, scale: str | None, class_weight: Any = None) -> Model:
    """A classifier of the two columns alone. It has no vote settings yet."""
    if definitions.is_matrix(p) and np.shape(p) != (2, 2):
        raise ValueError("For a plot of two columns W must be 2 x 2. Pass a model to see a slice.")
    points = np.ascontiguousarray(plane.points)
    transform = fit_scale(checked_scale(scale), points)
    return Model.of_checked(
        points, plane.labels, transform, SearchSettings(p), RunOptions(), class_weight
    )


def _sample(codes: Array) -> Array:
    """At random, but so that every class keeps some of its rows."""
    if len(codes) <= MOST_POINTS:
        return np.arange(len(codes))
    sizes = np.bincount(codes)
    chances = np.maximum(
        MOST_POINTS / len(codes), min(30, MOST_POINTS / len(sizes)) / sizes.clip(1)
    )
    return np.flatnonzero(np.random.default_rng(0).random(len(codes)) < chances[codes])


def _shown_rows(plane: Plane) -> tuple[Array, str]:
    """Where rows pile up, whichever class was drawn last would seem to own the spot."""
    codes, total = plane.labels.codes, len(plane.table)
    spots = np.unique(plane.points[:, 0] + 1j * plane.points[:, 1], return_inverse=True)[1]
    if 2 * (spots.max() + 1) > total or spots.max() >= MOST_POINTS:
        rows = _sample(codes)
        return rows, f"{len(rows):,} of {total:,} rows shown" * (len(rows) < total)
    pairs = spots * len(plane.labels.classes) + codes
    _, rows, counts = np.unique(pairs, return_index=True, return_counts=True)
    rows = rows[np.argsort(-counts, kind="stable")]
    return rows[np.unique(spots[rows], return_index=True)[1]], "a point shows its commonest class"


def draw_points(ax: Axes, plane: Plane, alpha: float = 0.9) -> tuple[list[PathCollection], str]:
    """Returns the points, and a note if they are only some of the rows."""
    rows, note = _shown_rows(plane)
    points, codes = plane.points[rows], plane.labels.codes[rows]
    size = float(np.clip(5000 / len(rows), 5, 26))
    styles = codes % (len(canvas.COLOURS) * len(canvas.MARKERS))
    drawn = []
    for style in sorted(np.unique(styles), key=lambda one: -np.count_nonzero(styles == one)):
        look: dict[str, Any] = {
            "color": canvas.colour_of(style),
            "marker": canvas.marker_of(style),
            "alpha": alpha,
        }
        edge: dict[str, Any] = {"edgecolors": "white", "linewidths": size / 50}
        x, y = points[styles == style].T
        drawn.append(ax.scatter(x, y, size, **look, **edge, zorder=3, rasterized=len(rows) > 500))
    ax.set_xlabel(canvas.as_text(plane.names[plane.pair[0]], 48))
    ax.set_ylabel(canvas.as_text(plane.names[plane.pair[1]], 40))
    return drawn, note


def class_legend(ax: Axes, classes: Array, is_own: bool) -> None:
    shown = range(min(len(classes), MOST_IN_LEGEND))
    handles = [
        Line2D([], [], ls="", color=canvas.colour_of(j), marker=canvas.marker_of(j)) for j in shown
    ]
    labels = [canvas.as_text(classes[j], 24) for j in shown]
    if more := len(classes) - len(shown):
        handles, labels = [*handles, Line2D([], [], ls="")], [*labels, f"+{more:,}"]
    canvas.legend_below(ax, handles, labels, is_own)


def set_title(ax: Axes, setting: Sequence[str], notes: Sequence[str], last: str) -> None:
    remarks = [part for note in notes for part in note.split("; ") if part]
    is_short = len("; ".join(remarks)) < 75 * ax.get_position().width
    lines = [", ".join(filter(None, setting)), ("; " if is_short else "\n").join(remarks), last]
    ax.set_title("\n".join(filter(None, lines)), fontsize="medium")


def name_of_weights(weights: Any) -> str:
    name = weights or "uniform"
    return f"{getattr(name, '__name__', 'custom') if callable(name) else name} weights"


def name_of_setting(k: int, weights: Any, p: Any, scale: str | None) -> list[str]:
    return [f"k = {k}", name_of_weights(weights), canvas.name_of_p(p), "scaled" * bool(scale)]
