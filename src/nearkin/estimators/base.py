"""What the estimators share. Each holds one `Model`, and only adds scikit-learn's conventions."""

import functools
import numbers
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, Self, TypeVar, cast, overload

from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators import checks
from nearkin.model import updates
from nearkin.model.model import Model
from nearkin.model.reasons import Explanations
from nearkin.search.index import RunOptions
from nearkin.selection.candidates import checked_ks
from nearkin.selection.each_k import USUAL_KS, ScoresByK, scores_of, swept, truth_for
from nearkin.support.arrays import Array
from nearkin.support.frames import library_of
from nearkin.support.ids import RowIds, ids_of
from nearkin.support.lazy import in_memory
from nearkin.support.types import Device, MatrixLike, OneOrMany
from nearkin.support.validation import on_host
from nearkin.voting.rules import VoteSettings

F = TypeVar("F", bound=Callable[..., Any])


# By process and estimator. They are kept here so that estimators stay easy to copy and pickle.
_locks: dict[tuple[int, int], Any] = {}


def _lock_of(estimator: object) -> Any:
    if (key := (os.getpid(), id(estimator))) not in _locks:
        weakref.finalize(estimator, _locks.pop, key, None)
    return _locks.setdefault(key, threading.RLock())


def atomic(method: F) -> F:
    """Runs a method on a shallow copy, whose attributes the estimator then takes in one assignment.

    An error or Ctrl-C at any point leaves the old state or the new one. For that the method must
    only assign attributes, and never change an object that the estimator already holds. Changes
    from several threads take turns, so none is lost.
    """

    @functools.wraps(method)
    def on_a_copy(self: Any, *arguments: Any, **options: Any) -> Any:
        with _lock_of(self):
            draft = object.__new__(type(self))
            draft.__dict__ = vars(self).copy()
            result = method(draft, *arguments, **options)
            self.__dict__ = vars(draft)
        return self if result is draft else result

    return cast(F, on_a_copy)


class ModelMixin:
    """For an estimator that searches. `_model` is all of its fitted state."""

    n_jobs: int | None
    device: Device
    _model: Model

    def _adopt(self, model: Model) -> None:
        """Takes a new model, and sets the public attributes that describe it."""
        self._model = replace(model, name=type(self).__name__)
        self.n_features_in_ = model.width

    def _run_options(self) -> RunOptions:
        return RunOptions(self.n_jobs, self.device)

    def _vote_settings(self) -> VoteSettings | None:
        return self._model.vote

    def _model_for(self, X: Any) -> Model:
        """The model, under the parameters as they are now, once X's column names are checked."""
        if not hasattr(self, "_model"):
            check_is_fitted(self)
        model = self._model.with_settings(self._vote_settings(), self._run_options())
        if X is not None and model.search.metric != "precomputed":
            checks.check_names(self, X)
        return model

    @atomic
    def _extend(
        self, X: Any, y: Any, weights: Any = None, classes: Any = None, ids: RowIds | None = None
    ) -> Self:
        checks.check_names(self, X)
        self._adopt(updates.extended(self._model, X, y, weights, classes, ids or ids_of(X)))
        return self

    @atomic
    def remove(self, rows: ArrayLike | None = None, *, ids: Any = None) -> Self:
        """Removes training rows. Those that are left are numbered from 0 again, and keep their ids.

        Parameters
        ----------
        rows : int, array-like of ints, or a boolean mask
            By their numbers, as `kneighbors` and `explain` give them.
        ids : an id or a list of them
            In place of `rows`: every row with one of these in the training frame's index.
        """
        check_is_fitted(self)
        self._adopt(updates.without(self._model, rows, ids))
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")


