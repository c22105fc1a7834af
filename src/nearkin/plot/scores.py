"""Scores against k, and confusion matrices."""

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from nearkin.model.tuning import Space, Tuning
from nearkin.plot import canvas
from nearkin.plot.canvas import Target
from nearkin.plot.plane import name_of_weights
from nearkin.support.arrays import Array
from nearkin.support.frames import Columns, Tabular
from nearkin.support.labels import confusion_counts, single_labels
from nearkin.support.lazy import in_memory

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

# Of more classes than this, a confusion matrix shows those with the most errors.
MOST_CLASSES = 30
RIVALS = 2

SCALE_NAMES = {None: "unscaled", "nonbinary": "scaled", "standard": "standardised"}
SCALE_NAMES |= {"robust": "robustly scaled", "rank": "ranks"}


@dataclass(frozen=True, eq=False, repr=False)
class ScoreCurve(Tabular):
    """What `score_curve` has drawn. `to_frame()` has the points of its lines."""

    figure: Figure | SubFigure
    ax: Axes
    lines: list[Line2D]  # The winner's distance, scaling and weighting, and then its rivals'.
    choice: Line2D

    def _summary(self) -> str:
        return self.ax.get_title()

    def _columns(self, count: int) -> Columns:
        points = [np.asarray(line.get_xydata()) for line in self.lines]
        names = np.repeat([str(line.get_label()) for line in self.lines], [*map(len, points)])
        ks, scores = np.vstack(points).T
        return {"setting": names, "n_neighbors": ks.astype(int), "score": scores}


@dataclass(frozen=True, eq=False, repr=False)
class Confusion(Tabular):
    """What `confusion` has drawn. `counts` has the true class down, and the predicted across."""

    figure: Figure | SubFigure
    ax: Axes
    classes: Array
    counts: Array
    image: AxesImage

    def _summary(self) -> str:
        return self.ax.get_title().replace("\n", "; ")

    def _columns(self, count: int) -> Columns:
        names = (f"predicted {label}" for label in self.classes)
        return {"class": self.classes} | dict(zip(names, self.counts.T, strict=True))


def _name_of(space: Space) -> str:
    if space.is_learned:
        return "learned" + ("" if space.penalty is None else f", penalty {space.penalty:g}")
    is_norm = space.metric == "minkowski"
    distance = canvas.name_of_p(space.p) if is_norm else canvas.as_text(space.metric)
    return f"{distance}, {SCALE_NAMES.get(space.scale, space.scale)}"


def score_curve(
    model: "BaseEstimator", *, rivals: int | None = RIVALS, ax: Target = None
) -> ScoreCurve:
    """Draws a fitted CV estimator's held-out score against k, and marks its choice.

    There is a line for the distance, scaling and weighting that won, and one for each of its
    closest `rivals`, or with None for every one that was tried.
    """
    last = model.steps[-1][1] if hasattr(model, "steps") else model
    if not (tuning := getattr(getattr(last, "_model", None), "tuning", None)):
        raise ValueError(
            "score_curve needs a fitted KNeighborsClassifierCV or KNeighborsRegressorCV."
        )
    if rivals is not None and (not isinstance(rivals, int) or rivals < 0):
        raise ValueError(f"rivals must be None or a whole number of 0 or more, not {rivals!r}.")
    return draw_tuning(tuning, ax, rivals)


def _curves(tuning: Tuning, ks: Array) -> list[slice]:
    """The candidates of each distance, scaling and weighting: the winner's, then the best first."""
    # A curve starts wherever k stops rising.
    edges = itertools.pairwise([0, *np.flatnonzero(np.diff(ks) <= 0) + 1, len(ks)])
    judged = tuning.deciding_scores
    return sorted(
        itertools.starmap(slice, edges),
        key=lambda curve: (not curve.start <= tuning.best < curve.stop, -judged[curve].max()),
    )


