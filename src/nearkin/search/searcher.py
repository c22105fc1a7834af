"""The interface of a searcher, and the training rows that one is built on."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics.definitions import Metric
from nearkin.search.collector import Collector
from nearkin.search.duplicates import NO_GROUPS, Duplicates
from nearkin.support.arrays import Array, evenly_spaced


class Points(NamedTuple):
    """The training rows that a searcher covers, and their metric."""

    values: Any  # Every training row: an Array, or for some searchers SparseRows or DeviceRows.
    rows: Array  # int32: the ones to search.
    metric: Metric
    duplicates: Duplicates = Duplicates()
    k: float = 10  # The k that queries are expected to ask for. It affects only speed.
    groups: Array = NO_GROUPS  # The user's, for each training row.

    def scattered_rows(self) -> Array:
        """`rows` shuffled, so that the first give a fair limit even if the user's are sorted."""
        places = evenly_spaced(len(self.rows), len(self.rows)).astype(np.int32)
        return self.rows.take(places) if len(self.rows) < len(self.values) else places


class Searcher:
    """One way to find neighbours. Its attributes say how to cut the queries into batches."""

    batch_size = 256  # The most queries in a batch.
    smallest_batch = 1  # Batches are not made smaller than this just to use every thread.
    fewest_to_share = 12  # With no more queries than this, a second thread would not pay.

    def collect(self, queries: Any, collector: Collector) -> None:
        """Offers every row within each query's limit and compacts, or gives the query up."""
        raise NotImplementedError

    def on_threads(self, thread_count: int) -> "Searcher":
        """This searcher, or one that shares the work of each batch among that many threads."""
        return self

    def in_visiting_order(self, queries: Array, waiting: Array, thread_count: int) -> Array:
        """Returns the query numbers in `waiting`, in an order that makes good use of the cache."""
        return waiting