class KNeighborsMixin(ModelMixin):
    def _default_k(self) -> Any:
        return self.n_neighbors  # type: ignore[attr-defined]

    @overload
    def kneighbors(
        self,
        X: MatrixLike | None = None,
        n_neighbors: int | None = None,
        return_distance: Literal[True] = True,
    ) -> tuple[Array, Array]: ...

    @overload
    def kneighbors(
        self,
        X: MatrixLike | None = None,
        n_neighbors: int | None = None,
        *,
        return_distance: Literal[False],
    ) -> Array: ...

    def kneighbors(
        self,
        X: MatrixLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[Array, Array] | Array:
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
        model = self._model_for(X)
        k = self._default_k() if n_neighbors is None else n_neighbors
        if not isinstance(k, numbers.Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if int(k) < 1:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        distances, rows = model.kneighbors(X, int(k))
        return (distances, rows) if return_distance else rows


class PredictorMixin(ModelMixin):
    """For the classifiers and the regressors."""

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        if not model.is_regressor:
            self.classes_ = one_or_list([column.labels.classes for column in model.class_targets])

    def predict(self, X: MatrixLike | None) -> Array:
        """The winning label for each row of X, or for a regressor the weighted mean.

        With None for X, each training row is predicted from all the others.
        """
        return self._model_for(X).predict(X)

    def score(
        self, X: MatrixLike | None, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """The accuracy of a classifier's predictions for X, or a regressor's R^2."""
        # Scikit-learn's metrics take neither Dask collections nor tensors.
        predictions, truth, weights = map(on_host, in_memory(self.predict(X), y, sample_weight))
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(truth, predictions, sample_weight=weights))


class VoteMixin(PredictorMixin, KNeighborsMixin):
    """For the estimators in which the k nearest rows vote."""

    def score_each_k(
        self, X: MatrixLike | None, y: ArrayLike, n_neighbors: OneOrMany[int] | None = None
    ) -> ScoresByK:
        """The scores on X under each of several k, all from one search. The model stays as it is.

        By default they are 10, 20, 100 and 200, as far as there are enough training rows.
        A classifier gets its top-1 and top-5 accuracy. Classes of equal probability rank in the
        order of `classes_`. With None for X, each training row is scored by all the others.

        Examples
        --------
        >>> from nearkin import KNeighborsClassifier
        >>> model = KNeighborsClassifier(1).fit([[0], [3], [4], [5]], list("abbb"))
        >>> model.score_each_k([[1], [6]], list("ab"), [1, 3]).scores["accuracy"].tolist()
        [1.0, 0.5]
        """
        X, y = in_memory(X, y)
        model = self._model_for(X)
        usual = [k for k in USUAL_KS if k < model.index.shape[0]] or 1
        ks = checked_ks(usual if n_neighbors is None else n_neighbors)
        truth = truth_for(model, y, model.index.shape[0] if X is None else _row_count(X))
        return ScoresByK(ks, scores_of(swept(model, X, truth, ks), truth), library_of(X))

    def explain(self, X: MatrixLike | None) -> Explanations | list[Explanations]:
        """For each row of X, an `Explanation`: the training rows that voted, and their shares.

        The list's `to_frame()` is one table of them, with the voters' ids and cells. X may be None,
        as in `predict`. A classifier with several outputs gives a list of such lists.

        Examples
        --------
        >>> from nearkin import KNeighborsClassifier
        >>> model = KNeighborsClassifier(2).fit([[0], [3], [-3], [9]], list("abab"))
        >>> (why,) = model.explain([[0]])
        >>> why.rows.tolist(), why.labels.tolist(), why.shares.tolist()
        ([0, 1, 2], ['a', 'b', 'a'], [0.5, 0.25, 0.25])
        """
        model, names = self._model_for(X), getattr(self, "feature_names_in_", None)
        return one_or_list(
            [Explanations(one, model, X, names, ids_of(X)) for one in model.explain(X)]
        )


class ClassVoteMixin(VoteMixin):
    def predict_proba(self, X: MatrixLike | None) -> Array | list[Array]:
        """Each class's share of the vote, in the order of `classes_`. X may be None.

        With several outputs, a list with one such array for each.
        """
        return one_or_list(list(self._model_for(X).predict_proba(X)))


def _row_count(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def one_or_list(outputs: list[Any]) -> Any:
    return outputs if len(outputs) > 1 else outputs[0]
