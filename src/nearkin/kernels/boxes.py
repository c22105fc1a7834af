"""Vector steps of the k-d tree search: one query against a node's boxes or a leaf's rows.

As in the scan, estimates and cutoffs are the bits of a float32, which compare as integers.
"""

from collections.abc import Callable

from llvmlite import ir
from numba import types

from nearkin.kernels import terms
from nearkin.kernels.numba_internals import cgutils
from nearkin.kernels.vectors import (
    F32,
    I32,
    I64,
    Memory,
    Vector,
    broadcast_scalar,
    constant,
    fold,
    primitive,
)

FANOUT = 16  # The children of a node.
LEAF_ROWS = 32  # The most rows in a leaf.
TAKEN = 2**31 - 1  # Replaces the estimate of a box that has been visited.


def _estimate(
    query: Memory,
    family: ir.Value,
    p: ir.Value,
    lanes: int,
    differences: Callable[[ir.Value, Vector], Vector],
) -> Vector:
    """Adds up the terms of `differences(column, the query's value)` over the columns.

    The family of the norm is chosen at run time, so that one compilation serves every p.
    """
    builder = query.builder
    zero = constant(builder, query.element, lanes, 0)
    power = broadcast_scalar(builder, builder.fptrunc(p, F32), lanes)
    result = cgutils.alloca_once_value(builder, zero.value)
    for candidate, add_term in terms.ADD_TERM.items():

        def step(
            column: ir.Value, totals: list[Vector], add_term: Callable[..., Vector] = add_term
        ) -> list[Vector]:
            return [
                add_term(totals[0], differences(column, query.at(column).broadcast(lanes)), power)
            ]

        with builder.if_then(builder.icmp_signed("==", family, I64(candidate))):
            builder.store(fold(I64(0), query.shape[0], [zero], step)[0].value, result)
    return Vector(builder, builder.load(result)).convert(F32).view(I32)


def _within(estimates: Vector, cutoff: ir.Value) -> Vector:
    builder = estimates.builder
    return estimates.compare(
        "<=", broadcast_scalar(builder, builder.trunc(cutoff, I32), estimates.lanes)
    )


@primitive(types.none)
def estimate_boxes(
    builder: ir.IRBuilder, boxes: Memory, query: Memory, family: ir.Value, p: ir.Value, out: Memory
) -> None:
    """Writes the estimate from the query to the nearest point of each box.

    `boxes` has shape (columns, low and high, FANOUT). The low bits of each estimate are replaced by
    the index of its box. The estimate is lowered first, so that this cannot make it too high.
    """

    def differences(column: ir.Value, value: Vector) -> Vector:
        lows = boxes.at(column, 2 * FANOUT)
        return value.min(lows.at(FANOUT).load(FANOUT)).max(lows.load(FANOUT)) - value

    places = Vector(builder, ir.Constant(ir.VectorType(I32, FANOUT), list(range(FANOUT))))
    estimates = _estimate(query, family, p, FANOUT, differences)
    out.store((estimates | estimates.filled(FANOUT - 1)) - 2 * FANOUT + 1 + places)


@primitive(types.int64)
def take_nearest(builder: ir.IRBuilder, estimates: Memory, cutoff: ir.Value) -> ir.Value:
    """Returns the index of the box with the lowest estimate, or -1 if that is above the cutoff.

    Either way, the box is marked as TAKEN.
    """
    lowest = estimates.load(FANOUT)
    for distance in (8, 4, 2, 1):
        lowest = lowest.min(lowest.shuffle([lane ^ distance for lane in range(FANOUT)]))
    estimate = builder.sext(lowest.first(), I64)
    place = builder.and_(estimate, I64(FANOUT - 1))
    estimates.at(place).put(I32(TAKEN))
    return builder.select(builder.icmp_signed("<=", estimate, cutoff), place, I64(-1))


@primitive(types.int64)
def screen_leaf(
    builder: ir.IRBuilder,
    leaves: Memory,
    first_slot: ir.Value,
    size: ir.Value,
    query: Memory,
    family: ir.Value,
    p: ir.Value,
    cutoff: ir.Value,
    out: Memory,
) -> ir.Value:
    """Writes a leaf's estimates, and returns a bit for each row within the cutoff.

    A leaf is stored column by column. Loads are LEAF_ROWS wide whatever its size, so `leaves`
    ends in that much padding; the lanes past the leaf are masked off.
    """
    leaf = leaves.at(first_slot, query.shape[0])

    def differences(column: ir.Value, value: Vector) -> Vector:
        return leaf.at(column, size).load(LEAF_ROWS) - value

    real_rows = builder.sub(builder.shl(I64(1), size), I64(1))
    estimates = _estimate(query, family, p, LEAF_ROWS, differences)
    out.store(estimates)
    return builder.and_(_within(estimates, cutoff).mask(), real_rows)
