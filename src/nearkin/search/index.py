"""The index: what holds the training rows and answers searches.

`Index` is the interface that the model uses. `LocalIndex` implements it for rows on this machine,
and `nearkin.distributed.index.ShardedIndex` for rows in Dask's chunks.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.kernels.devices import CPU, checked_device, obstacle_to, opened
from nearkin.metrics import registry
from nearkin.metrics.definitions import Metric
from nearkin.search import costs, planner
from nearkin.search.batches import Search, numbers_without
from nearkin.search.duplicates import NO_GROUPS, NO_ROWS, NONE, Duplicates, find_duplicates
from nearkin.search.planner import Plan, Planner, Strategy
from nearkin.search.request import NO_WEIGHT, Request, added_up, totals_of
from nearkin.search.searcher import Points
from nearkin.support.appending import AppendBuffer, RowAppendBuffer
from nearkin.support.arrays import Array, is_mapped
from nearkin.support.device_rows import DeviceRows, fetched
from nearkin.support.labels import checked_weights
from nearkin.support.sparse import Rows, SparseRows, is_sparse
from nearkin.support.threads import PerProcessLock
from nearkin.support.validation import (
    MOST_ROWS,
    as_queries,
    as_training_rows,
    checked_choice,
    checked_threads,
    is_tensor,
    require_row_count,
)

STRATEGIES: dict[str, Strategy] = {
    "auto": planner.automatic,
    "ball_tree": planner.automatic,
    "kd_tree": planner.tree,
    "brute": planner.scan,
}

# Measuring a stored cell of a sparse row costs as much as this many dense columns.
SPARSE_CELL_COST = 40

MANY_QUERIES = 10**7
# Up to this share of the stored rows are only marked as removed.
MOST_MARKED = 1 / 32
FEWEST_VALUES_FOR_GPU = 2**20


class SearchSettings(NamedTuple):
    """The distance, and where to start looking, under scikit-learn's names."""

    p: Any = 2
    metric: Any = "minkowski"
    metric_params: Any = None
    algorithm: Any = "auto"


class RunOptions(NamedTuple):
    """Where the work runs. These never change a result."""

    n_jobs: Any = None
    device: Any = CPU


class Reduction(NamedTuple):
    """A request, and what to compute from the neighbours that it finds.

    `reduce(search, targets, *per_query)` runs the search and returns arrays with a row for each
    query. Where there are chunks it is called once for each, and the arrays are joined.
    """

    request: Request
    reduce: Callable[..., Sequence[Array]]
    per_query: tuple[Array, ...] = ()
    is_eager: bool = False  # Whether results must be in memory even for queries in chunks.

    def part(self, queries: slice) -> Reduction:
        """The same for some of the queries."""
        radius = self.request.radius
        radius = radius[queries] if isinstance(radius, np.ndarray) else radius
        per_query = tuple(values[queries].copy() for values in self.per_query)
        return self._replace(request=self.request._replace(radius=radius), per_query=per_query)


class Index(Protocol):
    """Training rows that can be searched. `targets` are the model's, and have a value for each."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def metric(self) -> Metric: ...

    @property
    def is_sparse(self) -> bool: ...

    def reduce(
        self, reduction: Reduction, targets: Any, queries: Any, n_jobs: Any
    ) -> Sequence[Any]:
        """Runs a reduction for checked queries, or with None for each training row in turn.

        The results are Dask arrays if the queries are in chunks.
        """

    def checked_queries(self, X: Any) -> Any:
        """A user's queries as a checked table. They stay on a GPU if the rows are there."""

    def on(self, device: Any) -> Index:
        """An index of the same rows that searches on that device."""

    def appendable(self) -> LocalIndex:
        """This index, or an error if rows cannot be added to it or removed."""

    def gathered(self, targets: Any) -> tuple[LocalIndex, Any]:
        """The rows and their targets on this machine, in a temporary file if need be."""

    def input_rows(self, numbers: Array) -> Array | None:
        """Some of the rows, or None if they are sparse or on a cluster."""

    def training_rows(self) -> Any:
        """The rows in a form for users, through which the index cannot be changed."""

    def labels_and_weights(self, targets: Any) -> tuple[Any, Any]:
        """Each row's class number and sample weight, chunked as the results for None are."""

    def for_single_query(self) -> LocalIndex | None:
        """This index if brute force on one query is quicker than setting up a search, else None."""


