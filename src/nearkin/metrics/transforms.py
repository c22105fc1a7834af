"""Maps that are applied to the rows before they are searched.

Each treats a row alike whatever other rows come with it, so that a training row maps onto itself.
"""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Protocol, TypeVar, cast

import numpy as np

from nearkin.kernels import sums
from nearkin.kernels.accurate import UNWEIGHTED, sums_by_key
from nearkin.kernels.compiling import kernel
from nearkin.kernels.linalg import product
from nearkin.metrics import piecewise
from nearkin.metrics.moments import moments, moments_in_parts
from nearkin.metrics.piecewise import PiecewiseLinear
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.lazy import Chunked
from nearkin.support.sparse import Rows, SparseRows, as_dense, as_sparse, positions_among
from nearkin.support.validation import require_finite

QUANTILE_SCALES = {"robust": piecewise.robust_scaling, "rank": piecewise.rank_scaling}
SCALES = ("standard", "nonbinary", *QUANTILE_SCALES)

R = TypeVar("R", bound=Rows | Chunked)


class Transform(Protocol):
    def apply(self, rows: Rows, thread_count: int = 1) -> Rows: ...


class Unchanged:
    def apply(self, rows: Rows, thread_count: int = 1) -> Rows:
        return rows


def output_width(transform: Transform, width: int) -> int:
    """The number of columns that a transform makes of rows with `width` columns."""
    if isinstance(transform, PiecewiseLinear):
        return transform.width
    return len(transform.components) if isinstance(transform, LinearMap) else width


def transformed(transform: Transform, rows: R, thread_count: int = 1) -> R:
    """Applies it to checked rows, lazily if they are in chunks, and checks the result."""
    if isinstance(rows, Chunked):
        width = output_width(transform, rows.shape[1])
        return cast(R, rows.map(partial(transformed, transform), width))
    mapped = transform.apply(rows, thread_count)
    if mapped is not rows and not isinstance(mapped, SparseRows):
        require_finite(mapped, "X, once scaled,")
    return cast(R, mapped)


def column_differences(transform: Transform | None, first: Array, second: Array) -> Array:
    """For pairs of rows, the squared distance that each column alone makes after the transform."""
    if isinstance(transform, PiecewiseLinear):
        return transform.column_differences(first, second)
    differences, transform = np.subtract(first, second, dtype=np.float64), _as_scaling(transform)
    if isinstance(transform, LinearMap):
        return (differences / transform.scaling.divisors) ** 2 * (transform.components**2).sum(
            axis=0
        )
    return (
        differences / transform.divisors if isinstance(transform, Scaling) else differences
    ) ** 2


class Scaling(NamedTuple):
    """Subtracts a centre from each column, and divides it."""

    centres: Array | None  # None keeps zeros in place.
    divisors: Array

    def apply(self, rows: Rows, thread_count: int = 1) -> Rows:
        if self.centres is None and isinstance(rows, SparseRows):
            values = rows.cells.values / self.divisors[rows.cells.columns]
            return dataclasses.replace(rows, cells=rows.cells._replace(values=values))
        given, scaled = as_dense(rows), np.empty(rows.shape)
        centres = 0.0 if self.centres is None else self.centres

        def scale(block: slice) -> None:
            np.subtract(given[block], centres, out=scaled[block], dtype=np.float64)
            with np.errstate(over="ignore"):
                scaled[block] /= self.divisors

        threads.run_each(scale, threads.row_blocks(*rows.shape), thread_count)
        return scaled


class RangeScaling(NamedTuple):
    """Scikit-learn's scalers to a range, with the same steps so that they round alike."""

    factors: Array
    offsets: Array
    divisors: Array | float = 1.0
    limits: Array | None = None

    def apply(self, rows: Rows, thread_count: int = 1) -> Rows:
        with np.errstate(over="ignore"):
            scaled = (
                np.divide(as_dense(rows), self.divisors, dtype=np.float64) * self.factors
                + self.offsets
            )
        return scaled if self.limits is None else scaled.clip(*self.limits)


def _as_scaling(transform: Transform | None) -> Transform | None:
    """The `Scaling` that is the same up to rounding, if there is one, or else the transform."""
    if not isinstance(transform, RangeScaling):
        return transform
    divisors = transform.divisors / transform.factors
    return Scaling(-transform.offsets * divisors, divisors)


def unscaled(rows: Array, transforms: Sequence[Transform]) -> Array | None:
    """Undoes the transforms, or returns None unless all of them are scalings.

    The values are rounded to the 13 digits that the round trip is sure to keep.
    """
    steps = [*map(_as_scaling, transforms)]
    if not all(isinstance(one, Scaling | Unchanged) for one in steps):
        return None
    if not (scalings := [one for one in reversed(steps) if isinstance(one, Scaling)]):
        return rows
    sizes = abs(rows)
    for centres, divisors in scalings:
        centres = np.zeros(1) if centres is None else centres
        rows, sizes = rows * divisors + centres, sizes * divisors + abs(centres)
    digits = 12 - np.floor(np.log10(sizes.clip(1e-280)))
    factors = 10.0 ** abs(digits)
    with np.errstate(over="ignore"):
        fine, coarse = np.rint(rows * factors) / factors, np.rint(rows / factors) * factors
    return np.where(digits > 0, fine, coarse) + 0.0


