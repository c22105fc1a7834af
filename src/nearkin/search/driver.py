"""Runs batches of queries through a ladder of finders, on several threads."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nearkin import threads
from nearkin.arrays import Array, ceil_div
from nearkin.search import census
from nearkin.search.census import Census
from nearkin.search.collector import ABANDONED, FINE, OUT_OF_ROOM, Collector, new_collector
from nearkin.search.finder import Finder, Points
from nearkin.search.plan import Recipe, without_index
from nearkin.search.twins import NONE, Twins
from nearkin.sparse import Rows, SparseRows, as_dense, take_float64

# Entries that one batch may hold. This, not the number of tied rows, bounds the memory.
BATCH_ENTRIES = 2**19


class Request(NamedTuple):
    k: float = math.inf
    radius: float | Array = math.inf  # One for all, or one for each query.
    keep_ties: bool = False  # Also the rows tied with the k-th. A crowd is then one entry.
    weighted: bool = False  # Whether k counts the rows' weights, or the rows.
    only: Array | None = None  # When training rows are the queries, which. None for all.


class Batch(NamedTuple):
    """Finished queries: line `lines[i]` of `best` holds the neighbours of query `queries[i]`."""

    best: Collector
    lines: Array
    queries: Array


class Ladder:
    """The finders for the rows below `covered`, each built when a query first reaches it."""

    def __init__(self, twins: Twins, recipes: list[Recipe], covered: int) -> None:
        self.twins = twins
        self.covered = covered
        self._recipes = [functools.cache(recipe) for recipe in recipes]
        self._lock = threading.Lock()
        self._pooled: dict[bool, Census] = {}

    def finders(self) -> Iterator[Finder]:
        for recipe in self._recipes:
            with self._lock:
                finder = recipe()
            if finder:
                yield finder

    def census(self, weights: Array, keep_ties: bool) -> Census:
        if not keep_ties:
            return census.row_by_row(self.twins, weights)
        is_weighted = len(weights) > 0
        if is_weighted not in self._pooled:
            self._pooled[is_weighted] = census.pooled(self.twins, weights)
        return self._pooled[is_weighted]._replace(weights=weights)


class Search:
    """One request for some queries. `run` hands the results over a batch at a time."""

    def __init__(
        self,
        ladder: Ladder,
        unindexed: Points,
        counted: Census,
        queries: Rows | None,
        request: Request,
        thread_count: int,
    ) -> None:
        self.ladder = ladder
        self.unindexed = without_index(unindexed) if len(unindexed.rows) else None
        self.census = counted
        self.queries = unindexed.values if queries is None else queries
        self.held_out = np.arange(len(self.queries)) if queries is None else None
        if request.only is not None:
            self.queries, self.held_out = self.queries[request.only], request.only
        self.count = self.queries.shape[0]
        self.request = request
        self.thread_count = 1 if unindexed.metric.calls_python else thread_count
        # Sparse queries for dense rows are made dense a batch at a time.
        self.densifies = unindexed.metric.has_formula and isinstance(unindexed.values, np.ndarray)
        self.first_room = 64 + 2 * int(
            min(request.k, unindexed.values.shape[0]) if request.k < math.inf else 96
        )

    def run(self, consume: Callable[[Batch], None]) -> None:
        """`consume` sees each query once, on any thread and in any order."""
        waiting = np.arange(self.count)
        if self.unindexed and not self.ladder.covered:
            self._run_finder(self.unindexed, waiting, consume)
            return
        is_large = self.count > Finder.fewest_to_share
        with threads.serial_blas() if is_large else contextlib.nullcontext():
            for finder in self.ladder.finders():
                waiting = self._run_finder(finder, waiting, consume)
                if not len(waiting):
                    return
        raise AssertionError("the last finder of a plan abandoned a query")

    def _run_finder(
        self, finder: Finder, waiting: Array, consume: Callable[[Batch], None]
    ) -> Array:
        """Returns the queries that the finder abandons."""
        if len(waiting) == self.count and not isinstance(self.queries, SparseRows):
            order = finder.visiting_order(self.queries, self.thread_count)
            waiting = waiting if order is None else order
        verdicts = np.empty(self.count, np.int8)
        is_failing = False

        def run_batch(queries: Array) -> None:
            nonlocal is_failing
            if is_failing:
                verdicts[queries] = ABANDONED
                return
            best = self._collect(finder, queries, room)
            verdicts[queries] = reached = best.states["verdict"]
            (lines,) = (reached == FINE).nonzero()
            consume(Batch(best, lines, queries[lines]))
            if len(lines) < len(queries):
                is_failing |= bool(np.mean(reached == ABANDONED) > 0.5)

        room, unfinished = self.first_room, waiting
        while len(unfinished):
            threads.run_each(run_batch, self._batches(finder, unfinished, room), self.thread_count)
            room, unfinished = room * 8, unfinished[verdicts[unfinished] == OUT_OF_ROOM]
        return waiting[verdicts[waiting] == ABANDONED]

    def _batches(self, finder: Finder, queries: Array, room: int) -> list[Array]:
        most = max(1, min(finder.batch_size, BATCH_ENTRIES // room))
        if len(queries) <= min(most, finder.fewest_to_share):
            return [queries]
        # As many batches for every thread, so that they finish together.
        count = ceil_div(len(queries), most * self.thread_count) * self.thread_count
        return [
            queries[part] for part in threads.split(len(queries), ceil_div(len(queries), count))
        ]

    def _collect(self, finder: Finder, queries: Array, room: int) -> Collector:
        request = self.request
        radius = (
            request.radius[queries] if isinstance(request.radius, np.ndarray) else request.radius
        )
        held_out = np.full(len(queries), NONE) if self.held_out is None else self.held_out[queries]
        best = new_collector(
            radius, held_out, float(request.k), request.keep_ties, self.census, room
        )
        points = take_float64(self.queries, queries)
        points = as_dense(points) if self.densifies else points
        finder.collect(points, best)
        if self.unindexed and finder is not self.unindexed:
            self.unindexed.collect(points, best)
        return best
