"""Checks of input that follow scikit-learn's conventions for estimators."""

import numbers
import warnings
from typing import Any

import numpy as np
import sklearn
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from nearkin import labels
from nearkin.arrays import Array
from nearkin.inputs import is_lazy
from nearkin.labels import Labels
from nearkin.sparse import Rows


def check_names(model: Any, X: Any, *, reset: bool = False) -> None:
    # Scikit-learn's check takes longer than a small search, and arrays have no names.
    if type(X) is not np.ndarray or hasattr(model, "feature_names_in_"):
        validate_data(model, _with_names(X), reset=reset, skip_check_array=True, ensure_2d=False)


def _with_names(X: Any) -> Any:
    """Something in which scikit-learn finds the names of X's columns, if it has any."""
    if is_lazy(X):
        return X._meta
    is_polars = type(X).__module__.startswith("polars.") and hasattr(X, "columns")
    return _ColumnNames(X.columns) if is_polars and _NEEDS_INTERCHANGE else X


# Before 1.9, scikit-learn reads a Polars frame by the interchange protocol, which Polars 2 lacks.
_NEEDS_INTERCHANGE = tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 9)


class _ColumnNames:
    """As much of that protocol as it takes to tell the names."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def __dataframe__(self) -> "_ColumnNames":
        return self

    def column_names(self) -> list[str]:
        return self.names


def check_width(model: Any, rows: Rows) -> None:
    if rows.shape[1] != model.n_features_in_:
        raise ValueError(
            f"X has {rows.shape[1]} features, but {type(model).__name__} is expecting "
            f"{model.n_features_in_} features as input."
        )


def require_targets(model: Any, y: Any) -> None:
    if y is None:
        name = type(model).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")


def target_columns(model: Any, y: Any, count: int) -> tuple[Array, int]:
    require_targets(model, y)
    return labels.as_target_columns(y, count)


def label_columns(model: Any, y: Any, count: int) -> Array:
    columns, dimensions = target_columns(model, y, count)
    if columns.shape[1] == 1 and dimensions == 2:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. It is taken as one.",
            DataConversionWarning,
            stacklevel=5,
        )
    return columns


def one_column_of_labels(model: Any, y: Any, count: int) -> Labels:
    return labels.single_labels(label_columns(model, y, count), count)


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, numbers.Integral) and int(random_state) >= 0:
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))
