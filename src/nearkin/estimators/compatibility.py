"""The refusals, warnings and attributes that programs written for scikit-learn rely on.

The engine could run most of these combinations. They are refused so that a program behaves alike
under both libraries.
"""

import warnings
from typing import Any

import numpy as np
from sklearn.neighbors import VALID_METRICS

from nearkin.distances.metrics import is_matrix
from nearkin.sparse import is_sparse

TREES = ("kd_tree", "ball_tree")


def effective_metric(model: Any) -> tuple[Any, dict[str, Any]]:
    params = dict(model.metric_params or {})
    if model.metric != "minkowski":
        return model.metric, params
    p, w = params.pop("p", model.p), params.pop("w", None)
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
    """For a model of dense rows."""
    if algorithm in TREES:
        raise ValueError(
            f"{algorithm} does not work with sparse matrices. Use algorithm='auto' or dense rows."
        )
