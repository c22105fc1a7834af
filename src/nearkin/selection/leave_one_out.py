"""Predicts each row from all the others."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from nearkin.kernels.accurate import UNWEIGHTED, sums_by_key
from nearkin.model.model import Model
from nearkin.search.index import LocalIndex, RunOptions, SearchSettings
from nearkin.selection.errors import errors_of
from nearkin.support import lazy
from nearkin.support.arrays import Array
from nearkin.support.frames import Columns, Tabular, library_of
from nearkin.support.ids import RowIds, ids_of, ids_or_numbers
from nearkin.support.labels import confusion_counts, single_targets
from nearkin.support.types import ClassWeight, Device, MatrixLike, MetricLike, PowerOrForm
from nearkin.voting.rules import checked_vote_settings
from nearkin.voting.targets import NumericTargets
from nearkin.voting.weights import WeightsLike

# With more classes than this, the probabilities take a search of their own if they are asked for.
FEW_CLASSES = 256


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOutResult(Tabular):
    """What each row was taken for when it was left out. `to_frame()` has a line for each row.

    Attributes
    ----------
    accuracy : float
        The share of the rows that were classified correctly.
    classes : ndarray of shape (classes,)
        The sorted labels.
    predictions : ndarray of shape (rows,)
    probabilities : ndarray of shape (rows, classes)
    confusion : ndarray of shape (classes, classes)
        `confusion[i, j]` counts the rows of `classes[i]` that were taken for `classes[j]`.
    """

    accuracy: float
    classes: Array
    predictions: Array
    _truth: Array  # As positions in `classes`.
    _confusion: Callable[[], Array]
    _probabilities: Callable[[], Array]
    _ids: RowIds | None
    _library: str

    @cached_property
    def probabilities(self) -> Array:
        return self._probabilities()

    @cached_property
    def confusion(self) -> Array:
        return self._confusion()

    def _summary(self) -> str:
        sizes = f"{self._row_count():,} rows, {len(self.classes):,} classes"
        return f"accuracy={self.accuracy:.4f}, {sizes}"

    def _row_count(self) -> int:
        return len(self.predictions)

    def _columns(self, count: int) -> Columns:
        truth, predictions = lazy.in_memory(self._truth[:count], self.predictions[:count])
        labels = self.classes[truth]
        columns = {"label": labels, "prediction": predictions, "is_right": labels == predictions}
        return {"id": ids_or_numbers(self._ids, np.arange(len(truth))), **columns}


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOutRegression(Tabular):
    """What each row was predicted to be when it was left out. `to_frame()` has a line for each.

    Attributes
    ----------
    r2, mean_absolute_error : float
    baseline_error : float
        The mean absolute error of always guessing the mean.
    predictions : ndarray of shape (rows,)
    """

    r2: float
    mean_absolute_error: float
    baseline_error: float
    predictions: Array
    _truth: Array
    _ids: RowIds | None
    _library: str

    def _summary(self) -> str:
        error = f"mean_absolute_error={self.mean_absolute_error:.4g}"
        return f"r2={self.r2:.4f}, {error}, {self._row_count():,} rows"

    def _row_count(self) -> int:
        return len(self.predictions)

    def _columns(self, count: int) -> Columns:
        truth, predictions = self._truth[:count], self.predictions[:count]
        columns = {"target": truth, "prediction": predictions, "error": predictions - truth}
        return {"id": ids_or_numbers(self._ids, np.arange(len(truth))), **columns}


@overload
def leave_one_out(
    X: MatrixLike,
    y: ArrayLike,
    n_neighbors: int = 1,
    *,
    regress: Literal[False] = False,
    **settings: Any,
) -> LeaveOneOutResult: ...


@overload
def leave_one_out(
    X: MatrixLike, y: ArrayLike, n_neighbors: int = 1, *, regress: Literal[True], **settings: Any
) -> LeaveOneOutRegression: ...


def leave_one_out(  # type: ignore[misc]
    X: MatrixLike,
    y: ArrayLike,
    n_neighbors: int = 1,
    *,
    regress: bool = False,
    groups: ArrayLike | None = None,
    weights: WeightsLike = "uniform",
    ties: str = "share",
    tie_break: str = "first",
    class_weight: ClassWeight = None,
    sample_weight: ArrayLike | None = None,
    p: PowerOrForm = 2,
    metric: MetricLike = "minkowski",
    metric_params: dict[str, Any] | None = None,
    algorithm: str = "auto",
    n_jobs: int | None = None,
    device: Device = "cpu",
) -> LeaveOneOutResult | LeaveOneOutRegression:
    """Classifies each row by all the others, in one search. With `regress`, y holds numbers.

    A row is withheld by its number, so its duplicates still count as its neighbours. With
    `groups`, one for each row, it is withheld together with the rest of its group. The other
    parameters are those of `KNeighborsClassifier` and its `fit`. If X is a Dask collection, the
    predictions and probabilities are Dask arrays.

    Examples
    --------
    >>> leave_one_out([[0], [1], [3], [7], [8.5]], list("aaabb"), n_neighbors=3).accuracy
    0.6
    >>> leave_one_out([[0], [1], [3]], [10, 20, 60], regress=True).predictions.tolist()
    [20.0, 10.0, 20.0]
    """
    vote = checked_vote_settings(n_neighbors, weights, ties, tie_break)
    settings = SearchSettings(p, metric, metric_params, algorithm), vote, RunOptions(n_jobs, device)
    if regress:
        if class_weight is not None:
            raise ValueError("class_weight is for classes, so it cannot go with regress=True.")
        return _regression_of(Model.regressor(X, y, *settings, sample_weight, groups), X)
    model = Model.classifier(
        X, y, *settings, sample_weight=sample_weight, groups=groups, class_weight=class_weight
    )
    if (outputs := len(model.class_targets)) > 1:
        raise ValueError(f"y should be a 1d array of labels, but has {outputs} columns.")
    model.refuse_misspelt_classes()
    return _result_of(model, X)


def _regression_of(model: Model, X: Any) -> LeaveOneOutRegression:
    """Each row counts by its sample weight."""
    assert isinstance(model.targets, NumericTargets)
    assert isinstance(model.index, LocalIndex)
    truth = single_targets(model.targets.values, model.index.shape[0])
    predictions, weights = model.predict(None).ravel(), model.index.weights
    found = errors_of(truth, predictions, weights if len(weights) else None)
    return LeaveOneOutRegression(*found, predictions, truth, ids_of(X), library_of(X))


def _result_of(model: Model, X: Any) -> LeaveOneOutResult:
    classes = model.classes
    winners, *probabilities = model.class_numbers(None, len(classes) <= FEW_CLASSES)
    # On Dask these are kept, so that the search runs only once for all that follows.
    truth, weights, winners = lazy.persisted(
        *model.index.labels_and_weights(model.targets), winners
    )
    sums = np.hstack(lazy.for_each_chunk(_hits_and_misses, truth, winners, weights))
    return LeaveOneOutResult(
        accuracy=math.fsum(sums[0]) / math.fsum(sums.ravel()),
        classes=classes,
        predictions=lazy.looked_up(classes, winners),
        _truth=truth,
        _ids=ids_of(X),
        _library=library_of(X),
        _confusion=partial(_confusion, truth, winners, len(classes)),
        _probabilities=partial(_probabilities, probabilities or model),
    )


def _hits_and_misses(truth: Array, winners: Array, weights: Array) -> Array:
    """The weight of the rows that were classified rightly and wrongly, as accurate sums."""
    return sums_by_key((truth != winners).astype(np.int32), weights.copy(), UNWEIGHTED, 2)


def _confusion(truth: Array, winners: Array, class_count: int) -> Array:
    count = partial(confusion_counts, class_count=class_count)
    total: Array = reduce(np.add, lazy.for_each_chunk(count, truth, winners))
    return total


def _probabilities(source: list[Array] | Model) -> Array:
    return (source.predict_proba(None) if isinstance(source, Model) else source)[0]
