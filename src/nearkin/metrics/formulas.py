"""The exact float64 formulas. For a metric that has one, `measure` ranks every neighbour."""

import math
from typing import NamedTuple

import numpy as np

from nearkin.kernels import sums
from nearkin.kernels.compiling import inlined, routine, unsigned
from nearkin.kernels.vectors import prefetch_row
from nearkin.support.arrays import CACHE_LINE, Array

EUCLIDEAN, MINKOWSKI, QUADRATIC, SQUARED, COSINE, HAMMING, HAVERSINE, NAN_EUCLIDEAN = range(8)

# A sum of powers outside this range may have lost terms to underflow or overflow.
SAFE_LOW, SAFE_HIGH = 1e-280, 1e300
# The same for the product of two sums of squares.
COSINE_LOW, COSINE_HIGH = 1e-140, 1e140

# Cancellation in 1 - cosine leaves an absolute error of up to about this, even near a result of 0.
COSINE_RESOLUTION = 2.0**-48

# The most cache lines of a row that are prefetched. Further requests would only queue up.
PREFETCHED_LINES = 24


class Formula(NamedTuple):
    """The kind and parameters of a formula, in a form that kernels can take."""

    kind: int
    p: float = 2.0
    root: float = 0.5  # The power to which a Minkowski sum is raised.
    weights: Array = np.empty(0)  # One for each column, or none.
    matrix: Array = np.empty((0, 0))
    columns: int = 0  # For Hamming's divisor, since sparse rows arrive without their zeros.


def runs_on_gpu(formula: Formula) -> bool:
    """Whether `gpu_formulas` has it. These are the formulas that a Euclidean norm can screen."""
    return formula.kind in (EUCLIDEAN, MINKOWSKI, QUADRATIC, SQUARED, COSINE) and formula.p == 2


def running_sums(formula: Formula) -> int:
    """The number of running sums over which the formula spreads the columns."""
    return sums.LANES if formula.p in (1, 2) else 1


@inlined
def measure(formula: Formula, x: Array, y: Array) -> float:
    """The exact measure between two rows. `Metric.distances` turns it into a distance."""
    if formula.kind == EUCLIDEAN:
        total = sums.sum_of_squared_differences(x, y)
        if total > SAFE_LOW:
            return math.sqrt(total)
    return _measure_any(formula, x, y)


