"""Searches that return the neighbours themselves."""

import numpy as np

from nearkin.arrays import Array
from nearkin.search.driver import Batch, Request
from nearkin.search.index import Index


def nearest_rows(
    index: Index, queries: Array | None, k: int, thread_count: int
) -> tuple[Array, Array]:
    """The distances and numbers of each query's k nearest rows, ordered by (distance, row)."""
    search = index.search(queries, Request(k), thread_count)
    measures, rows = np.empty((search.count, k)), np.empty((search.count, k), np.intp)

    def keep(batch: Batch) -> None:
        measures[batch.queries] = batch.best.distances[batch.lines, :k]
        rows[batch.queries] = batch.best.rows[batch.lines, :k]

    search.run(keep)
    return index.metric.distances(measures), rows
