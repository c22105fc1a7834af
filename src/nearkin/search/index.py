"""Holds the training rows, and builds finders for them once that pays."""

import threading
from typing import Any

import numpy as np

from nearkin import threads
from nearkin.arrays import Array
from nearkin.distances.metrics import Metric
from nearkin.growing import Spare, SpareRows
from nearkin.search import plan
from nearkin.search.census import MASS_TOLERANCE, NO_GROUPS, UNWEIGHTED
from nearkin.search.driver import Ladder, Request, Search
from nearkin.search.finder import Points
from nearkin.search.twins import Twins, find_twins
from nearkin.sparse import Rows, SparseRows

# Costs in the time that it takes to measure one column of one row.
PAIR_COST = 16  # For each pair, beside its columns.
SPARSE_CELL_COST = 40
BUILD_COST_PER_COLUMN = 10
BUILD_COST_PER_ROW = 300
BUILD_COST_FIXED = 3_000_000


class Index:
    """Until the queries so far have cost as much as building would, they measure every row.

    So small jobs build nothing, and no pattern of calls costs much more than twice the best.
    """

    def __init__(
        self,
        values: Rows,
        metric: Metric,
        weights: Array = UNWEIGHTED,
        make_plan: plan.Plan = plan.automatic,
        groups: Array = NO_GROUPS,
    ) -> None:
        self.values = values
        self._spare_values, self._spare_weights = SpareRows(), Spare()
        self.known_metric: Metric | None = metric  # None until it is estimated from new rows.
        self.estimate_metric = metric.estimate
        self.weights = weights
        self.make_plan = make_plan
        self.groups = groups
        self.row_count = int(np.count_nonzero(weights)) if len(weights) else len(values)
        self.total_weight = float(weights.sum()) if len(weights) else len(values)
        # The most weight that is ever withheld.
        self.heaviest = float(weights.max()) if len(weights) else 1.0
        if len(groups):
            self.heaviest = float(np.bincount(groups, weights if len(weights) else None).max())
        self._forget_finders()
        self._lock = threading.Lock()

    def _forget_finders(self) -> None:
        self._ladder = Ladder(Twins(), [], covered=0)
        self._spent_unindexed = 0.0

    @property
    def metric(self) -> Metric:
        if self.known_metric is None:
            assert self.estimate_metric is not None
            self.known_metric = self.estimate_metric(self.values, self.weights)
        return self.known_metric

    def append(self, rows: Rows, weights: Array) -> None:
        """Adds checked rows. They are measured one by one until building again pays."""
        self.row_count += int(np.count_nonzero(weights)) if len(weights) else len(rows)
        self.total_weight += float(weights.sum()) if len(weights) else len(rows)
        self.heaviest = max(self.heaviest, float(weights.max()) if len(weights) else 1.0)
        if len(weights) or len(self.weights):
            self.weights = self._spare_weights.append(
                self.weights if len(self.weights) else np.ones(len(self.values)),
                weights if len(weights) else np.ones(len(rows)),
            )
        self.values = self._spare_values.append(self.values, rows)
        if self.estimate_metric:
            self.known_metric = None
            self._forget_finders()

    def __getstate__(self) -> dict[str, Any]:
        # Finders hold one CPU's layouts, so they are built again where the index is next used.
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Arrays may come back read-only, which to Numba is another type to compile for.
        self.weights = np.require(self.weights, requirements=["C", "W"])
        if not isinstance(self.values, SparseRows):
            self.values = np.require(self.values, requirements=["C", "W"])
        self._spare_values, self._spare_weights = SpareRows(), Spare()
        self._forget_finders()
        self._lock = threading.Lock()

    def _live_rows(self, start: int) -> Array:
        rows = np.arange(start, len(self.values), dtype=np.int32)
        return rows[self.weights[start:] > 0] if len(self.weights) else rows

    def build(self, thread_count: int) -> None:
        rows, twins, make_plan = self._live_rows(0), Twins(), self.make_plan
        if isinstance(self.values, SparseRows):
            make_plan = plan.sparse
        else:
            rows, twins = find_twins(self.values, rows, self.groups, thread_count)
        with threads.serial_blas():
            recipes = make_plan(Points(self.values, rows, self.metric, twins), thread_count)
        self._ladder = Ladder(twins, recipes, covered=len(self.values))
        self._spent_unindexed = 0.0

    def _ladder_for(self, query_count: int, thread_count: int) -> Ladder:
        count, columns = self.values.shape
        if self._ladder.covered < count and self.metric.has_formula:
            column_cost = self.metric.column_cost
            if isinstance(self.values, SparseRows):
                columns, column_cost = len(self.values.cells.values) // count, SPARSE_CELL_COST
            pair_cost = PAIR_COST + columns * column_cost
            build_cost = BUILD_COST_FIXED + count * (
                BUILD_COST_PER_ROW + columns * BUILD_COST_PER_COLUMN
            )
            with self._lock:
                self._spent_unindexed += query_count * (count - self._ladder.covered) * pair_cost
                if self._spent_unindexed > build_cost:
                    self.build(thread_count)
        return self._ladder

    def search(self, queries: Rows | None, request: Request, thread_count: int) -> Search:
        """With None for queries, each training row is a query and is withheld from itself."""
        self._check(queries, request)
        ladder = self._ladder_for(len(self.values if queries is None else queries), thread_count)
        unindexed = Points(self.values, self._live_rows(ladder.covered), self.metric)
        weights = self.weights if request.weighted else UNWEIGHTED
        census = ladder.census(weights, request.keep_ties)._replace(groups=self.groups)
        return Search(ladder, unindexed, census, queries, request, thread_count)

    def _check(self, queries: Rows | None, request: Request) -> None:
        columns = self.values.shape[1]
        if queries is not None and queries.shape[1] != columns:
            raise ValueError(
                f"The queries have {queries.shape[1]} columns, the training rows {columns}."
            )
        if queries is not None and self.metric.check_rows:
            self.metric.check_rows(queries)
        if request.k == np.inf:
            return
        k, withheld = int(request.k), queries is None
        count = len(self.values if queries is None else queries)
        if withheld and len(self.groups):
            if (left := self.total_weight - self.heaviest) < k * (1 - MASS_TOLERANCE):
                raise ValueError(
                    f"n_neighbors = {k}, but only {left:g} rows are left without the largest group."
                )
        elif request.weighted and len(self.weights):
            total = self.total_weight - self.heaviest * withheld
            if total < k * (1 - MASS_TOLERANCE):
                raise ValueError(
                    f"n_neighbors = {k}, but the sample weights add up to only {total:g}"
                    f"{' without the heaviest row' * withheld}. A weight counts as that many "
                    "repeats of its row, so scale the weights up or lower n_neighbors."
                )
        elif k > self.row_count - withheld:
            raise ValueError(
                f"Expected n_neighbors {'<' if withheld else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self.row_count}, n_samples = {count}: there "
                f"are too few training rows{' once a row is left out' * withheld}."
            )
