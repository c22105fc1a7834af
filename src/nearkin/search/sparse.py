"""Searchers for sparse rows, in three parts.

`measure_pair` measures two sparse rows with the dense formula, `SparseExhaustive` calls it for
every pair, and `InvertedIndex` calls it only for the rows that pass a screen by an inverted index.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiling import inlined, kernel, routine, unsigned
from nearkin.kernels.sums import smallest
from nearkin.metrics.embeddings import EPSILON, normalise_cells
from nearkin.metrics.formulas import COSINE, Formula, measure, running_sums
from nearkin.search.bounds import Bound, uncapped_cutoff
from nearkin.search.collector import REST, Collector, compact, consider
from nearkin.search.duplicates import NONE, all_count_one
from nearkin.search.searcher import Points, Searcher
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.sparse import CsrArrays, Rows, SparseRows, as_sparse, positions_among


class PairBuffers(NamedTuple):
    """The training rows, queries and scratch space that `measure_pair` works on."""

    rows: CsrArrays
    queries: CsrArrays
    formula: Formula
    width: int
    packed: Array  # (2, capacity): scratch for a row and a query. All zero between uses.
    depths: Array  # Scratch: for each running sum, the number of its columns that are packed.


def longest_row(table: SparseRows, rows: Array) -> int:
    """Returns the most values that any of `rows` stores."""
    starts = table.cells.starts
    return int((starts[rows + 1] - starts[rows]).max(initial=0))


def new_pair_buffers(points: Points, longest: int, queries: SparseRows) -> PairBuffers:
    assert isinstance(points.values, SparseRows)
    formula, width = points.metric.formula, queries.width
    lanes = running_sums(formula)
    capacity = min(lanes * (longest + int(np.diff(queries.cells.starts).max()) + 1), width)
    packed, depths = np.zeros((2, capacity)), np.zeros(lanes, np.int64)
    return PairBuffers(points.values.cells, queries.cells, formula, width, packed, depths)


@routine
def measure_pair(pairs: PairBuffers, row: int, query: int) -> float:
    """Measures a row against a query with the dense formula, skipping columns where both are 0.

    The other columns are packed so that each goes to the same running sum, in the same order, as it
    would in a dense row. The result therefore equals the dense one bit for bit.
    """
    x, q, lanes = pairs.rows, pairs.queries, len(pairs.depths)
    i, i_stop, j, j_stop = x.starts[row], x.starts[row + 1], q.starts[query], q.starts[query + 1]
    tail, deepest = pairs.width - pairs.width % lanes, 0
    while i < i_stop or j < j_stop:
        x_column = x.columns[unsigned(i)] if i < i_stop else pairs.width
        q_column = q.columns[unsigned(j)] if j < j_stop else pairs.width
        column = min(x_column, q_column)
        lane = column & (lanes - 1)
        place = deepest * lanes + lane
        if column < tail:
            place = pairs.depths[unsigned(lane)] * lanes + lane
            pairs.depths[unsigned(lane)] += 1
            deepest = max(deepest, pairs.depths[unsigned(lane)])
        if x_column == column:
            pairs.packed[0, unsigned(place)] = x.values[unsigned(i)]
            i += 1
        if q_column == column:
            pairs.packed[1, unsigned(place)] = q.values[unsigned(j)]
            j += 1
    used = deepest * lanes + pairs.width - tail
    distance = measure(pairs.formula, pairs.packed[0, :used], pairs.packed[1, :used])
    for place in range(used):
        pairs.packed[0, place] = pairs.packed[1, place] = 0
    for lane in range(lanes):
        pairs.depths[lane] = 0
    return distance


class SparseExhaustive(Searcher):
    """Measures every sparse row against every query."""

    def __init__(self, points: Points) -> None:
        assert isinstance(points.values, SparseRows)
        self.points = points
        self.longest = longest_row(points.values, points.rows)
        self.batch_size = self.fewest_to_share = 2**16 // (len(points.rows) + 1) + 1

    def collect(self, queries: Rows, collector: Collector) -> None:
        pairs = new_pair_buffers(self.points, self.longest, as_sparse(queries))
        for some in threads.steps(len(self.points.rows), 2**22 // pairs.packed.shape[1]):
            _measure_all(pairs, self.points.rows[some], collector)


@kernel
def _measure_all(pairs: PairBuffers, rows: Array, collector: Collector) -> None:
    for query in range(len(collector.states)):
        for row in rows:
            consider(collector, query, measure_pair(pairs, row, query), row)
        compact(collector, query)


# Estimates are examined in runs of this many, so that most runs are skipped at vector speed.
RUN = 64

CLEARLY_BELOW_1 = 1 - 1e-9  # A cosine distance up to this is not tied with 1.


class InvertedLists(NamedTuple):
    """For each column, the rows that use it and their values, as in a CSC matrix."""

    starts: Array  # The list of column c runs from starts[c] to starts[c + 1].
    rows: Array
    values: Array
    sizes: Array  # For each row, padded to whole runs. Infinite for a row that is not searched.
    is_squared: bool
    has_every_row: bool  # Whether none is left out for its weight of 0.


class Scratch(NamedTuple):
    """Scratch space for one query of `InvertedIndex`."""

    estimates: Array  # For each row, without the query's size.
    lowest: Array  # For each run, its lowest estimate.
    heap: Array  # A min-heap of the runs, ordered by `lowest`.


class InvertedIndex(Searcher):
    """Screens sparse rows through an inverted index, which lists the rows that use each column.

    With f(t) = t^2 or |t|, the sum of f over the differences between a row x and a query q is

        size(x) + size(q) + the sum, over the columns that both use, of f(x - q) - f(x) - f(q),

    where a row's size is the sum of f over its values. So a query reads only its own columns'
    lists. The terms cancel, with a rounding error in proportion to the sizes, so the sizes are
    lowered by that much.
    """

    fewest_to_share = 2

    def __init__(self, points: Points) -> None:
        assert isinstance(points.values, SparseRows)
        self.points = points
        self.batch_size = min(2**24 // len(points.values) + 1, 64)
        self.longest = longest_row(points.values, points.rows)
        self.slack = (points.values.width + 64) * 16 * EPSILON
        cells, row_sizes = self._embedded(points.values)
        sizes = np.full(len(row_sizes) + -len(row_sizes) % RUN, np.inf)
        sizes[points.rows] = row_sizes[points.rows]
        # Where most columns are unused, as after hashing, only the used ones get a list.
        self.used_columns = points.values.used_columns()
        width = points.values.width if self.used_columns is None else len(self.used_columns) + 1
        by_row = SparseRows(self._renumbered(cells), width).to_scipy()
        by_column = threads.interruptible(lambda matrix: matrix.tocsc())(by_row)
        starts, rows = by_column.indptr.astype(np.int64), by_column.indices.astype(np.int32)
        self.lists = InvertedLists(
            starts,
            rows,
            by_column.data,
            sizes,
            points.metric.norm == 2,
            len(points.rows) == len(points.values),
        )

    def _embedded(self, table: SparseRows) -> tuple[CsrArrays, Array]:
        """Returns the cells, normalised if the metric is cosine, and each row's lowered size."""
        cells = table.cells
        if self.points.metric.formula.kind == COSINE:
            cells = cells._replace(values=np.empty_like(cells.values))
            normalise_cells(table.cells, cells.values)
        sizes = np.empty(len(table))
        _add_sizes(cells, self.points.metric.norm == 2, sizes)
        if self.points.metric.formula.kind == COSINE:
            sizes[sizes == 0] = (
                1  # A row of zeros is as far from the others as one at a right angle.
            )
        return cells, sizes * (1 - self.slack)

    def _renumbered(self, cells: CsrArrays) -> CsrArrays:
        if (used := self.used_columns) is None:
            return cells
        # Columns that no training row uses are all mapped to the last list, which is empty.
        return cells._replace(columns=positions_among(used, cells.columns))

    def collect(self, queries: Rows, collector: Collector) -> None:
        queries, metric = as_sparse(queries), self.points.metric
        cells, sizes = self._embedded(queries)
        errors, outer = np.full(len(sizes), metric.error), 2.0 if self.lists.is_squared else 1.0
        # The constant covers products that underflow.
        bound = Bound(metric.gain * (1 + self.slack), metric.power, outer, errors, 1e-300 - sizes)
        runs = len(self.lists.sizes) // RUN
        scratch = Scratch(np.empty(runs * RUN), np.empty(runs), np.empty(runs, np.int64))
        pairs = new_pair_buffers(self.points, self.longest, queries)
        _search(self.lists, self._renumbered(cells), pairs, bound, scratch, collector)


