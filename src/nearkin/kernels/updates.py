"""Updates of float64 rows that LLVM leaves scalar, because it cannot tell the rows apart."""

from llvmlite import ir
from numba import types

from nearkin.kernels.memory import Memory, primitive
from nearkin.kernels.numba_internals import cgutils
from nearkin.kernels.vectors import I64, spread

LANES = 4


@primitive(types.none)
def move_scaled_difference(
    builder: ir.IRBuilder, x: Memory, y: Memory, factor: ir.Value, to: Memory, source: Memory
) -> None:
    """Adds factor * (x - y) to one row and takes it from another."""
    columns = x.shape[0]
    whole = builder.and_(columns, I64(-LANES))
    for start, stop, lanes in ((I64(0), whole, LANES), (whole, columns, 1)):
        with cgutils.for_range_slice(builder, start, stop, I64(lanes)) as (column, _):
            difference = x.at(column).load(lanes) - y.at(column).load(lanes)
            term = spread(builder, factor, lanes) * difference
            to.at(column).store(to.at(column).load(lanes) + term)
            source.at(column).store(source.at(column).load(lanes) - term)
