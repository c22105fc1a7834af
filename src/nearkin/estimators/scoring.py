"""`score` for Dask collections and PyTorch tensors, which scikit-learn's metrics cannot take."""

from typing import Any

from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score

from nearkin.inputs import is_lazy, on_host


class ScoringMixin:
    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier's predictions for X, or a regressor's R^2."""
        given = self.predict(X), on_host(y), on_host(sample_weight)
        predictions, y, sample_weight = (one.compute() if is_lazy(one) else one for one in given)
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(y, predictions, sample_weight=sample_weight))