class SparseScaling(NamedTuple):
    """For rows with too many columns to keep a divisor for each. The others are divided by 1."""

    columns: Array  # Ascending.
    divisors: Array

    def apply(self, rows: Rows, thread_count: int = 1) -> Rows:
        rows = as_sparse(rows)
        places = positions_among(self.columns, rows.cells.columns)
        values = rows.cells.values / np.append(self.divisors, 1.0)[places]
        return dataclasses.replace(rows, cells=rows.cells._replace(values=values))


def standard_scaling(rows: Rows) -> Scaling:
    """To a standard deviation of 1 and, unless the rows are sparse, a mean of 0."""
    if isinstance(rows, SparseRows):
        centres, deviations = None, _sparse_deviations(rows)
    else:
        centres, deviations, _ = moments(rows, UNWEIGHTED)
    return _standardising(centres, deviations)


def _standardising(centres: Array | None, deviations: Array) -> Scaling:
    return Scaling(centres, np.where(deviations > 0, deviations, 1.0))


def _sparse_deviations(rows: SparseRows) -> Array:
    _, columns, values = rows.cells

    def column_sums(amounts: Array) -> Array:
        return sums_by_key(columns, UNWEIGHTED, amounts, rows.width).sum(axis=1)

    means = column_sums(values) / len(rows)
    zeros = len(rows) - np.bincount(columns, minlength=rows.width)
    squares = column_sums((values - means[columns]) ** 2) + zeros * means**2
    deviations = np.sqrt(squares / len(rows))
    return np.where(deviations > 1e-15 * abs(means), deviations, 0)  # Else it is only rounding.


def checked_scale(scale: object) -> str | None:
    """The command line spells None as "none", so that is accepted too."""
    if scale is None or (isinstance(scale, str) and scale in ("none", *SCALES)):
        return None if scale == "none" else scale
    raise ValueError(f"scale must be None or one of {', '.join(map(repr, SCALES))}, not {scale!r}.")


def fit_scale(scale: str | None, rows: Rows | Chunked) -> Transform:
    """The scaling of that name for these rows."""
    if scale is None:
        return Unchanged()
    if scale in QUANTILE_SCALES:
        if not isinstance(rows, np.ndarray):
            raise ValueError(f"scale={scale!r} needs dense rows. Use 'nonbinary' or 'standard'.")
        return QUANTILE_SCALES[scale](piecewise.sorted_columns(rows))
    if isinstance(rows, Chunked):
        scaling = _standardising(*moments_in_parts(rows.each)[:2])
        if scale == "nonbinary":
            return _except_binary(scaling, np.all(rows.each(_is_binary), axis=0))
        return scaling
    if isinstance(rows, SparseRows) and (used := rows.used_columns()) is not None:
        cells = rows.cells._replace(columns=positions_among(used, rows.cells.columns))
        return SparseScaling(used, _fit_scaling(scale, SparseRows(cells, len(used))).divisors)
    return _fit_scaling(scale, rows)


def _fit_scaling(scale: str, rows: Rows) -> Scaling:
    scaling = standard_scaling(rows)
    return _except_binary(scaling, _is_binary(rows)) if scale == "nonbinary" else scaling


def _except_binary(scaling: Scaling, is_binary: Array) -> Scaling:
    """Leaves columns of 0s and 1s as they are: standardised, a rare category is far from all."""
    scaling.divisors[is_binary] = 1
    if scaling.centres is not None:
        scaling.centres[is_binary] = 0
    return scaling


def _is_binary(rows: Rows) -> Array:
    """For each column, whether it holds only 0s and 1s."""
    if isinstance(rows, SparseRows):
        _, columns, values = rows.cells
        return np.bincount(columns, (values != 0) & (values != 1), rows.width) == 0
    blocks = (rows[block] for block in threads.row_blocks(*rows.shape))
    return np.all([*map(piecewise.is_binary, blocks)], axis=0)


class LinearMap(NamedTuple):
    """`scaling`, and then a product with each row of `components`."""

    scaling: Scaling
    components: Array

    def apply(self, rows: Rows, thread_count: int = 1) -> Array:
        mapped = np.empty((len(rows), len(self.components)))

        def map_block(block: slice) -> None:
            taken = rows[np.arange(block.start, block.stop)]
            _multiply(as_dense(self.scaling.apply(taken)), self.components, mapped[block])

        threads.run_each(map_block, threads.row_blocks(*rows.shape), thread_count)
        return mapped

    def in_original_units(self) -> Array:
        components: Array = self.components / self.scaling.divisors
        return components

    def matrix(self) -> Array:
        return product(self.in_original_units().T, self.in_original_units())

    def feature_weights(self) -> Array:
        weights: Array = (self.components**2).sum(axis=0)
        return weights / (weights.mean() or 1.0)


@kernel
def _multiply(rows: Array, components: Array, out: Array) -> None:
    """Unlike `product`, it rounds alike on every CPU, so a saved model answers alike on each."""
    for row in range(len(rows)):
        for j in range(len(components)):
            out[row, j] = sums.sum_of_products(rows[row], components[j])