def checked_rows(X: Any, sample_weight: Any, metric: Any, n_jobs: Any) -> tuple[Rows, Array]:
    """A copy of a user's training rows, and their weights or UNWEIGHTED."""
    if metric == "precomputed":
        _require_explicit_zeros(X)
    rows: Any = X
    if not isinstance(X, DeviceRows):
        rows = as_training_rows(X, checked_threads(n_jobs), allow_nan=metric == "nan_euclidean")
    if sample_weight is None:
        return rows, UNWEIGHTED
    return rows, checked_weights(sample_weight, len(rows), "sample_weight")


def rows_on_device(X: Any, search: SearchSettings, device: str, n_jobs: Any) -> Any:
    """A checked copy of X that is only on the GPU, or else X, which then takes the usual way.

    The copy is made of a tensor on a GPU, and of a large array that is too wide for a k-d tree.
    Rows with a fault take the usual way too, where the error is worded.
    """
    if device == CPU or not registry.may_run_on_gpu(search.metric, search.p, search.metric_params):
        return X
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub":
        is_suited = X.size >= FEWEST_VALUES_FOR_GPU and X.shape[1] > 8 and not is_mapped(X)
    else:
        is_suited = _is_table_on(X, opened(device)[0])
    if not is_suited or len(X) > MOST_ROWS:
        return X
    from nearkin.kernels import gpu_memory

    return gpu_memory.resident_rows(X, device, checked_threads(n_jobs)) or X


def _is_table_on(X: Any, device: Any) -> bool:
    """Whether X is a dense tensor of real numbers in rows and columns, on that kind of device."""
    if not (is_tensor(X) and X.device.type == device.type and str(X.layout) == "torch.strided"):
        return False
    return bool(X.ndim == 2 and X.numel() and not X.is_complex())


def checked_queries(metric: Metric, X: Any) -> Rows:
    if metric.is_precomputed:
        _require_explicit_zeros(X)
    return as_queries(X, allow_nan=metric.allows_nan)


def _require_explicit_zeros(X: Any) -> None:
    """In a graph, a stored 0 is a neighbour at distance 0, and a missing cell is no neighbour."""
    if is_sparse(X) and X.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(
            f"A graph in {X.format!r} format is not supported due to its handling of explicit "
            "zeros. Build it in 'csr' format."
        )


