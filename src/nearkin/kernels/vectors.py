"""A thin notation for writing SIMD code as LLVM IR, and for calling it from Numba kernels.

`Vector` is a value in registers, `Memory` is a position in an array, and `primitive` turns a Python
function that uses them into one that kernels can call. A few scalar primitives end the file.

These objects exist only while a kernel is being compiled: `a + b` emits one LLVM instruction, and a
Python loop over vectors unrolls into registers. LLVM splits a vector that is wider than the
machine's, so code that calls no target instruction is portable.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nearkin.kernels.compiling import inlined, signed
from nearkin.kernels.numba_internals import cgutils
from nearkin.support.arrays import CACHE_LINE, Array

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


def _bits(element: ir.Type) -> int:
    return {F32: 32, F64: 64}.get(element) or int(element.width)


@dataclass(frozen=True)
class Vector:
    """An LLVM vector value. Each operation on it emits instructions through `builder`."""

    builder: ir.IRBuilder
    value: ir.Value

    @property
    def element(self) -> ir.Type:
        return self.value.type.element

    @property
    def lanes(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return self.element in (F32, F64)

    def _new(self, value: ir.Value) -> Vector:
        return Vector(self.builder, value)

    def _operand(self, other: Vector | float) -> ir.Value:
        return other.value if isinstance(other, Vector) else self.filled(other).value

    def filled(self, number: float) -> Vector:
        """A constant vector of the same type, with `number` in every lane."""
        return constant(self.builder, self.element, self.lanes, number)

    def __add__(self, other: Vector | float) -> Vector:
        add = self.builder.fadd if self.is_float else self.builder.add
        return self._new(add(self.value, self._operand(other)))

    def __sub__(self, other: Vector | float) -> Vector:
        subtract = self.builder.fsub if self.is_float else self.builder.sub
        return self._new(subtract(self.value, self._operand(other)))

    def __mul__(self, other: Vector | float) -> Vector:
        multiply = self.builder.fmul if self.is_float else self.builder.mul
        return self._new(multiply(self.value, self._operand(other)))

    def __truediv__(self, other: Vector) -> Vector:
        return self._new(self.builder.fdiv(self.value, other.value))

    def __or__(self, other: Vector) -> Vector:
        return self._new(self.builder.or_(self.value, other.value))

    def __and__(self, other: Vector | int) -> Vector:
        return self._new(self.builder.and_(self.value, self._operand(other)))

    def __rshift__(self, bits: int) -> Vector:
        return self._new(self.builder.lshr(self.value, self._operand(bits)))

    def __abs__(self) -> Vector:
        return self._generic("fabs") if self.is_float else self.max(self.filled(0) - self)

    def sqrt(self) -> Vector:
        return self._generic("sqrt")

    def times_plus(self, factor: Vector, addend: Vector) -> Vector:
        """self * factor + addend. Only some CPUs fuse it, so an exact distance must not use it."""
        return self._generic("fmuladd", factor, addend)

    def compare(self, operator: str, other: Vector | float) -> Vector:
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return self._new(compare(operator, self.value, self._operand(other)))

    def choose(self, yes: Vector, no: Vector | float) -> Vector:
        """Takes `yes` in the lanes where this comparison is true, and `no` in the others."""
        return self._new(self.builder.select(self.value, yes.value, yes._operand(no)))

    def max(self, other: Vector | float) -> Vector:
        return self.compare(">", other).choose(self, other)

    def min(self, other: Vector | float) -> Vector:
        return self.compare("<", other).choose(self, other)

    def mask(self) -> ir.Value:
        """A comparison's result as the low bits of an int64."""
        return self.builder.zext(self.builder.bitcast(self.value, ir.IntType(self.lanes)), I64)

    def view(self, element: ir.Type) -> Vector:
        """Reinterprets the same bits as lanes of another type."""
        lanes = self.lanes * _bits(self.element) // _bits(element)
        return self._new(self.builder.bitcast(self.value, ir.VectorType(element, lanes)))

    def convert(self, element: ir.Type, *, signed: bool = True) -> Vector:
        """Converts each lane's value to another type."""
        if element == self.element:
            return self
        wider = _bits(element) > _bits(self.element)
        if element in (F32, F64):
            name = ("fpext" if wider else "fptrunc") if self.is_float else "sitofp"
        elif self.is_float:
            name = "fptosi"
        else:
            name = ("sext" if signed else "zext") if wider else "trunc"
        target = ir.VectorType(element, self.lanes)
        return self._new(getattr(self.builder, name)(self.value, target))

    def shuffle(self, lanes: Sequence[int]) -> Vector:
        """A shuffle: the vector made of these lanes, in this order."""
        chosen = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        return self._new(self.builder.shuffle_vector(self.value, self.value, chosen))

    def merge_pairs(self, combine: Callable[[Vector, Vector], Vector], lanes: int = 1) -> Vector:
        """Combines lanes 0 and 1, 2 and 3, ... again and again until `lanes` are left."""
        merged = self
        while merged.lanes > lanes:
            every = range(merged.lanes)
            merged = combine(merged.shuffle(every[0::2]), merged.shuffle(every[1::2]))
        return merged

    def first(self) -> ir.Value:
        return self.builder.extract_element(self.value, I32(0))

    def _generic(self, name: str, *others: Vector) -> Vector:
        suffix = f"v{self.lanes}f{_bits(self.element)}"
        return call(f"llvm.{name}.{suffix}", self.value.type, self, *others)


