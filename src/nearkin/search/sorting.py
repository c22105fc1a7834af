"""Puts a query's entries into the order (distance, row)."""

import math
from typing import NamedTuple

from nearkin.arrays import Array
from nearkin.kernels.compiling import inlined, routine, unsigned

# Up to this many entries are sorted by plain insertion.
HANDFUL = 24


class Entries(NamedTuple):
    distances: Array
    rows: Array


@inlined
def sort_in(entries: Entries, done: int, count: int, spare: Entries, bins: Array) -> None:
    """The first `done` of the `count` entries are in order already. The last two are scratch."""
    if count <= HANDFUL:
        _insert_by_steps(entries, 0, max(done, 1), count, 1)
    else:
        _sort_many_in(entries, done, count, spare, bins)


@routine
def _sort_many_in(entries: Entries, done: int, count: int, spare: Entries, bins: Array) -> None:
    unordered = count - done
    if unordered > HANDFUL:
        unordered = _deal(entries, done, count, spare, bins)
    stride = 1
    while stride * HANDFUL < unordered:  # Shell's differences, for a long run of equal distances.
        stride = 3 * stride + 1
    while stride:
        _insert_by_steps(entries, done, done + stride, count, stride)
        stride //= 3
    if done:
        _merge(entries, done, count, spare)


@inlined
def _get(entries: Entries, position: int) -> tuple[float, int]:
    return entries.distances[unsigned(position)], entries.rows[unsigned(position)]


@inlined
def _put(entries: Entries, position: int, entry: tuple[float, int]) -> None:
    entries.distances[unsigned(position)], entries.rows[unsigned(position)] = entry


@inlined
def _follows(entry: tuple[float, int], other: tuple[float, int]) -> bool:
    return (entry[0] > other[0]) | ((entry[0] == other[0]) & (entry[1] > other[1]))


@inlined
def _insert_by_steps(entries: Entries, start: int, first: int, stop: int, stride: int) -> None:
    for position in range(first, stop):
        entry, hole = _get(entries, position), position
        while hole >= start + stride and _follows(_get(entries, hole - stride), entry):
            _put(entries, hole, _get(entries, hole - stride))
            hole -= stride
        if hole != position:
            _put(entries, hole, entry)


@inlined
def _deal(entries: Entries, start: int, stop: int, spare: Entries, bins: Array) -> int:
    """Nearly sorts, by counting into evenly spaced bins. Returns the size of the fullest."""
    low, high = math.inf, -math.inf
    for position in range(start, stop):
        entry = _get(entries, position)
        _put(spare, position, entry)
        low, high = min(low, entry[0]), max(high, entry[0])
    size = min(4 * (stop - start), len(bins))
    scale = (size - 1) / (high - low)
    if not 0 < scale < math.inf:
        return stop - start
    for place in range(size):
        bins[place] = 0
    for position in range(start, stop):
        bins[unsigned((_get(spare, position)[0] - low) * scale)] += 1
    fullest, reached = 0, start
    for place in range(size):
        fullest, reached, bins[place] = max(fullest, bins[place]), reached + bins[place], reached
    for position in range(start, stop):
        entry = _get(spare, position)
        place = unsigned((entry[0] - low) * scale)
        _put(entries, bins[place], entry)
        bins[place] += 1
    return fullest


@inlined
def _merge(entries: Entries, middle: int, stop: int, spare: Entries) -> None:
    """Merges the sorted entries before and after `middle`, from the far end."""
    for position in range(middle, stop):
        _put(spare, position, _get(entries, position))
    old = middle - 1
    for new in range(stop - 1, middle - 1, -1):
        entry, ahead = _get(spare, new), new - middle + 1
        while old >= 0 and _follows(_get(entries, old), entry):
            _put(entries, old + ahead, _get(entries, old))
            old -= 1
        _put(entries, old + ahead, entry)