@inlined
def measure_rows(formula: Formula, values: Array, rows: Array, y: Array, out: Array) -> None:
    """Writes the measure from `y` to each of `values[rows]`. `out` needs a few spare places.

    Wide rows take longer to load than to measure, so the next ones are prefetched.
    """
    is_wide, is_euclidean = values.strides[0] > 2 * CACHE_LINE, formula.kind == EUCLIDEAN
    for first in range(0, len(rows) * is_euclidean, sums.TOGETHER):
        for ahead in range(
            first + sums.TOGETHER, min(first + 2 * sums.TOGETHER, len(rows)) * is_wide
        ):
            prefetch_row(values, rows[unsigned(ahead)], 2, PREFETCHED_LINES // 2)
        sums.euclidean_distances(values, rows, first, y, out)
    for position in range(len(rows)):
        if is_euclidean and out[position] > 2 * math.sqrt(SAFE_LOW):
            continue
        if is_wide and position + 1 < len(rows):
            prefetch_row(values, rows[position + 1], 2, PREFETCHED_LINES)
        out[position] = measure(formula, values[unsigned(rows[position])], y)


@routine
def _measure_any(formula: Formula, x: Array, y: Array) -> float:
    if formula.kind == QUADRATIC:
        return _quadratic(formula.matrix, x, y)
    if formula.kind == SQUARED:
        return sums.sum_of_squared_differences(x, y)
    if formula.kind == COSINE:
        return _cosine(x, y)
    if formula.kind == HAMMING:
        return sums.count_unequal(x, y) / formula.columns
    if formula.kind == HAVERSINE:
        return _haversine(x, y)
    if formula.kind == NAN_EUCLIDEAN:
        known = sums.count_known(x, y)
        return (
            math.sqrt(sums.sum_of_known_squared_differences(x, y) / known * len(x))
            if known
            else np.inf
        )
    return _minkowski(formula, x, y)


@inlined
def _minkowski(formula: Formula, x: Array, y: Array) -> float:
    p, weights = formula.p, formula.weights
    if p == math.inf:
        return (
            _largest_scaled_difference(formula, x, y)
            if len(weights)
            else sums.largest_difference(x, y)
        )
    if p == 1:
        if len(weights):
            return sums.weighted_sum_of_absolute_differences(x, y, weights)
        return sums.sum_of_absolute_differences(x, y)
    total = 0.0
    if p == 2 and len(weights):
        total = sums.weighted_sum_of_squared_differences(x, y, weights)
    elif p != 2:
        for j in range(len(x)):
            total += abs(x[j] - y[j]) ** p * (weights[j] if len(weights) else 1.0)
    if p < 1 or SAFE_LOW < total < SAFE_HIGH:
        return math.sqrt(total) if p == 2 else total**formula.root
    return _rescaled_minkowski(formula, x, y)


@inlined
def _scaled_difference(formula: Formula, x: Array, y: Array, j: int) -> float:
    difference: float = abs(x[j] - y[j])
    if len(formula.weights) == 0:
        return difference
    return difference * formula.weights[j] ** formula.root if formula.weights[j] > 0 else 0.0


@inlined
def _largest_scaled_difference(formula: Formula, x: Array, y: Array) -> float:
    largest = 0.0
    for j in range(len(x)):
        largest = max(largest, _scaled_difference(formula, x, y, j))
    return largest


@inlined
def _rescaled_minkowski(formula: Formula, x: Array, y: Array) -> float:
    """The Minkowski distance where the plain sum may underflow or overflow.

    In units of the largest difference, the sum lies between 1 and the number of columns.
    """
    largest = _largest_scaled_difference(formula, x, y)
    if largest == 0:
        return 0.0
    total = 0.0
    for j in range(len(x)):
        total += (_scaled_difference(formula, x, y, j) / largest) ** formula.p
    return largest * total**formula.root


@inlined
def _quadratic(matrix: Array, x: Array, y: Array) -> float:
    # Scaling one side by a power of two changes no digit, and keeps the sum in range.
    _, exponent = math.frexp(sums.largest_difference(x, y))
    half = max(exponent, -1000) // 2
    unit = math.ldexp(1.0, -2 * half)
    total = 0.0
    for i in range(len(x)):
        total += (x[i] - y[i]) * unit * sums.weighted_sum_of_differences(x, y, matrix[i])
    # Rounding can take a singular form just below zero.
    return math.ldexp(math.sqrt(max(total, 0.0)), half)


@inlined
def unit_scale(x: Array) -> float:
    """A power of two that brings a row's largest value near 1."""
    return math.ldexp(1.0, -max(math.frexp(sums.largest_abs(x))[1], -1000))


@inlined
def _cosine(x: Array, y: Array) -> float:
    xx, yy = sums.sum_of_products(x, x), sums.sum_of_products(y, y)
    if min(xx, yy) > COSINE_LOW and max(xx, yy) < COSINE_HIGH:
        xy = sums.sum_of_products(x, y)
    else:
        a, b = unit_scale(x), unit_scale(y)
        xx, yy = sums.sum_of_scaled_products(x, a, x, a), sums.sum_of_scaled_products(y, b, y, b)
        xy = sums.sum_of_scaled_products(x, a, y, b)
    # With one root of the product, equal rows are at 0, because sqrt(xx * xx) is exactly xx.
    distance = min(1 - xy / math.sqrt(xx * yy), 2.0) if xx * yy > 0 else 1.0
    return distance if distance > COSINE_RESOLUTION else 0.0


@inlined
def _haversine(x: Array, y: Array) -> float:
    north, east = math.sin((x[0] - y[0]) / 2), math.sin((x[1] - y[1]) / 2)
    share = north * north + math.cos(np.float64(x[0])) * math.cos(y[0]) * east * east
    return 2 * math.asin(math.sqrt(min(max(share, 0.0), 1.0)))
