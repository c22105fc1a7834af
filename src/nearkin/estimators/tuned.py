"""The classifier that chooses its own settings."""

import sys
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import model_selection
from sklearn.base import BaseEstimator, ClassifierMixin

from nearkin.estimators import checks
from nearkin.estimators.base import VoteMixin, atomic
from nearkin.metrics.transforms import LinearMap
from nearkin.model.model import Model
from nearkin.selection.candidates import DEFAULT_P, DEFAULT_SCALES, DEFAULT_WEIGHTS, TuningOptions
from nearkin.selection.dataset import Dataset, dataset_of
from nearkin.selection.diagnostics import duplicates_note, leak_warnings
from nearkin.selection.splits import Split
from nearkin.selection.tuning import tune
from nearkin.support.lazy import is_lazy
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


class KNeighborsClassifierCV(VoteMixin, ClassifierMixin, BaseEstimator):
    """Chooses k, the weights, the distance and the scaling, and is then that classifier.

    Each of the first five parameters is a sequence of values to try, or one value. One search for
    each distance and scaling gives the exact leave-one-out score of every k and weighting.
    The distances that `kneighbors` and `explain` return are those after the chosen scaling.

    Parameters
    ----------
    n_neighbors : default=None
        None is 1 to 50, or to a third of the training rows if that is less.
    weights : default=("uniform", "distance")
        Any of `KNeighborsClassifier`'s, apart from functions.
    p : default=(2, 1)
        Numbers or matrices.
    scale : default=(None, "standard")
        "standard" gives each column a mean of 0 and a standard deviation of 1. "nonbinary" does
        that except to columns of 0s and 1s, such as one-hot categories.
    metric : default="minkowski"
        Other names, such as "cosine", are tried once each, whatever `p` is.
    learn_metric : bool, default=False
        Also tries the distance that `MetricLearner` learns, judged on rows that it did not see.
        With one k, one weighting, p=2 and scale="standard", it is the only distance.
    scoring : str, optional
        "accuracy", "balanced_accuracy", "f1_macro", "neg_log_loss" or "roc_auc". None is accuracy,
        with each row counted by its class's weight if there is a `class_weight`.
    cv : int, splitter or iterable of splits, optional
        In place of leave-one-out. The splits' predictions are pooled and scored together.
    ties, tie_break, class_weight, n_jobs, device
        As in `KNeighborsClassifier`.
    random_state : int, RandomState or None, default=0
        For the bootstrap and for the folds that judge a learned distance.
    verbose : bool, default=False
        Prints progress, leaks and the effect of repeated rows to standard error.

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
    cv_results_ : dict
        "params", "param_<name>", "mean_test_score" and "rank_test_score", for every setting.
    best_index_ : int
        The winner's place in those.
    matrix_ : ndarray of shape (columns, columns), or None
        The learned W, if that won.
    leaks_ : dict
        For each column that alone gives the label away, how it does so.
    accuracy_without_duplicates_ : float or None
        The leave-one-out accuracy with identical rows held out together, if that differs by 0.01
        or more. Expect it if new rows will not repeat the training rows.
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
        p: OneOrMany[PowerOrForm] = DEFAULT_P,
        scale: OneOrMany[str | None] = DEFAULT_SCALES,
        metric: OneOrMany[MetricLike] = "minkowski",
        learn_metric: bool = False,
        scoring: str | None = None,
        cv: int | Splitter | Iterable[Split] | None = None,
        ties: str = "share",
        tie_break: str = "first",
        class_weight: ClassWeight = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        device: Device = "cpu",
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.p = p
        self.scale = scale
        self.metric = metric
        self.learn_metric = learn_metric
        self.scoring = scoring
        self.cv = cv
        self.ties = ties
        self.tie_break = tie_break
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    @atomic
    def fit(self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Chooses the settings, and fits the winner on all the rows.

        Rows that share a value of `groups`, such as one subject's, are left out together.
        """
        checks.check_labels(self, y)
        if is_lazy(X) and self.cv is not None:
            raise ValueError("Rows in chunks are judged by leave-one-out, so cv must be None.")
        data = dataset_of(X, y, groups, self.n_jobs)
        checks.check_names(self, X, reset=True)
        options = TuningOptions(*(getattr(self, name) for name in TuningOptions._fields))
        result = tune(
            data,
            options._replace(random_state=checks.seed_from(self.random_state)),
            self._run_options(),
            splits=self._splits(X, data),
            column_names=getattr(self, "feature_names_in_", None),
            progress=self._report,
        )
        for line in leak_warnings(result.tuning) + duplicates_note(result.tuning):
            self._report(line)
        self._adopt(result.fit_model())
        return self

    def _report(self, line: str) -> None:
        if self.verbose:
            print(line, file=sys.stderr, flush=True)

    def _splits(self, X: Any, data: Dataset) -> list[Split] | None:
        """The splits of `cv`, or None for leave-one-out, which needs only one search."""
        cv, codes, groups = self.cv, data.labels.codes, data.groups if len(data.groups) else None
        same_as_default = model_selection.LeaveOneOut
        if groups is not None:
            same_as_default = model_selection.LeaveOneGroupOut
            cv = model_selection.StratifiedGroupKFold(cv) if isinstance(cv, int) else cv
        if cv is None or type(cv) is same_as_default:
            return None
        splitter = model_selection.check_cv(cv, codes, classifier=True)
        return list(splitter.split(on_host(X), codes, groups))

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        tuning, (transform,) = model.tuning, model.transforms
        assert tuning is not None
        params, scores = tuning.all_params(), tuning.scores
        self.cv_results_ = {
            "params": params,
            **{
                f"param_{name}": np.fromiter((one[name] for one in params), object, len(params))
                for name in params[0]
            },
            "mean_test_score": scores,
            "rank_test_score": len(params) + 1 - np.sort(scores).searchsorted(scores + 1e-12),
        }
        self.best_index_, self.best_params_ = tuning.best, params[tuning.best]
        self.best_score_ = float(scores[tuning.best])
        self.expected_score_, self.expected_interval_ = tuning.expected
        self.leaks_ = tuning.leaks
        self.accuracy_without_duplicates_ = tuning.accuracy_without_duplicates
        self.matrix_ = transform.matrix() if isinstance(transform, LinearMap) else None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.learn_metric
        return tags
