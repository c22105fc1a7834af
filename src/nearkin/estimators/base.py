"""What the estimators share: fitting an index, checking queries, and returning neighbours."""

import copy
import numbers
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators import checks
from nearkin.search import results
from nearkin.search.index import (
    SEARCH_PARAMS,
    Index,
    additions_for,
    checked_threads,
    make_index,
    queries_for,
)
from nearkin.search.request import Request
from nearkin.support.arrays import Array
from nearkin.support.sparse import Rows, SparseRows
from nearkin.support.validation import checked_count, is_lazy


class NeighborsMixin:
    n_features_in_: int
    _index: Index

    def _set_search(
        self,
        n_neighbors: Any,
        algorithm: Any,
        leaf_size: Any,
        p: Any,
        metric: Any,
        metric_params: Any,
        n_jobs: Any,
        device: Any,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device

    def _check_counts(self) -> None:
        checked_count(self.leaf_size, "leaf_size")
        if self.n_neighbors is not None:
            checked_count(self.n_neighbors, "n_neighbors")

    def _new_shards(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """They take the place of the index."""
        from nearkin.estimators import lazy

        self._check_counts()
        checks.check_settings(self, X)
        return lazy.shards_for(self, X, y, sample_weight)

    def _needs_dask(self, X: Any) -> bool:
        if not hasattr(self, "_index"):
            check_is_fitted(self)
        return self._index.is_sharded or is_lazy(X)

    def _on_dask(self, method: str, X: Any, request: Request, shapes: Any, **options: Any) -> Any:
        """One result, or a list with one for each of `shapes`."""
        from nearkin.estimators import lazy

        results = lazy.answers(self, method, X, request, shapes, **options)
        return results[0] if len(results) == 1 else list(results)

    def _require_in_memory(self, what: str) -> None:
        if self._index.is_sharded:
            raise ValueError(
                f"{what} needs the training rows in memory, but this model has them in chunks."
            )

    def _new_index(self, X: Any, sample_weight: Any = None) -> Index:
        self._check_counts()
        index = make_index(
            X, sample_weight, **{name: getattr(self, name) for name in SEARCH_PARAMS}
        )
        checks.check_settings(self, X)
        return index

    def _adopt(self, index: Index, X: Any) -> None:
        if X is not None:
            checks.check_names(self, X, reset=True)
        self._index = index
        distance = {"p": self.p, "metric": self.metric, "metric_params": self.metric_params}
        self._distance = distance if index.metric.calls_python else copy.deepcopy(distance)
        self.n_samples_fit_, self.n_features_in_ = index.shape
        self.effective_metric_, self.effective_metric_params_ = checks.effective_metric(self)

    def _additions(self, X: Any, sample_weight: Any) -> tuple[Rows, Array]:
        self._require_in_memory("partial_fit")
        checks.check_names(self, X)
        rows, weights = additions_for(self._index, X, sample_weight, self.n_jobs)
        checks.check_width(self, rows)
        return rows, weights

    def _append(self, rows: Rows, weights: Array) -> None:
        self._index = self._index.extended(rows, weights)
        self.n_samples_fit_ = len(self._index.values)

    @property
    def _fit_X(self) -> Any:
        """Scikit-learn's `kneighbors_graph` and `radius_neighbors_graph` read this."""
        check_is_fitted(self)
        return self._index.training_rows()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_index")

    def _queries(self, X: Any) -> Rows | None:
        if not hasattr(self, "_index"):
            check_is_fitted(self)
        self._index.use_device(self.device)
        if X is None:
            return None
        if not self._index.metric.is_precomputed:
            checks.check_names(self, X)
        queries = queries_for(self._index, X)
        checks.check_width(self, queries)
        if isinstance(queries, SparseRows) and not isinstance(self._index.values, SparseRows):
            checks.check_sparse_queries(self.algorithm)
        return queries

    def kneighbors(
        self, X: Any = None, n_neighbors: Any = None, return_distance: bool = True
    ) -> Any:
        """Finds the nearest training rows, ordered by distance and then by row number.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns), or None
            With None, each training row is a query and is not its own neighbour.
        n_neighbors : int, optional
            In place of the estimator's own.
        return_distance : bool

        Returns
        -------
        distances : ndarray of shape (queries, n_neighbors)
            Only if `return_distance`.
        rows : ndarray of shape (queries, n_neighbors)
        """
        needs_dask = self._needs_dask(X)
        queries = None if needs_dask else self._queries(X)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if not isinstance(k, numbers.Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if int(k) < 1:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        if needs_dask:
            shapes = [(np.float64, (int(k),)), (np.intp, (int(k),))]
            found = tuple(self._on_dask("kneighbors", X, Request(int(k)), shapes, n_neighbors=k))
        else:
            found = results.nearest_rows(self._index, queries, int(k), checked_threads(self.n_jobs))
        return found if return_distance else found[1]
