"""Searchers that look at every row, with no index.

`Exhaustive` uses the metric's compiled formula, `Blockwise` calls SciPy or the user's function, and
`Precomputed` reads distances that the user has supplied.
"""

import math
from functools import partial

import numpy as np

from nearkin.kernels import few_queries
from nearkin.kernels.compiling import inlined, kernel
from nearkin.metrics.formulas import Formula, measure
from nearkin.search import costs
from nearkin.search.collector import (
    OFFER_BATCH,
    Collector,
    compact,
    consider,
    is_due,
    measure_and_offer,
)
from nearkin.search.searcher import Points, Searcher
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.sparse import CsrArrays, Rows, SparseRows, take_float64

# The batch size is at least this, so that several queries share the cost of fetching each row.
SHARED_FETCH = 4
# Where rows are filtered, a batch has up to this many queries, and the first rows set their limits.
FILTERED_BATCH, FIRST_ROWS = 32, 512


class Exhaustive(Searcher):
    """Measures every dense row with the metric's formula.

    Many rows are first *filtered*, which drops those beyond every query's limit so far. It does
    not touch the collector, so threads can share the rows when the queries are too few to share.
    """

    def __init__(self, points: Points, thread_count: int = 1) -> None:
        self.points, self.thread_count = points, thread_count
        columns = points.values.shape[1] * points.metric.column_cost
        self.query_time = costs.exhaustive(len(points.rows), columns).query
        self.fewest_to_share = int(costs.WORTH_SHARING / self.query_time) + 1
        self.batch_size = max(self.fewest_to_share, SHARED_FETCH)
        self.uses_lanes = costs.filters_in_lanes(len(points.rows), points.metric)
        if self.uses_lanes:
            self.batch_size = self.fewest_to_share = self.smallest_batch = FILTERED_BATCH

    def on_threads(self, thread_count: int) -> Searcher:
        is_long = self.query_time > costs.WORTH_SHARING
        return Exhaustive(self.points, thread_count) if is_long or self.uses_lanes else self

    def collect(self, queries: Array, collector: Collector) -> None:
        values, rows, metric, *_ = self.points
        filters = self.uses_lanes or self.thread_count > 1
        row_time = self.query_time * len(queries) / max(len(rows), 1)
        for stage in threads.growing_parts(
            len(rows), FIRST_ROWS if filters else len(rows), len(rows)
        ):
            some, limits = rows[stage], collector.states["limit"].copy()
            if filters and limits.max() < math.inf:
                some = self._filtered(some, queries, limits, row_time)
            for part in threads.steps(len(some), int(costs.LONGEST_CALL / row_time)):
                measure_all(values, some[part], metric.formula, queries, collector)

    def _filtered(self, rows: Array, queries: Array, limits: Array, row_time: float) -> Array:
        values = self.points.values
        list_near = partial(
            _list_within_limits, self.points.metric.formula, queries, limits, values
        )
        # Wide rows fill the lanes by themselves, which is quicker for one query.
        if self.uses_lanes and (len(queries) > 1 or values.shape[1] <= 32):
            lanes = few_queries.in_lanes(queries, limits, values.dtype)
            list_near = partial(few_queries.list_near_rows, *lanes, values)

        def filter_part(part: slice) -> Array:
            out = np.empty_like(rows[part])
            return out[: list_near(rows[part], out)]

        parts = threads.split(len(rows), int(4 * costs.WORTH_SHARING / row_time))
        return np.concatenate(threads.run_each(filter_part, parts, self.thread_count))


@kernel
def _list_within_limits(
    formula: Formula, queries: Array, limits: Array, values: Array, rows: Array, out: Array
) -> int:
    count = 0
    for position in range(len(rows)):
        out[count], is_within = rows[position], False
        for query in range(len(queries)):
            is_within |= measure(formula, values[rows[position]], queries[query]) <= limits[query]
        count += is_within
    return count


@kernel
def measure_all(
    values: Array, rows: Array, formula: Formula, queries: Array, collector: Collector
) -> None:
    for start in range(0, len(rows), OFFER_BATCH):
        some = rows[start : start + OFFER_BATCH]
        for query in range(len(queries)):
            measure_and_offer(collector, query, formula, values, some, queries[query])
            if is_due(collector, query) or start + OFFER_BATCH >= len(rows):
                compact(collector, query)


# `Blockwise` takes about this many training values at a time. A batch of `Precomputed` queries
# holds about four times as many distances.
BLOCK_VALUES = 2**17


class Blockwise(Searcher):
    """Gets distances from SciPy or the user's function, for one block of rows at a time."""

    batch_size = 64
    fewest_to_share = 4

    def __init__(self, points: Points) -> None:
        self.points = points

    def collect(self, queries: Rows, collector: Collector) -> None:
        values, rows, metric = self.points.values, self.points.rows, self.points.metric
        assert metric.pairwise is not None
        for block in threads.steps(len(rows), max(BLOCK_VALUES // (values.shape[1] + 32), 64)):
            distances = metric.pairwise(queries, take_float64(values, rows[block]))
            _offer_matrix(np.ascontiguousarray(distances, np.float64), rows[block], collector)


class Precomputed(Searcher):
    """Reads each query as its distances to the training rows. A sparse query lists only some."""

    def __init__(self, points: Points) -> None:
        self.rows = points.rows
        self.batch_size = self.fewest_to_share = 4 * BLOCK_VALUES // len(points.values) + 16

    def collect(self, queries: Rows, collector: Collector) -> None:
        is_complete = len(self.rows) == queries.shape[1]
        if not isinstance(queries, SparseRows):
            _offer_matrix(
                queries if is_complete else queries.take(self.rows, 1), self.rows, collector
            )
            return
        cells = queries.cells
        if not is_complete:
            is_kept = np.isin(cells.columns, self.rows)
            starts = np.concatenate([[0], is_kept.cumsum()])[cells.starts]
            cells = CsrArrays(starts, cells.columns[is_kept], cells.values[is_kept])
        _offer_cells(cells, collector)
        if collector.k < math.inf:
            _require_enough(collector, np.diff(cells.starts))


def _require_enough(collector: Collector, stored: Array) -> None:
    """Raises if a query of a sparse graph stores too few neighbours.

    As in scikit-learn, a training row that is used as a query needs one more, for itself.
    """
    own = int(collector.states["held_out"][0] >= 0)
    is_short = collector.states["limit"] == math.inf
    if len(collector.row_weights.weights) == 0:
        is_short |= stored < collector.k + own
    if is_short.any():
        raise ValueError(
            f"{math.ceil(collector.k) + own} neighbors per samples are required, but some samples "
            f"have only {stored[is_short].min()} in the precomputed graph"
            f"{', where one is kept for the row itself' * own}. Lower n_neighbors, or store more."
        )


@kernel
def _offer_matrix(distances: Array, rows: Array, collector: Collector) -> None:
    for query in range(len(distances)):
        _offer_all(collector, query, distances[query], rows)


@kernel
def _offer_cells(cells: CsrArrays, collector: Collector) -> None:
    for query in range(len(cells.starts) - 1):
        start, stop = cells.starts[query], cells.starts[query + 1]
        _offer_all(collector, query, cells.values[start:stop], cells.columns[start:stop])


@inlined
def _offer_all(collector: Collector, query: int, distances: Array, rows: Array) -> None:
    for position in range(len(rows)):
        distance = distances[position]
        # A row whose distance is not defined comes after all the others.
        consider(collector, query, math.inf if math.isnan(distance) else distance, rows[position])
    compact(collector, query)
