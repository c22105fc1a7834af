"""A transformer that learns the distance from the labels."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators import checks
from nearkin.estimators.base import atomic
from nearkin.metrics.transforms import LinearMap
from nearkin.search.index import RunOptions
from nearkin.selection import metric_learning
from nearkin.selection.dataset import dataset_of
from nearkin.selection.tuning import learn_quadratic_form
from nearkin.support.arrays import Array
from nearkin.support.lazy import in_memory
from nearkin.support.types import Seed
from nearkin.support.validation import (
    as_numbers,
    as_queries,
    checked_choice,
    checked_count,
    checked_threads,
)


class MetricLearner(TransformerMixin, BaseEstimator):
    """Learns the W of a quadratic form under which rows are near others of their class.

    Euclidean distance after `transform` is the distance `p=matrix_` before it. The learner
    standardises the columns, and sets its own penalty on held-out rows. Where learning is not
    clearly better there, W is plain standardising. Leave-one-out on the rows that it learned from
    is still too kind to it: `KNeighborsClassifierCV(learn_metric="full")` judges it honestly.

    Parameters
    ----------
    kind : "full" or "diagonal", default="full"
        A diagonal W is one weight for each column.
    n_components : int, optional
        The rank of W, and the number of columns that `transform` returns. A diagonal W keeps that
        many of the heaviest columns.
    random_state : int, RandomState or None, default=0
        For the folds, the samples and the learner's batches.
    n_jobs : int, optional

    Attributes
    ----------
    matrix_ : ndarray of shape (columns, columns)
        W, for the columns in their own units.
    components_ : ndarray of shape (n_components, columns)
        L, where W = L'L.
    feature_weights_ : ndarray of shape (columns,)
        What each column counts for, per standard deviation. The mean is 1, as in plain scaling.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).random((300, 3))
    >>> int(MetricLearner("diagonal").fit(X, X[:, 1] > 0.5).feature_weights_.argmax())
    1
    """

    def __init__(
        self,
        kind: str = "full",
        n_components: int | None = None,
        *,
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.kind = kind
        self.n_components = n_components
        self.random_state = random_state
        self.n_jobs = n_jobs

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learns the distance. Rows that share a value of `groups` are never neighbours."""
        kind = checked_choice(self.kind, "kind", metric_learning.QUADRATIC_KINDS)
        X, y, groups = in_memory(X, y, groups)
        numbers = as_numbers(X, "X")
        checks.check_labels(self, y)
        data = dataset_of(numbers, y, groups, self.n_jobs)
        rank, seed = self._rank(data.rows.shape[1]), checks.seed_from(self.random_state)
        mapping = learn_quadratic_form(data, kind, rank, seed, RunOptions(self.n_jobs))
        checks.check_names(self, X, reset=True)
        return self._adopt(mapping)

    def _adopt(self, mapping: LinearMap) -> Self:
        self._mapping, self.n_features_in_ = mapping, mapping.components.shape[1]
        self._n_features_out = len(mapping.components)
        self.components_ = mapping.in_original_units()
        self.matrix_ = mapping.matrix()
        self.feature_weights_ = mapping.feature_weights()
        return self

    def _rank(self, columns: int) -> int:
        if self.n_components is None:
            return columns
        rank = checked_count(self.n_components, "n_components")
        if rank > columns:
            raise ValueError(
                f"n_components = {rank}, but it must be at most n_features = {columns}."
            )
        return rank

    def transform(self, X: ArrayLike) -> Array:
        """Maps rows to where Euclidean distance is the learned one."""
        check_is_fitted(self)
        checks.check_names(self, X)
        rows = as_queries(as_numbers(X, "X"))
        checks.check_width(self, rows)
        return self._mapping.apply(rows, checked_threads(self.n_jobs))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """The columns' own names for a diagonal W, and otherwise metriclearner0 and so on."""
        if self.kind != "diagonal":
            return ClassNamePrefixFeaturesOutMixin.get_feature_names_out(self, input_features)
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return names[self.components_.argmax(axis=1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
