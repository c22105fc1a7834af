"""One query and the rows that vote on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy
from numpy.typing import ArrayLike

from nearkin.metrics.transforms import QUANTILE_SCALES, Scaling
from nearkin.plot import balls, canvas
from nearkin.plot import plane as planes
from nearkin.plot.canvas import Target
from nearkin.search.index import RunOptions
from nearkin.support.arrays import Array
from nearkin.support.frames import Columns, Tabular
from nearkin.support.types import PowerOrForm
from nearkin.support.validation import as_numbers, require_finite
from nearkin.voting.explain import Explanation
from nearkin.voting.rules import checked_vote_settings
from nearkin.voting.weights import WeightsLike

# In points: how far apart the markers are drawn of classes that have voters on one spot.
SPACING = 13


@dataclass(frozen=True, eq=False, repr=False)
class Neighbors(Tabular):
    """What `neighbors` has drawn. `to_frame()` lists the voters."""

    figure: Figure | SubFigure
    ax: Axes
    columns: list[int]
    explanation: Explanation
    contour: Line2D

    def _summary(self) -> str:
        return self.explanation._summary()

    def _columns(self, count: int) -> Columns:
        return self.explanation._columns(count)


def neighbors(
    X: ArrayLike,
    y: ArrayLike,
    query: ArrayLike,
    *,
    columns: Sequence[str | int] | None = None,
    n_neighbors: int = 5,
    weights: WeightsLike = "uniform",
    p: PowerOrForm = 2,
    scale: str | None = None,
    zoom: float | None = 3.0,
    feature_names: Sequence[str] | None = None,
    ax: Target = None,
) -> Neighbors:
    """Draws a query, the rows that vote on it, and the contour through its k-th neighbour.

    The query has a value for every column of X, or for the two that are drawn. The view reaches
    `zoom` times as far as the contour, or with None covers all the rows. Voters that lie on one
    spot are drawn side by side, with their counts. The other parameters are those of
    `decision_regions`.
    """
    plane = planes.make_plane(X, y, columns, feature_names)
    point = np.ravel(as_numbers(query, "query")).astype(np.float64)
    require_finite(point, "query")
    if len(point) != len(plane.names) and (len(point) != 2 or columns is None):
        raise ValueError(f"query must have {len(plane.names)} values, or 2 if columns is given.")
    point = point[plane.pair] if len(point) == len(plane.names) else point
    if scale in QUANTILE_SCALES:
        raise ValueError(f"The outline of the neighbours needs a linear scale, not {scale!r}.")
    vote = checked_vote_settings(n_neighbors, weights)
    model = planes.fit_plane(plane, p, scale).with_settings(vote, RunOptions())
    ((why,),), (transform,) = model.explain(point[None]), model.transforms
    units = transform.divisors if isinstance(transform, Scaling) else np.ones(2)
    radii = model.kneighbors(point[None], vote.n_neighbors)[0][0, -1] * units

    (panel,) = canvas.panels(ax, 1)
    _, sample_note = planes.draw_points(panel, plane, alpha=0.45)
    _draw_voters(panel, plane, point, why)
    limits: Any = np.array([panel.get_xlim(), panel.get_ylim()])
    curve = balls.unit_curve(p)
    (contour,) = panel.plot(*(point + radii * curve).T, "--", color=canvas.INK, lw=1)
    reaches = (zoom or 0) * balls.reach_of(curve) * radii
    # The contour of a nearly flat W reaches far beyond the rows, which would shrink to a dot.
    if reaches.all() and (reaches < 2 * np.diff(limits).ravel()).any():
        limits = (point + np.outer([-1, 1], reaches)).T
        panel.set_box_aspect(1)
    panel.set(xlim=limits[0], ylim=limits[1])

    winner = canvas.as_text(model.predict(point[None])[0], 24)
    setting = planes.name_of_setting(vote.n_neighbors, weights, p, scale)
    verdict = (
        f"class {winner} wins with {model.predict_proba(point[None])[0].max():.0%} of the vote"
    )
    planes.set_title(panel, setting, [plane.refit_note, sample_note], verdict)
    planes.class_legend(panel, plane.labels.classes, canvas.is_own(ax))
    canvas.show_text_as_typed([panel], canvas.is_own(ax))
    return Neighbors(panel.figure, panel, plane.pair, why, contour)


def _draw_voters(ax: Axes, plane: planes.Plane, point: Any, why: Explanation) -> None:
    places, codes = plane.points[why.rows], plane.labels.codes[why.rows]
    spokes = np.stack([np.broadcast_to(point, places.shape), places, places * np.nan], axis=1)
    ax.plot(*spokes.reshape(-1, 2).T, color="#888888", lw=0.8, zorder=2)
    spots, spot_of = np.unique(places, axis=0, return_inverse=True)
    counts = np.zeros((len(spots), codes.max() + 1), int)
    np.add.at(counts, (spot_of.ravel(), codes), 1)
    sizes = np.zeros(counts.shape)
    sizes[spot_of.ravel(), codes] = 25 + 75 * why.shares / why.shares.max()
    is_plain = (counts.sum(axis=1) == 1) & (spots != point).any(axis=1)
    for code in np.unique(codes):
        is_shown = is_plain & (counts[:, code] > 0)
        ax.scatter(spots[is_shown, 0], spots[is_shown, 1], sizes[is_shown, code], **_look(code))
    for spot in np.flatnonzero(~is_plain):
        _draw_pile(ax, spots[spot], counts[spot], sizes[spot], (spots[spot] == point).all())
    ax.scatter(point[0], point[1], 150, marker="*", color=canvas.INK, edgecolors="white", zorder=5)


def _look(code: Any) -> dict[str, Any]:
    style = {"color": canvas.colour_of(code), "marker": canvas.marker_of(code)}
    return style | {"edgecolors": canvas.INK, "zorder": 4}


def _draw_pile(ax: Axes, spot: Array, counts: Array, sizes: Array, is_under_query: bool) -> None:
    """Voters that would hide each other: a marker for each class, side by side, with its count."""
    (codes,), figure = counts.nonzero(), ax.get_figure(root=True)
    for place, code in enumerate(codes):
        x, y = SPACING * (place - (len(codes) - 1) / 2), SPACING * is_under_query
        shifted = offset_copy(ax.transData, figure, x, y, units="points")
        ax.scatter(spot[0], spot[1], sizes[code], transform=shifted, **_look(code))
        above: dict[str, Any] = {
            "xytext": (x, y + 7),
            "textcoords": "offset points",
            "ha": "center",
        }
        ax.annotate(
            str(counts[code]),
            (spot[0], spot[1]),
            fontsize="small",
            weight="bold",
            zorder=6,
            **above,
        )
