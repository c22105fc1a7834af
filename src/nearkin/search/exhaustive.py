"""Measures every row. It needs no index, so it serves small jobs and freshly added rows."""

from nearkin import threads
from nearkin.arrays import Array
from nearkin.distances.formulas import Formula
from nearkin.kernels.compiling import kernel
from nearkin.search import costs
from nearkin.search.collector import OFFER_BATCH, Collector, compact, is_due, measure_and_offer
from nearkin.search.finder import Points, Searcher

# A batch has at least as many queries as make it worth fetching the rows.
SHARED_FETCH = 4


class Exhaustive(Searcher):
    def __init__(self, points: Points) -> None:
        self.points = points
        columns = points.values.shape[1] * points.metric.column_cost
        self.query_time = costs.exhaustive(len(points.rows), columns).query
        self.fewest_to_share = int(costs.WORTH_SHARING / self.query_time) + 1
        self.batch_size = max(self.fewest_to_share, SHARED_FETCH)

    def collect(self, queries: Array, collector: Collector) -> None:
        values, rows, metric, *_ = self.points
        share = costs.LONGEST_CALL / (self.query_time * len(queries))
        for some in threads.steps(len(rows), int(share * len(rows))):
            measure_all(values, rows[some], metric.formula, queries, collector)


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
