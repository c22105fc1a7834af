"""The k-nearest-neighbours regressor."""

from typing import Any, Self

import numpy as np
from sklearn import neighbors

from nearkin.estimators import checks
from nearkin.estimators.atomic import atomic
from nearkin.estimators.base import NeighborsMixin
from nearkin.estimators.docstrings import documented
from nearkin.estimators.scoring import ScoringMixin
from nearkin.search.index import checked_threads
from nearkin.support import labels
from nearkin.support.arrays import Array
from nearkin.support.lazy import in_memory
from nearkin.support.validation import as_numbers, require_finite
from nearkin.voting.regress import NumericTargets, regress
from nearkin.voting.rules import checked_vote_settings


@documented
class KNeighborsRegressor(ScoringMixin, NeighborsMixin, neighbors.KNeighborsRegressor):
    """Predicts the weighted mean of the targets of the k nearest training rows.

    Parameters
    ----------
    {votes}
    {search}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [5]], [10, 20, 90]).predict([[0.4]]).tolist()
    [15.0]
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: Any = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        device: Any = "cpu",
    ) -> None:
        search = algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        self._set_search(n_neighbors, *search)
        self.weights = weights
        self.ties = ties

    @atomic
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Stores a copy of the rows. The parameters are those of `KNeighborsClassifier.fit`."""
        checked_vote_settings(1, self.weights, self.ties)
        X, y, sample_weight = in_memory(X, y, sample_weight)
        index = self._new_index(X, sample_weight)
        numbers, dimensions = self._numbers(y, len(index.values))
        self._adopt(index, X)
        self._targets = NumericTargets(index, numbers)
        self._is_flat = dimensions == 1
        return self

    @atomic
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Adds rows. The model then answers as if `fit` had been given all the rows so far."""
        X, y, sample_weight = in_memory(X, y, sample_weight)
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        rows, weights = self._additions(X, sample_weight)
        numbers, _ = self._numbers(y, len(rows))
        labels.require_outputs(numbers.shape[1], self._targets.values.shape[1])
        self._append(rows, weights)
        self._targets = self._targets.extended(self._index, numbers)
        return self

    def _numbers(self, y: Any, count: int) -> tuple[Array, int]:
        columns, dimensions = checks.target_columns(self, y, count)
        numbers = as_numbers(columns, "y")
        require_finite(numbers, "y")
        return numbers.astype(np.float64, order="C"), dimensions

    def predict(self, X: Any) -> Any:
        """A prediction for each row of X, or with None, for each training row from the others."""
        needs_dask = self._needs_dask(X)
        rules = checked_vote_settings(self.n_neighbors, self.weights, self.ties)
        if needs_dask:
            shape = () if self._is_flat else self._targets.values.shape[1:]
            return self._on_dask("predict", X, rules.request, [(np.float64, shape)])
        queries, threads = self._queries(X), checked_threads(self.n_jobs)
        means = regress(self._targets, queries, rules, threads)
        return means[:, 0] if self._is_flat else means
