"""Runs batches of queries through a ladder of finders, on several threads."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin import threads
from nearkin.arrays import Array, ceil_div
from nearkin.search.census import NO_GROUPS, Census
from nearkin.search.collector import (
    ABANDONED,
    FINE,
    TRY_AGAIN,
    Collector,
    first_room,
    give_up_lines,
    new_collector,
    short_lines,
)
from nearkin.search.finder import Finder, Points
from nearkin.search.ladder import Ladder
from nearkin.search.plan import without_index
from nearkin.search.twins import NONE, find_twins
from nearkin.sparse import Rows, SparseRows, as_dense, take_float64

# Entries that one batch may hold. This, not the number of tied rows, bounds the memory.
BATCH_ENTRIES = 2**19

# With fewer queries than this, looking for equal ones would not pay.
FEWEST_TO_POOL = 2048

TOO_FEW_FOUND = "A search found fewer neighbours than there are. This is a fault in nearkin."


class Request(NamedTuple):
    k: float = math.inf
    radius: float | Array = math.inf  # One for all, or one for each query.
    keep_ties: bool = False  # Also the rows tied with the k-th. A crowd is then one entry.
    weighted: bool = False  # Whether k counts the rows' weights, or the rows.
    only: Array | None = None  # When training rows are the queries, which. None for all.
    groups: Array | None = None  # For other queries, the group that each is withheld with.
    unit: float = 1.0  # The weight that counts as one row. `Totals.checked` sets it.
    least: float = 0.0  # The mass that every query is sure to find. `Totals` sets this too.


class Batch(NamedTuple):
    """Finished queries: line `lines[i]` of `best` holds the neighbours of query `queries[i]`."""

    best: Collector
    lines: Array
    queries: Array


Consumer = Callable[[Batch], None]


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
        self.census = counted = counted._replace(unit=request.unit)
        self.resolution = unindexed.metric.resolution
        self.queries = unindexed.values if queries is None else queries
        self.held_out = np.arange(len(self.queries)) if queries is None else None
        if request.only is not None:
            self.queries, self.held_out = self.queries[request.only], request.only
        self.count = self.queries.shape[0]
        if request.groups is not None:  # The queries pose as further rows, with only a group.
            self.held_out = len(counted.groups) + np.arange(self.count)
            self.census = counted._replace(groups=np.concatenate([counted.groups, request.groups]))
        self.request = request
        self.thread_count = 1 if unindexed.metric.calls_python else thread_count
        # Sparse queries for dense rows are made dense a batch at a time.
        self.densifies = unindexed.metric.has_formula and isinstance(unindexed.values, np.ndarray)
        self.first_room = first_room(request.k, unindexed.values.shape[0])

    def run(self, consume: Consumer) -> None:
        """`consume` sees each query once, on any thread and in any order."""
        waiting = np.arange(self.count)
        if self.unindexed and not self.ladder.covered:
            if len(self._run_finder(self.unindexed, waiting, consume)):
                raise RuntimeError(TOO_FEW_FOUND)
            return
        if self._may_repeat():
            waiting, consume = self._without_repeats(consume)
        place = -1
        while len(waiting):
            if not any(self.ladder.rungs[place + 1 :]):
                raise RuntimeError(TOO_FEW_FOUND)
            place, finder = self.ladder.climb(place + 1, len(waiting))
            waiting = self._run_finder(finder, waiting, consume)

    def _may_repeat(self) -> bool:
        """Where training rows repeat, so do queries, and equal ones have equal neighbours."""
        is_alike = self.held_out is None and not isinstance(self.request.radius, np.ndarray)
        is_many = self.count >= FEWEST_TO_POOL and isinstance(self.queries, np.ndarray)
        return is_alike and is_many and len(self.ladder.twins.leaders) > 0

    def _without_repeats(self, consume: Consumer) -> tuple[Array, Consumer]:
        """The distinct queries, and a consumer that passes their results on to all."""
        values = as_dense(self.queries)
        values = np.ascontiguousarray(values, np.result_type(values, np.float32))
        every = np.arange(self.count, dtype=np.int32)
        distinct, twins = find_twins(values, every, NO_GROUPS, self.thread_count)

        def consume_all(batch: Batch) -> None:
            lines, queries = twins.with_followers(batch.lines, batch.queries)
            for part in threads.split(len(lines), BATCH_ENTRIES // batch.best.rows.shape[1]):
                consume(Batch(batch.best, lines[part], queries[part]))

        return distinct.astype(np.intp), consume_all if len(twins.leaders) else consume

    def _run_finder(self, finder: Finder, waiting: Array, consume: Consumer) -> Array:
        """Returns the queries that the finder abandons."""
        if not isinstance(self.queries, SparseRows):
            waiting = finder.in_visiting_order(self.queries, waiting, self.thread_count)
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
            room, unfinished = room * 8, unfinished[verdicts[unfinished] == TRY_AGAIN]
        return waiting[verdicts[waiting] == ABANDONED]

    def _batches(self, finder: Finder, queries: Array, room: int) -> list[Array]:
        most = max(1, min(finder.batch_size, BATCH_ENTRIES // room))
        if len(queries) <= min(most, finder.fewest_to_share):
            return [queries]
        # As many batches for every thread, so that they finish together.
        count = ceil_div(len(queries), most * self.thread_count) * self.thread_count
        size = max(ceil_div(len(queries), count), min(finder.smallest_batch, most))
        return [queries[part] for part in threads.split(len(queries), size)]

    def _collect(self, finder: Finder, queries: Array, room: int) -> Collector:
        request = self.request
        radius = (
            request.radius[queries] if isinstance(request.radius, np.ndarray) else request.radius
        )
        held_out = np.full(len(queries), NONE) if self.held_out is None else self.held_out[queries]
        best = new_collector(
            radius,
            held_out,
            float(request.k),
            request.keep_ties,
            self.census,
            room,
            self.resolution,
        )
        best = best._replace(is_first_try=room == self.first_room)
        points = take_float64(self.queries, queries)
        points = as_dense(points) if self.densifies else points
        finder.collect(points, best)
        if self.unindexed and finder is not self.unindexed:
            self.unindexed.collect(points, best)
        # Whatever has gone wrong, a short line goes to the next finder and never to a consumer.
        if len(short := short_lines(best, request.least)):
            give_up_lines(best, short, ABANDONED)
        return best
