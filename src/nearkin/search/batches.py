"""Runs a search: cuts the queries into batches, and gives each to a searcher on some thread.

A searcher may hand a query back. With RETRY it runs again in a smaller batch with more capacity, as
when many rows are tied. With ABANDONED it goes on to the planner's next searcher.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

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
from nearkin.search.duplicates import NONE, Duplicates, RowWeights, find_duplicates
from nearkin.search.planner import Planner, without_index
from nearkin.search.request import Request
from nearkin.search.searcher import Points, Searcher
from nearkin.support import threads
from nearkin.support.arrays import Array, ceil_div
from nearkin.support.device_rows import DeviceRows
from nearkin.support.sparse import Rows, SparseRows, as_dense, take_float64

# Entries that one batch may hold. This, not the number of tied rows, bounds the memory.
BATCH_ENTRIES = 2**19

# With fewer queries than this, looking for equal ones would not pay.
FEWEST_TO_POOL = 2048
# Equal queries are handed over at least this many at a time, so that they can share one vote.
FEWEST_IN_PART = 32

TOO_FEW_FOUND = "A search found fewer neighbours than there are. This is a fault in nearkin."


def numbers_without(removed: Array, rows: Array) -> Array:
    """The numbers that stored rows have once the ascending `removed` ones are not counted."""
    return rows - removed.searchsorted(rows) if len(removed) else rows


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
        self.is_sparse = isinstance(unindexed.values, SparseRows)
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
        self.is_on_device = isinstance(unindexed.values, DeviceRows)
        self.initial_capacity = initial_capacity(request.k, self.row_count)
        self.pools_rest = False

    def row_numbers(self, rows: Array) -> Array:
        """The numbers that users know a collector's rows by."""
        return numbers_without(self.row_weights.removed, rows)

    def run(self, consume: Consumer, *, pools_rest: bool = False) -> None:
        """Calls `consume` with each query once, on any thread and in any order.

        `pools_rest` says that it can count a REST entry (see `collector`).
        """
        waiting = np.arange(self.count)
        self.pools_rest = pools_rest and not self.unindexed
        if self.unindexed and not self.planner.covered:
            if len(self._run_searcher(self.unindexed, waiting, consume)[0]):
                raise RuntimeError(TOO_FEW_FOUND)
            return
        # Looking for equal queries among all of them is likely to pay only if rows repeat too.
        is_costly = self.count >= FEWEST_TO_POOL or self.request.names_rows
        if is_costly and len(self.duplicates.representatives):
            waiting, consume = self._without_repeats(waiting, consume)
        position = -1
        while len(waiting):
            if not any(self.planner.plans[position + 1 :]):
                raise RuntimeError(TOO_FEW_FOUND)
            position, searcher = self.planner.choose(position + 1, len(waiting))
            waiting, consume = self._without_repeats(
                *self._run_searcher(searcher, waiting, consume)
            )

    def _without_repeats(self, queries: Array, consume: Consumer) -> tuple[Array, Consumer]:
        """The distinct ones of some queries, and a consumer that passes their results on to all."""
        is_alike = self.held_out is None and not isinstance(self.request.radius, np.ndarray)
        if not (is_alike and isinstance(self.queries, np.ndarray) and len(queries) > 3):
            return queries, consume
        is_all = len(queries) == self.count
        queries = np.arange(self.count) if is_all else queries
        values = self.queries if is_all else self.queries[queries]
        values = np.ascontiguousarray(values, np.result_type(values, np.float32))
        every = np.arange(len(queries), dtype=np.int32)
        distinct, found = find_duplicates(values, every, self.thread_count)
        if not len(found.representatives):
            return queries, consume
        links = np.full(self.count, NONE, np.int32)
        links[queries] = np.where(found.next_duplicate == NONE, NONE, queries[found.next_duplicate])
        duplicates = Duplicates(next_duplicate=links)

        def consume_all(batch: Batch) -> None:
            slots, queries = duplicates.with_members(batch.slots, batch.queries)
            most = max(BATCH_ENTRIES // batch.collector.rows.shape[1], FEWEST_IN_PART)
            for part in threads.split(len(slots), most):
                consume(Batch(batch.collector, slots[part], queries[part]))

        return queries[distinct], consume_all

    def _run_searcher(
        self, searcher: Searcher, waiting: Array, consume: Consumer
    ) -> tuple[Array, Consumer]:
        """Runs queries through one searcher. Returns those that it abandons, and their consumer.

        A query that has to run again is costly, so equal ones do so only once.
        """
        if not isinstance(self.queries, SparseRows):
            waiting = searcher.in_visiting_order(self.queries, waiting, self.thread_count)
        statuses = np.empty(self.count, np.int8)
        assumed_status = DONE  # If most of a batch has failed in one way, the others do so untried.

        def run_batch(queries: Array) -> None:
            nonlocal assumed_status
            if assumed_status:
                statuses[queries] = assumed_status
                return
            collector = self._collect(
                searcher, queries, capacity, self.thread_count // len(batches)
            )
            statuses[queries] = reached = collector.states["status"]
            (slots,) = (reached == DONE).nonzero()
            consume(Batch(collector, slots, queries[slots]))
            if len(slots) < len(queries):
                assumed_status = assumed_status or self._common_failure(reached)

        capacity, unfinished = self.initial_capacity, waiting
        while len(unfinished):
            batches = self._batches(searcher, unfinished, capacity)
            threads.run_each(run_batch, batches, self.thread_count)
            assumed_status = ABANDONED if assumed_status == ABANDONED else DONE
            retried = unfinished[statuses[unfinished] == RETRY]
            capacity, (unfinished, consume) = capacity * 8, self._without_repeats(retried, consume)
        return waiting[statuses[waiting] == ABANDONED], consume

    def _common_failure(self, statuses: Array) -> int:
        """The status that the next queries are likely to get too, or DONE."""
        if 2 * np.count_nonzero(statuses == ABANDONED) > len(statuses):
            return ABANDONED
        # One radius holds about as many rows for one query as for another.
        is_too_wide = (
            self.request.k == math.inf and len(statuses) > 3 and (statuses == RETRY).mean() > 0.5
        )
        return RETRY if is_too_wide else DONE

    def _batches(self, searcher: Searcher, queries: Array, capacity: int) -> list[Array]:
        most = max(1, min(searcher.batch_size, BATCH_ENTRIES // capacity))
        if len(queries) <= min(most, searcher.fewest_to_share):
            return [queries]
        # Each batch holds the GIL for a while, so the best number of threads grows only as the
        # square root of the work.
        sharing = min(
            self.thread_count, int(math.sqrt(3 * len(queries) / searcher.fewest_to_share)) + 1
        )
        # As many batches for every thread, so that they finish together.
        count = ceil_div(len(queries), most * sharing) * sharing
        size = max(ceil_div(len(queries), count), min(searcher.smallest_batch, most))
        return [queries[part] for part in threads.split(len(queries), size)]

    def _points(self, queries: Array) -> Any:
        """Some queries, as the searchers take them. Sparse ones are made dense for dense rows."""
        if self.is_on_device:  # It converts them faster, and from fewer bytes.
            return as_dense(self.queries[queries])
        points = take_float64(self.queries, queries)
        return as_dense(points) if self.metric.has_formula and not self.is_sparse else points

    def _collect(
        self, searcher: Searcher, queries: Array, capacity: int, thread_count: int
    ) -> Collector:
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
        collector = collector._replace(
            is_first_try=capacity == self.initial_capacity, pools_rest=self.pools_rest
        )
        points = self._points(queries)
        (searcher.on_threads(thread_count) if thread_count > 1 else searcher).collect(
            points, collector
        )
        if self.unindexed and searcher is not self.unindexed:
            self.unindexed.collect(points, collector)
        # Whatever has gone wrong, a short result goes to the next searcher and never to a consumer.
        if len(short := short_slots(collector, request.least)):
            give_up_slots(collector, short, ABANDONED)
        return collector
