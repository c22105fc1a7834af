"""One chunk of the training rows, and what a worker does with it."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.distributed import shortlists
from nearkin.distributed.shortlists import Shortlist
from nearkin.kernels.accurate import UNWEIGHTED, sums_by_key
from nearkin.kernels.devices import checked_device
from nearkin.metrics.definitions import Metric
from nearkin.search.duplicates import NO_GROUPS
from nearkin.search.index import LocalIndex, RunOptions, SearchSettings, checked_rows
from nearkin.search.request import Request, Totals
from nearkin.support.arrays import Array
from nearkin.support.labels import single_labels
from nearkin.support.sparse import Rows, SparseRows, as_dense
from nearkin.voting.targets import ClassTargets


class Summary(NamedTuple):
    """What the client needs to know of a shard."""

    shape: tuple[int, int]
    size: int  # In bytes.
    is_sparse: bool
    totals: Totals
    metric: Metric
    classes: Array
    class_weight_sums: Array  # Accurate sums of each class's sample weights.


class Placement(NamedTuple):
    """How a shard's own numbers for rows and classes fit into the whole."""

    rows: range
    classes: Array  # The shard's own.
    codes: Array  # For each of those, its number among all the classes.


class QueryBlock(NamedTuple):
    rows: Rows
    # If the queries are training rows, their numbers and their groups, which are withheld.
    numbers: range | Array | None = None
    groups: Array | None = None


class Shard:
    """A local index of one chunk, with its labels."""

    def __init__(
        self, settings: SearchSettings, run: RunOptions, X: Any, y: Any, weights: Any, groups: Any
    ) -> None:
        """The groups are numbered over all the shards. Any of the last three may be None."""
        rows, weights = checked_rows(X, weights, settings.metric, run.n_jobs)
        groups = NO_GROUPS if groups is None else np.array(groups, np.int32)
        self.index = LocalIndex.of(rows, settings, weights, groups, checked_device(run.device))
        if self.index.refit_metric:
            raise ValueError(
                f"metric={settings.metric!r} would be estimated from each chunk alone. Give its "
                "matrix or variances in metric_params."
            )
        y = np.zeros(len(rows), int) if y is None else y
        self.targets = ClassTargets(single_labels(y, len(rows)))

    def __sizeof__(self) -> int:
        """Estimated with a typical searcher. Dask uses it to place tasks and to spill."""
        rows = self.index.rows
        arrays = rows.cells if isinstance(rows, SparseRows) else [rows]
        return 3 * sum(array.nbytes for array in arrays) // 2 + 12 * len(rows)

    def summary(self) -> Summary:
        index, (classes, codes) = self.index, self.targets.labels
        sums = sums_by_key(codes, index.weights, UNWEIGHTED, len(classes))
        size = self.__sizeof__()
        return Summary(
            index.shape, size, index.is_sparse, index.totals, index.metric, classes, sums
        )

    def dense_rows(self) -> tuple[Array]:
        return (as_dense(self.index.rows).astype(np.float64, copy=False),)

    def own_queries(self, placement: Placement, numbers: range | Array) -> QueryBlock:
        """Some of its rows as queries."""
        own, groups = np.asarray(numbers) - placement.rows.start, self.index.groups
        return QueryBlock(self.index.rows[own], numbers, groups[own] if len(groups) else None)

    def labels_and_weights(self, placement: Placement, numbers: range) -> tuple[Array, Array]:
        own, weights = np.asarray(numbers) - placement.rows.start, self.index.weights
        codes = placement.codes[self.targets.labels.codes[own]]
        return codes, weights[own] if len(weights) else np.ones(len(own))

    def shortlist(
        self, queries: QueryBlock, *, placement: Placement, request: Request, thread_count: int
    ) -> Shortlist:
        """Searches its rows. The result numbers rows and classes as the whole index does."""
        index, (rows, numbers, groups) = self.index, queries
        is_same = len(index.rows) == len(placement.rows)
        if not (is_same and np.array_equal(self.targets.labels.classes, placement.classes)):
            raise ValueError("The training rows have changed since fit. Call fit again.")
        if not (index.totals.rows and len(rows)):
            return shortlists.blank(len(rows))
        request = request._replace(
            least=index.totals.least(request, numbers is not None), only=None
        )
        if numbers is not None and int(numbers[0]) in placement.rows:
            own = np.asarray(numbers) - placement.rows.start
            search = index.search_unchecked(None, request._replace(only=own), thread_count)
        else:
            search = index.search_unchecked(rows, request._replace(groups=groups), thread_count)
        found = shortlists.of_search(search, self.targets)
        return found._replace(
            rows=found.rows + placement.rows.start, labels=placement.codes[found.labels]
        )


def new_shard(settings: SearchSettings, run: RunOptions, number: int, X: Any, *columns: Any) -> Any:
    """The shard for a chunk and its labels, weights and groups, or None if the chunk is empty."""
    if not X.shape[0] and not any(column is not None and len(column) for column in columns):
        return None
    try:
        return Shard(settings, run, X, *columns)
    except ValueError as error:
        raise ValueError(f"In chunk {number}: {error}") from None


def summary_of(shard: Shard | None) -> Summary | None:
    return shard.summary() if shard else None
