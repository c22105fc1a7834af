"""Transforms that are piecewise linear in each column: robust scaling, ranks, and learned ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nearkin.kernels.compiling import inlined, kernel, unsigned
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.sparse import Rows, as_dense

# A column's ranks are interpolated between this many quantiles.
RANK_KNOTS = 65


class PiecewiseLinear(NamedTuple):
    """Maps each column through functions that are linear between its knots, and flat beyond them.

    A column's first function gives a coordinate of its own. Its other functions are added up over
    all the columns, into the *shared* coordinates, which come last.
    """

    knots: Array  # (columns, knots), ascending. Equal knots have equal values.
    values: Array  # (columns, knots, 1 + shared)

    @property
    def width(self) -> int:
        return len(self.knots) + self.values.shape[2] - 1

    def apply(self, rows: Rows, thread_count: int = 1) -> Array:
        given, mapped = as_dense(rows), np.zeros((len(rows), self.width))

        def map_block(block: slice) -> None:
            _interpolate(np.array(given[block], np.float64, order="C"), *self, mapped[block])

        threads.run_each(map_block, threads.row_blocks(*mapped.shape), thread_count)
        return mapped

    def column_differences(self, first: Array, second: Array) -> Array:
        """For pairs of rows, the squared distance that each column alone makes."""
        amounts = np.empty(first.shape)
        for j in range(len(self.knots)):
            own = PiecewiseLinear(self.knots[j : j + 1], self.values[j : j + 1])
            moves = own.apply(first[:, j : j + 1]) - own.apply(second[:, j : j + 1])
            amounts[:, j] = (moves**2).sum(axis=1)
        return amounts


@kernel
def _interpolate(rows: Array, knots: Array, values: Array, out: Array) -> None:
    columns, shared = rows.shape[1], values.shape[2] - 1
    for row in range(len(rows)):
        for j in range(columns):
            left, right, share = _locate(rows[row, j], knots[j])
            low, high = values[j, left], values[j, right]
            out[row, j] = low[0] * (1 - share) + high[0] * share
            for i in range(shared):
                place = unsigned(i + 1)
                out[row, unsigned(columns + i)] += low[place] * (1 - share) + high[place] * share


@inlined
def _locate(value: float, knots: Array) -> tuple[int, int, float]:
    """The knots on either side of a value, and its share of the way from the left to the right."""
    below = 0
    for place in range(len(knots)):
        below += knots[unsigned(place)] < value
    left, right = unsigned(max(below - 1, 0)), unsigned(min(below, len(knots) - 1))
    share = 0.0 if left == right else (value - knots[left]) / (knots[right] - knots[left])
    return left, right, share


def sorted_columns(rows: Array, dtype: DTypeLike = np.float64) -> Array:
    """A sorted row for each column. What is computed from it cannot depend on the rows' order."""
    columns = np.array(rows.T, dtype, order="C")
    columns += 0  # This turns -0.0 into 0.0.
    threads.interruptible(np.ndarray.sort)(columns)
    return columns


def is_binary(rows: Array) -> Array:
    """For each column, whether it holds only 0s and 1s."""
    return ((rows == 0) | (rows == 1)).all(axis=0)


def quantiles(columns: Array, levels: Array) -> Array:
    """For each of the sorted columns, its values that are nearest to these levels."""
    return columns.take(np.rint(levels * (columns.shape[1] - 1)).astype(np.intp), axis=1)


def robust_scaling(columns: Array) -> PiecewiseLinear:
    """Clips the outliers of each sorted column, and then standardises it.

    An outlier lies farther outside the first and last deciles than those lie apart. In a normal
    distribution that is 3.8 standard deviations from the mean.
    """
    least, low, high, most = quantiles(columns, np.array([0, 0.1, 0.9, 1])).T
    reach = np.where(high > low, high - low, np.inf)
    knots = np.column_stack([np.maximum(least, low - reach), np.minimum(most, high + reach)])
    return _standardised(columns, knots, (knots > knots[:, :1]).astype(np.float64))


def rank_scaling(columns: Array) -> PiecewiseLinear:
    """Replaces each value of the sorted columns by its rank, and standardises the ranks."""
    knots = quantiles(columns, np.linspace(0, 1, min(RANK_KNOTS, columns.shape[1])))
    # Equal values share the middle of their ranks.
    ranks = [
        column.searchsorted(some, "left") + column.searchsorted(some, "right")
        for column, some in zip(columns, knots, strict=True)
    ]
    return _standardised(columns, knots, np.array(ranks, np.float64))


def _standardised(columns: Array, knots: Array, values: Array) -> PiecewiseLinear:
    """Standardises each column's mapped values, apart from those of columns of 0s and 1s."""
    mapped = PiecewiseLinear(knots, values[:, :, None]).apply(columns.T)
    deviations = mapped.std(axis=0)[:, None]
    scaled = (values - mapped.mean(axis=0)[:, None]) / np.where(deviations > 0, deviations, 1.0)
    values = np.where(is_binary(columns.T)[:, None], knots, scaled)
    return PiecewiseLinear(knots, np.ascontiguousarray(values[:, :, None]))
