"""Measures sparse rows with the dense formulas, by leaving out the columns where both are 0.

The other columns keep their running sums and their order, so the result is the dense one's to the
bit.
"""

from typing import NamedTuple

import numpy as np

from nearkin import threads
from nearkin.arrays import Array
from nearkin.distances.formulas import Formula, measure, running_sums
from nearkin.kernels.compiling import kernel, routine, unsigned
from nearkin.search.collector import Collector, compact, consider
from nearkin.search.finder import Points, Searcher
from nearkin.sparse import CsrArrays, Rows, SparseRows, as_sparse


class Pairs(NamedTuple):
    rows: CsrArrays
    queries: CsrArrays
    formula: Formula
    width: int
    packed: Array  # (2, room): scratch for a row and a query. All zero between uses.
    depths: Array  # Scratch: for each running sum, the number of its columns that are packed.


def longest_row(table: SparseRows, rows: Array) -> int:
    starts = table.cells.starts
    return int((starts[rows + 1] - starts[rows]).max(initial=0))


def new_pairs(points: Points, longest: int, queries: SparseRows) -> Pairs:
    assert isinstance(points.values, SparseRows)
    formula, width = points.metric.formula, queries.width
    lanes = running_sums(formula)
    capacity = min(lanes * (longest + int(np.diff(queries.cells.starts).max()) + 1), width)
    packed, depths = np.zeros((2, capacity)), np.zeros(lanes, np.int64)
    return Pairs(points.values.cells, queries.cells, formula, width, packed, depths)


@routine
def measure_pair(pairs: Pairs, row: int, query: int) -> float:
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
    def __init__(self, points: Points) -> None:
        assert isinstance(points.values, SparseRows)
        self.points = points
        self.longest = longest_row(points.values, points.rows)
        self.batch_size = self.fewest_to_share = 2**16 // (len(points.rows) + 1) + 1

    def collect(self, queries: Rows, collector: Collector) -> None:
        pairs = new_pairs(self.points, self.longest, as_sparse(queries))
        for some in threads.steps(len(self.points.rows), 2**22 // pairs.packed.shape[1]):
            _measure_all(pairs, self.points.rows[some], collector)


@kernel
def _measure_all(pairs: Pairs, rows: Array, collector: Collector) -> None:
    for query in range(len(collector.states)):
        for row in rows:
            consider(collector, query, measure_pair(pairs, row, query), row)
        compact(collector, query)
