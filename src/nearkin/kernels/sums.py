"""Float64 arithmetic over the columns of a row, with the same result on every CPU.

The sums and other reductions, from which the exact distances are built, have one fixed order.
Columns are taken eight at a time into eight running sums, which are then added in pairs:
((0 + 1) + (2 + 3)) + ((4 + 5) + (6 + 7)). The last `columns % 8` terms follow one by one.

No multiplication here is fused with an addition.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from nearkin.kernels.numba_internals import cgutils
from nearkin.kernels.vectors import (
    F64,
    I64,
    Memory,
    Vector,
    broadcast_scalar,
    constant,
    fold,
    primitive,
)

LANES = 8


def _over_columns(
    term: Callable[..., Vector],
    combine: Callable[[Vector, Vector], Vector] = operator.add,
    start: float = 0.0,
) -> Any:
    """Makes a function that reduces `term` over the columns of equally long 1-D arrays.

    Any argument but the first may be a float64, which is then the same for every column.
    """

    @primitive(types.float64)
    def reduce_columns(builder: ir.IRBuilder, *arrays: Any) -> ir.Value:
        def step(index: ir.Value, totals: list[Vector]) -> list[Vector]:
            lanes = totals[0].lanes
            values = (
                array.at(index, lanes).load(lanes).convert(F64)
                if isinstance(array, Memory)
                else broadcast_scalar(builder, array, lanes)
                for array in arrays
            )
            return [combine(totals[0], term(*values))]

        columns = arrays[0].shape[0]
        blocks = builder.udiv(columns, I64(LANES))
        merged = cgutils.alloca_once_value(builder, constant(builder, F64, 1, start).value)
        with builder.if_then(builder.icmp_unsigned("!=", blocks, I64(0))):
            (running,) = fold(I64(0), blocks, [constant(builder, F64, LANES, start)], step)
            builder.store(running.merge_pairs(combine).value, merged)
        rest = builder.mul(blocks, I64(LANES))
        (total,) = fold(rest, columns, [Vector(builder, builder.load(merged))], step)
        return total.first()

    return reduce_columns


def _square(value: Vector) -> Vector:
    return value * value


sum_of_squared_differences = _over_columns(lambda x, y: _square(x - y))
sum_of_absolute_differences = _over_columns(lambda x, y: abs(x - y))
largest_difference = _over_columns(lambda x, y: abs(x - y), Vector.max)
weighted_sum_of_squared_differences = _over_columns(lambda x, y, w: w * _square(x - y))
weighted_sum_of_absolute_differences = _over_columns(lambda x, y, w: w * abs(x - y))
weighted_sum_of_differences = _over_columns(lambda x, y, w: w * (x - y))
sum_of_products = _over_columns(operator.mul)
sum_of_scaled_products = _over_columns(lambda x, a, y, b: (x * a) * (y * b))
largest_abs = _over_columns(abs, Vector.max)
smallest = _over_columns(lambda x: x, Vector.min, math.inf)
count_unequal = _over_columns(lambda x, y: x.compare("!=", y).choose(x.filled(1), 0))

# A comparison with NaN is false, so these skip columns where either row has a missing value.
count_known = _over_columns(lambda x, y: abs(x - y).compare(">=", 0).choose(x.filled(1), 0))
sum_of_known_squared_differences = _over_columns(lambda x, y: _square(x - y).max(0))
