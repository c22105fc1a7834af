"""Holds the training rows, and builds searchers for them once that pays."""

from __future__ import annotations

import math
import numbers
import warnings
from typing import Any, Protocol

import numpy as np

from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.kernels.devices import CPU, checked_device, obstacle_to
from nearkin.metrics import registry
from nearkin.metrics.definitions import Metric
from nearkin.search import costs, planner
from nearkin.search.batches import Search
from nearkin.search.duplicates import NO_GROUPS, Duplicates, find_duplicates
from nearkin.search.planner import Plan, Planner, Strategy, automatic, gpu_scan, sparse
from nearkin.search.request import NO_WEIGHT, Request, added_up, totals_of
from nearkin.search.searcher import Points
from nearkin.support import threads
from nearkin.support.appending import AppendBuffer, RowAppendBuffer
from nearkin.support.arrays import Array
from nearkin.support.labels import checked_weights, encode_groups
from nearkin.support.sparse import Rows, SparseRows, is_sparse
from nearkin.support.threads import Locks
from nearkin.support.validation import (
    as_queries,
    as_training_rows,
    checked_choice,
    require_row_count,
)

# Measuring a stored cell of a sparse row costs as much as this many dense columns.
SPARSE_CELL_COST = 40


class Searchable(Protocol):
    """An index, or what stands in for one."""

    weights: Array

    @property
    def metric(self) -> Metric: ...

    def search(self, queries: Rows | None, request: Request, thread_count: int) -> Search: ...

    def row_numbers(self, rows: Array) -> Array:
        """The training rows that a collector's rows stand for."""


class Index:
    """Until the queries so far have cost as much as building would, they measure every row.

    So small jobs build nothing, and no pattern of calls costs much more than twice the best.
    """

    is_sharded = False

    def __init__(
        self,
        values: Rows,
        metric: Metric,
        weights: Array = UNWEIGHTED,
        strategy: Strategy = automatic,
        groups: Array = NO_GROUPS,
        device: str = CPU,
    ) -> None:
        self.values = values
        self._values_buffer, self._weights_buffer = RowAppendBuffer(), AppendBuffer()
        self.known_metric: Metric | None = metric  # None until it is estimated from new rows.
        self.estimate_metric = metric.estimate
        self.weights = weights
        self.strategy = strategy
        self.groups = groups
        self.device = device
        self.totals = totals_of(len(values), weights, groups)
        self._forget_searchers()
        self._locks = Locks()

    def _forget_searchers(self) -> None:
        self._planner = Planner(Duplicates(), [], covered=0)
        self._spent_unindexed = 0.0

    def use_device(self, device: Any) -> None:
        if str(device) != self.device:
            name = checked_device(device)
            self._forget_searchers()
            self.device = name

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.values.shape
        return rows, columns

    def row_numbers(self, rows: Array) -> Array:
        return rows

    def training_rows(self) -> Any:
        """For a user, who must not be able to change the index through them."""
        if isinstance(self.values, SparseRows):
            return self.values.to_scipy().copy()
        return np.broadcast_to(self.values, self.values.shape)  # A read-only view.

    @property
    def metric(self) -> Metric:
        if self.known_metric is None:
            assert self.estimate_metric is not None
            self.known_metric = self.estimate_metric(self.values, self.weights)
        return self.known_metric

    def extended(self, rows: Rows, weights: Array) -> Index:
        """With more checked rows, which are measured one by one until building again pays.

        This index stays as it is, for the searches that are using it.
        """
        require_row_count(len(self.values) + len(rows))
        grown = object.__new__(Index)
        vars(grown).update(vars(self))  # `copy` would leave the searchers behind.
        grown.totals = added_up([self.totals, totals_of(len(rows), weights, NO_GROUPS)])
        if len(weights) or len(self.weights):
            grown.weights = self._weights_buffer.append(
                self.weights if len(self.weights) else np.ones(len(self.values)),
                weights if len(weights) else np.ones(len(rows)),
            )
        grown.values = self._values_buffer.append(self.values, rows)
        if self.estimate_metric:
            grown.known_metric = None
            grown._forget_searchers()
        return grown

    def __getstate__(self) -> dict[str, Any]:
        # Searchers hold one CPU's layouts, so they are built again where the index is next used.
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Arrays may come back read-only, which to Numba is another type to compile for.
        self.weights = np.require(self.weights, requirements=["C", "W"])
        if not isinstance(self.values, SparseRows):
            self.values = np.require(self.values, requirements=["C", "W"])
        self._values_buffer, self._weights_buffer = RowAppendBuffer(), AppendBuffer()
        self._forget_searchers()
        self._locks = Locks()

    def live_rows(self, start: int) -> Array:
        rows = np.arange(start, len(self.values), dtype=np.int32)
        return rows[self.weights[start:] > 0] if len(self.weights) else rows

    def build(self, thread_count: int, k: float = math.inf) -> None:
        rows, duplicates, strategy = self.live_rows(0), Duplicates(), self.strategy
        if isinstance(self.values, SparseRows):
            strategy = sparse
        else:
            rows, duplicates = find_duplicates(self.values, rows, self.groups, thread_count)
        points = Points(self.values, rows, self.metric, duplicates)
        points = points._replace(k=k) if k < math.inf else points
        plans = self._on_device(points, thread_count) + strategy(points, thread_count)
        self._planner = Planner(duplicates, plans, covered=len(self.values))
        self._spent_unindexed = 0.0

    def _on_device(self, points: Points, thread_count: int) -> list[Plan]:
        if self.device == CPU or isinstance(self.values, SparseRows):
            return []
        if obstacle := obstacle_to(self.device):  # The model comes from another machine.
            warnings.warn(f"Searching on the CPU, as {self.device!r} {obstacle}", stacklevel=2)
            return []
        plan = gpu_scan(points, thread_count, self.device)
        return [plan] if plan else []

    def _planner_for(self, query_count: int, k: float, thread_count: int) -> Planner:
        count, columns = self.values.shape
        if self._planner.covered < count and self.metric.has_formula:
            column_cost = self.metric.column_cost
            if isinstance(self.values, SparseRows):
                columns, column_cost = len(self.values.cells.values) // count, SPARSE_CELL_COST
            cost = costs.exhaustive(count - self._planner.covered, columns * column_cost)
            with self._locks.own():
                self._spent_unindexed += cost.of_search(query_count)
                if self._spent_unindexed > costs.any_index(count, columns):
                    self.build(thread_count, k)
        return self._planner

    def search(self, queries: Rows | None, request: Request, thread_count: int) -> Search:
        """With None for queries, each training row is a query and is withheld from itself."""
        return self.search_part(queries, self.checked(queries, request), thread_count)

    def search_part(self, queries: Rows | None, request: Request, thread_count: int) -> Search:
        """For checked queries, among rows that may be too few because they are not all."""
        count = len(self.values if queries is None else queries)
        planner = self._planner_for(count, request.k, thread_count)
        unindexed = Points(self.values, self.live_rows(planner.covered), self.metric)
        weights = self.weights if request.weighted else UNWEIGHTED
        row_weights = planner.row_weights(weights, request.keep_ties)._replace(groups=self.groups)
        return Search(planner, unindexed, row_weights, queries, request, thread_count)

    def checked(self, queries: Rows | None, request: Request) -> Request:
        columns = self.values.shape[1]
        if queries is not None and queries.shape[1] != columns:
            raise ValueError(
                f"The queries have {queries.shape[1]} columns, the training rows {columns}."
            )
        if queries is not None and self.metric.check_rows:
            self.metric.check_rows(queries)
        count = len(self.values if queries is None else queries)
        return self.totals.checked(request, queries is None, count)


