"""Scores against k, and confusion matrices."""

import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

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
from nearkin.support.labels import confusion_counts, single_labels
from nearkin.support.lazy import in_memory

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

# Of more classes than this, a confusion matrix shows those with the most errors.
MOST_CLASSES = 30

SCALE_NAMES = {None: "raw", "nonbinary": "scaled", "standard": "standardised"}


class ScoreCurve(NamedTuple):
    figure: Figure | SubFigure
    ax: Axes
    lines: list[Line2D]  # One for each distance, scaling and weighting.
    choice: Line2D


class Confusion(NamedTuple):
    figure: Figure | SubFigure
    ax: Axes
    classes: Array
    counts: Array
    image: AxesImage


def _name_of(space: Space) -> str:
    if space.is_learned:
        return "learned" + ("" if space.penalty is None else f", penalty {space.penalty:g}")
    is_norm = space.metric == "minkowski"
    distance = canvas.name_of_p(space.p) if is_norm else canvas.as_text(space.metric)
    return f"{distance}, {SCALE_NAMES.get(space.scale, space.scale)}"


def score_curve(model: "BaseEstimator", *, ax: Target = None) -> ScoreCurve:
    """Draws a fitted `KNeighborsClassifierCV`'s held-out score against k, and marks its choice."""
    last = model.steps[-1][1] if hasattr(model, "steps") else model
    if not (tuning := getattr(getattr(last, "_model", None), "tuning", None)):
        raise ValueError("score_curve needs a fitted KNeighborsClassifierCV.")
    return draw_tuning(tuning, ax)


def draw_tuning(tuning: Tuning, ax: Target) -> ScoreCurve:
    default = "weighted accuracy" if tuning.options.get("class_weight") else "accuracy"
    scoring = tuning.options.get("scoring") or default
    (panel,) = canvas.panels(ax, 1, (5.6, 3.9))
    names = [(_name_of(space), name_of_weights(weights)) for space, weights, _ in tuning.candidates]
    spaces, weightings = (list(dict.fromkeys(part)) for part in zip(*names, strict=True))
    ks, dashes, lines = (
        np.array([one.n_neighbors for one in tuning.candidates]),
        ["-", "--", ":", "-."],
        [],
    )
    # A curve starts wherever k stops rising.
    for start, stop in itertools.pairwise([0, *np.flatnonzero(np.diff(ks) <= 0) + 1, len(ks)]):
        space, weighting = names[start]
        look: dict[str, Any] = {
            "color": canvas.colour_of(spaces.index(space)),
            "ls": dashes[weightings.index(weighting) % len(dashes)],
            "marker": "o" if stop - start < 8 else "",
        }
        lines += panel.plot(ks[start:stop], tuning.scores[start:stop], lw=1.3, ms=4, **look)
    score = tuning.scores[tuning.best]
    (mark,) = panel.plot(
        ks[tuning.best], score, "*", ms=14, color=canvas.INK, mec="white", zorder=4
    )
    expected = panel.axhline(tuning.expected.score, color="#999999", lw=3, alpha=0.4, zorder=0)

    handles = [Line2D([], [], color=canvas.colour_of(j)) for j in range(len(spaces))]
    handles += [Line2D([], [], color=canvas.INK, ls=dashes[j % 4]) for j in range(len(weightings))]
    labels = [*spaces, *weightings, "chosen", "expected"]
    canvas.legend_below(panel, [*handles, mark, expected], labels, canvas.is_own(ax))
    space, weighting = names[tuning.best]
    by = "" if tuning.brier_scores is None else " by Brier score"
    panel.set_title(f"Chosen{by}: k = {ks[tuning.best]}, {weighting}, {space}", fontsize="medium")
    panel.set(xlabel="k, the number of neighbours", ylabel=f"held-out {scoring.replace('_', ' ')}")
    if ks.max() > 3 * len(set(ks)):  # They are spaced geometrically.
        ticks = [
            tick
            for tick in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
            if ks.min() <= tick <= ks.max()
        ]
        panel.set_xscale("log")
        panel.set_xticks(ticks, map(str, ticks))
        panel.set_xticks([], minor=True)
    else:
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.grid(color="#eeeeee")
    canvas.show_text_as_typed([panel], canvas.is_own(ax))
    return ScoreCurve(panel.figure, panel, lines, mark)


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
