"""The classifier, the regressor and the searcher that take the place of scikit-learn's."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn import neighbors

from nearkin.estimators import checks
from nearkin.estimators.base import ClassVoteMixin, KNeighborsMixin, VoteMixin, atomic
from nearkin.estimators.searching import (
    RadiusNeighborsMixin,
    SearcherMixin,
    SearchParametersMixin,
    documented,
)
from nearkin.model.model import Model
from nearkin.support.lazy import in_memory
from nearkin.support.types import ClassWeight, Device, MatrixLike, MetricLike, PowerOrForm
from nearkin.voting.rules import VoteSettings, checked_vote_settings
from nearkin.voting.weights import WeightsLike


def _vote_of(k: Any, weights: Any, ties: Any, tie_break: Any = "first") -> VoteSettings | None:
    """None without a k, which scikit-learn allows until there is a query."""
    vote = checked_vote_settings(1 if k is None else k, weights, ties, tie_break)
    return None if k is None else vote


@documented
class KNeighborsClassifier(SearchParametersMixin, ClassVoteMixin, neighbors.KNeighborsClassifier):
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

    def _vote_settings(self) -> VoteSettings | None:
        return _vote_of(self.n_neighbors, self.weights, self.ties, self.tie_break)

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
class KNeighborsRegressor(SearchParametersMixin, VoteMixin, neighbors.KNeighborsRegressor):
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

    def _vote_settings(self) -> VoteSettings | None:
        return _vote_of(self.n_neighbors, self.weights, self.ties)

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
class NearestNeighbors(
    SearcherMixin, KNeighborsMixin, RadiusNeighborsMixin, neighbors.NearestNeighbors
):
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