STRATEGIES: dict[str, planner.Strategy] = {
    "auto": planner.automatic,
    "ball_tree": planner.automatic,
    "kd_tree": planner.tree,
    "brute": planner.scan,
}

# The estimators' parameters that `make_index` takes.
SEARCH_PARAMS = ("p", "metric", "metric_params", "algorithm", "n_jobs", "device")


def checked_threads(n_jobs: Any) -> int:
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return threads.thread_count(None if n_jobs is None else int(n_jobs))


def _row_weights(sample_weight: Any, count: int) -> Array:
    if sample_weight is None:
        return UNWEIGHTED
    return checked_weights(sample_weight, count, "sample_weight")


def make_index(
    X: Any,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    p: Any = 2,
    metric: Any = "minkowski",
    metric_params: Any = None,
    algorithm: Any = "auto",
    n_jobs: Any = None,
    device: Any = CPU,
    is_part: bool = False,
) -> Index:
    """A part of the training rows may have no weight at all."""
    strategy = STRATEGIES[checked_choice(algorithm, "algorithm", STRATEGIES)]
    device = checked_device(device)
    if metric == "precomputed":
        _require_explicit_zeros(X)
    values = as_training_rows(X, checked_threads(n_jobs), allow_nan=metric == "nan_euclidean")
    weights = _row_weights(sample_weight, len(values))
    if len(weights) and not (is_part or weights.any()):
        raise ValueError(NO_WEIGHT)
    record = registry.resolve(metric, p, metric_params, values, weights)
    if record.check_rows:
        record.check_rows(values)
    if record.is_precomputed and len(values) != values.shape[1]:
        raise ValueError(
            f"Precomputed matrix must be square, but X is {len(values)} x {values.shape[1]}."
        )
    return Index(values, record, weights, strategy, encode_groups(groups, len(values)), device)


def _require_explicit_zeros(X: Any) -> None:
    """In a graph, a stored 0 is a neighbour at distance 0, and a missing cell is no neighbour."""
    if is_sparse(X) and X.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(
            f"A graph in {X.format!r} format is not supported due to its handling of explicit "
            "zeros. Build it in 'csr' format."
        )


def queries_for(index: Index, X: Any) -> Rows:
    if index.metric.is_precomputed:
        _require_explicit_zeros(X)
    return as_queries(X, allow_nan=index.metric.allows_nan)


def additions_for(index: Index, X: Any, sample_weight: Any, n_jobs: Any) -> tuple[Rows, Array]:
    """Checked rows and weights for `Index.extended`."""
    metric = index.known_metric  # One that waits to be estimated asks nothing of the rows.
    if metric and metric.is_precomputed:
        raise ValueError("Rows cannot be added to a precomputed matrix; call fit with a new one.")
    rows = as_training_rows(
        X, checked_threads(n_jobs), allow_nan=bool(metric and metric.allows_nan)
    )
    if metric and metric.check_rows:
        metric.check_rows(rows)
    return rows, _row_weights(sample_weight, len(rows))
