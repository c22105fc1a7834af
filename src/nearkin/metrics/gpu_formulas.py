"""The exact float64 formulas on a GPU, in the order of summation of `kernels.sums`.

They give the bits of `formulas.measure`: nothing is fused, and float64 division and square roots
are correctly rounded on the GPU too. Where the CPU would rescale values that are near the ends of
float64's range, the result here is negative, and the caller measures that pair on the CPU.
"""

import torch
import triton
import triton.language as tl

from nearkin.kernels import sums
from nearkin.kernels.gpu import as_float64, launch
from nearkin.metrics import formulas
from nearkin.metrics.formulas import Formula
from nearkin.support.arrays import ceil_div

PAIRS = tl.constexpr(32)  # In one program.
LANES = tl.constexpr(sums.LANES)
SAFE_LOW, SAFE_HIGH = tl.constexpr(formulas.SAFE_LOW), tl.constexpr(formulas.SAFE_HIGH)
COSINE_LOW, COSINE_HIGH = tl.constexpr(formulas.COSINE_LOW), tl.constexpr(formulas.COSINE_HIGH)
COSINE_RESOLUTION = tl.constexpr(formulas.COSINE_RESOLUTION)
UNMEASURED = tl.constexpr(-1.0)

EUCLIDEAN, MINKOWSKI = tl.constexpr(formulas.EUCLIDEAN), tl.constexpr(formulas.MINKOWSKI)
QUADRATIC, COSINE = tl.constexpr(formulas.QUADRATIC), tl.constexpr(formulas.COSINE)
# The terms of a sum.
SQUARES, WEIGHTED_SQUARES, WEIGHTED_DIFFERENCES, PRODUCTS = map(tl.constexpr, range(4))


@triton.jit
def _each(number: tl.constexpr) -> tl.tensor:
    """A float64 for each pair. A bare number might be rounded to float32."""
    return tl.full((PAIRS,), number, tl.float64)


@triton.jit
def _term(x: tl.tensor, y: tl.tensor, w: tl.tensor, TERM: tl.constexpr) -> tl.tensor:
    left, right = as_float64(tl.load(x)), as_float64(tl.load(y))
    if TERM == PRODUCTS:
        term = left * right
    elif TERM == WEIGHTED_DIFFERENCES:
        term = tl.load(w) * (left - right)
    elif TERM == WEIGHTED_SQUARES:
        term = tl.load(w) * ((left - right) * (left - right))
    else:
        term = (left - right) * (left - right)
    return term


