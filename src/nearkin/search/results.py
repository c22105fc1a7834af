"""Turns a search into arrays of neighbours."""

import itertools
from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiling import kernel, signed, unsigned
from nearkin.search.batches import Batch, Search
from nearkin.support import threads
from nearkin.support.arrays import Array

PADDING = np.iinfo(np.int64).max  # It sorts last.


def nearest(search: Search) -> tuple[Array, Array]:
    """The distances and numbers of each query's k nearest rows, ordered by (distance, row)."""
    k = int(search.request.k)
    measures, rows = np.empty((search.count, k)), np.empty((search.count, k), np.intp)

    def keep(batch: Batch) -> None:
        measures[batch.queries] = batch.collector.measures[batch.slots, :k]
        rows[batch.queries] = batch.collector.rows[batch.slots, :k]

    search.run(keep)
    return search.metric.distances(measures), search.row_numbers(rows)


def within_radius(search: Search, by_distance: bool) -> tuple[Array, Array]:
    """An array of distances and one of rows for each query, ordered by row or by distance."""
    starts, measures, rows = collected(search, by_distance)
    distances = search.metric.distances(measures)
    return cut_up(starts, distances), cut_up(starts, search.row_numbers(rows))


def cut_up(starts: Array, entries: Array) -> Array:
    """An array that holds an array of entries for each query."""
    edges = itertools.pairwise(starts.tolist())
    return np.fromiter((entries[start:stop] for start, stop in edges), object, len(starts) - 1)


class Neighbourhoods(NamedTuple):
    """Query i has the entries from starts[i] to starts[i + 1]."""

    starts: Array
    measures: Array
    rows: Array

    @property
    def owners(self) -> Array:
        """For each entry, its query."""
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))


def collected(search: Search, by_distance: bool) -> Neighbourhoods:
    """Runs the search, and returns every entry that the collector keeps."""
    counts = np.empty(search.count, np.intp)
    parts: list[tuple[Array, Neighbourhoods]] = []

    def keep(batch: Batch) -> None:
        counts[batch.queries] = batch.collector.states["count"][batch.slots]
        parts.append((batch.queries, in_order(batch, by_distance)))

    search.run(keep)
    whole = blank(counts)
    threads.run_each(lambda _: _move(*parts.pop(), whole), range(len(parts)), search.thread_count)
    return whole


def blank(counts: Array) -> Neighbourhoods:
    starts = np.concatenate([[0], counts.cumsum()])
    return Neighbourhoods(starts, np.empty(starts[-1]), np.empty(starts[-1], np.intp))


@kernel
def _move(queries: Array, part: Neighbourhoods, whole: Neighbourhoods) -> None:
    for position in range(len(queries)):
        shift = whole.starts[queries[position]] - part.starts[position]
        for entry in range(part.starts[position], part.starts[position + 1]):
            whole.measures[unsigned(entry + shift)] = part.measures[unsigned(entry)]
            whole.rows[unsigned(entry + shift)] = part.rows[unsigned(entry)]


def in_order(batch: Batch, by_distance: bool) -> Neighbourhoods:
    """The entries of one query after the other, by row, or by distance and then by row."""
    sizes = batch.collector.states["count"][batch.slots]
    keys, part = np.empty((len(sizes), sizes.max(initial=0)), np.int64), blank(sizes)
    _write_keys(batch, keys)
    keys.sort()
    if by_distance:
        cells = np.minimum(keys & 0xFFFFFFFF, keys.shape[1] - 1)
        measures = np.where(
            keys == PADDING, np.inf, batch.collector.measures[batch.slots[:, None], cells]
        )
        keys = np.take_along_axis(keys, measures.argsort(axis=1, kind="stable"), axis=1)
    _read_keys(batch, keys, part)
    return part


@kernel
def _write_keys(batch: Batch, keys: Array) -> None:
    """A key is an entry's row in the high half, and its place in the query slot in the low one."""
    for position in range(len(keys)):
        slot = batch.slots[position]
        rows, count = batch.collector.rows[slot], batch.collector.states[slot].count
        for entry in range(keys.shape[1]):
            keys[position, entry] = signed(rows[entry]) << 32 | entry if entry < count else PADDING


@kernel
def _read_keys(batch: Batch, keys: Array, part: Neighbourhoods) -> None:
    for position in range(len(keys)):
        measures, start = batch.collector.measures[batch.slots[position]], part.starts[position]
        for entry in range(part.starts[position + 1] - start):
            key, place = keys[position, entry], unsigned(start + entry)
            part.rows[place], part.measures[place] = key >> 32, measures[unsigned(key & 0xFFFFFFFF)]
