"""Measures every row. It needs no index, so it serves small jobs and freshly added rows."""

from nearkin import threads
from nearkin.arrays import Array
from nearkin.distances.formulas import Formula
from nearkin.kernels.compiling import kernel
from nearkin.search import costs
from nearkin.search.collector import AT_ONCE, Collector, is_due, measure_and_offer, settle
from nearkin.search.finder import Finder, Points

# A batch has at least as many queries as make it worth fetching the rows.
SHARED_FETCH = 4


class Exhaustive(Finder):
    def __init__(self, points: Points) -> None:
        self.points = points
        columns = points.values.shape[1] * points.metric.column_cost
        self.query_time = costs.exhaustive(len(points.rows), columns).query
        self.fewest_to_share = int(costs.WORTH_SHARING / self.query_time) + 1
        self.batch_size = max(self.fewest_to_share, SHARED_FETCH)

    def collect(self, queries: Array, best: Collector) -> None:
        values, rows, metric, *_ = self.points
        share = costs.LONGEST_CALL / (self.query_time * len(queries))
        for some in threads.steps(len(rows), int(share * len(rows))):
            measure_all(values, rows[some], metric.formula, queries, best)


@kernel
def measure_all(
    values: Array, rows: Array, formula: Formula, queries: Array, best: Collector
) -> None:
    for start in range(0, len(rows), AT_ONCE):
        some = rows[start : start + AT_ONCE]
        for query in range(len(queries)):
            measure_and_offer(best, query, formula, values, some, queries[query])
            if is_due(best, query) or start + AT_ONCE >= len(rows):
                settle(best, query)
