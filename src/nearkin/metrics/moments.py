"""How the columns vary, computed so that the order of the rows does not change a bit of it.

Weights may be empty. A weight counts as that many repeats of its row.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels import accurate
from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.kernels.compiling import kernel
from nearkin.kernels.linalg import product, pseudo_inverse
from nearkin.metrics.quadratic import require_few_columns, with_unit_diagonal
from nearkin.support import threads
from nearkin.support.arrays import Array

BLOCK_ROWS = 512


class Moments(NamedTuple):
    means: Array
    deviations: Array  # Standard deviations, exactly 0 for a constant column.
    unbiasing: float  # n / (n - 1), which makes a variance an estimate of the population's.


# Calls a function with each part of the rows, and lists the results.
EachPart = Callable[[Callable[..., Any]], Sequence[Any]]


def moments(values: Array, weights: Array) -> Moments:
    if len(weights):
        values, weights = values[weights > 0], weights[weights > 0]
    return moments_in_parts(lambda function: [function(values, weights)])


def moments_in_parts(each: EachPart) -> Moments:
    totals, lows, highs = zip(*each(_extent), strict=True)
    total, low = math.fsum(totals), np.min(lows, axis=0).astype(np.float64)
    # In these units the differences lie between 0 and 1, so their squares cannot underflow.
    units = np.ldexp(1.0, np.frexp(np.max(highs, axis=0) - low)[1].clip(-1000))

    def mean_of_differences(origin: Array, squared: bool) -> Array:
        sums = np.hstack(each(partial(_sums_of_differences, origin, units, squared)))
        return np.array([math.fsum(column) for column in sums.tolist()]) / total

    means = low + mean_of_differences(low, False) * units
    deviations = np.sqrt(mean_of_differences(means, True)) * units
    return Moments(means, deviations, total / (total - 1) if total > 1 else 1.0)


def _extent(values: Array, weights: Array = UNWEIGHTED) -> tuple[float, Array, Array]:
    total = math.fsum(weights) if len(weights) else len(values)
    return total, values.min(axis=0), values.max(axis=0)


def _sums_of_differences(
    origin: Array, units: Array, squared: bool, values: Array, weights: Array = UNWEIGHTED
) -> Array:
    sums = np.zeros((len(origin), 2))
    origin, scales = origin.copy(), 1 / units
    for rows in threads.steps(len(values), 2**24 // len(origin)):
        _add_differences(values[rows], weights[rows], origin, scales, squared, sums)
    return sums


@kernel
def _add_differences(
    values: Array, weights: Array, origin: Array, scales: Array, squared: bool, sums: Array
) -> None:
    for row in range(len(values)):
        weight = weights[row] if len(weights) else 1.0
        for j in range(len(origin)):
            difference = (values[row, j] - origin[j]) * scales[j]
            accurate.add_into(
                sums, j, ((difference * difference if squared else difference) * weight, 0.0)
            )


@threads.interruptible
def content_order(values: Array, extra: Array) -> Array:
    """An order of the rows that only their values decide, and then a number for each, if any."""
    keys = np.column_stack([values, extra]) if len(extra) else values
    keys = np.ascontiguousarray(keys, np.float64)
    return np.argsort(keys.view(f"V{keys[0].nbytes}")[:, 0])


def covariance(values: Array, weights: Array) -> Array:
    require_few_columns(values.shape[1])
    means, _, unbiasing = moments(values, weights)
    order = content_order(values, weights)
    shares = weights[order] if len(weights) else np.ones(len(order))
    shares /= shares.sum()
    total = np.zeros((len(means), len(means)))
    for block in threads.steps(len(order), BLOCK_ROWS):
        differences = values[order[block]] - means
        total += product((shares[block, None] * differences).T, differences)
    return total * unbiasing


def precision(covariance: Array) -> Array:
    """The inverse, which ignores directions in which nothing varies."""
    correlation, scales = with_unit_diagonal(covariance)
    with np.errstate(over="ignore"):
        return pseudo_inverse(correlation, 1e-11) / scales / scales[:, None]
