"""Screens rows as they are stored against a few queries, which share one vector's lanes.

It needs no index and no packing of the rows, so it suits a search that would not repay either.
"""

import functools
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from nearkin.kernels.compiling import kernel
from nearkin.kernels.vectors import (
    F64,
    I64,
    Memory,
    Vector,
    constant,
    fold,
    prefetch_row,
    primitive,
)
from nearkin.support.arrays import CACHE_LINE, Array, ceil_div

# This many rows are summed side by side, so that no addition waits for the one before.
TILE_ROWS = 8


def in_lanes(queries: Array, limits: Array, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """The queries as (groups, columns, lanes), and for each the highest sum within its limit.

    They take the rows' `dtype` if it holds them exactly, so that only the arithmetic rounds. A sum
    that overflows is truly beyond any finite cutoff. The last query fills up the last group.
    """
    with np.errstate(over="ignore", under="ignore"):
        if ((narrowed := queries.astype(dtype)) == queries).all():
            queries = narrowed
        columns, kind = queries.shape[1], np.finfo(queries.dtype)
        slack = np.exp((columns + 8) * 4 * float(kind.eps))
        cutoffs = np.where(limits < 0, -1, limits**2 * slack + columns * float(kind.tiny))
        cutoffs = cutoffs.astype(queries.dtype)
    lanes = CACHE_LINE // queries.itemsize
    order = np.arange(ceil_div(len(queries), lanes) * lanes).clip(max=len(queries) - 1)
    return queries[order].reshape(-1, lanes, columns).transpose(0, 2, 1).copy(), cutoffs[order]


@kernel
def list_near_rows(groups: Array, cutoffs: Array, values: Array, rows: Array, out: Array) -> int:
    """Lists the rows whose sum of squared differences from some query is within its cutoff.

    Rows that share a tile with such a row are listed too. Returns the length of the list.
    """
    count, is_wide = 0, values.strides[0] > CACHE_LINE
    for start in range(0, len(rows), TILE_ROWS):
        for position in range(start + TILE_ROWS, min(start + 2 * TILE_ROWS, len(rows)) * is_wide):
            prefetch_row(values, rows[position], 0, 16)
        is_near = start + TILE_ROWS > len(rows)
        for group in range(0 if is_near else len(groups)):
            is_near |= _any_near(values, rows, start, groups, group, cutoffs)
        for position in range(start, min(start + TILE_ROWS, len(rows)) if is_near else start):
            out[count] = rows[position]
            count += 1
    return count


@primitive(types.boolean)
def _any_near(
    builder: ir.IRBuilder,
    values: Memory,
    rows: Memory,
    start: ir.Value,
    groups: Memory,
    group: ir.Value,
    cutoffs: Memory,
) -> ir.Value:
    columns, kind = values.shape[1], groups.element
    lanes = 8 if kind == F64 else 16
    numbers = (rows.at(start).at(i).load(1).convert(I64).first() for i in range(TILE_ROWS))
    tile = [values.at(number, columns) for number in numbers]
    queries = groups.at(group, builder.mul(columns, I64(lanes)))

    def step(column: ir.Value, totals: list[Vector]) -> list[Vector]:
        spread = queries.at(column, lanes).load(lanes)
        differences = [row.at(column).broadcast(lanes).convert(kind) - spread for row in tile]
        return [d.times_plus(d, total) for d, total in zip(differences, totals, strict=True)]

    totals = fold(I64(0), columns, [constant(builder, kind, lanes, 0)] * TILE_ROWS, step)
    highest = cutoffs.at(group, lanes).load(lanes)
    hits = functools.reduce(operator.or_, (total.compare("<=", highest) for total in totals))
    return builder.icmp_unsigned("!=", hits.mask(), I64(0))
