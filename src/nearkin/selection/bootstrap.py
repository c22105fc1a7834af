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
from nearkin.selection.dataset import Dataset
from nearkin.support.arrays import Array

RESAMPLES = 500
CONFIDENCE, NORMAL_QUANTILE = 0.95, 1.96

# Neighbours tend to be wrong together, so the held-out rows are worth only this share of as many
# independent ones. Judging on the 37% that a resample leaves out has the same effect.
INDEPENDENT_SHARE = 0.58

# Beyond this many, rows are resampled in random bundles, which gives the same spread sooner.
MOST_UNITS = 512

# Resampling understates the doubt of fewer units than this, so Student's interval is used too.
FEW_UNITS = 30

TIME_BLOCKS = 15


class Units:
    """What the bootstrap draws: a row with its predictions, a group, a period, or a bundle."""

    def __init__(self, data: Dataset, tested: Array) -> None:
        """`tested` has the row of each prediction."""
        self.random = np.random.default_rng(data.seed)
        owners = data.groups if len(data.groups) else data.order.argsort()
        owners = owners[tested]
        if data.times is not None:  # Rows that are near in time tend to be wrong together.
            times = data.times[tested]
            owners = np.sort(times).searchsorted(times) * TIME_BLOCKS // len(times)
        distinct, numbers = np.unique(owners, return_inverse=True)
        self.unit_of = (self.random.permutation(len(distinct)) % MOST_UNITS)[numbers]
        self.sizes = np.bincount(self.unit_of).astype(np.float64)
        self.handicap = _handicap(data, tested)

    def sums(self, influences: Array) -> Array:
        """Adds up influences of shape (predictions, candidates) to (units, candidates).

        The sums are divided by the number of predictions.
        """
        sums = np.zeros((len(self.sizes), influences.shape[1]))
        _add_rows(np.ascontiguousarray(influences), self.unit_of, sums)
        return sums / len(influences)


def _handicap(data: Dataset, tested: Array) -> float:
    """The largest share of the held-out errors that the holding out itself may have caused.

    A held-out row finds m - 1 rows or groups of its class, where a new row finds m. We take it that
    errors fall no faster than 1 / m^2.
    """
    codes, classes = data.strata, data.strata.max() + 1
    members = (
        np.unique(data.groups * np.int64(classes) + codes) % classes if len(data.groups) else codes
    )
    return float(np.mean(1 - (1 - 1 / np.bincount(members)[codes[tested]]) ** 2))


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
    """The candidates as one scorer rates them."""

    scores: Array
    sums: Array  # The influences, summed by unit, over the number of predictions.
    limits: tuple[float, float]  # The worst and the best score that there can be.

    def among(self, candidates: Array) -> "Rated":
        return Rated(self.scores[candidates], self.sums[:, candidates], self.limits)

    def error(self, candidate: int, other: int | None = None) -> float:
        """The standard error of a candidate's score, or of its lead over another's."""
        sums = self.sums[:, candidate] - (0 if other is None else self.sums[:, other])
        return math.sqrt((sums**2).sum() * len(sums) / max(len(sums) - 1, 1))


def expectations(chooser: Rated, judges: list[Rated], units: Units) -> list[Expectation]:
    """What each judge expects on new data of the first candidate that `chooser` rates best."""
    best, count = int(first_best(chooser.scores)), len(units.sizes)
    if count < 2:
        return [Expectation(float(one.scores[best]), one.limits) for one in judges]
    cells = units.random.integers(count, size=(RESAMPLES, count))
    cells += count * np.arange(RESAMPLES)[:, None]
    drawn = np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape)
    drawn = drawn[(drawn == 0).any(axis=1)].astype(np.float64)
    chosen = first_best(chooser.scores + product(_weights(drawn, units), chooser.sums))
    left_out = _weights(drawn == 0, units)
    return [_expectation(one, best, chosen, left_out, units) for one in judges]


def _weights(times: Array, units: Units) -> Array:
    """The weight of each unit's sum in each resample's score, given how often it is in it."""
    return times * (units.sizes.sum() / (times * units.sizes).sum(axis=1, keepdims=True))


def _expectation(
    rated: Rated, best: int, chosen: Array, left_out: Array, units: Units
) -> Expectation:
    scores, sums, (lowest, highest) = rated
    judged = scores[chosen] + (left_out * sums.T[chosen]).sum(axis=1)
    # For any one setting this would average 0. Taking it off removes most of the noise.
    noise = (left_out * sums[:, best]).sum(axis=1)
    luck = (scores[best] + noise - judged).mean()
    expected = float(np.clip(scores[best] - luck, lowest, scores[best]))
    ends = np.quantile(judged - noise.mean(), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()
    if rated.limits == (0, 1):
        # Resampling sees no doubt in 30 right of 30.
        ends += _wilson(expected, INDEPENDENT_SHARE * units.sizes.sum())
    reach = _student_quantile(units) * rated.error(best)
    ends += [expected - reach, expected + reach]
    high = max(ends) + units.handicap * (highest - expected)
    return Expectation(expected, (float(max(min(ends), lowest)), float(min(high, highest))))


def _student_quantile(units: Units) -> float:
    """For as many equal units as these are worth, or 0 if those are many."""
    count = units.sizes.sum() ** 2 / (units.sizes**2).sum()
    if count >= FEW_UNITS:
        return 0.0
    from scipy.special import stdtrit  # It is slow to import.

    return float(stdtrit(max(count - 1, 1), (1 + CONFIDENCE) / 2))


def _wilson(share: float, count: float) -> tuple[float, float]:
    pull = NORMAL_QUANTILE**2 / count
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    centre = share + pull / 2
    return min((centre - reach) / (1 + pull), share), max((centre + reach) / (1 + pull), share)
