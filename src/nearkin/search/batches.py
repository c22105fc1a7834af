"""Runs a search: cuts the queries into batches, and gives each to a searcher on some thread.

A searcher may hand a query back. With RETRY it runs again in a smaller batch with more capacity, as
when many rows are tied. With ABANDONED it goes on to the planner's next searcher.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.search.collector import (
    ABANDONED,
    DONE,
    RETRY,
    Collector,
    give_up_slots,
    initial_capacity,
    new_collector,
    short_slots,
)
from nearkin.search.duplicates import NO_GROUPS, NONE, RowWeights, find_duplicates
from nearkin.search.planner import Planner, without_index
from nearkin.search.request import Request
from nearkin.search.searcher import Points, Searcher
from nearkin.support import threads
from nearkin.support.arrays import Array, ceil_div
from nearkin.support.sparse import Rows, SparseRows, as_dense, take_float64

# Entries that one batch may hold. This, not the number of tied rows, bounds the memory.
BATCH_ENTRIES = 2**19

# With fewer queries than this, looking for equal ones would not pay.
FEWEST_TO_POOL = 2048

TOO_FEW_FOUND = "A search found fewer neighbours than there are. This is a fault in nearkin."


class Batch(NamedTuple):
    """Finished queries. The neighbours of `queries[i]` are in slot `slots[i]` of the collector."""

    collector: Collector
    slots: Array
    queries: Array


Consumer = Callable[[Batch], None]


class Search:
    """One request for some queries, ready to run. `run` hands over the results batch by batch.

    `unindexed` has the rows that were added after the planner was made, which may be all of them.
    With None for `queries`, the training rows are the queries, and each is withheld from itself.
    """

    def __init__(
        self,
        planner: Planner,
        unindexed: Points,
        row_weights: RowWeights,
        queries: Rows | None,
        request: Request,
        thread_count: int,
    ) -> None:
        self.planner, self.duplicates = planner, planner.duplicates
        self.request, self.metric = request, unindexed.metric
        self.unindexed = without_index(unindexed) if len(unindexed.rows) else None
        self.row_count = unindexed.values.shape[0]
        self.queries = unindexed.values if queries is None else queries
        self.held_out = np.arange(len(self.queries)) if queries is None else None
        if request.only is not None:
            self.queries, self.held_out = self.queries[request.only], request.only
        self.count = self.queries.shape[0]
        groups = row_weights.groups
        if request.groups is not None:
            # To be withheld with its group, each query gets a row number past the training rows'.
            self.held_out = len(groups) + np.arange(self.count)
            groups = np.concatenate([groups, request.groups])
        self.row_weights = row_weights._replace(unit=request.unit, groups=groups)
        self.thread_count = 1 if self.metric.calls_python else thread_count
        # Sparse queries for dense rows are made dense a batch at a time.
        self.densifies = self.metric.has_formula and isinstance(unindexed.values, np.ndarray)
        self.initial_capacity = initial_capacity(request.k, self.row_count)

    def row_numbers(self, rows: Array) -> Array:
        """The numbers that users know a collector's rows by."""
        return rows

    def run(self, consume: Consumer) -> None:
        """Calls `consume` with each query once, on any thread and in any order."""
        waiting = np.arange(self.count)
        if self.unindexed and not self.planner.covered:
            if len(self._run_searcher(self.unindexed, waiting, consume)):
                raise RuntimeError(TOO_FEW_FOUND)
            return
        if self._may_repeat():
            waiting, consume = self._without_repeats(consume)
        position = -1
        while len(waiting):
            if not any(self.planner.plans[position + 1 :]):
                raise RuntimeError(TOO_FEW_FOUND)
            position, searcher = self.planner.choose(position + 1, len(waiting))
            waiting = self._run_searcher(searcher, waiting, consume)

    def _may_repeat(self) -> bool:
        """Whether to deduplicate the queries, which is likely to pay only if rows repeat too."""
        is_alike = self.held_out is None and not isinstance(self.request.radius, np.ndarray)
        is_many = self.count >= FEWEST_TO_POOL and isinstance(self.queries, np.ndarray)
        return is_alike and is_many and len(self.duplicates.representatives) > 0

    def _without_repeats(self, consume: Consumer) -> tuple[Array, Consumer]:
        """The distinct queries, and a consumer that passes their results on to all."""
        values = as_dense(self.queries)
        values = np.ascontiguousarray(values, np.result_type(values, np.float32))
        every = np.arange(self.count, dtype=np.int32)
        distinct, duplicates = find_duplicates(values, every, NO_GROUPS, self.thread_count)

        def consume_all(batch: Batch) -> None:
            slots, queries = duplicates.with_members(batch.slots, batch.queries)
            for part in threads.split(len(slots), BATCH_ENTRIES // batch.collector.rows.shape[1]):
                consume(Batch(batch.collector, slots[part], queries[part]))

        return distinct.astype(np.intp), consume_all if len(duplicates.representatives) else consume

    def _run_searcher(self, searcher: Searcher, waiting: Array, consume: Consumer) -> Array:
        """Runs the waiting queries through one searcher, and returns those that it abandons."""
        if not isinstance(self.queries, SparseRows):
            waiting = searcher.in_visiting_order(self.queries, waiting, self.thread_count)
        statuses = np.empty(self.count, np.int8)
        is_failing = False

        def run_batch(queries: Array) -> None:
            nonlocal is_failing
            if is_failing:  # It has abandoned most of a batch, so the others skip it.
                statuses[queries] = ABANDONED
                return
            collector = self._collect(searcher, queries, capacity)
            statuses[queries] = reached = collector.states["status"]
            (slots,) = (reached == DONE).nonzero()
            consume(Batch(collector, slots, queries[slots]))
            if len(slots) < len(queries):
                is_failing |= bool(np.mean(reached == ABANDONED) > 0.5)

        capacity, unfinished = self.initial_capacity, waiting
        while len(unfinished):
            threads.run_each(
                run_batch, self._batches(searcher, unfinished, capacity), self.thread_count
            )
            capacity, unfinished = capacity * 8, unfinished[statuses[unfinished] == RETRY]
        return waiting[statuses[waiting] == ABANDONED]

    def _batches(self, searcher: Searcher, queries: Array, capacity: int) -> list[Array]:
        most = max(1, min(searcher.batch_size, BATCH_ENTRIES // capacity))
        if len(queries) <= min(most, searcher.fewest_to_share):
            return [queries]
        # As many batches for every thread, so that they finish together.
        count = ceil_div(len(queries), most * self.thread_count) * self.thread_count
        size = max(ceil_div(len(queries), count), min(searcher.smallest_batch, most))
        return [queries[part] for part in threads.split(len(queries), size)]

    def _collect(self, searcher: Searcher, queries: Array, capacity: int) -> Collector:
        request = self.request
        radius = (
            request.radius[queries] if isinstance(request.radius, np.ndarray) else request.radius
        )
        held_out = np.full(len(queries), NONE) if self.held_out is None else self.held_out[queries]
        collector = new_collector(
            radius,
            held_out,
            float(request.k),
            request.keep_ties,
            self.row_weights,
            capacity,
            self.metric.resolution,
        )
        collector = collector._replace(is_first_try=capacity == self.initial_capacity)
        points = take_float64(self.queries, queries)
        points = as_dense(points) if self.densifies else points
        searcher.collect(points, collector)
        if self.unindexed and searcher is not self.unindexed:
            self.unindexed.collect(points, collector)
        # Whatever has gone wrong, a short result goes to the next searcher and never to a consumer.
        if len(short := short_slots(collector, request.least)):
            give_up_slots(collector, short, ABANDONED)
        return collector