class LocalIndex:
    """Rows in memory, in a mapped file or on a GPU. They never change; searchers are a cache.

    Queries use brute force until their total cost reaches that of building a searcher. Small jobs
    therefore build nothing, and the total time is within about twice the best in hindsight.
    """

    def __init__(
        self,
        rows: Rows,
        metric: Metric,
        weights: Array = UNWEIGHTED,
        strategy: Strategy = planner.automatic,
        groups: Array = NO_GROUPS,
        device: str = CPU,
    ) -> None:
        self.rows, self.weights, self.groups = rows, weights, groups
        self.strategy, self.device = strategy, device
        self.known_metric: Metric | None = metric  # None until it is estimated from added rows.
        self.refit_metric = metric.refit
        self.totals = totals_of(len(rows), weights, groups)
        # Stored rows that no search finds. Users number the rows as if these were gone.
        self.removed = NO_ROWS
        self._start_caches()

    @classmethod
    def of(
        cls,
        rows: Rows,
        settings: SearchSettings,
        weights: Array = UNWEIGHTED,
        groups: Array = NO_GROUPS,
        device: str = CPU,
    ) -> LocalIndex:
        """An index of checked rows, which it keeps, under the distance that a user has named."""
        strategy = STRATEGIES[checked_choice(settings.algorithm, "algorithm", STRATEGIES)]
        metric = registry.resolve(
            settings.metric, settings.p, settings.metric_params, rows, weights
        )
        rows = rows if metric.runs_on_gpu else fetched(rows)
        if metric.check_rows:
            metric.check_rows(rows)
        if metric.is_precomputed and len(rows) != rows.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be square, but X is {len(rows)} x {rows.shape[1]}."
            )
        return cls(rows, metric, weights, strategy, groups, device)

    def _start_caches(self) -> None:
        self._rows_buffer, self._weights_buffer = RowAppendBuffer(), AppendBuffer()
        self._planner = Planner(Duplicates(), [], covered=0)
        self._spent_unindexed = 0.0
        self._on_other_devices: dict[str, LocalIndex] = {}
        self._locks = PerProcessLock()

    def _copy(self) -> LocalIndex:
        """A shallow copy that shares the searchers. `copy.copy` would drop them."""
        other = object.__new__(LocalIndex)
        vars(other).update(vars(self), _on_other_devices={})
        return other

    def __getstate__(self) -> dict[str, Any]:
        # Searchers hold one CPU's layouts, so they are built again where the index is next used.
        state = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return state | {"rows": fetched(self.rows)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Arrays may come back read-only, which to Numba is another type to compile for.
        self.weights = np.require(self.weights, requirements=["C", "W"])
        self.removed = self.removed.copy()
        if not isinstance(self.rows, SparseRows):
            self.rows = np.require(self.rows, requirements=["C", "W"])
        self._start_caches()

    @property
    def shape(self) -> tuple[int, int]:
        count, columns = self.rows.shape
        return count - len(self.removed), columns

    @property
    def metric(self) -> Metric:
        if self.known_metric is None:
            assert self.refit_metric is not None
            self.known_metric = self.refit_metric(self.rows, self.weights)
        return self.known_metric

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.rows, SparseRows)

    @property
    def is_on_device(self) -> bool:
        """Whether the rows are on a GPU, with no copy on the host."""
        return isinstance(self.rows, DeviceRows)

    def checked_queries(self, X: Any) -> Any:
        rows: Any = self.rows
        if self.is_on_device and _is_table_on(X, rows.tensor.device):
            from nearkin.kernels import gpu_memory

            if queries := gpu_memory.resident_queries(X, rows):
                return queries
        return checked_queries(self.metric, X)

    def reduce(
        self, reduction: Reduction, targets: Any, queries: Any, n_jobs: Any
    ) -> Sequence[Any]:
        if isinstance(queries, np.ndarray | SparseRows | DeviceRows | None):
            search = self.prepare_search(queries, reduction.request, checked_threads(n_jobs))
            return reduction.reduce(search, targets, *reduction.per_query)
        return queries.reduced_by(self, reduction, targets, n_jobs)

    def prepare_search(self, queries: Any, request: Request, thread_count: int) -> Search:
        """Returns a `Search`, which finds nothing until it is run.

        With None for queries, each training row is a query and is withheld from itself.
        """
        return self.search_unchecked(queries, self.checked(queries, request), thread_count)

    def checked(self, queries: Rows | None, request: Request) -> Request:
        """Completes the request, if the metric takes these queries and there are enough rows."""
        if queries is not None and queries.shape[1] != self.rows.shape[1]:
            raise ValueError(
                f"The queries have {queries.shape[1]} columns, the training rows {self.shape[1]}."
            )
        if queries is not None and self.metric.check_rows:
            self.metric.check_rows(queries)
        count = len(self.rows if queries is None else queries)
        return self.totals.checked(request, queries is None, count)

    def search_unchecked(self, queries: Rows | None, request: Request, thread_count: int) -> Search:
        """For a shard, which may have fewer than k rows, and gets a request that is checked."""
        count = len(self.rows if queries is None else queries)
        chosen = self._planner_for(count, request.k, thread_count)
        unindexed = Points(self.rows, self.live_rows(chosen.covered), self.metric)
        weights = self.weights if request.weighted else UNWEIGHTED
        row_weights = chosen.row_weights(weights, self.groups, request.keep_ties)
        if len(self.removed):
            row_weights = row_weights._replace(removed=self.removed)
        return Search(chosen, unindexed, row_weights, queries, request, thread_count)

    def live_rows(self, start: int) -> Array:
        """The stored rows from `start` on that have a weight above 0 and are not removed."""
        rows = np.arange(start, len(self.rows), dtype=np.int32)
        if len(self.removed) and self.removed[-1] >= start:
            rows = np.delete(rows, self.removed[self.removed >= start] - start)
        return rows[self.weights[rows] > 0] if len(self.weights) else rows

    def _planner_for(self, query_count: int, k: float, thread_count: int) -> Planner:
        """Charges these queries with measuring the unindexed rows, and builds once that pays."""
        count, columns = self.rows.shape
        if self._planner.covered < count and (self.metric.has_formula or self.metric.bits):
            unindexed = count - self._planner.covered
            cost = costs.dense_exhaustive(unindexed, columns, self.metric)
            if isinstance(self.rows, SparseRows):
                columns = len(self.rows.cells.values) // count
                cost = costs.exhaustive(unindexed, columns * SPARSE_CELL_COST)
            with self._locks.own():
                if self._planner.covered == count:  # Another thread has just built it.
                    return self._planner
                self._spent_unindexed += cost.of_search(query_count)
                if self._spent_unindexed > costs.any_index(count, columns) or self.is_on_device:
                    self.build(thread_count, k)
        return self._planner

    def build(self, thread_count: int, k: float = math.inf) -> None:
        """Finds the duplicates and lists the plans. The planner builds each searcher when due."""
        rows, duplicates, strategy = self.live_rows(0), Duplicates(), self.strategy
        if isinstance(self.rows, SparseRows):
            strategy = planner.sparse
        elif not self.is_on_device:
            rows, duplicates = find_duplicates(self.rows, rows, thread_count)
        points = Points(self.rows, rows, self.metric, duplicates, groups=self.groups)
        points = points._replace(k=k) if k < math.inf else points
        plans = self._gpu_plans(points, thread_count)
        if not self.is_on_device:
            plans += strategy(points, thread_count)
        self._planner = Planner(duplicates, plans, covered=len(self.rows))
        self._spent_unindexed = 0.0

    def prepare_for_many(self, k: float, thread_count: int) -> None:
        """Builds now the searcher that a long run of queries would come to."""
        planner = self._planner_for(MANY_QUERIES, k, thread_count)
        if planner.covered:
            planner.choose(0, MANY_QUERIES)

    def _gpu_plans(self, points: Points, thread_count: int) -> list[Plan]:
        if self.device == CPU or self.is_sparse:
            return []
        if obstacle := obstacle_to(self.device):  # The model comes from another machine.
            warnings.warn(f"Searching on the CPU, as {self.device!r} {obstacle}", stacklevel=2)
            return []
        return planner.on_gpu(points, thread_count, self.device)

    def on(self, device: Any) -> LocalIndex:
        if str(device) == self.device:
            return self
        if str(device) not in self._on_other_devices:
            moved = self._copy_on_host()
            moved.device = checked_device(device)
            self._on_other_devices[moved.device] = moved
        return self._on_other_devices[str(device)]

    def appendable(self) -> LocalIndex:
        if self.known_metric and self.known_metric.is_precomputed:
            raise ValueError(
                "Rows cannot be added to a precomputed matrix, or removed. Fit a new one."
            )
        return self._with_rows_on_host()

    def _with_rows_on_host(self) -> LocalIndex:
        return self._copy_on_host() if self.is_on_device else self

    def _copy_on_host(self) -> LocalIndex:
        other = self._copy()
        other.rows = fetched(self.rows)
        other._start_caches()
        return other

    def extended(self, rows: Rows, weights: Array) -> LocalIndex:
        """A new index with more checked rows. They are measured one by one until a build pays."""
        require_row_count(len(self.rows) + len(rows))
        if self.known_metric and self.known_metric.check_rows:
            self.known_metric.check_rows(rows)
        grown = self._copy()
        grown.totals = added_up([self.totals, totals_of(len(rows), weights, NO_GROUPS)])
        if len(weights) or len(self.weights):
            grown.weights = self._weights_buffer.append(
                self.weights if len(self.weights) else np.ones(len(self.rows)),
                weights if len(weights) else np.ones(len(rows)),
            )
        grown.rows = self._rows_buffer.append(self.rows, rows)
        if self.refit_metric:  # The distance changes with the rows, so no searcher holds.
            grown.known_metric, grown._spent_unindexed = None, 0.0
            grown._planner = Planner(Duplicates(), [], covered=0)
        return grown

    def row_numbers(self, stored: Array) -> Array:
        """The numbers that users know some stored rows by."""
        return numbers_without(self.removed, stored)

    def stored_rows(self, numbers: Array) -> Array:
        """The inverse of `row_numbers`."""
        kept_before = self.removed - np.arange(len(self.removed))
        return numbers + kept_before.searchsorted(numbers, "right")

    def without(self, stored: Array) -> LocalIndex:
        """A new index in which these rows are marked. Search it only if it `can_mark` them."""
        shrunk = self._copy()
        shrunk.removed = np.insert(self.removed, self.removed.searchsorted(stored), stored)
        count = self.totals.rows - len(stored)
        shrunk.totals = self.totals._replace(rows=count, weights=(count, 0.0))
        return shrunk

    def can_mark(self, stored: Array) -> bool:
        """Whether all that has been computed from the rows still holds without these."""
        dup_group_of = self._planner.duplicates.dup_group_of
        if (dup_group_of[stored[stored < len(dup_group_of)]] != NONE).any():
            return False
        is_few = len(self.removed) + len(stored) <= MOST_MARKED * len(self.rows)
        return is_few and not (self.is_sparse or len(self.weights) or self.refit_metric)

    def compacted(self, is_kept: Array) -> LocalIndex:
        """A new index of only these stored rows."""
        weights = self.weights[is_kept] if len(self.weights) else UNWEIGHTED
        if len(weights) and not weights.any():
            raise ValueError(NO_WEIGHT)
        other = self._copy()
        other.rows, other.weights = self.rows[np.flatnonzero(is_kept)], weights
        other.removed, other.totals = NO_ROWS, totals_of(len(other.rows), weights, NO_GROUPS)
        other.known_metric = None if self.refit_metric else self.known_metric
        other._start_caches()
        return other

    def input_rows(self, numbers: Array) -> Array | None:
        return None if self.is_sparse else fetched(self.rows[self.stored_rows(numbers)])

    def gathered(self, targets: Any) -> tuple[LocalIndex, Any]:
        return self._with_rows_on_host(), targets

    def training_rows(self) -> Any:
        if isinstance(self.rows, SparseRows):
            return self.rows.to_scipy().copy()
        return np.broadcast_to(fetched(self.rows), self.rows.shape)  # A read-only view.

    def labels_and_weights(self, targets: Any) -> tuple[Any, Any]:
        weights = self.weights if len(self.weights) else np.ones(len(self.rows))
        return targets[0].labels.codes, weights

    def for_single_query(self) -> LocalIndex | None:
        if self.is_sparse or self.is_on_device or not self.metric.has_formula:
            return None
        count, columns = self.rows.shape
        cost = costs.exhaustive(count, columns * self.metric.column_cost)
        return self if cost.query < costs.TREE_CALL else None
