"""The classifier that chooses its own settings."""

import sys
from typing import Any, Self

import numpy as np
from sklearn import model_selection
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators import checks
from nearkin.estimators.atomic import atomic
from nearkin.estimators.classifier import KNeighborsClassifier
from nearkin.estimators.scoring import ScoringMixin
from nearkin.kernels.devices import device_name
from nearkin.metrics.transforms import LinearMap, Transform
from nearkin.search.index import checked_threads
from nearkin.selection.choice import Choice, Setting, choose
from nearkin.selection.grid import DEFAULT_P, DEFAULT_SCALES, DEFAULT_WEIGHTS, checked_grid
from nearkin.selection.sweep import Voting
from nearkin.selection.trials import Data, LeavingOut, Means, Split, Splitting, transformed
from nearkin.support import labels
from nearkin.support.lazy import in_memory
from nearkin.support.sparse import SparseRows, for_scipy_users
from nearkin.support.validation import as_borrowed_rows, as_queries, is_lazy, on_host


class KNeighborsClassifierCV(ScoringMixin, ClassifierMixin, BaseEstimator):
    """Chooses k, the weights, the distance and the scaling, and is then that classifier.

    Each of the first five parameters is a sequence of values to try, or one value. One search for
    each distance and scaling gives the exact leave-one-out score of every k and weighting.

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
        Prints progress to standard error.

    Attributes
    ----------
    best_params_ : dict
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
    classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = KNeighborsClassifierCV([1, 3], weights="uniform", p=2, scale=None)
    >>> model.fit([[0], [1], [3], [7], [8.5]], list("aaabb")).cv_results_["mean_test_score"]
    array([1. , 0.6])
    """

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = DEFAULT_WEIGHTS,
        p: Any = DEFAULT_P,
        scale: Any = DEFAULT_SCALES,
        metric: Any = "minkowski",
        learn_metric: bool = False,
        scoring: str | None = None,
        cv: Any = None,
        ties: str = "share",
        tie_break: str = "first",
        class_weight: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        device: Any = "cpu",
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
    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows that share a value of `groups`, such as one subject's, are left out together."""
        grid = checked_grid(
            self.n_neighbors, self.weights, self.p, self.scale, self.metric, self.learn_metric
        )
        voting = Voting(self.ties, self.tie_break, self.class_weight)
        holding = self._holding(X, y, groups)
        values, known, _ = holding.data
        choice, _ = choose(holding, grid, voting, self.scoring, self._report)
        space, weights, k = choice.settings[choice.best]
        model = KNeighborsClassifier(k, weights=weights, p=space.p, metric=space.metric)
        model.set_params(n_jobs=self.n_jobs, device=holding.device, **voting._asdict())
        model.fit(self._transformed(choice.transform, values), known.classes[known.codes])
        checks.check_names(self, X, reset=True)
        self.n_features_in_ = values.shape[1]
        self._adopt(choice, model)
        return self

    def _report(self, line: str) -> None:
        if self.verbose:
            print(line, file=sys.stderr, flush=True)

    def _holding(self, X: Any, y: Any, groups: Any) -> LeavingOut:
        seed, thread_count = checks.seed_from(self.random_state), checked_threads(self.n_jobs)
        means = Means(seed, thread_count, device_name(self.device))
        if is_lazy(X):
            from nearkin.cluster.holding import ShardedLeavingOut, chunked_data

            checks.require_targets(self, y)
            if self.cv is not None:
                raise ValueError("Rows in chunks are judged by leave-one-out, so cv must be None.")
            return ShardedLeavingOut(chunked_data(X, y, groups), means)
        y, groups = in_memory(y, groups)
        values = as_borrowed_rows(X, thread_count)
        known = checks.one_column_of_labels(self, y, len(values))
        data = Data(values, known, labels.encode_groups(groups, len(values)))
        if (splits := self._splits(X, data)) is None:
            return LeavingOut(data, means)
        return Splitting(data, splits, means)

    def _transformed(self, transform: Transform, rows: Any) -> Any:
        if isinstance(rows, np.ndarray | SparseRows):
            return for_scipy_users(transformed(transform, rows, checked_threads(self.n_jobs)))
        from nearkin.estimators import lazy

        return lazy.transformed(rows, transform)

    def _splits(self, X: Any, data: Data) -> list[Split] | None:
        cv, codes, groups = self.cv, data.labels.codes, data.groups if len(data.groups) else None
        same_as_default = model_selection.LeaveOneOut
        if groups is not None:
            same_as_default = model_selection.LeaveOneGroupOut
            cv = model_selection.StratifiedGroupKFold(cv) if isinstance(cv, int) else cv
        if cv is None or type(cv) is same_as_default:
            return None
        splitter = model_selection.check_cv(cv, codes, classifier=True)
        return list(splitter.split(on_host(X), codes, groups))

    def _adopt(self, choice: Choice, model: KNeighborsClassifier) -> None:
        self._choice, self._model, self.classes_ = choice, model, model.classes_
        params = [self._params_of(setting) for setting in choice.settings]
        ordered = np.sort(choice.scores)
        self.cv_results_ = {
            "params": params,
            **{
                f"param_{name}": np.fromiter((one[name] for one in params), object, len(params))
                for name in params[0]
            },
            "mean_test_score": choice.scores,
            "rank_test_score": len(params) + 1 - ordered.searchsorted(choice.scores + 1e-12),
        }
        self.best_index_, self.best_params_ = choice.best, params[choice.best]
        self.best_score_ = float(choice.scores[choice.best])
        self.expected_score_, self.expected_interval_ = choice.expected
        self.matrix_ = (
            choice.transform.matrix() if isinstance(choice.transform, LinearMap) else None
        )

    def _params_of(self, setting: Setting) -> dict[str, Any]:
        space, weights, k = setting
        params = {"n_neighbors": k, "weights": weights, "p": space.p, "scale": space.scale}
        if not (isinstance(self.metric, str) and self.metric == "minkowski"):
            params["metric"] = space.metric
        if self.learn_metric:
            params["learn_metric"] = space.is_learned
        return params

    def _queries(self, X: Any) -> Any:
        check_is_fitted(self)
        self._model.device, self._model.n_jobs = device_name(self.device), self.n_jobs
        if X is None:
            return None
        if is_lazy(X):
            from nearkin.estimators import lazy

            return self._transformed(self._choice.transform, lazy.chunked_queries(self, X))
        checks.check_names(self, X)
        rows = as_queries(X)
        checks.check_width(self, rows)
        return self._transformed(self._choice.transform, rows)

    def predict(self, X: Any) -> Any:
        """The winning label for each row of X, under the chosen settings."""
        queries = self._queries(X)
        return self._model.predict(queries)

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, in the order of `classes_`."""
        queries = self._queries(X)
        return self._model.predict_proba(queries)

    def explain(self, X: Any) -> Any:
        """As `KNeighborsClassifier.explain`. Distances are those after the chosen scaling."""
        queries = self._queries(X)
        return self._model.explain(queries)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """As `KNeighborsClassifier.kneighbors`. Distances are those after the chosen scaling."""
        queries = self._queries(X)
        return self._model.kneighbors(queries, n_neighbors, return_distance)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.learn_metric
        return tags
