"""How vector code reaches arrays, and how kernels call it.

With NUMBA_BOUNDSCHECK=1, every load and store here is checked against its array's ends.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nearkin.kernels.numba_internals import cgutils
from nearkin.kernels.vectors import I64, Vector, spread


@dataclass(frozen=True)
class Memory:
    """A place in a C-contiguous array. Offsets count elements."""

    context: Any
    builder: ir.IRBuilder
    element: ir.Type
    shape: Sequence[ir.Value]
    pointer: ir.Value
    start: ir.Value  # The array's first element,
    end: ir.Value  # and the place after its last.

    def at(self, index: ir.Value | int, stride: ir.Value | int = 1) -> Memory:
        index, stride = (I64(n) if isinstance(n, int) else n for n in (index, stride))
        offset = self.builder.mul(index, stride)
        is_trusted = not self.context.enable_boundscheck
        return replace(self, pointer=self.builder.gep(self.pointer, [offset], inbounds=is_trusted))

    def unless(self, condition: ir.Value, other: Memory) -> Memory:
        """This place, or under the condition one in another array of the same type."""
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
        return spread(self.builder, self.builder.load(self._checked(1)), lanes)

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
