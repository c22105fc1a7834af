"""Turns a search into arrays of neighbours."""

import itertools
from typing import NamedTuple

import numpy as np

from nearkin.search.batches import Batch, Search
from nearkin.support.arrays import Array, ranges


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
    edges = list(itertools.pairwise(starts.tolist()))

    def cut_up(entries: Array) -> Array:
        return np.fromiter((entries[start:stop] for start, stop in edges), object, len(edges))

    return cut_up(search.metric.distances(measures)), cut_up(search.row_numbers(rows))


class Neighbourhoods(NamedTuple):
    """Query i has the entries from starts[i] to starts[i + 1]."""

    starts: Array
    measures: Array
    rows: Array


def collected(search: Search, by_distance: bool) -> Neighbourhoods:
    """Runs the search, and returns every entry that the collector keeps."""
    counts = np.empty(search.count, np.intp)
    parts: list[tuple[Array, Array, Array]] = []

    def keep(batch: Batch) -> None:
        counts[batch.queries] = batch.collector.states["count"][batch.slots]
        parts.append((batch.queries, *_in_order(batch, by_distance)))

    search.run(keep)
    starts = np.concatenate([[0], counts.cumsum()])
    measures, rows = np.empty(starts[-1]), np.empty(starts[-1], np.intp)
    while parts:
        part_queries, part_measures, part_rows = parts.pop()
        cells = ranges(starts[part_queries], counts[part_queries])
        measures[cells], rows[cells] = part_measures, part_rows
    return Neighbourhoods(starts, measures, rows)


def _in_order(batch: Batch, by_distance: bool) -> tuple[Array, Array]:
    """The measures and rows of one query after the other."""
    collector, sizes = batch.collector, batch.collector.states["count"][batch.slots]
    places = np.arange(sizes.max(initial=0))
    is_entry = places < sizes[:, None]
    rows = np.where(is_entry, collector.rows[batch.slots, : len(places)], np.iinfo(np.int32).max)
    keys = np.sort(rows.astype(np.int64) << 32 | places, axis=1)
    cells = (keys & 0xFFFFFFFF) + batch.slots[:, None] * collector.rows.shape[1]
    if by_distance:
        measures = np.where(is_entry, collector.measures.take(cells), np.inf)
        cells = np.take_along_axis(cells, measures.argsort(axis=1, kind="stable"), axis=1)
    return collector.measures.take(cells[is_entry]), collector.rows.take(cells[is_entry])
