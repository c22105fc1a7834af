"""What every way of finding neighbours is given, and what it has to provide."""

from typing import Any, NamedTuple

from nearkin.metrics.definitions import Metric
from nearkin.search.collector import Collector
from nearkin.search.duplicates import Duplicates
from nearkin.support.arrays import Array


class Points(NamedTuple):
    """The rows that a searcher covers."""

    values: Any  # Every training row: an Array, or for the searchers that take them, SparseRows.
    rows: Array  # int32: the ones to search.
    metric: Metric
    duplicates: Duplicates = Duplicates()
    k: float = 10  # What to expect of the queries, for the sake of speed alone.


class Searcher:
    batch_size = 256
    smallest_batch = 1  # Batches are not cut below this for the sake of using every thread.
    fewest_to_share = 12  # With no more queries than this, a second thread would not pay.

    def collect(self, queries: Any, collector: Collector) -> None:
        """Offers every row within each query's limit, or gives the query up; then compacts."""
        raise NotImplementedError

    def in_visiting_order(self, queries: Array, waiting: Array, thread_count: int) -> Array:
        """The numbers of the waiting queries, in an order that is kind to the cache."""
        return waiting
