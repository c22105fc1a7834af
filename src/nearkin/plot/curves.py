"""The report's curves of held-out predictions: calibration, abstaining, precision and recall."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from nearkin.plot import canvas
from nearkin.support.arrays import Array
from nearkin.support.frames import amount

SIZE = (5.0, 3.2)
MOST_POINTS = 400  # Of a curve, so that the page's size does not grow with the rows.
MOST_DOTS = 3000
BINS, FEWEST_IN_BIN = 10, 20

# A curve starts at this many rows, since the score of fewer is mostly noise.
FEWEST_ROWS = 10
BLUE, GREY = canvas.COLOURS[0], "#999999"


class Cuts(NamedTuple):
    """Each way of keeping only the rows whose score reaches a threshold, the highest first."""

    thresholds: Array
    counts: Array
    sums: Array  # Of some amount over those rows.

    @property
    def shares(self) -> Array:
        return self.counts / self.counts[-1]

    @property
    def means(self) -> Array:
        return self.sums / self.counts

    def thinned(self) -> "Cuts":
        first = min(int(self.counts.searchsorted(FEWEST_ROWS)), len(self.counts) - 1)
        places = np.unique(np.linspace(first, len(self.counts) - 1, MOST_POINTS).astype(int))
        return Cuts(*(part[places] for part in self))


def cuts_of(scores: Array, amounts: Array) -> Cuts:
    """Rows of equal score stay together, so their order plays no part."""
    negated, places = np.unique(-scores, return_inverse=True)
    return Cuts(-negated, np.bincount(places).cumsum(), np.bincount(places, amounts).cumsum())


def calibration_bins(probabilities: Array, happened: Array) -> tuple[Array, Array, Array]:
    """For each bin of probability: its mean, the share of its rows that came true, and its size."""
    bins = np.minimum((probabilities * BINS).astype(int), BINS - 1)
    merged, number, size, left = np.empty(BINS, int), 0, 0, len(bins)
    for place, count in enumerate(np.bincount(bins, minlength=BINS)):
        merged[place], size, left = number, size + count, left - count
        if min(size, left) >= FEWEST_IN_BIN:  # Otherwise it takes in the next too.
            number, size = number + 1, 0
    bins = merged[bins]
    sizes = np.bincount(bins)
    return np.bincount(bins, probabilities) / sizes, np.bincount(bins, happened) / sizes, sizes


def _panel(figure: Figure, xlabel: str, ylabel: str) -> Axes:
    (panel,) = canvas.panels(figure, 1, SIZE)
    panel.set(xlabel=xlabel, ylabel=ylabel)
    panel.grid(color="#eeeeee")
    panel.set_axisbelow(True)
    return panel


def _in_percent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(PercentFormatter(1))


def _in_own_units(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(FuncFormatter(lambda value, _: amount(value)))


def draw_calibration(figure: Figure, probabilities: Array, happened: Array, event: str) -> None:
    means, shares, sizes = calibration_bins(probabilities, happened)
    panel = _panel(figure, "probability given", f"share of rows {event}")
    panel.plot([0, 1], [0, 1], "--", color=GREY, lw=1)
    # The bars show what chance would do to a bin of this size if the probabilities were true.
    bars = 1.96 * np.sqrt(means * (1 - means) / sizes)
    panel.errorbar(means, means, bars, fmt="none", ecolor="#cccccc", elinewidth=5, zorder=1)
    panel.plot(means, shares, "o-", color=BLUE, ms=5)
    panel.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    _in_percent(panel.xaxis, panel.yaxis)


def draw_abstention(figure: Figure, cuts: Cuts, name: str, is_share: bool) -> None:
    """The mean of an amount among the surest rows, against how many of the rows those are."""
    cuts, panel = cuts.thinned(), _panel(figure, "share of rows answered, the surest first", name)
    panel.plot([0, *cuts.shares], [cuts.means[0], *cuts.means], color=BLUE, lw=2)
    panel.plot(1, cuts.means[-1], "o", color=BLUE)
    panel.set_xlim(0, 1.02)
    _in_percent(panel.xaxis)
    if not is_share:
        panel.set_ylim(bottom=min(cuts.means.min(), 0))
        _in_own_units(panel.yaxis)
        return
    panel.set_ylim(min(cuts.means.min(), 0.96) - 0.01, 1.004)
    _in_percent(panel.yaxis)


def draw_precision_recall(figure: Figure, cuts: Cuts, own: tuple[float, float]) -> None:
    """`cuts` count the members of the class, and `own` is the model's recall and precision."""
    cuts, panel = cuts.thinned(), _panel(figure, "recall", "precision")
    panel.plot(cuts.sums / cuts.sums[-1], cuts.means, color=BLUE, lw=2)
    panel.axhline(cuts.means[-1], ls="--", color=GREY, lw=1, label="guessing")
    panel.plot(*own, "*", ms=14, color=canvas.INK, mec="white", label="the model's predictions")
    panel.set(xlim=(0, 1.03), ylim=(0, 1.04))
    panel.legend(loc="best", fontsize="small")
    _in_percent(panel.xaxis, panel.yaxis)


def draw_predictions(figure: Figure, truth: Array, predictions: Array, label: str) -> None:
    panel, step = _panel(figure, f"predicted {label}", f"true {label}"), len(truth) // MOST_DOTS + 1
    order = np.lexsort((predictions, truth))[::-step]
    size = float(np.clip(6000 / len(order), 4, 22))
    panel.scatter(predictions[order], truth[order], size, BLUE, alpha=0.45, lw=0, rasterized=True)
    panel.plot(*[[predictions.min(), predictions.max()]] * 2, "--", color=canvas.INK, lw=1)
    panel.locator_params(nbins=5)
    _in_own_units(panel.xaxis, panel.yaxis)
