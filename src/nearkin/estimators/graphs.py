"""Graphs of neighbours, as sparse matrices. Scikit-learn's base classes lay the results out."""

from typing import Any, Self

import numpy as np
from sklearn import neighbors

from nearkin.estimators.base import KNeighborsMixin
from nearkin.estimators.neighbors import NearestNeighbors
from nearkin.estimators.searching import RadiusNeighborsMixin, SearcherMixin, documented
from nearkin.model.model import Model
from nearkin.support.lazy import in_memory
from nearkin.support.sparse import is_sparse
from nearkin.support.types import Device, MatrixLike, MetricLike, PowerOrForm
from nearkin.support.validation import as_numbers, checked_choice

MODES = ("distance", "connectivity")


class GraphMixin(SearcherMixin):
    """For the two transformers, whose output has a column for each training row."""

    mode: str

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Stores a copy of the rows X, which may be sparse. y is ignored."""
        checked_choice(self.mode, "mode", MODES)
        return super().fit(*in_memory(X))

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        self._n_features_out = self.n_samples_fit_


@documented
class KNeighborsTransformer(GraphMixin, KNeighborsMixin, neighbors.KNeighborsTransformer):
    """Turns rows into a sparse graph of their k nearest training rows.

    `TSNE`, `Isomap`, `DBSCAN` and others take it with `metric="precomputed"`. A training row is its
    own nearest, so a graph of distances has k + 1 entries for each row.

    Parameters
    ----------
    {mode}
    n_neighbors : int, default=5
    {search}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [5]]).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 4.0, 0.0]]
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: PowerOrForm = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Device = "cpu",
    ) -> None:
        self._set_search(
            n_neighbors, algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        )
        self.mode = mode


@documented
class RadiusNeighborsTransformer(
    GraphMixin, RadiusNeighborsMixin, neighbors.RadiusNeighborsTransformer
):
    """Turns rows into a sparse graph of the training rows within a radius, the nearest first.

    Parameters
    ----------
    {mode}
    radius : float, default=1.0
    {search}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> RadiusNeighborsTransformer(radius=2).fit([[0], [1], [5]]).transform([[4]]).indices.tolist()
    [2]
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: PowerOrForm = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Device = "cpu",
    ) -> None:
        self._set_search(None, algorithm, leaf_size, p, metric, metric_params, n_jobs, device)
        self.mode = mode
        self.radius = radius


def kneighbors_graph(
    X: MatrixLike | NearestNeighbors,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: PowerOrForm = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """A sparse matrix in which each row of X is linked to its k nearest.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (rows, columns), or a fitted estimator
    n_neighbors : int
    mode : "connectivity" or "distance", default="connectivity"
    metric, p, metric_params, n_jobs
        As in `NearestNeighbors`. A fitted estimator must have the same first three.
    include_self : bool or "auto", default=False
        Whether a row may be its own neighbour. "auto" says so for "connectivity".

    Examples
    --------
    >>> kneighbors_graph([[0], [1], [5]], 1).indices.tolist()
    [1, 0, 1]
    """
    searcher = _searcher(X, n_jobs, metric=metric, p=p, metric_params=metric_params)
    return searcher.kneighbors_graph(_queries(searcher, include_self, mode), n_neighbors, mode)


def radius_neighbors_graph(
    X: MatrixLike | NearestNeighbors,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: PowerOrForm = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """A sparse matrix in which each row of X is linked to all those within a radius.

    The other parameters are those of `kneighbors_graph`.

    Examples
    --------
    >>> radius_neighbors_graph([[0], [1], [5]], 2).indices.tolist()
    [1, 0]
    """
    searcher = _searcher(X, n_jobs, metric=metric, p=p, metric_params=metric_params)
    return searcher.radius_neighbors_graph(_queries(searcher, include_self, mode), radius, mode)


def _searcher(X: Any, n_jobs: int | None, **distance: Any) -> Any:
    if not hasattr(X, "get_params"):
        # Without its column names, which the rows lack when they come back as queries.
        rows = X if is_sparse(X) else as_numbers(X, "X", allow_nan=True)
        return NearestNeighbors(n_jobs=n_jobs, **distance).fit(rows)
    for name, given in distance.items():
        if not np.array_equal(given, own := X.get_params()[name]):
            raise ValueError(f"Got {given} for {name}, while the estimator has {own}.")
    return X


def _queries(searcher: Any, include_self: Any, mode: str) -> Any:
    """The training rows, or None to have each withheld from itself."""
    if include_self not in (True, False, "auto"):
        raise ValueError(f"include_self must be True, False or 'auto', not {include_self!r}.")
    is_included = mode == "connectivity" if include_self == "auto" else include_self
    return searcher._fit_X if is_included else None
