"""Gathers rows and sorts by small keys, where NumPy would wait for memory or use one thread."""

import numpy as np

from nearkin.kernels.compiling import kernel, unsigned
from nearkin.kernels.vectors import prefetch_row
from nearkin.support import threads
from nearkin.support.arrays import CACHE_LINE, Array, ceil_div

# About this many cache lines are requested ahead of the row that is being copied.
LINES_AHEAD = 32
# A thread of a sort gets at least this many items.
FEWEST_ITEMS = 2**16


def gathered(values: Array, rows: Array) -> Array:
    """`values[rows]`, for rows that are scattered over more memory than the cache holds."""
    out = np.empty((len(rows), values.shape[1]), values.dtype)
    _gather(values, rows, out)
    return out


@kernel
def _gather(values: Array, rows: Array, out: Array) -> None:
    ahead = LINES_AHEAD * CACHE_LINE // max(values.strides[0], CACHE_LINE) + 1
    for position in range(len(rows)):
        prefetch_row(values, rows[min(position + ahead, len(rows) - 1)], 0, LINES_AHEAD)
        row = values[unsigned(rows[position])]
        for j in range(len(row)):
            out[position, j] = row[j]


def counting_sort(
    items: Array, keys: Array, key_count: int, thread_count: int
) -> tuple[Array, Array]:
    """Sorts items stably by their uint16 keys. Returns them, and where each key's items start."""
    parts = threads.split(len(items), max(ceil_div(len(items), thread_count), FEWEST_ITEMS))
    # The padding keeps two threads' counts off the same cache line.
    counts = np.zeros((len(parts), key_count + CACHE_LINE), np.int64)
    threads.run_each(lambda i: _count(keys[parts[i]], counts[i]), range(len(parts)), thread_count)
    places = counts.T.cumsum().reshape(-1, len(parts)).T.copy() - counts
    starts, out = places[0, :key_count].copy(), np.empty_like(items)
    threads.run_each(
        lambda i: _scatter(items[parts[i]], keys[parts[i]], places[i], out),
        range(len(parts)),
        thread_count,
    )
    return out, starts


@kernel
def _count(keys: Array, counts: Array) -> None:
    for position in range(len(keys)):
        counts[keys[position]] += 1


@kernel
def _scatter(items: Array, keys: Array, places: Array, out: Array) -> None:
    for position in range(len(keys)):
        out[unsigned(places[keys[position]])] = items[position]
        places[keys[position]] += 1
