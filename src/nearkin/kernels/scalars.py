"""Single instructions that Python has no spelling for."""

from llvmlite import ir
from numba import types

from nearkin.kernels.compiling import inlined, signed
from nearkin.kernels.numba_internals import cgutils
from nearkin.kernels.vectors import F32, I1, I8, I32, Memory, primitive
from nearkin.support.arrays import CACHE_LINE, Array


@primitive(types.int64)
def lowest_bit(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    """The position of the lowest set bit of an int64."""
    return builder.cttz(mask, I1(0))


@primitive(types.float64)
def fused_multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """a * b + c with one rounding, on every CPU."""
    return builder.fma(a, b, c)


@primitive(types.int32)
def float32_bits(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    """The bits of a float64 after rounding it to float32."""
    return builder.bitcast(builder.fptrunc(number, F32), I32)


@primitive(types.none)
def prefetch(builder: ir.IRBuilder, array: Memory, position: ir.Value) -> None:
    """Starts to fetch an element of an array into the cache."""
    address = builder.bitcast(array.at(position).pointer, I8.as_pointer())
    signature = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for_reading, keep_close, as_data = I32(0), I32(3), I32(1)
    builder.call(function, [address, for_reading, keep_close, as_data])


@inlined
def prefetch_row(table: Array, row: int, first_line: int, lines: int) -> None:
    """Starts to fetch a row's cache lines, from `first_line` up to `lines` or the row's end."""
    columns, step = table.shape[1], CACHE_LINE // table.itemsize
    for line in range(first_line, min(lines, (columns + step - 2) // step + 1)):
        prefetch(table, signed(row) * columns + min(line * step, columns - 1))