@kernel
def _add_sizes(cells: CsrArrays, is_squared: bool, sizes: Array) -> None:
    for row in range(len(sizes)):
        total = 0.0
        for value in cells.values[cells.starts[row] : cells.starts[row + 1]]:
            total += value * value if is_squared else abs(value)
        sizes[row] = total


@kernel
def _search(
    lists: InvertedLists,
    queries: CsrArrays,
    pairs: PairBuffers,
    bound: Bound,
    scratch: Scratch,
    collector: Collector,
) -> None:
    """Measures rows in the order of their estimates, until the next is beyond the cutoff."""
    for query in range(len(collector.states)):
        if _has_few_overlaps(lists, queries, query, pairs, collector):
            if _collect_by_overlap(lists, queries, query, pairs, collector):
                continue
            collector.states[query].count = 0
        _estimate(lists, queries, query, scratch.estimates)
        count = _heap_of_runs(scratch)
        while count:
            run = scratch.heap[0]
            highest = uncapped_cutoff(bound, query, collector.states[query].limit)
            if scratch.lowest[run] > highest or scratch.lowest[run] == math.inf:
                break
            _measure_lowest(pairs, scratch, run, query, collector)
            if scratch.lowest[run] == math.inf:
                count -= 1
                scratch.heap[0] = scratch.heap[count]
            _sift_down(scratch, 0, count)
        compact(collector, query)


