"""Candidate lists, and partial sorting of them.

A *key* is an int64 with a row's estimate in its high half and its *slot*, the row's position in the
index, in its low half. So keys sort by estimate, and no two keys of a list are equal.

A key is also the bits of a positive, normal float64. Those have the same order, and every CPU has a
vector minimum for them.
"""

from typing import NamedTuple

from llvmlite import ir
from numba import types

from nearkin.kernels.compiling import inlined, routine, signed, unsigned
from nearkin.kernels.vectors import F64, I1, I64, Memory, Vector, constant, fold, primitive
from nearkin.support.arrays import Array

KEY_BLOCK = 16
NO_KEY = 0x7FF0 << 48  # Infinity.

# Estimates lie between 0 and 2^31 - 2^22. This lifts a key's exponent above the subnormals'.
_LIFT = 1 << 20


class Candidates(NamedTuple):
    """For each query, the rows that passed the screen and have yet to be measured exactly."""

    keys: Array  # (queries, capacity)
    counts: Array
    thresholds: Array  # int32: the highest estimate that a neighbour can still have.


@inlined
def make_key(estimate: int, slot: int) -> int:
    return (signed(estimate) + _LIFT) << 32 | slot


@inlined
def estimate_of(key: int) -> int:
    return (key >> 32) - _LIFT


@inlined
def slot_of(key: int) -> int:
    return unsigned(key & 0xFFFFFFFF)


@inlined
def keep_within(keys: Array, start: int, stop: int, threshold: int) -> int:
    """Moves those of keys[start:stop] within the threshold to the front, and counts them."""
    kept = 0
    for position in range(start, stop):
        key = keys[unsigned(position)]
        keys[unsigned(kept)] = key
        kept += estimate_of(key) <= threshold
    return kept


@routine
def lowest_to_front(keys: Array, count: int, wanted: int) -> int:
    """Moves the lowest of `count` keys to the front, and returns how many: `wanted` or a few more.

    `keys` must have a capacity of at least KEY_BLOCK.
    """
    if wanted <= KEY_BLOCK:
        _sort_lowest(keys, count)
        return wanted
    low, high = 0, count
    while high > wanted + wanted // 8:
        split = _partition(keys, low, high)
        low, high = (low, split) if split >= wanted else (split, high)
    return high


@inlined
def _partition(keys: Array, low: int, high: int) -> int:
    """One branch-free step of quickselect. A median-of-three pivot leaves neither side empty."""
    a, b, c = keys[unsigned(low)], keys[unsigned((low + high) >> 1)], keys[unsigned(high - 1)]
    pivot, split = max(min(a, b), min(max(a, b), c)), low
    for position in range(low, high):
        key = keys[unsigned(position)]
        keys[unsigned(position)] = keys[unsigned(split)]
        keys[unsigned(split)] = key
        split += key <= pivot
    return split


# In registers a block is held transposed, as four vectors of every fourth key. Moving every key up
# one place then only renames three of them. The transposition is its own inverse.
_TRANSPOSED = [place % 4 * 4 + place // 4 for place in range(KEY_BLOCK)]
_PREVIOUS = [_TRANSPOSED[max(place - 1, 0)] for place in _TRANSPOSED]


def _inserted(block: Vector, keys: Memory, count: ir.Value) -> Vector:
    is_first = ir.Constant(ir.VectorType(I1, KEY_BLOCK), [place == 0 for place in _TRANSPOSED])

    def step(position: ir.Value, blocks: list[Vector]) -> list[Vector]:
        (block,), key = blocks, keys.at(position).broadcast(KEY_BLOCK).view(F64)
        keys.at(position).store(block.max(key).shuffle([KEY_BLOCK - 1]).view(I64))
        before = Vector(block.builder, is_first).choose(block.filled(0), block.shuffle(_PREVIOUS))
        return [before.max(block.min(key))]

    (filled,) = fold(I64(0), count, [block.view(F64).shuffle(_TRANSPOSED)], step)
    return filled.shuffle(_TRANSPOSED).view(I64)


@primitive(types.none)
def insert_keys(builder: ir.IRBuilder, block: Memory, keys: Memory, count: ir.Value) -> None:
    """Puts `count` keys into a sorted block, and replaces each by the one that dropped out."""
    block.store(_inserted(block.load(KEY_BLOCK), keys, count))


@primitive(types.none)
def _sort_lowest(builder: ir.IRBuilder, keys: Memory, count: ir.Value) -> None:
    """Sorts the lowest KEY_BLOCK of `count` keys to the front, and keeps the others behind them.

    The first KEY_BLOCK keys to drop out are NO_KEY, so the sorted block can overwrite them.
    """
    keys.store(_inserted(constant(builder, I64, KEY_BLOCK, NO_KEY), keys, count))
