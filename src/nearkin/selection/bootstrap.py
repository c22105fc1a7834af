"""What to expect on new data from the best of many settings.

The best held-out score is too high, because luck helped to pick it. So the choice is made again on
each of many resamples of the held-out predictions, and judged on the rows that the resample left
out. This is the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiling import kernel
from nearkin.kernels.linalg import product
from nearkin.model.tuning import Expectation
from nearkin.support.arrays import Array

RESAMPLES = 500
CONFIDENCE, NORMAL_QUANTILE = 0.95, 1.96

# A resample leaves out only 37% of the rows, so their scores spread 1 / 0.76 times too widely. But
# neighbours' errors are correlated, which widens the true spread. The benchmark checks this.
# Log loss, which rare zeros dominate, needs all of the width.
NARROWING = 0.85

# Beyond this many, rows are resampled in random bundles, which gives the same spread sooner.
MOST_UNITS = 512


class Units:
    """What the bootstrap draws: a row with all its predictions, a group, or a bundle of those."""

    def __init__(self, owners: Array, random: np.random.Generator) -> None:
        """`owners` has the row or the group of each prediction."""
        distinct, numbers = np.unique(owners, return_inverse=True)
        self.unit_of = (random.permutation(len(distinct)) % MOST_UNITS)[numbers]
        self.sizes = np.bincount(self.unit_of).astype(np.float64)

    def sums(self, influences: Array) -> Array:
        """Adds up influences of shape (predictions, candidates) to (units, candidates)."""
        sums = np.zeros((len(self.sizes), influences.shape[1]))
        _add_rows(np.ascontiguousarray(influences), self.unit_of, sums)
        return sums


@kernel
def _add_rows(rows: Array, targets: Array, sums: Array) -> None:
    for position in range(len(rows)):
        row, target = rows[position], sums[targets[position]]
        for j in range(len(row)):
            target[j] += row[j]


def first_best(scores: Array) -> Array:
    """The position of the first best score along the last axis, ignoring rounding errors."""
    first: Array = (scores >= scores.max(axis=-1, keepdims=True) - 1e-12).argmax(axis=-1)
    return first


class Rated(NamedTuple):
    """The candidates as one scorer rates them, in order of preference."""

    scores: Array
    sums: Array  # The influences, summed by unit.
    is_share: bool


def expectations(
    rated: list[Rated], units: Units, random: np.random.Generator
) -> list[Expectation]:
    """What each scorer expects on new data of the candidate that the first scorer chooses."""
    (scores, sums, _), count = rated[0], len(units.sizes)
    best = int(first_best(scores))
    if count < 2:
        return [Expectation(float(one.scores[best]), _range(one)) for one in rated]
    cells = random.integers(count, size=(RESAMPLES, count)) + count * np.arange(RESAMPLES)[:, None]
    drawn = np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape)
    drawn = drawn[(drawn == 0).any(axis=1)].astype(np.float64)
    chosen = first_best(scores + product(drawn, sums) / (drawn * units.sizes).sum(axis=1)[:, None])
    left_out = (drawn == 0) / ((drawn == 0) * units.sizes).sum(axis=1)[:, None]
    return [_expectation(one, best, chosen, left_out, units.sizes.sum()) for one in rated]


def _range(rated: Rated) -> tuple[float, float]:
    return (0.0, 1.0) if rated.is_share else (-math.inf, 0.0)


def _expectation(
    rated: Rated, best: int, chosen: Array, left_out: Array, rows: float
) -> Expectation:
    (scores, sums, is_share), (lowest, highest) = rated, _range(rated)
    judged = scores[chosen] + (left_out * sums.T[chosen]).sum(axis=1)
    # For any one setting this would average 0. Taking it off removes most of the noise.
    noise = (left_out * sums[:, best]).sum(axis=1)
    luck = (scores[best] + noise - judged).mean()
    expected = float(np.clip(scores[best] - luck, lowest, scores[best]))
    low, high = np.quantile(judged - noise.mean(), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    least_low = least_high = expected
    if is_share:
        low, high = expected + NARROWING * (np.array([low, high]) - expected)
        # Resampling sees no doubt in 30 right of 30.
        least_low, least_high = _wilson(expected, rows)
    interval = max(min(low, least_low), lowest), min(max(high, least_high), highest)
    return Expectation(expected, (float(interval[0]), float(interval[1])))


def _wilson(share: float, count: float) -> tuple[float, float]:
    pull = NORMAL_QUANTILE**2 / count
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    centre = share + pull / 2
    return min((centre - reach) / (1 + pull), share), max((centre + reach) / (1 + pull), share)
