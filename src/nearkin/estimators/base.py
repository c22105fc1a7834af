"""What the estimators share: fitting an index, checking queries, and returning neighbours."""

import numbers
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from nearkin.arrays import Array
from nearkin.inputs import as_queries, checked_count
from nearkin.search import results
from nearkin.search.index import Index
from nearkin.search.options import checked_threads, make_index


class NeighborsMixin:
    n_neighbors: Any
    algorithm: Any
    leaf_size: Any
    p: Any
    n_jobs: Any
    n_features_in_: int
    _index: Index

    def _new_index(self, X: Any, sample_weight: Any = None) -> Index:
        checked_count(self.leaf_size, "leaf_size")
        return make_index(X, sample_weight, p=self.p, algorithm=self.algorithm, n_jobs=self.n_jobs)

    def _adopt(self, index: Index, X: Any) -> None:
        """The last step of `fit`, so that a failed one leaves the estimator as it was."""
        validate_data(self, X, skip_check_array=True)
        self._index = index
        self.n_samples_fit_, self.n_features_in_ = index.values.shape

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_index")

    def _queries(self, X: Any) -> Array | None:
        if not hasattr(self, "_index"):
            check_is_fitted(self)
        if X is None:
            return None
        # Scikit-learn's check of names takes longer than a small search, and arrays have none.
        if type(X) is not np.ndarray or hasattr(self, "feature_names_in_"):
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
        queries = as_queries(X)
        if queries.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {queries.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return queries

    def kneighbors(
        self, X: Any = None, n_neighbors: Any = None, return_distance: bool = True
    ) -> Any:
        """Finds the nearest training rows, ordered by distance and then by row number.

        Parameters
        ----------
        X : array-like of shape (queries, columns), or None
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
        queries = self._queries(X)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if not isinstance(k, numbers.Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if int(k) < 1:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        found = results.nearest_rows(self._index, queries, int(k), checked_threads(self.n_jobs))
        return found if return_distance else found[1]
