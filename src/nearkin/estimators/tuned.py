"""The classifier and the regressor that choose their own settings."""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import model_selection
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_regressor

from nearkin.estimators import checks
from nearkin.estimators.base import ClassVoteMixin, VoteMixin, atomic
from nearkin.metrics.transforms import LinearMap
from nearkin.model.model import Model
from nearkin.selection.candidates import AUTO, DEFAULT_WEIGHTS, TuningOptions
from nearkin.selection.dataset import Dataset, dataset_of
from nearkin.selection.importance import importance_lines
from nearkin.selection.leaks import leak_warnings
from nearkin.selection.repeats import copies_note
from nearkin.selection.splits import Split
from nearkin.selection.tuning import tune
from nearkin.support.arrays import Array
from nearkin.support.lazy import in_memory, is_lazy
from nearkin.support.progress import Progress
from nearkin.support.types import (
    ClassWeight,
    Device,
    MatrixLike,
    MetricLike,
    OneOrMany,
    PowerOrForm,
    Seed,
    Splitter,
)
from nearkin.support.validation import on_host
from nearkin.voting.weights import Softmax


class TunedMixin(VoteMixin):
    """For an estimator whose parameters are those of `TuningOptions`, or some of them."""

    cv: Any
    random_state: Seed
    verbose: bool

    def _set_grid(
        self,
        n_neighbors: Any,
        weights: Any,
        p: Any,
        scale: Any,
        metric: Any,
        learn_metric: Any,
        penalty: Any,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.p = p
        self.scale = scale
        self.metric = metric
        self.learn_metric = learn_metric
        self.penalty = penalty

    @atomic
    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Chooses the settings, and fits the winner on all the rows.

        Rows that share a value of `groups`, such as one subject's, are left out together. With
        `times`, a number or a date for each row, only later rows are tested, each on earlier ones.
        """
        checks.check_labels(self, y)
        if is_regressor(self):
            X, y, groups = in_memory(X, y, groups)
        if is_lazy(X) and self.cv is not None:
            raise ValueError("Rows in chunks are judged by leave-one-out, so cv must be None.")
        if times is not None and (is_lazy(X) or self.cv is not None):
            raise ValueError("times decide the splits, so they need cv=None and rows in memory.")
        data = dataset_of(X, y, groups, self.n_jobs, times, is_numeric=is_regressor(self))
        checks.check_names(self, X, reset=True)
        options = TuningOptions(
            **{name: one for name, one in vars(self).items() if name in TuningOptions._fields}
        )
        names = getattr(self, "feature_names_in_", None)
        with Progress(delay=0 if self.verbose else math.inf) as progress:
            result = tune(
                data,
                options._replace(random_state=checks.seed_from(self.random_state)),
                self._run_options(),
                splits=self._splits(X, data),
                column_names=names,
                progress=progress,
            )
        if self.verbose:
            found = leak_warnings(result.tuning) + copies_note(result.tuning)
            print(*found, *importance_lines(result.importances), sep="\n", file=sys.stderr)
        self._adopt(result.fit_model())
        return self

    @atomic
    def partial_fit(self, X: MatrixLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Adds rows under the settings and the transform that were chosen. The first call is `fit`.

        New classes may turn up at any time, unless there are costs. So `classes` is not needed.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        checks.check_labels(self, y)
        return self._extend(X, y)

    def novelty(self, X: MatrixLike) -> Array:
        """For each row, the share of the training rows that lie closer to their own neighbours.

        For rows like the training rows it is even from 0 to 1. A value far outside its column's
        range gives about 1, even where the chosen distance would hide it.
        """
        return self._model_for(X).novelty(X)

    def _default_k(self) -> Any:
        return self._model.vote and self._model.vote.n_neighbors

    def _splits(self, X: Any, data: Dataset) -> list[Split] | None:
        """The splits of `cv`, or None for leave-one-out, which needs only one search."""
        cv, codes, groups = self.cv, data.truth, data.groups if len(data.groups) else None
        same_as_default = model_selection.LeaveOneOut
        if groups is not None:
            same_as_default = model_selection.LeaveOneGroupOut
            folds = (
                model_selection.GroupKFold
                if data.is_numeric
                else model_selection.StratifiedGroupKFold
            )
            cv = folds(cv) if isinstance(cv, int) else cv
        if cv is None or type(cv) is same_as_default:
            return None
        splitter = model_selection.check_cv(cv, codes, classifier=not data.is_numeric)
        return list(splitter.split(on_host(X), codes, groups))

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        tuning, (transform,) = model.tuning, model.transforms
        assert tuning is not None
        params, scores = tuning.all_params(), tuning.scores
        ranked = tuning.deciding_scores
        self.cv_results_ = {
            "params": params,
            **{
                f"param_{name}": np.fromiter((one[name] for one in params), object, len(params))
                for name in params[0]
            },
            "mean_test_score": scores,
            "rank_test_score": len(params)
            + 1
            - np.sort(ranked).searchsorted(ranked + 1e-12 * abs(ranked).max(), "right"),
        }
        if tuning.brier_scores is not None:
            self.cv_results_["mean_test_neg_brier_score"] = tuning.brier_scores
        self.best_index_, self.best_params_ = tuning.best, params[tuning.best]
        self.best_score_ = float(scores[tuning.best])
        self.expected_score_, self.expected_interval_ = tuning.expected
        self.n_changed_rows_ = tuning.changed_rows or 0
        self.leaks_, self.n_copies_ = tuning.leaks, tuning.copies
        self.feature_importances_ = tuning.importances
        self.matrix_ = transform.matrix() if isinstance(transform, LinearMap) else None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.sparse = self.learn_metric in (AUTO, False)
        return tags


class KNeighborsClassifierCV(TunedMixin, ClassVoteMixin, ClassifierMixin, BaseEstimator):
    """Chooses k, the distance and the scaling on held-out rows, and is then that classifier.

    With no options it also learns a distance from the labels. Each of the first five parameters is
    a sequence of values to try, or one value, and what is given stays fixed. The distances that
    `kneighbors` and `explain` return are those after the chosen scaling or learned transform.

    Parameters
    ----------
    n_neighbors : default=None
        None is 16 values from 1 to 200, or to half of the training rows if that is less.
    weights : default="cubic"
        Any of `KNeighborsClassifier`'s, apart from functions.
    p : default="auto"
        Numbers or matrices. "auto" tries 2 and 1.
    scale : default="auto"
        None leaves the columns as they are. "standard" gives each a mean of 0 and a standard
        deviation of 1. "nonbinary" does that except to columns of 0s and 1s. "robust" first clips
        outliers, and "rank" first takes ranks; both leave columns of 0s and 1s alone.
    metric : default="minkowski"
        Other names, such as "cosine", are tried once each, whatever `p` is.
    learn_metric : "auto", "stretched", "diagonal", "full" or bool, default="auto"
        "auto" adds "stretched" to the candidates, unless `p`, `scale` or `metric` is given.
        "stretched" bends and weighs each column, and adds a few mixtures of the columns.
        "diagonal" and "full" are `MetricLearner`'s quadratic forms. A kind that is named is the
        only distance. True adds "full" to the others, and False learns nothing. A learned distance
        is judged on rows that it did not see.
    penalty : float or sequence of floats, optional
        How firmly learning is held back. None tries 3 and 0.5.
    scoring : str, optional
        "accuracy", "balanced_accuracy", "f1", "f1_macro", "matthews_corrcoef", "roc_auc",
        "average_precision", "neg_brier_score" or "neg_log_loss". None chooses by the Brier score
        and reports the accuracy, with each row counted by its `class_weight`.
    calibrate : bool, default=True
        Gives a share of every vote to an even prior, so that no probability is 0 or 1. The share is
        fitted on the held-out votes, and changes no prediction.
    cv : int, splitter or iterable of splits, optional
        In place of leave-one-out. The splits' predictions are pooled and scored together.
    ties, tie_break, class_weight, n_jobs, device
        As in `KNeighborsClassifier`.
    cost : matrix or dict, optional
        `cost[true, predicted]`, in the order of `classes_`. In a dict, a key is such a pair of
        labels, or one label for every mistake on its rows, and other mistakes cost 1. `predict`
        then gives the class of least expected cost.
    random_state : int, RandomState or None, default=0
        For the samples, the folds, the learner and the bootstrap.
    verbose : bool, default=False
        Prints progress, leaks, copied rows and the columns that matter to standard error.

    Attributes
    ----------
    best_params_ : dict
        Passed back as parameters, they give the same classifier.
        Among equal scores: not learned, then uniform weights, the largest k, the first listed.
    best_score_ : float
        The winner's held-out score. Having won, it is too high.
    expected_score_ : float
        What to expect on new data, with the luck of the choice taken out.
    expected_interval_ : tuple of two floats
        A 95% interval for it.
    expected_cost_, expected_cost_interval_, baseline_cost_
        With `cost`, the same for the cost of a row, and that of the best constant guess. Else None.
    n_changed_rows_ : int
        How many rows have been added or removed since. The figures here are older than those.
    cv_results_ : dict
        "params", "param_<name>", "mean_test_score" and "rank_test_score", for every setting. If the
        Brier score chose, the ranks are by "mean_test_neg_brier_score".
    best_index_ : int
        The winner's place in those.
    feature_importances_ : ndarray of shape (columns,), or None for sparse rows
        How far each column moves the probabilities of held-out rows. They add up to 1.
    prior_share_ : float
        The share of every vote that goes to the prior.
    matrix_ : ndarray of shape (columns, columns), or None
        The learned W, if a quadratic form won.
    leaks_ : dict
        For each column that alone gives the label away, how it does so.
    n_copies_ : int
        How many rows repeat others beyond what chance explains. They were held out together.
    classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = KNeighborsClassifierCV([1, 3], weights="uniform", p=2, scale=None)
    >>> model.fit([[0], [1], [3], [7], [8.5]], list("aaabb")).cv_results_["mean_test_score"]
    array([1. , 0.6])
    """

    def __init__(
        self,
        n_neighbors: OneOrMany[int] | None = None,
        *,
        weights: OneOrMany[str | Softmax] = DEFAULT_WEIGHTS,
        p: OneOrMany[PowerOrForm] | str = AUTO,
        scale: OneOrMany[str | None] = AUTO,
        metric: OneOrMany[MetricLike] = "minkowski",
        learn_metric: bool | str = AUTO,
        penalty: OneOrMany[float] | None = None,
        scoring: str | None = None,
        calibrate: bool = True,
        cv: int | Splitter | Iterable[Split] | None = None,
        ties: str = "share",
        tie_break: str = "first",
        class_weight: ClassWeight = None,
        cost: ArrayLike | Mapping[Any, float] | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        device: Device = "cpu",
        verbose: bool = False,
    ) -> None:
        self._set_grid(n_neighbors, weights, p, scale, metric, learn_metric, penalty)
        self.scoring = scoring
        self.calibrate = calibrate
        self.cv = cv
        self.ties = ties
        self.tie_break = tie_break
        self.class_weight = class_weight
        self.cost = cost
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    def predict_set(self, X: MatrixLike, coverage: float = 0.9) -> Array:
        """For each row and each of `classes_`, whether that class is in the row's conformal set.

        About `coverage` of the sets of new rows hold the true class. A set of one class is an
        answer. With more the row is unsure, and with none no class is likely enough.
        """
        return self._model_for(X).predict_set(X, coverage)

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        assert model.tuning is not None
        assert model.vote is not None
        costs, self.prior_share_ = model.tuning.costs, model.vote.prior_share
        cost, low, high, baseline = [None] * 4 if costs is None else costs.tolist()
        self.expected_cost_, self.baseline_cost_ = cost, baseline
        self.expected_cost_interval_ = None if cost is None else (low, high)


class KNeighborsRegressorCV(TunedMixin, RegressorMixin, BaseEstimator):
    """Chooses k, the distance and the scaling on held-out rows, and is then that regressor.

    With no options it also learns a distance from the target. A prediction is a weighted mean of
    training targets, which `explain` lists, so it never lies outside their range.

    Parameters
    ----------
    n_neighbors, weights, p, scale, metric, learn_metric, penalty
        What to try, as in `KNeighborsClassifierCV`.
    scoring : str, optional
        "r2", which is the default, "neg_mean_absolute_error", "neg_mean_squared_error" or
        "neg_root_mean_squared_error".
    cv, ties, random_state, n_jobs, device, verbose
        As in `KNeighborsClassifierCV`.

    Attributes
    ----------
    expected_score_, expected_interval_
        The score to expect on new data, with the luck of the choice taken out, and a 95% interval.
        Always guessing the mean has an R^2 of 0.
    expected_error_, expected_error_interval_
        The same for the mean absolute error.
    baseline_error_ : float
        The mean absolute error of always guessing the mean.
    best_params_, best_score_, best_index_, cv_results_, feature_importances_, matrix_
        As in `KNeighborsClassifierCV`.
    leaks_, n_copies_, n_changed_rows_, n_features_in_, feature_names_in_
        Likewise.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((300, 3))
    >>> model = KNeighborsRegressorCV().fit(X, np.sin(6 * X[:, 1]))
    >>> model.expected_score_ > 0.99, int(model.feature_importances_.argmax())
    (True, 1)
    """

    def __init__(
        self,
        n_neighbors: OneOrMany[int] | None = None,
        *,
        weights: OneOrMany[str | Softmax] = DEFAULT_WEIGHTS,
        p: OneOrMany[PowerOrForm] | str = AUTO,
        scale: OneOrMany[str | None] = AUTO,
        metric: OneOrMany[MetricLike] = "minkowski",
        learn_metric: bool | str = AUTO,
        penalty: OneOrMany[float] | None = None,
        scoring: str | None = None,
        cv: int | Splitter | Iterable[Split] | None = None,
        ties: str = "share",
        random_state: Seed = 0,
        n_jobs: int | None = None,
        device: Device = "cpu",
        verbose: bool = False,
    ) -> None:
        self._set_grid(n_neighbors, weights, p, scale, metric, learn_metric, penalty)
        self.scoring = scoring
        self.cv = cv
        self.ties = ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    def predict_interval(self, X: MatrixLike, coverage: float = 0.9) -> Array:
        """For each row, the low and the high end of a conformal interval, in shape (rows, 2).

        About `coverage` of new rows have their target inside. An interval is centred on the
        prediction, and is wider where the voters disagree.
        """
        return self._model_for(X).predict_interval(X, coverage)

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        assert model.tuning is not None
        assert model.tuning.errors is not None
        self.expected_error_, low, high, self.baseline_error_ = model.tuning.errors[3:].tolist()
        self.expected_error_interval_ = low, high