@inlined
def _has_few_overlaps(
    lists: InvertedLists, queries: CsrArrays, query: int, pairs: PairBuffers, collector: Collector
) -> bool:
    """Whether the k-th cosine distance may be 1, where all rows that share no column are tied."""
    row_weights, columns = (
        collector.row_weights,
        queries.columns[queries.starts[query] : queries.starts[query + 1]],
    )
    if pairs.formula.kind != COSINE or collector.k == math.inf or len(row_weights.groups):
        return False
    longest = 0
    for column in columns:
        longest = max(longest, lists.starts[column + 1] - lists.starts[column])
    is_countable = collector.pools_rest or not collector.keep_ties
    return (
        longest <= collector.k
        and is_countable
        and lists.has_every_row
        and all_count_one(row_weights)
    )


@routine
def _collect_by_overlap(
    lists: InvertedLists,
    queries: CsrArrays,
    query: int,
    pairs: PairBuffers,
    collector: Collector,
) -> bool:
    """Collects the rows that share a column, and then the others unmeasured, which are at 1.

    Returns False, with the entries to be cleared, unless the first are too few and clearly nearer.
    """
    state, entries = collector.states[query], collector.rows[query]
    for column in queries.columns[queries.starts[query] : queries.starts[query + 1]]:
        for row in lists.rows[lists.starts[column] : lists.starts[column + 1]]:
            if row != state.held_out and not _is_among(row, entries[: state.count]):
                distance = measure_pair(pairs, row, query)
                if state.count + 1 >= collector.k or distance > CLEARLY_BELOW_1:
                    return False
                collector.measures[query, state.count], entries[state.count] = distance, row
                state.count += 1
    overlapping, row_count = state.count, len(pairs.rows.starts) - 1
    compact(collector, query)
    if collector.keep_ties:
        collector.measures[query, overlapping], entries[overlapping] = 1.0, REST
        state.rest = row_count - overlapping - (state.held_out != NONE)
        state.count, state.compacted, state.limit = overlapping + 1, overlapping + 1, 1.0
        return True
    for row in range(min(int(collector.k) + 1, row_count)):  # The lowest numbers win a tie.
        if not _is_among(row, entries[:overlapping]):
            consider(collector, query, 1.0, row)
    compact(collector, query)
    return True


@inlined
def _is_among(row: int, rows: Array) -> bool:
    matches = 0
    for position in range(len(rows)):
        matches += rows[position] == row
    return matches > 0


@inlined
def _estimate(lists: InvertedLists, queries: CsrArrays, query: int, estimates: Array) -> None:
    for row in range(len(estimates)):
        estimates[row] = lists.sizes[row]
    for cell in range(queries.starts[query], queries.starts[query + 1]):
        column, q = queries.columns[cell], queries.values[cell]
        start, stop = lists.starts[column], lists.starts[column + 1]
        rows, values = lists.rows[start:stop], lists.values[start:stop]
        for entry in range(len(rows)):
            x = values[entry]
            term = x * (-2 * q) if lists.is_squared else abs(x - q) - abs(x) - abs(q)
            estimates[unsigned(rows[entry])] += term


@inlined
def _heap_of_runs(scratch: Scratch) -> int:
    count = len(scratch.heap)
    for run in range(count):
        scratch.heap[run] = run
        scratch.lowest[run] = smallest(scratch.estimates[run * RUN : (run + 1) * RUN])
    for position in range(count // 2 - 1, -1, -1):
        _sift_down(scratch, position, count)
    return count


@routine
def _sift_down(scratch: Scratch, position: int, count: int) -> None:
    heap, lowest, run = scratch.heap, scratch.lowest, scratch.heap[position]
    while 2 * position + 1 < count:
        child = 2 * position + 1
        child += child + 1 < count and lowest[heap[child + 1]] < lowest[heap[child]]
        if lowest[heap[child]] >= lowest[run]:
            break
        heap[position], position = heap[child], child
    heap[position] = run


@inlined
def _measure_lowest(
    pairs: PairBuffers, scratch: Scratch, run: int, query: int, collector: Collector
) -> None:
    """Measures the rows that have a run's lowest estimate, and crosses them off."""
    estimates = scratch.estimates[run * RUN : (run + 1) * RUN]
    for place in range(RUN):
        if estimates[place] == scratch.lowest[run]:
            row = run * RUN + place
            consider(collector, query, measure_pair(pairs, row, query), row)
            estimates[place] = math.inf
    scratch.lowest[run] = smallest(estimates)