@triton.jit
def _sum(
    x: tl.tensor, y: tl.tensor, w: tl.tensor, COLUMNS: tl.constexpr, TERM: tl.constexpr
) -> tl.tensor:
    """`x` and `y` point to the start of each pair's rows, and `w` to the weights."""
    running = tl.zeros((PAIRS, LANES), tl.float64)
    for start in tl.range(0, COLUMNS // LANES * LANES, LANES, loop_unroll_factor=4):
        column = start + tl.arange(0, LANES)[None, :]
        running += _term(x[:, None] + column, y[:, None] + column, w + column, TERM)
    # A sum of two numbers is the same in either order, so this fixes the order of all eight.
    total = tl.sum(tl.sum(tl.sum(tl.reshape(running, (PAIRS, 2, 2, 2)), 3), 2), 1)
    for last in tl.static_range(COLUMNS // LANES * LANES, COLUMNS):
        total += _term(x + last, y + last, w + last, TERM)
    return total


@triton.jit
def _largest(
    x: tl.tensor, y: tl.tensor, COLUMNS: tl.constexpr, SUBTRACTS: tl.constexpr
) -> tl.tensor:
    """The largest absolute value in x - y, or else in x."""
    largest = tl.zeros((PAIRS, LANES), tl.float64)
    for start in range(0, COLUMNS, LANES):
        column = tl.minimum(start + tl.arange(0, LANES), COLUMNS - 1)[None, :]
        value = as_float64(tl.load(x[:, None] + column))
        if SUBTRACTS:
            value -= as_float64(tl.load(y[:, None] + column))
        largest = tl.maximum(largest, tl.abs(value))
    return tl.max(largest, 1)


@triton.jit
def _root(total: tl.tensor, x: tl.tensor, y: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    is_safe = (total > _each(SAFE_LOW)) & (total < _each(SAFE_HIGH))
    root = tl.where(is_safe, tl.sqrt(total), _each(UNMEASURED))
    if tl.min(is_safe.to(tl.int32), 0) == 0:
        root = tl.where(_largest(x, y, COLUMNS, True) == 0, _each(0.0), root)
    return root


@triton.jit
def _cosine(x: tl.tensor, y: tl.tensor, w: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    xx, yy = _sum(x, x, w, COLUMNS, PRODUCTS), _sum(y, y, w, COLUMNS, PRODUCTS)
    is_safe = (tl.minimum(xx, yy) > _each(COSINE_LOW)) & (tl.maximum(xx, yy) < _each(COSINE_HIGH))
    lengths = tl.sqrt(tl.where(is_safe, xx, _each(1.0)) * tl.where(is_safe, yy, _each(1.0)))
    distance = tl.minimum(_each(1.0) - _sum(x, y, w, COLUMNS, PRODUCTS) / lengths, _each(2.0))
    distance = tl.where(distance > _each(COSINE_RESOLUTION), distance, _each(0.0))
    if tl.min(is_safe.to(tl.int32), 0) == 0:
        has_zero = tl.minimum(_largest(x, x, COLUMNS, False), _largest(y, y, COLUMNS, False)) == 0
        distance = tl.where(is_safe, distance, tl.where(has_zero, _each(1.0), _each(UNMEASURED)))
    return distance


@triton.jit
def _power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent + 1023) << 52).to(tl.float64, bitcast=True)


@triton.jit
def _quadratic(x: tl.tensor, y: tl.tensor, matrix: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    exponent = (_largest(x, y, COLUMNS, True).to(tl.int64, bitcast=True) >> 52) - 1022
    half, total = tl.maximum(exponent, -1000) >> 1, _each(0.0)
    unit = _power_of_two(-2 * half)
    for i in range(COLUMNS):
        difference = as_float64(tl.load(x + i)) - as_float64(tl.load(y + i))
        total += difference * unit * _sum(x, y, matrix + i * COLUMNS, COLUMNS, WEIGHTED_DIFFERENCES)
    return tl.sqrt(tl.maximum(total, _each(0.0))) * _power_of_two(half)


@triton.jit(do_not_specialize=["count"])
def measure(
    values: tl.tensor,
    rows: tl.tensor,
    queries: tl.tensor,
    owners: tl.tensor,
    parameters: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    COLUMNS: tl.constexpr,
    KIND: tl.constexpr,
) -> None:
    pair = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)
    x = values + tl.load(rows + pair, mask=pair < count, other=0).to(tl.int64) * COLUMNS
    y = queries + tl.load(owners + pair, mask=pair < count, other=0).to(tl.int64) * COLUMNS
    if KIND == EUCLIDEAN:
        found = _root(_sum(x, y, parameters, COLUMNS, SQUARES), x, y, COLUMNS)
    elif KIND == MINKOWSKI:
        found = _root(_sum(x, y, parameters, COLUMNS, WEIGHTED_SQUARES), x, y, COLUMNS)
    elif KIND == COSINE:
        found = _cosine(x, y, parameters, COLUMNS)
    elif KIND == QUADRATIC:
        found = _quadratic(x, y, parameters, COLUMNS)
    else:
        found = _sum(x, y, parameters, COLUMNS, SQUARES)
    tl.store(out + pair, found, mask=pair < count)


class GpuFormula:
    """A formula for which `formulas.runs_on_gpu`, with its weights or matrix on the device."""

    def __init__(self, formula: Formula, device: torch.device) -> None:
        self.kind = formula.kind
        numbers = formula.matrix if formula.kind == formulas.QUADRATIC else formula.weights
        self.parameters = torch.tensor(
            numbers if numbers.size else [0], dtype=torch.float64, device=device
        )

    def measure_pairs(
        self, values: torch.Tensor, rows: torch.Tensor, queries: torch.Tensor, owners: torch.Tensor
    ) -> torch.Tensor:
        """The measure between each of `values[rows]` and the matching one of `queries[owners]`."""
        out = self.parameters.new_empty(len(rows))
        given = (
            values,
            rows.contiguous(),
            queries,
            owners.contiguous(),
            self.parameters,
            out,
            len(rows),
        )
        grid = (ceil_div(len(rows), PAIRS.value),)
        launch(measure, grid, *given, COLUMNS=values.shape[1], KIND=self.kind)
        return out
