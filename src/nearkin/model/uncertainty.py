"""How strange a row is, and which classes it may have, judged against rows that were held out."""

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


class HeldOut(NamedTuple):
    """What was seen of the held-out rows. The first three are sorted, so they name no row.

    A scaling that clips, or a learned distance that ignores a column, would hide a wild value from
    the distances. So rows that are far outside are ranked after all others, by their excess.
    """

    conformities: Array  # Each row's `conformity` for its true class.
    distances: Array  # Of the rows that are not far outside the others' ranges.
    excesses: Array  # Of those that are.
    ranges: Array | None  # Each column's lowest and highest value, unless the rows are sparse.
    neighbours: int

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
        rank = math.floor((len(self.conformities) + 1) * (1 - checked_coverage(coverage)) + 1e-9)
        least = self.conformities[min(rank, len(self.conformities)) - 1] if rank else -math.inf
        return conformity(probabilities, novelty[:, None], probabilities.shape[1]) >= least - 1e-14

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
