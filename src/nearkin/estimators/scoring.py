"""`score` for Dask collections and PyTorch tensors, which scikit-learn's metrics cannot take."""

from typing import Any

from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score

from nearkin.support.lazy import in_memory
from nearkin.support.validation import on_host


class ScoringMixin:
    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier's predictions for X, or a regressor's R^2."""
        predictions, y, sample_weight = map(on_host, in_memory(self.predict(X), y, sample_weight))
        metric = accuracy_score if is_classifier(self) else r2_score
        return float(metric(y, predictions, sample_weight=sample_weight))
