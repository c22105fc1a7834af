"""The outlier detector that takes the place of scikit-learn's."""

import numbers
import warnings
from typing import Any, Self

import numpy as np
from sklearn import neighbors
from sklearn.utils.metaestimators import available_if

from nearkin.estimators.base import KNeighborsMixin, atomic
from nearkin.estimators.searching import SearcherMixin, documented
from nearkin.model.model import Model
from nearkin.support.arrays import Array
from nearkin.support.lazy import in_memory
from nearkin.support.types import Device, MatrixLike, MetricLike, PowerOrForm
from nearkin.support.validation import checked_count
from nearkin.voting.rules import checked_vote_settings

# As in scikit-learn: the factor above which a row is an outlier, unless `contamination` is given,
# and the one that only the neighbours of many duplicates reach.
USUAL_LIMIT, SUSPECT_FACTOR = 1.5, 1e7


@documented
class LocalOutlierFactor(SearcherMixin, KNeighborsMixin, neighbors.LocalOutlierFactor):
    """Finds the rows that lie in a thinner place than their neighbours do.

    Parameters
    ----------
    n_neighbors : int, default=20
        If there are too few rows for it, all the others are used.
    {search}
    contamination : "auto" or float up to 0.5, default="auto"
        The share of the training rows to call outliers. "auto" takes those with a factor over 1.5.
    novelty : bool, default=False
        If True, `predict`, `decision_function` and `score_samples` judge new rows. If False,
        `fit_predict` judges the training rows.
    ties : "share", "first" or "all", default="share"
        As in `KNeighborsClassifier`. With "first" the result depends on the order of the rows.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (rows,)
        About -1 for a row like its neighbours, and lower for an outlier.
    offset_ : float
        A row whose negative factor is below this is an outlier.
    n_neighbors_ : int
    {attributes}

    Examples
    --------
    >>> LocalOutlierFactor(2).fit_predict([[0], [1], [2], [3], [30]]).tolist()
    [1, 1, 1, 1, -1]
    """

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: PowerOrForm = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        ties: str = "share",
        device: Device = "cpu",
    ) -> None:
        self._set_search(
            n_neighbors, algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        )
        self.contamination = contamination
        self.novelty = novelty
        self.ties = ties

    @atomic
    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Stores a copy of the rows X, and finds the factor of each. y is ignored."""
        super().fit(*in_memory(X))
        if self.n_neighbors > self.n_samples_fit_:
            warnings.warn(
                f"n_neighbors ({self.n_neighbors}) is greater than the total number of samples "
                f"({self.n_samples_fit_}). n_neighbors will be set to (n_samples - 1).",
                stacklevel=3,
            )
        if self.negative_outlier_factor_.min() < -SUSPECT_FACTOR and not self.novelty:
            warnings.warn(
                "Duplicate values are leading to incorrect results. Increase the number of "
                "neighbors for more accurate results.",
                stacklevel=3,
            )
        return self

    def _adopt(self, model: Model) -> None:
        """Any row can change every factor, so each change of the rows costs a whole search."""
        super()._adopt(model := model.compacted)
        share, k = self._contamination(), checked_count(self.n_neighbors, "n_neighbors")
        self.n_neighbors_ = max(min(k, self.n_samples_fit_ - 1), 1)
        self._vote = checked_vote_settings(self.n_neighbors_, ties=self.ties)
        self._densities = model.densities(self._vote)
        self.negative_outlier_factor_ = scores = -self._densities.factors
        self.offset_ = -USUAL_LIMIT if share is None else float(np.percentile(scores, 100 * share))

    def _contamination(self) -> float | None:
        given = self.contamination
        if isinstance(given, str) and given == "auto":
            return None
        if not isinstance(given, numbers.Real) or not 0 < float(given) <= 0.5:
            raise ValueError(
                f"contamination must be 'auto', or above 0 and at most 0.5, not {given!r}."
            )
        return float(given)

    def _judges_new_rows(self) -> bool:
        if not self.novelty:
            raise AttributeError(
                "score_samples is not available when novelty=False. The training rows' scores are "
                "in negative_outlier_factor_."
            )
        return True

    @available_if(_judges_new_rows)
    def score_samples(self, X: MatrixLike) -> Array:
        """The negative outlier factor of each new row. It needs `novelty=True`."""
        return -self._model_for(X).outlier_factors(X, self._vote, self._densities)
