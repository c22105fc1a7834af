"""Holds the training rows, and builds finders for them once that pays."""

import threading
from typing import Any

import numpy as np

from nearkin import threads
from nearkin.arrays import Array
from nearkin.distances.metrics import Metric
from nearkin.search import plan
from nearkin.search.census import MASS_TOLERANCE, UNWEIGHTED
from nearkin.search.driver import Ladder, Request, Search
from nearkin.search.finder import Points
from nearkin.search.twins import Twins, find_twins

# Costs in the time that it takes to measure one column of one row.
PAIR_COST = 16  # For each pair, beside its columns.
BUILD_COST_PER_COLUMN = 10
BUILD_COST_PER_ROW = 300
BUILD_COST_FIXED = 3_000_000


class Index:
    """Until the queries so far have cost as much as building would, they measure every row.

    So small jobs build nothing, and no pattern of calls costs much more than twice the best.
    """

    def __init__(
        self,
        values: Array,
        metric: Metric,
        weights: Array = UNWEIGHTED,
        make_plan: plan.Plan = plan.automatic,
    ) -> None:
        self.values = values
        self.metric = metric
        self.weights = weights
        self.make_plan = make_plan
        self.row_count = int(np.count_nonzero(weights)) if len(weights) else len(values)
        self.total_weight = float(weights.sum()) if len(weights) else len(values)
        self.heaviest = float(weights.max()) if len(weights) else 1.0
        self._forget_finders()

    def _forget_finders(self) -> None:
        self._ladder = Ladder(Twins(), [], covered=0)
        self._spent_unindexed = 0.0
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        # Finders hold one CPU's layouts, so they are built again where the index is next used.
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Arrays may come back read-only, which to Numba is another type to compile for.
        self.values, self.weights = (
            np.require(a, requirements=["C", "W"]) for a in (self.values, self.weights)
        )
        self._forget_finders()

    def _live_rows(self, start: int) -> Array:
        rows = np.arange(start, len(self.values), dtype=np.int32)
        return rows[self.weights[start:] > 0] if len(self.weights) else rows

    def build(self, thread_count: int) -> None:
        rows, twins = find_twins(self.values, self._live_rows(0), thread_count)
        with threads.serial_blas():
            recipes = self.make_plan(Points(self.values, rows, self.metric, twins), thread_count)
        self._ladder = Ladder(twins, recipes, covered=len(self.values))
        self._spent_unindexed = 0.0

    def _ladder_for(self, query_count: int, thread_count: int) -> Ladder:
        count, columns = self.values.shape
        if self._ladder.covered < count:
            pair_cost = PAIR_COST + columns * self.metric.column_cost
            build_cost = BUILD_COST_FIXED + count * (
                BUILD_COST_PER_ROW + columns * BUILD_COST_PER_COLUMN
            )
            with self._lock:
                self._spent_unindexed += query_count * (count - self._ladder.covered) * pair_cost
                if self._spent_unindexed > build_cost:
                    self.build(thread_count)
        return self._ladder

    def search(self, queries: Array | None, request: Request, thread_count: int) -> Search:
        """With None for queries, each training row is a query and is withheld from itself."""
        self._check(queries, request)
        ladder = self._ladder_for(len(self.values if queries is None else queries), thread_count)
        unindexed = Points(self.values, self._live_rows(ladder.covered), self.metric)
        weights = self.weights if request.weighted else UNWEIGHTED
        return Search(ladder, unindexed, weights, queries, request, thread_count)

    def _check(self, queries: Array | None, request: Request) -> None:
        columns = self.values.shape[1]
        if queries is not None and queries.shape[1] != columns:
            raise ValueError(
                f"The queries have {queries.shape[1]} columns, the training rows {columns}."
            )
        if request.k == np.inf:
            return
        k, withheld = int(request.k), queries is None
        if request.weighted and len(self.weights):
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
                f"n_neighbors = {k}, n_samples_fit = {self.row_count}: there are too few "
                f"training rows{' once a row is left out' * withheld}."
            )
