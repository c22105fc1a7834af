"""Vector code for rows of bits.

Rows are packed into 64-bit words, and stored in *panels* of PANEL_ROWS rows. A panel has the first
word of each of its rows, then the second word of each, and so on.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from nearkin.kernels.vectors import (
    F64,
    I32,
    I64,
    Memory,
    Vector,
    broadcast_scalar,
    call,
    constant,
    fold,
    primitive,
)

LANES, VECTORS = 8, 4
PANEL_ROWS = LANES * VECTORS

# Gives a numerator and a denominator from the numbers of bits that are set in both rows, in only
# the first, in only the second, and in neither.
Fraction = Callable[[Any, Any, Any, Any], tuple[Any, Any]]


def panel_measurer(fraction: Fraction) -> Any:
    """Makes a function that measures a query against a panel, and returns a mask of the near rows.

    The counts are whole numbers, so a distance is one correctly rounded division. 0 / 0 is 0.
    """

    @primitive(types.int64)
    def measure_panel(
        builder: ir.IRBuilder,
        panel: Memory,
        sizes: Memory,
        query: Memory,
        query_size: ir.Value,
        columns: ir.Value,
        limit: ir.Value,
        out: Memory,
    ) -> ir.Value:
        def count_common(word: ir.Value, totals: list[Vector]) -> list[Vector]:
            bits, words = query.at(word).broadcast(LANES), panel.at(word, PANEL_ROWS)
            common = (words.at(j, LANES).load(LANES) & bits for j in range(VECTORS))
            return [total + _popcount(one) for total, one in zip(totals, common, strict=True)]

        zeros, mask = [constant(builder, I64, LANES, 0)] * VECTORS, I64(0)
        own, every, most = (
            broadcast_scalar(builder, x, LANES) for x in (query_size, columns, limit)
        )
        for j, count in enumerate(fold(I64(0), query.shape[0], zeros, count_common)):
            both, size = count.convert(I32).convert(F64), sizes.at(j, LANES).load(LANES)
            above, below = fraction(both, own - both, size - both, every - own - size + both)
            distances = above / below.max(1)
            out.at(j, LANES).store(distances)
            mask = builder.or_(
                mask, builder.shl(distances.compare("<=", most).mask(), I64(j * LANES))
            )
        return mask

    return measure_panel


def _popcount(words: Vector) -> Vector:
    return call(f"llvm.ctpop.v{words.lanes}i64", words.value.type, words)
