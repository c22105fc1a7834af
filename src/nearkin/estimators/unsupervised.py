"""Neighbour searches without labels."""

import itertools
from typing import Any, Self

import numpy as np
from sklearn import neighbors

from nearkin.estimators.atomic import atomic
from nearkin.estimators.base import NeighborsMixin
from nearkin.estimators.docstrings import documented
from nearkin.search import results
from nearkin.search.index import checked_threads
from nearkin.search.request import Request
from nearkin.support.arrays import Array
from nearkin.support.validation import as_numbers, is_lazy


@documented
class NearestNeighbors(NeighborsMixin, neighbors.NearestNeighbors):
    """Finds the k nearest training rows, or all those within a radius.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
    {search}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> model = NearestNeighbors(radius=2).fit([[0], [3], [1], [9]])
    >>> model.radius_neighbors([[1]], return_distance=False)[0].tolist()
    [0, 1, 2]
    """

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: Any = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Any = "cpu",
    ) -> None:
        search = algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        self._set_search(n_neighbors, *search)
        self.radius = radius

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Stores a copy of the rows X, which may be sparse. y is ignored."""
        if self.radius is not None:
            _checked_radius(self.radius, None)
        self._adopt(self._new_shards(X) if is_lazy(X) else self._new_index(X), X)
        return self

    @atomic
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Adds rows, which are numbered on from the earlier ones."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        self._append(*self._additions(X, None))
        return self

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Finds the training rows at `radius` or nearer.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns), or None
            With None, each training row is a query and is not its own neighbour.
        radius : float or array-like of shape (queries,), optional
            In place of the estimator's own. With Dask, one number for all.
        return_distance : bool
        sort_results : bool
            Whether to order by distance and then by row number, or by row number alone.

        Returns
        -------
        distances, rows : ndarrays of shape (queries,) that hold an array for each query
            The distances only if `return_distance`.
        """
        needs_dask = self._needs_dask(X)
        queries = None if needs_dask else self._queries(X)
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        if needs_dask:
            radius = _checked_radius(self.radius if radius is None else radius, None)
            request = Request(radius=self._index.metric.measure_at(radius))
            options = {"radius": radius, "sort_results": sort_results}
            both = self._on_dask("radius_neighbors", X, request, [(object, ())] * 2, **options)
            return tuple(both) if return_distance else both[1]
        count = self.n_samples_fit_ if queries is None else len(queries)
        radius = _checked_radius(self.radius if radius is None else radius, count)
        threads = checked_threads(self.n_jobs)
        found = results.rows_within(self._index, queries, radius, sort_results, threads)
        rows = _cut_up(found.rows, found.starts)
        return (_cut_up(found.distances, found.starts), rows) if return_distance else rows


def _checked_radius(given: Any, count: int | None) -> float | Array:
    radius = as_numbers(given, "radius").astype(np.float64)
    if radius.shape not in ((), (count,)) or not (radius >= 0).all():
        raise ValueError(
            f"radius must be a number of 0 or more, or one for each query, not {given!r:.80}."
        )
    return radius if radius.ndim else float(radius)


def _cut_up(entries: Array, starts: Array) -> Array:
    edges = starts.tolist()
    pieces = (entries[start:stop] for start, stop in itertools.pairwise(edges))
    return np.fromiter(pieces, object, len(edges) - 1)