def constant(builder: ir.IRBuilder, element: ir.Type, lanes: int, number: float) -> Vector:
    return Vector(builder, ir.Constant(ir.VectorType(element, lanes), [number] * lanes))


def broadcast_scalar(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> Vector:
    """Broadcasts a run-time scalar to every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
    return Vector(builder, builder.insert_element(empty, scalar, I32(0))).shuffle([0] * lanes)


def joined(parts: Sequence[Vector]) -> Vector:
    """One vector with the lanes of equally long ones, whose number is a power of two."""
    if len(parts) == 1:
        return parts[0]
    low, high = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    every = ir.Constant(ir.VectorType(I32, 2 * low.lanes), list(range(2 * low.lanes)))
    return Vector(low.builder, low.builder.shuffle_vector(low.value, high.value, every))


def call(name: str, result: ir.Type, *arguments: Vector) -> Vector:
    """Calls one of LLVM's intrinsics by name."""
    builder = arguments[0].builder
    signature = ir.FunctionType(result, [argument.value.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return Vector(builder, builder.call(function, [argument.value for argument in arguments]))


def fold(
    start: ir.Value,
    stop: ir.Value,
    initial: Sequence[Vector],
    step: Callable[[ir.Value, list[Vector]], Sequence[Vector]],
) -> list[Vector]:
    """The run-time loop `for i in range(start, stop): totals = step(i, totals)`."""
    builder = initial[0].builder
    cells = [cgutils.alloca_once_value(builder, total.value) for total in initial]

    def totals() -> list[Vector]:
        return [Vector(builder, builder.load(cell)) for cell in cells]

    with cgutils.for_range(builder, stop, start=start) as loop:
        for cell, total in zip(cells, step(loop.index, totals()), strict=True):
            builder.store(total.value, cell)
    return totals()


@dataclass(frozen=True)
class Memory:
    """A position in a C-contiguous array. Offsets count elements.

    With NUMBA_BOUNDSCHECK=1, every load and store is checked against the array's ends.
    """

    context: Any
    builder: ir.IRBuilder
    element: ir.Type
    shape: Sequence[ir.Value]
    pointer: ir.Value
    start: ir.Value  # The array's first element.
    end: ir.Value  # The position after its last element.

    def at(self, index: ir.Value | int, stride: ir.Value | int = 1) -> Memory:
        """The position `index * stride` elements further on."""
        index, stride = (I64(n) if isinstance(n, int) else n for n in (index, stride))
        offset = self.builder.mul(index, stride)
        is_trusted = not self.context.enable_boundscheck
        return replace(self, pointer=self.builder.gep(self.pointer, [offset], inbounds=is_trusted))

    def select(self, condition: ir.Value, other: Memory) -> Memory:
        """This position, or `other` if the run-time condition holds. Both must have one type."""
        names = "pointer", "start", "end"
        pairs = ((getattr(other, name), getattr(self, name)) for name in names)
        pointer, start, end = (self.builder.select(condition, *pair) for pair in pairs)
        return replace(self, pointer=pointer, start=start, end=end)

    def _checked(self, lanes: int) -> ir.Value:
        builder = self.builder
        if self.context.enable_boundscheck:
            is_before = builder.icmp_unsigned("<", self.pointer, self.start)
            is_past = builder.icmp_unsigned(">", self.at(lanes).pointer, self.end)
            with builder.if_then(builder.or_(is_before, is_past), likely=False):
                message = ("vector code is out of bounds",)
                self.context.call_conv.return_user_exc(builder, IndexError, message)
        return self.pointer

    def _vector_pointer(self, lanes: int) -> ir.Value:
        kind = ir.VectorType(self.element, lanes).as_pointer()
        return self.builder.bitcast(self._checked(lanes), kind)

    def load(self, lanes: int) -> Vector:
        return Vector(self.builder, self.builder.load(self._vector_pointer(lanes), align=1))

    def broadcast(self, lanes: int) -> Vector:
        return broadcast_scalar(self.builder, self.builder.load(self._checked(1)), lanes)

    def store(self, vector: Vector) -> None:
        self.builder.store(vector.value, self._vector_pointer(vector.lanes), align=1)

    def put(self, number: ir.Value) -> None:
        self.builder.store(number, self._checked(1))


def primitive(returns: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turns `emit(builder, *arguments)` into a function that kernels can call.

    Arrays arrive as `Memory`, numbers as LLVM values.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def typed(_: Any, *kinds: Any) -> Any:
            def generate(context: Any, builder: ir.IRBuilder, _: Any, packed: Any) -> Any:
                values = cgutils.unpack_tuple(builder, packed[0])
                arguments = [
                    _argument(context, builder, kind, value)
                    for kind, value in zip(kinds, values, strict=True)
                ]
                result = emit(builder, *arguments)
                return context.get_dummy_value() if result is None else result

            return returns(types.containers.StarArgTuple.from_types(kinds)), generate

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return decorate


def _argument(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> Any:
    if not isinstance(kind, types.Array):
        return value
    if kind.layout != "C":
        raise TypeError(f"vector code needs C-contiguous arrays, not {kind}")
    array = context.make_array(kind)(context, builder, value)
    shape = cgutils.unpack_tuple(builder, array.shape)
    element, end = context.get_data_type(kind.dtype), builder.gep(array.data, [array.nitems])
    return Memory(context, builder, element, shape, array.data, array.data, end)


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
