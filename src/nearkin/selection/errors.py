"""Scores of held-out numbers. As in `scoring`, higher is better and each row has an influence."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.selection.scoring import Rating, Scorer, Scorers, mean_rating
from nearkin.support.arrays import Array
from nearkin.support.validation import checked_choice
from nearkin.voting.regress import Estimates


class Errors(NamedTuple):
    """How near one set of predictions came."""

    r2: float
    mean_absolute_error: float
    baseline_error: float  # The mean absolute error of always guessing the mean.


def errors_of(truth: Array, predictions: Array, weights: Array | None = None) -> Errors:
    errors, own = predictions - truth, truth - _mean(truth, weights)
    unit = abs(own).max()
    r2 = float(_are_all_right(truth, abs(errors)))
    if np.ptp(truth if weights is None else truth[weights > 0]):
        r2 = 1 - _mean((errors / unit) ** 2, weights) / _mean((own / unit) ** 2, weights)
    return Errors(r2, _mean(abs(errors), weights), _mean(abs(own), weights))


def _mean(values: Array, weights: Array | None = None) -> float:
    """It does not depend on their order."""
    if weights is None:
        return math.fsum(values.tolist()) / len(values)
    return _mean(values * weights) / _mean(weights)


def _are_all_right(truth: Array, errors: Array) -> Any:
    """This is R^2 for a constant target, as in scikit-learn. It allows for a mean's rounding."""
    return (errors <= 1e-12 * abs(truth[0])).all(axis=0)


def _relative(truth: Array, found: Estimates, power: int) -> Rating:
    """The share of the error of guessing the mean that the predictions remove."""
    errors, own = abs(found.means - truth[:, None]), abs(truth - _mean(truth))[:, None]
    if not np.ptp(truth):
        return Rating(1.0 * _are_all_right(truth, errors), np.zeros(errors.shape))
    errors, own = (errors / own.max()) ** power, (own / own.max()) ** power
    ratios = errors.mean(axis=0) / own.mean()
    return Rating(1 - ratios, (ratios * own - errors) / own.mean())


def _r2(truth: Array, found: Estimates) -> Rating:
    return _relative(truth, found, 2)


def _relative_absolute_error(truth: Array, found: Estimates) -> Rating:
    return _relative(truth, found, 1)


def _absolute_error(truth: Array, found: Estimates) -> Rating:
    return mean_rating(-abs(found.means - truth[:, None]), truth)


def _squared_error(truth: Array, found: Estimates) -> Rating:
    return mean_rating(-((found.means - truth[:, None]) ** 2), truth)


def _root_squared_error(truth: Array, found: Estimates) -> Rating:
    squares, influences = _squared_error(truth, found)
    roots = np.sqrt(-squares)
    return Rating(-roots, influences / np.where(roots > 0, 2 * roots, 1))


AT_MOST_0, AT_MOST_1 = (-math.inf, 0.0), (-math.inf, 1.0)
R2 = Scorer("r2", _r2, AT_MOST_1)
ABSOLUTE_ERROR = Scorer("neg_mean_absolute_error", _absolute_error, AT_MOST_0)
SCORERS = {
    scorer.name: scorer
    for scorer in (
        R2,
        ABSOLUTE_ERROR,
        Scorer("neg_mean_squared_error", _squared_error, AT_MOST_0),
        Scorer("neg_root_mean_squared_error", _root_squared_error, AT_MOST_0),
    )
}


def error_scorers(scoring: str | None) -> Scorers:
    """The chooser ranks as the score shown does, but has no unit, so that no unit can sway it."""
    shown = SCORERS[checked_choice("r2" if scoring is None else scoring, "scoring", SCORERS)]
    relative = Scorer("share of the absolute error removed", _relative_absolute_error, AT_MOST_1)
    return Scorers(relative if shown is ABSOLUTE_ERROR else R2, shown, (R2, ABSOLUTE_ERROR))


def score_of(scorer: Scorer, truth: Array, means: Array) -> float:
    """For one setting's predictions."""
    return float(scorer.rate(truth, Estimates(means[:, None], np.empty((0, 1)))).scores[0])
