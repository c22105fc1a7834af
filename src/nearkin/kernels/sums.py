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
    joined,
    primitive,
)

LANES = 8
# Rows that are measured side by side share the last steps, and wait for memory at the same time.
TOGETHER = 4


def _reduced(
    argument_lists: list[list[Any]],
    term: Callable[..., Vector],
    combine: Callable[[Vector, Vector], Vector] = operator.add,
    start: float = 0.0,
) -> Vector:
    """Reduces `term` over the columns, for several lists of arguments. Each gets one lane.

    An argument is a row. Any but the first may be a float64, which is the same for every column.
    """
    builder, columns = argument_lists[0][0].builder, argument_lists[0][0].shape[-1]
    count = len(argument_lists)

    def values(arguments: list[Any], index: ir.Value, lanes: int) -> list[Vector]:
        return [
            given.at(index, lanes).load(lanes)
            if isinstance(given, Memory)
            else broadcast_scalar(builder, given, lanes)
            for given in arguments
        ]

    def add_block(index: ir.Value, totals: list[Vector]) -> list[Vector]:
        return [
            combine(total, term(*(part.convert(F64) for part in values(arguments, index, LANES))))
            for total, arguments in zip(totals, argument_lists, strict=True)
        ]

    def add_column(index: ir.Value, totals: list[Vector]) -> list[Vector]:
        each = zip(*(values(arguments, index, 1) for arguments in argument_lists), strict=True)
        return [combine(totals[0], term(*(joined(parts).convert(F64) for parts in each)))]

    blocks = builder.udiv(columns, I64(LANES))
    merged = cgutils.alloca_once_value(builder, constant(builder, F64, count, start).value)
    with builder.if_then(builder.icmp_unsigned("!=", blocks, I64(0))):
        running = fold(I64(0), blocks, [constant(builder, F64, LANES, start)] * count, add_block)
        builder.store(joined(running).merge_pairs(combine, count).value, merged)
    rest = builder.mul(blocks, I64(LANES))
    return fold(rest, columns, [Vector(builder, builder.load(merged))], add_column)[0]


def _over_columns(*reduction: Any) -> Any:
    """Makes a function that does a reduction of `_reduced` for equally long 1-D arrays."""

    @primitive(types.float64)
    def reduce_columns(builder: ir.IRBuilder, *arrays: Any) -> ir.Value:
        return _reduced([list(arrays)], *reduction).first()

    return reduce_columns


def _square(value: Vector) -> Vector:
    return value * value


def _squared_difference(x: Vector, y: Vector) -> Vector:
    return _square(x - y)


@primitive(types.none)
def euclidean_distances(
    builder: ir.IRBuilder, table: Memory, rows: Memory, first: ir.Value, y: Memory, out: Memory
) -> None:
    """The roots of `sum_of_squared_differences` for TOGETHER of `table[rows]`, from `first` on.

    Past the end of `rows` the last one is repeated, so `out` needs room for a multiple of TOGETHER.
    """
    last = builder.sub(rows.shape[0], I64(1))
    places = [builder.add(first, I64(offset)) for offset in range(TOGETHER)]
    places = [builder.select(builder.icmp_signed("<", at, last), at, last) for at in places]
    numbers = [rows.at(place).load(1).convert(I64).first() for place in places]
    pairs = [[table.at(number, table.shape[1]), y] for number in numbers]
    out.at(first).store(_reduced(pairs, _squared_difference).sqrt())


sum_of_squared_differences = _over_columns(_squared_difference)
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
