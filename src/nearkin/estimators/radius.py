"""The classifier and the regressor in which all the rows within a radius vote."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors

from nearkin.estimators import checks
from nearkin.estimators.base import PredictorMixin, atomic, one_or_list
from nearkin.estimators.searching import RadiusNeighborsMixin, documented
from nearkin.model.model import Model
from nearkin.support.arrays import Array
from nearkin.support.lazy import in_memory
from nearkin.support.types import Device, MatrixLike, MetricLike, PowerOrForm
from nearkin.voting.radius import checked_radius_weighting
from nearkin.voting.targets import ClassTargets
from nearkin.voting.weights import WeightsLike


class RadiusVoteMixin(RadiusNeighborsMixin, PredictorMixin):
    weights: WeightsLike

    def _new_model(self, X: Any, y: Any) -> Model:
        raise NotImplementedError

    @atomic
    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Stores a copy of the rows X, which may be sparse. y may have several columns."""
        checks.require_targets(self, y)
        checked_radius_weighting(self.weights)
        X, y = in_memory(X, y)
        return self._finish_fit(self._new_model(X, y), X)

    @atomic
    def partial_fit(self, X: MatrixLike, y: ArrayLike, classes: object = None) -> Self:
        """Adds rows. New classes may turn up at any time, so `classes` is not needed."""
        checks.require_targets(self, y)
        return self._extend(X, y) if self.__sklearn_is_fitted__() else self.fit(X, y)

    def _votes(self, X: Any) -> Any:
        return self._model_for(X).radius_votes(X, self.radius, self.weights)


@documented
class RadiusNeighborsClassifier(RadiusVoteMixin, neighbors.RadiusNeighborsClassifier):
    """Classifies by a vote of all the training rows within a radius.

    Parameters
    ----------
    {radius}
    {search}
    outlier_label : a label, a list with one for each output, "most_frequent" or None
        What a query with no votes gets. With None, such a query is an error.

    Attributes
    ----------
    classes_ : ndarray, or with several outputs a list of them
    outlier_label_ : list with a label for each output, or None
    outputs_2d_ : bool
    {attributes}

    Examples
    --------
    >>> model = RadiusNeighborsClassifier(2, outlier_label="b").fit([[0], [1], [5]], list("aab"))
    >>> model.predict([[2], [20]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: WeightsLike = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: PowerOrForm = 2,
        metric: MetricLike = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Device = "cpu",
    ) -> None:
        self._set_search(None, algorithm, leaf_size, p, metric, metric_params, n_jobs, device)
        self.radius = radius
        self.weights = weights
        self.outlier_label = outlier_label

    def _new_model(self, X: Any, y: Any) -> Model:
        checks.check_labels(self, y)
        return Model.classifier(X, y, self._search_settings(), None, self._run_options())

    def _adopt(self, model: Model) -> None:
        model = model.compacted  # The most frequent class is counted among the rows that are left.
        super()._adopt(model)
        self.outputs_2d_ = len(model.class_targets) > 1
        self.outlier_label_ = _outlier_labels(self.outlier_label, model.class_targets)

    def predict_proba(self, X: MatrixLike | None) -> Array | list[Array]:
        """Each class's share of the vote. A query with no votes has all of it on `outlier_label`.

        With several outputs, a list with one such array for each. X may be None.
        """
        return one_or_list(self._probabilities(X))

    def predict(self, X: MatrixLike | None) -> Array:
        """The winning label for each row of X. With None, each training row is left out in turn."""
        columns = []
        for output, shares in enumerate(self._probabilities(X)):
            labels = self._model.class_targets[output].labels.classes[shares.argmax(axis=1)]
            if self.outlier_label_ is not None:
                labels[~shares.any(axis=1)] = self.outlier_label_[output]
            columns.append(labels)
        return np.column_stack(columns) if self.outputs_2d_ else columns[0]

    def _probabilities(self, X: Any) -> list[Array]:
        outputs = self._votes(X)
        if not len(outliers := np.flatnonzero(~outputs[0].any(axis=1))):
            return outputs
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for test samples {outliers!r}. Use a larger radius, or give "
                "an outlier_label."
            )
        for shares, column, label in zip(
            outputs, self._model.class_targets, self.outlier_label_, strict=True
        ):
            shares[outliers] = is_label = column.labels.classes == label
            if not is_label.any():
                warnings.warn(
                    f"Outlier label {label} is not in training classes, so the probabilities of "
                    "queries with no neighbours are all 0.",
                    stacklevel=3,
                )
        return outputs


def _outlier_labels(given: Any, targets: tuple[ClassTargets, ...]) -> list[Any] | None:
    if given is None:
        return None
    if isinstance(given, str) and given == "most_frequent":
        return [column.labels.classes[column.class_sizes.argmax()] for column in targets]
    labels = list(given) if np.iterable(given) and not isinstance(given, str) else None
    if labels is not None and len(labels) != len(targets):
        raise ValueError(
            f"The length of outlier_label, {len(labels)}, is not that of the outputs, "
            f"{len(targets)}."
        )
    labels = labels or [given] * len(targets)
    for label, (classes, _) in zip(labels, (column.labels for column in targets), strict=True):
        if np.ndim(label):
            raise TypeError(f"An outlier_label must be one label, not {label!r}.")
        if np.result_type(classes, np.asarray(label)) != classes.dtype:
            raise TypeError(
                f"The dtype of outlier_label {label!r} does not fit the classes' {classes.dtype}."
            )
    return labels


@documented
class RadiusNeighborsRegressor(RadiusVoteMixin, neighbors.RadiusNeighborsRegressor):
    """Predicts the weighted mean of the targets of all the training rows within a radius.

    Parameters
    ----------
    {radius}
    {search}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> RadiusNeighborsRegressor(2).fit([[0], [1], [5]], [10, 20, 90]).predict([[2]]).tolist()
    [15.0]
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: WeightsLike = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: PowerOrForm = 2,
        metric: MetricLike = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: Device = "cpu",
    ) -> None:
        self._set_search(None, algorithm, leaf_size, p, metric, metric_params, n_jobs, device)
        self.radius = radius
        self.weights = weights

    def _new_model(self, X: Any, y: Any) -> Model:
        return Model.regressor(X, y, self._search_settings(), None, self._run_options())

    def predict(self, X: MatrixLike | None) -> Array:
        """The mean for each row of X, or NaN with a warning if it has no votes. X may be None."""
        (means,) = self._votes(X)
        if np.isnan(means).any():
            warnings.warn(
                "One or more samples have no neighbors within specified radius; predicting NaN.",
                stacklevel=2,
            )
        return means
