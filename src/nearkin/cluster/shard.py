"""One chunk of the training rows, and what a worker does with it."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.cluster import shortlists
from nearkin.cluster.shortlists import Shortlist
from nearkin.kernels.accurate import UNWEIGHTED, add_by_key
from nearkin.metrics.definitions import Metric
from nearkin.search.index import make_index
from nearkin.search.request import Request, Totals
from nearkin.support import labels
from nearkin.support.arrays import Array
from nearkin.support.sparse import Rows, SparseRows
from nearkin.voting.targets import ClassTargets


class Summary(NamedTuple):
    shape: tuple[int, int]
    size: int  # In bytes.
    totals: Totals
    metric: Metric
    classes: Array
    class_weight_sums: Array  # Accurate sums.


class Place(NamedTuple):
    """How a shard's own numbers fit into the whole."""

    rows: slice
    classes: Array  # Its own.
    codes: Array  # For each of those, its number among all the classes.


class Queries(NamedTuple):
    values: Rows
    source: slice | None = None  # If they are training rows to be withheld, which.
    groups: Array | None = None


class Shard:
    def __init__(self, X: Any, y: Any, weights: Any, groups: Any, settings: dict[str, Any]) -> None:
        """`groups` are numbered over all the shards."""
        self.index = make_index(X, weights, is_part=True, **settings)
        count = len(self.index.values)
        if self.index.estimate_metric:
            raise ValueError(
                f"metric={settings['metric']!r} would be estimated from each chunk alone. Give its "
                "matrix or variances in metric_params."
            )
        if groups is not None:
            self.index.groups = np.array(groups, np.int32)
            self.index.totals = self.index.totals.with_groups(groups, self.index.weights)
        self.voters = ClassTargets(
            labels.single_labels(np.zeros(count, int) if y is None else y, count)
        )

    def __sizeof__(self) -> int:
        """With a typical index. Dask needs it to place tasks and to spill."""
        values = self.index.values
        arrays = values.cells if isinstance(values, SparseRows) else [values]
        return 3 * sum(array.nbytes for array in arrays) // 2 + 12 * len(values)

    def summary(self) -> Summary:
        index, (classes, codes) = self.index, self.voters.labels
        weight_sums = np.zeros((len(classes), 2))
        add_by_key(codes, index.weights, UNWEIGHTED, weight_sums)
        return Summary(
            index.shape, self.__sizeof__(), index.totals, index.metric, classes, weight_sums
        )

    def own_queries(self, place: Place, source: slice) -> Queries:
        rows, groups = _within(source, place), self.index.groups
        return Queries(self.index.values[rows], source, groups[rows] if len(groups) else None)

    def own_truth(self, place: Place, source: slice) -> tuple[Array, Array]:
        """The class numbers and the weights of some of its rows."""
        rows, weights = _within(source, place), self.index.weights
        codes = place.codes[self.voters.labels.codes[rows]]
        return codes, weights[rows] if len(weights) else weights

    def shortlist(
        self, queries: Queries, *, place: Place, request: Request, thread_count: int
    ) -> Shortlist:
        is_same = len(self.index.values) == place.rows.stop - place.rows.start
        if not (is_same and np.array_equal(self.voters.labels.classes, place.classes)):
            raise ValueError("The training rows have changed since fit. Call fit again.")
        values, source, groups = queries
        if not (self.index.totals.rows and len(values)):
            return shortlists.blank(len(values))
        request = request._replace(least=self.index.totals.least(request, source is not None))
        if source is not None and place.rows.start <= source.start < place.rows.stop:
            search = self.index.search_part(
                None, request._replace(only=_within(source, place)), thread_count
            )
        else:
            search = self.index.search_part(values, request._replace(groups=groups), thread_count)
        own = shortlists.of_search(search, self.voters)
        return own._replace(rows=own.rows + place.rows.start, labels=place.codes[own.labels])


def _within(source: slice, place: Place) -> Array:
    return np.arange(source.start, source.stop) - place.rows.start


def shard_of(settings: dict[str, Any], number: int, X: Any, *columns: Any) -> Shard | None:
    """None for an empty chunk."""
    if not X.shape[0] and not any(column is not None and len(column) for column in columns):
        return None
    try:
        y, weights, groups = columns
        return Shard(X, y, weights, groups, settings)
    except ValueError as error:
        raise ValueError(f"In chunk {number}: {error}") from None


def summary_of(shard: Shard | None) -> Summary | None:
    return shard.summary() if shard else None
