"""How strange a row is, and which classes or values it may have, judged by the held-out rows."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from nearkin.support.arrays import Array

# A row's distance from the data is its mean distance to this many nearest rows.
NEIGHBOURS = 5
# A value is *far outside* if it lies beyond its column's range by over this share of that range.
FAR_OUTSIDE = 0.5
# Among equal probabilities, those of the stranger row count as this much nearer to even.
TIE_BREAK = 1e-8
# This share of the mean absolute error is added to the spread of every vote.
SPREAD_FLOOR = 0.3


class HeldOut(NamedTuple):
    """What was seen of the held-out rows. The first three are sorted, so they name no row.

    A scaling that clips, or a learned distance that ignores a column, would hide a wild value from
    the distances. So rows that are far outside are ranked after all others, by their excess.
    """

    conformities: (
        Array  # Each row's `conformity` for its true class, or minus its `relative_errors`.
    )
    distances: Array  # Of the rows that are not far outside the others' ranges.
    excesses: Array  # Of those that are.
    ranges: Array | None  # Each column's lowest and highest value, unless the rows are sparse.
    neighbours: int
    least_spread: float = 0.0  # Of a regressor: see `relative_errors`.

    def novelty(self, distances: Array, excesses: Array) -> Array:
        ranks = np.where(
            excesses > FAR_OUTSIDE,
            len(self.distances) + self.excesses.searchsorted(excesses),
            self.distances.searchsorted(distances),
        )
        return ranks / (len(self.distances) + len(self.excesses))

    def excess_of(self, rows: Any) -> Array:
        """How far each row lies outside the ranges, in their widths. Constant columns have none."""
        if self.ranges is None or not isinstance(rows, np.ndarray):
            return np.zeros(len(rows))
        low, high = self.ranges
        return _in_widths(np.maximum(rows - high, low - rows), high - low).max(axis=1)

    def sets(self, probabilities: Array, novelty: Array, coverage: float) -> Array:
        """Split conformal prediction: a class is in if enough held-out rows conformed less."""
        least = self._least_conformity(coverage)
        return conformity(probabilities, novelty[:, None], probabilities.shape[1]) >= least - 1e-14

    def intervals(self, means: Array, spreads: Array, coverage: float) -> Array:
        """The same for numbers. An interval is wider where the voters disagree."""
        reach = -self._least_conformity(coverage) * (spreads + self.least_spread)
        return np.column_stack([means - reach, means + reach])

    def reaches(self, coverage: float) -> bool:
        """Whether there are enough held-out rows to rule anything out at that coverage."""
        return self._least_conformity(coverage) > -math.inf

    def _least_conformity(self, coverage: float) -> float:
        rank = math.floor((len(self.conformities) + 1) * (1 - checked_coverage(coverage)) + 1e-9)
        return (
            float(self.conformities[min(rank, len(self.conformities)) - 1]) if rank else -math.inf
        )

    def widened(self, rows: Any) -> "HeldOut":
        """With ranges that hold these rows too."""
        if self.ranges is None or not isinstance(rows, np.ndarray):
            return self
        low, high = self.ranges
        return self._replace(
            ranges=np.array([np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))])
        )


def conformity(probabilities: Array, novelty: Array, class_count: int) -> Array:
    """A probability with ties broken, or else unanimous votes would make the sets too cautious."""
    return probabilities + TIE_BREAK * novelty * (1 / class_count - probabilities)


def relative_errors(errors: Array, spreads: Array) -> tuple[Array, float]:
    """Each error over its voters' spread, and what was added to the spreads.

    Without that, a few voters who agree by chance would give an interval of no width.
    """
    least = SPREAD_FLOOR * math.fsum(abs(errors).tolist()) / len(errors) or 1e-300
    return abs(errors) / (spreads + least), least


def checked_coverage(given: Any) -> float:
    if isinstance(given, bool) or not isinstance(given, numbers.Real) or not 0 < float(given) < 1:
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {given!r}.")
    return float(given)


def _in_widths(amounts: Array, widths: Array) -> Array:
    with np.errstate(over="ignore"):
        return amounts / np.where(widths > 0, widths, np.inf)


def own_excesses(rows: Array) -> Array:
    """`HeldOut.excess_of` for each row, against the ranges of all the others."""
    excesses, columns = np.zeros(len(rows)), np.arange(rows.shape[1])
    for sign in (1, -1):
        values = sign * rows
        top, low = values.argmax(axis=0), values.min(axis=0).astype(np.float64)
        highest = values[top, columns]
        values[top, columns] = low
        second = values.max(axis=0).astype(np.float64)
        np.maximum.at(excesses, top, _in_widths(highest - second, second - low))
    return excesses
