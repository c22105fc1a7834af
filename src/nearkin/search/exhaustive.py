"""Measures every row. It needs no index, so it serves small jobs and freshly added rows."""

from nearkin.arrays import Array
from nearkin.distances.formulas import Formula, measure
from nearkin.kernels.compiling import kernel, unsigned
from nearkin.search.collector import Collector, consider, settle
from nearkin.search.finder import Finder, Points

# Columns measured in one batch: about a millisecond of work.
BATCH_WORK = 2**22


class Exhaustive(Finder):
    def __init__(self, points: Points) -> None:
        self.points = points
        work = len(points.rows) * (points.values.shape[1] + 16) * points.metric.column_cost
        self.batch_size = self.fewest_to_share = int(BATCH_WORK / (work + 1)) + 1

    def collect(self, queries: Array, best: Collector) -> None:
        points = self.points
        _measure_all(points.values, points.rows, points.metric.formula, queries, best)


@kernel
def _measure_all(
    values: Array, rows: Array, formula: Formula, queries: Array, best: Collector
) -> None:
    for query in range(len(queries)):
        for position in range(len(rows)):
            row = rows[position]
            consider(best, query, measure(formula, values[unsigned(row)], queries[query]), row)
        settle(best, query)