def draw_tuning(tuning: Tuning, ax: Target, rivals: int | None = RIVALS) -> ScoreCurve:
    (panel,) = canvas.panels(ax, 1, (5.6, 3.5))
    ks = np.array([one.n_neighbors for one in tuning.candidates])
    curves, lines = _curves(tuning, ks), []
    has_weightings = len({str(one.weights) for one in tuning.candidates}) > 1
    for number, curve in enumerate(curves[: None if rivals is None else rivals + 1]):
        space, weights, _ = tuning.candidates[curve.start]
        look: dict[str, Any] = {
            "label": _name_of(space) + f", {name_of_weights(weights)}" * has_weightings,
            "color": canvas.colour_of(number),
            "marker": "o" if curve.stop - curve.start < 8 else "",
            "lw": 1.2 if number else 2.4,
            "zorder": 2 if number else 3,
        }
        lines += panel.plot(ks[curve], tuning.scores[curve], ms=4, **look)
    best = ks[tuning.best], tuning.scores[tuning.best]
    (mark,) = panel.plot(*best, "*", ms=14, color=canvas.INK, mec="white", zorder=4)
    expected = panel.axhline(tuning.expected.score, color="#999999", lw=3, alpha=0.4, zorder=0)
    labels = [*(str(line.get_label()) for line in lines), "chosen", "expected on new rows"]
    canvas.legend_below(panel, [*lines, mark, expected], labels, canvas.is_own(ax))
    by = "" if tuning.brier_scores is None else " by Brier score"
    panel.set_title(f"Chosen{by}: k = {best[0]}, {labels[0]}", fontsize="medium")
    panel.set_ylabel(f"held-out {tuning.score_name.replace('_', ' ').replace('r2', 'R²')}")
    _label_ks(panel, ks)
    canvas.show_text_as_typed([panel], canvas.is_own(ax))
    return ScoreCurve(panel.figure, panel, lines, mark)


def _label_ks(panel: Axes, ks: Array) -> None:
    panel.set_xlabel("k, the number of neighbours")
    panel.grid(color="#eeeeee")
    if ks.max() <= 3 * len(set(ks)):
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return
    ticks = [k for k in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000) if ks.min() <= k <= ks.max()]
    ticks = ticks if len(ticks) > 1 else sorted(set(ks.tolist()))
    panel.set_xscale("log")
    panel.set_xticks(ticks, map(str, ticks))
    panel.set_xticks([], minor=True)


def confusion(y: ArrayLike, predictions: ArrayLike, *, ax: Target = None) -> Confusion:
    """Draws how often each true class was taken for each class.

    Cells show counts, and are shaded by their share of the true class. Of more than 30 classes,
    those with the most errors are shown.
    """
    given = in_memory(y, predictions)
    count = len(given[0])
    truth, guesses = (single_labels(one, count) for one in given)
    both = np.concatenate([truth.classes[truth.codes], guesses.classes[guesses.codes]])
    every, codes = single_labels(both, 2 * count)
    true, guessed = codes[:count], codes[count:]
    errors = np.bincount(codes, np.tile(true != guessed, 2), len(every))
    shown = np.sort(np.argsort(-errors, kind="stable")[:MOST_CLASSES])
    size, is_shown = len(shown), np.isin(true, shown) & np.isin(guessed, shown)
    counts = confusion_counts(
        shown.searchsorted(true[is_shown]), shown.searchsorted(guessed[is_shown]), size
    )
    shares = counts / np.bincount(true, minlength=len(every))[shown, None].clip(1)

    names = [canvas.as_text(name, 18) for name in every[shown]]
    longest, digits = max(map(len, names)), len(str(counts.max()))
    side = max(2.6, size * max(0.22, 0.06 * digits + 0.07)) + 0.07 * longest
    (panel,) = canvas.panels(ax, 1, (side + 1.7, side + 0.6))
    image = panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    _write_counts(panel, counts, shares)
    is_crowded = 0.09 * longest * size > side - 0.07 * longest
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    panel.set_xticks(range(size), names, **slant if is_crowded else {})
    panel.set_yticks(range(size), names)
    panel.set(xlabel="predicted class", ylabel="true class")
    part = f"\nthe {size} of {len(every):,} classes with the most errors" * (size < len(every))
    panel.set_title(
        f"{np.mean(true == guessed):.1%} of {count:,} rows right{part}", fontsize="medium"
    )
    bar = panel.figure.colorbar(image, ax=panel, shrink=0.7, format=PercentFormatter(1))
    bar.set_label("share of the true class")
    canvas.show_text_as_typed([panel], canvas.is_own(ax))
    return Confusion(panel.figure, panel, every[shown], counts, image)


def _write_counts(panel: Axes, counts: Array, shares: Array) -> None:
    size = len(counts)
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.55 else canvas.INK
        style: dict[str, Any] = {"color": colour, "fontsize": "medium" if size < 8 else "x-small"}
        panel.text(column, row, str(counts[row, column]), ha="center", va="center", **style)
