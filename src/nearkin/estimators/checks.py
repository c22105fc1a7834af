"""The checks, warnings and attributes that scikit-learn's conventions ask of an estimator."""

import numbers
import warnings
from typing import Any

import numpy as np
import sklearn
from sklearn.exceptions import DataConversionWarning
from sklearn.neighbors import VALID_METRICS
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from nearkin.metrics.definitions import is_matrix
from nearkin.support.lazy import empty_like, is_lazy
from nearkin.support.sparse import Rows, is_sparse


def check_names(model: Any, X: Any, *, reset: bool = False) -> None:
    """Compares the column names of X with those at `fit`, or with `reset` records them."""
    # Scikit-learn's check takes longer than a small search, and arrays have no names.
    if type(X) is not np.ndarray or hasattr(model, "feature_names_in_"):
        validate_data(model, _with_names(X), reset=reset, skip_check_array=True, ensure_2d=False)


def _with_names(X: Any) -> Any:
    """Something in which scikit-learn finds the names of X's columns, if it has any."""
    if is_lazy(X):
        return empty_like(X)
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


def check_labels(model: Any, y: Any) -> None:
    require_targets(model, y)
    first = y[:1] if isinstance(y, list | tuple) else y  # A long list is not worth converting.
    shape = y.shape if hasattr(y, "shape") else np.asarray(first).shape
    if shape[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. It is taken as one.",
            DataConversionWarning,
            stacklevel=4,
        )


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, numbers.Integral) and int(random_state) >= 0:
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


# The engine could run most of what the checks below refuse. They are there so that a program
# behaves alike under both libraries.
TREES = ("kd_tree", "ball_tree")


def effective_metric(search: Any) -> tuple[Any, dict[str, Any]]:
    """The metric and its parameters, with "minkowski" under its usual name where it has one."""
    params = dict(search.metric_params or {})
    if search.metric != "minkowski":
        return search.metric, params
    p, w = params.pop("p", search.p), params.pop("w", None)
    names = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
    if w is None and not is_matrix(p) and p in names:
        return names[p], params
    return "minkowski", params | {"p": p, "w": w}


def check_settings(model: Any, X: Any) -> None:
    if "p" in (model.metric_params or {}) and model.p is not None:
        warnings.warn(
            "Parameter p is found in metric_params. The corresponding parameter from __init__ is "
            "ignored.",
            SyntaxWarning,
            stacklevel=5,
        )
    if model.algorithm in TREES:
        _check_tree(model.algorithm, *effective_metric(model))
        if is_sparse(X):
            warnings.warn("cannot use tree with sparse input: using brute force", stacklevel=5)


def _check_tree(algorithm: str, metric: Any, params: dict[str, Any]) -> None:
    is_valid = metric in VALID_METRICS[algorithm] or (algorithm == "ball_tree" and callable(metric))
    if not is_valid and not hasattr(metric, "pairwise"):
        raise ValueError(f"Metric {metric!r} not valid for {algorithm=}. Use algorithm='auto'.")
    if metric != "minkowski" or is_matrix(params["p"]):
        return
    if params["p"] < 1:
        raise ValueError(
            f'algorithm="{algorithm}" does not support 0 < p < 1 for the Minkowski metric. To '
            'resolve this problem either set p >= 1 or algorithm="brute".'
        )
    if algorithm == "kd_tree" and params["w"] is not None:
        raise ValueError(
            "algorithm='kd_tree' is not valid for metric='minkowski' with a weight parameter 'w'. "
            "Use algorithm='auto'."
        )


def check_sparse_queries(algorithm: Any) -> None:
    """Refuses sparse queries for a tree of dense rows."""
    if algorithm in TREES:
        raise ValueError(
            f"{algorithm} does not work with sparse matrices. Use algorithm='auto' or dense rows."
        )
