"""The three estimators that take the place of scikit-learn's."""

from dataclasses import replace
from typing import Any, Literal, Self, TypeVar, overload

from numpy.typing import ArrayLike
from sklearn import neighbors
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators import checks
from nearkin.estimators.base import ModelMixin, PredictorMixin, VoteMixin, atomic
from nearkin.model.model import Model, checked_radius
from nearkin.search.index import SearchSettings
from nearkin.support.arrays import Array
from nearkin.support.ids import ids_of
from nearkin.support.lazy import in_memory
from nearkin.support.sparse import is_sparse
from nearkin.support.types import ClassWeight, Device, MatrixLike, MetricLike, PowerOrForm
from nearkin.support.validation import checked_count
from nearkin.voting.rules import VoteSettings, checked_vote_settings
from nearkin.voting.weights import WeightsLike

T = TypeVar("T", bound=type)

# The parts of their docstrings that the three share.
PARTS = {
    "votes": """\
n_neighbors : int, default=5
    weights : str, Softmax or function, default="uniform"
        "uniform", "distance", "inverse_square", "gaussian", "epanechnikov" or "softmax". A
        function gets all the distances, of shape (queries, k), and returns as many weights.
    ties : "share", "first" or "all", default="share"
        Rows tied with the k-th share the places that are left, or the lowest row numbers take
        them, or each has a full vote.""",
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

    def _vote_settings(self) -> VoteSettings | None:
        """None for an estimator that does not vote, or has no k to vote with."""
        if not hasattr(self, "weights"):
            return None
        k, tie_break = self.n_neighbors, getattr(self, "tie_break", "first")
        vote = checked_vote_settings(1 if k is None else k, self.weights, self.ties, tie_break)  # type: ignore[attr-defined]
        return None if k is None else vote

    def _default_k(self) -> Any:
        return self.n_neighbors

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


@documented
class KNeighborsClassifier(SearchParametersMixin, VoteMixin, neighbors.KNeighborsClassifier):
    """Classifies by a vote of the k nearest training rows.

    Parameters
    ----------
    {votes}
    {search}
    tie_break : "first" or "nearest", default="first"
        A tied vote goes to the first of `classes_`, or to the class with the nearest voter.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the votes for each class. With several outputs it may be a list of these.

    Attributes
    ----------
    classes_ : ndarray, or with several outputs a list of them
        The sorted labels.
    outputs_2d_ : bool
    {attributes}

    Examples
    --------
    >>> model = KNeighborsClassifier(1).fit([[-1], [1], [5]], ["a", "b", "b"])
    >>> model.predict_proba([[0], [4]]).tolist()
    [[0.5, 0.5], [0.0, 1.0]]
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: WeightsLike = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: PowerOrForm = 2,
        metric: MetricLike = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        tie_break: str = "first",
        class_weight: ClassWeight | list[ClassWeight] = None,
        device: Device = "cpu",
    ) -> None:
        self._set_search(
            n_neighbors, algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        )
        self.weights = weights
        self.ties = ties
        self.tie_break = tie_break
        self.class_weight = class_weight

    @atomic
    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Stores a copy of the rows. Those of a Dask collection stay in their chunks.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
        y : array-like of shape (rows,) or (rows, outputs)
        sample_weight : array-like of shape (rows,), optional
            A weight counts as that many repeats of its row.
        """
        checks.check_labels(self, y)
        model = self._new_model(X, y, sample_weight, None)
        model.refuse_misspelt_classes()
        return self._finish_fit(model, X)

    @atomic
    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Adds rows. The model then answers as if `fit` had been given all the rows so far.

        New classes may turn up at any time. `classes` lists some to put in `classes_` already.
        """
        checks.check_labels(self, y)
        if self.__sklearn_is_fitted__():
            return self._extend(X, y, sample_weight, classes)
        X, y, sample_weight = in_memory(X, y, sample_weight)  # Chunks could not be added to.
        return self._finish_fit(self._new_model(X, y, sample_weight, classes), X)

    def _new_model(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Model:
        settings = self._search_settings(), self._vote_settings(), self._run_options()
        return Model.classifier(
            X,
            y,
            *settings,
            sample_weight=sample_weight,
            class_weight=self.class_weight,
            classes=classes,
        )

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        self.outputs_2d_ = len(model.class_targets) > 1


@documented
class KNeighborsRegressor(SearchParametersMixin, PredictorMixin, neighbors.KNeighborsRegressor):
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
        weights: WeightsLike = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: PowerOrForm = 2,
        metric: MetricLike = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        device: Device = "cpu",
    ) -> None:
        self._set_search(
            n_neighbors, algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        )
        self.weights = weights
        self.ties = ties

    @atomic
    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Stores a copy of the rows. The parameters are those of `KNeighborsClassifier.fit`."""
        checks.require_targets(self, y)
        settings = self._search_settings(), self._vote_settings(), self._run_options()
        return self._finish_fit(Model.regressor(X, y, *settings, sample_weight), X)

    @atomic
    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Adds rows. The model then answers as if `fit` had been given all the rows so far."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        checks.require_targets(self, y)
        return self._extend(X, y, sample_weight)


@documented
class NearestNeighbors(SearchParametersMixin, neighbors.NearestNeighbors):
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
        metric: MetricLike = "minkowski",
        p: PowerOrForm = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Device = "cpu",
    ) -> None:
        self._set_search(
            n_neighbors, algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        )
        self.radius = radius

    @atomic
    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Stores a copy of the rows X, which may be sparse. y is ignored."""
        if self.radius is not None:
            checked_radius(self.radius)
        return self._finish_fit(
            Model.unsupervised(X, self._search_settings(), self._run_options()), X
        )

    @atomic
    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Adds rows, which are numbered on from the earlier ones."""
        return self._extend(X, None) if self.__sklearn_is_fitted__() else self.fit(X)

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
