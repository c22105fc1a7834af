"""Float64 sums over the columns of a row, in one fixed order on every CPU.

Columns are taken eight at a time into eight running sums, which are then added in pairs:
((0 + 1) + (2 + 3)) + ((4 + 5) + (6 + 7)). The last `columns % 8` terms follow one by one.
No multiplication is fused with an addition.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types

from nearkin.kernels.vectors import F64, I64, Memory, Vector, constant, fold, primitive

LANES = 8


def _over_columns(
    term: Callable[..., Vector], combine: Callable[[Vector, Vector], Vector] = operator.add
) -> Any:
    """A function of equally long 1-D arrays that combines `term` of their columns."""

    @primitive(types.float64)
    def reduce_columns(builder: ir.IRBuilder, *arrays: Memory) -> ir.Value:
        def step(index: ir.Value, totals: list[Vector]) -> list[Vector]:
            lanes = totals[0].lanes
            values = (array.at(index, lanes).load(lanes).convert(F64) for array in arrays)
            return [combine(totals[0], term(*values))]

        columns = arrays[0].shape[0]
        blocks = builder.udiv(columns, I64(LANES))
        (running,) = fold(I64(0), blocks, [constant(builder, F64, LANES, 0)], step)
        rest = builder.mul(blocks, I64(LANES))
        (total,) = fold(rest, columns, [running.merge_pairs(combine)], step)
        return total.first()

    return reduce_columns


def _square(value: Vector) -> Vector:
    return value * value


sum_of_squared_gaps = _over_columns(lambda x, y: _square(x - y))
sum_of_absolute_gaps = _over_columns(lambda x, y: abs(x - y))
largest_gap = _over_columns(lambda x, y: abs(x - y), Vector.max)
weighted_sum_of_squared_gaps = _over_columns(lambda x, y, w: w * _square(x - y))
weighted_sum_of_absolute_gaps = _over_columns(lambda x, y, w: w * abs(x - y))
weighted_sum_of_gaps = _over_columns(lambda x, y, w: w * (x - y))
sum_of_products = _over_columns(operator.mul)
