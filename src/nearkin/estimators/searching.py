"""What the estimators that take the place of scikit-learn's have in common."""

from dataclasses import replace
from typing import Any, Literal, Self, TypeVar, overload

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators import checks
from nearkin.estimators.base import ModelMixin, atomic
from nearkin.model.model import Model, checked_radius
from nearkin.search.index import SearchSettings
from nearkin.support.arrays import Array
from nearkin.support.ids import ids_of
from nearkin.support.sparse import is_sparse
from nearkin.support.types import MatrixLike
from nearkin.support.validation import checked_count

T = TypeVar("T", bound=type)

# The parts of their docstrings that they share.
PARTS = {
    "votes": """\
n_neighbors : int, default=5
    weights : str, Softmax or function, default="uniform"
        "uniform", "distance", "inverse_square", "gaussian", "epanechnikov", "cubic" or "softmax".
        A function gets all the distances, of shape (queries, k), and returns as many weights.
    ties : "share", "first" or "all", default="share"
        Rows tied with the k-th share the places that are left, or the lowest row numbers take
        them, or each has a full vote.""",
    "radius": """\
radius : float, default=1.0
        A row at just this distance votes too.
    weights : str, Softmax or function, default="uniform"
        "uniform", "distance", "inverse_square" or "softmax". A function gets an array that holds
        each query's distances, and returns their weights in the same form.""",
    "mode": """\
mode : "distance" or "connectivity", default="distance"
        Whether the graph holds the distances, or ones.""",
    "search": """\
p : number above 0, inf, or a matrix W of shape (columns, columns), default=2
        The Minkowski power, or the quadratic form sqrt((x - y)' W (x - y)).
    metric : str or function, default="minkowski"
        Any of scikit-learn's names, such as "cosine" or "precomputed", or a function of two rows.
    metric_params : dict, optional
        Such as `w` for column weights, `V` for "seuclidean", and `VI` or `V` for "mahalanobis".
        Without them, those two are estimated from the training rows.
    algorithm : "auto", "kd_tree", "ball_tree" or "brute", default="auto"
        Changes only the speed.
    leaf_size : int, default=30
        Has no effect.
    n_jobs : int, optional
        The number of threads. None is every core, within OMP_NUM_THREADS and joblib's limits.
    device : "cpu", "cuda" or such as "cuda:1", default="cpu"
        Where Euclidean, cosine and quadratic-form searches screen. Changes only the speed.""",
    "attributes": """\
n_samples_fit_, n_features_in_ : int
    feature_names_in_ : ndarray
        Only after fitting a data frame whose column names are text.
    effective_metric_, effective_metric_params_
        The metric and its parameters, with "minkowski" given its usual name where it has one.""",
}


def documented(estimator: T) -> T:
    if estimator.__doc__:  # None under python -OO.
        # Python 3.13 takes the indentation out of docstrings.
        indent = "\n    " if "\n    Parameters" in estimator.__doc__ else "\n"
        parts = {name: text.replace("\n    ", indent) for name, text in PARTS.items()}
        estimator.__doc__ = estimator.__doc__.format(**parts)
    return estimator


class SearchParametersMixin(ModelMixin):
    """The parameters and attributes that all of scikit-learn's neighbours estimators have."""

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

    def _search_settings(self) -> SearchSettings:
        checked_count(self.leaf_size, "leaf_size")
        if self.n_neighbors is not None:
            checked_count(self.n_neighbors, "n_neighbors")
        return SearchSettings(self.p, self.metric, self.metric_params, self.algorithm)

    def _finish_fit(self, model: Model, X: Any) -> Self:
        checks.check_settings(self, X)
        checks.check_names(self, X, reset=True)
        self._adopt(replace(model, ids=ids) if (ids := ids_of(X)) else model)
        return self

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        self.n_samples_fit_ = model.index.shape[0]
        self.effective_metric_, self.effective_metric_params_ = checks.effective_metric(
            model.search
        )

    def _model_for(self, X: Any) -> Model:
        model = super()._model_for(X)
        if is_sparse(X) and not model.index.is_sparse:
            checks.check_sparse_queries(self.algorithm)
        return model

    @property
    def _fit_X(self) -> Any:
        """Scikit-learn's `kneighbors_graph` and `radius_neighbors_graph` read this."""
        check_is_fitted(self)
        return self._model.compacted.index.training_rows()


class SearcherMixin(SearchParametersMixin):
    """For the estimators that have no targets."""

    @atomic
    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Stores a copy of the rows X, which may be sparse. y is ignored."""
        model = Model.unsupervised(X, self._search_settings(), self._run_options())
        return self._finish_fit(model, X)

    @atomic
    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Adds rows, which are numbered on from the earlier ones."""
        return self._extend(X, None) if self.__sklearn_is_fitted__() else self.fit(X)


class RadiusNeighborsMixin(SearchParametersMixin):
    radius: float | None

    def _search_settings(self) -> SearchSettings:
        if self.radius is not None:
            checked_radius(self.radius)
        return super()._search_settings()

    @overload
    def radius_neighbors(
        self,
        X: MatrixLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: Literal[True] = True,
        sort_results: bool = False,
    ) -> tuple[Array, Array]: ...

    @overload
    def radius_neighbors(
        self,
        X: MatrixLike | None = None,
        radius: ArrayLike | None = None,
        *,
        return_distance: Literal[False],
    ) -> Array: ...

    def radius_neighbors(
        self,
        X: MatrixLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[Array, Array] | Array:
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
        model = self._model_for(X)
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        distances, rows = model.radius_neighbors(
            X, self.radius if radius is None else radius, sort_results
        )
        return (distances, rows) if return_distance else rows
