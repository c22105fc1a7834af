"""Turns a metric's name and parameters, as scikit-learn spells them, into a `Metric`."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from nearkin.metrics import definitions, moments, pairwise, quadratic
from nearkin.metrics.definitions import Metric
from nearkin.support.arrays import Array
from nearkin.support.device_rows import fetched
from nearkin.support.sparse import Rows, SparseRows
from nearkin.support.validation import as_numbers, checked_choice, require_finite

P_BY_NAME = {
    **dict.fromkeys(["euclidean", "l2"], 2.0),
    **dict.fromkeys(["manhattan", "cityblock", "l1"], 1.0),
    **dict.fromkeys(["chebyshev", "infinity"], np.inf),
}
ALIASES = {"p": "minkowski", "sokalmichener": "rogerstanimoto"}

# These take no parameters, and need only the number of columns.
PLAIN: dict[str, Callable[[int], Metric]] = {
    "cosine": definitions.cosine,
    "hamming": definitions.hamming,
    "haversine": definitions.haversine,
    "sqeuclidean": definitions.squared_euclidean,
    "nan_euclidean": definitions.nan_euclidean,
    "precomputed": definitions.precomputed,
}
OTHERS = ["minkowski", "mahalanobis", "seuclidean", "pyfunc"]
NAMES = sorted([*P_BY_NAME, *ALIASES, *PLAIN, *pairwise.SCIPY_NAMES, *OTHERS])

# SciPy's versions of these take column weights `w`.
WEIGHTED_BY_SCIPY = ("cosine", "hamming", "sqeuclidean")


def resolve(metric: Any, p: Any, params: Any, rows: Rows, weights: Array) -> Metric:
    """Builds the metric for these training rows and their sample weights, which may be empty."""
    if params is not None and not isinstance(params, Mapping):
        raise ValueError(f"metric_params must be a dict or None, not {params!r}.")
    if definitions.is_matrix(p) and metric != "minkowski":
        raise ValueError(f"A matrix p is a distance by itself, so it cannot go with {metric=}.")
    if p is not None and not definitions.is_matrix(p):
        definitions.checked_p(p)
    params = dict(params or {})
    if callable(metric):
        return _by_function(metric, params)
    if hasattr(metric, "pairwise"):
        return definitions.blockwise(partial(pairwise.by_object, metric), calls_python=True)

    name = ALIASES.get(checked_choice(metric, "metric", NAMES), metric)
    if isinstance(rows, SparseRows):
        if name not in ("minkowski", "cosine", "hamming", "sqeuclidean", "precomputed", *P_BY_NAME):
            _refuse_sparse(f"Metric {metric!r}")
        if params.get("w") is not None or definitions.is_matrix(params.get("p", p)):
            _refuse_sparse("A metric with column weights or a matrix is")
    found = _by_name(name, p, params, rows, weights)
    if params:
        raise ValueError(f"Metric {metric!r} does not take the metric_params {list(params)}.")
    return found


def may_run_on_gpu(metric: Any, p: Any, params: Any) -> bool:
    """A guess from the settings alone, which are not yet checked. `Metric.runs_on_gpu` decides."""
    if not isinstance(metric, str):
        return False
    if metric == "minkowski":
        p = params.get("p", p) if isinstance(params, Mapping) else p
        return definitions.is_matrix(p) or bool(p == 2)
    return metric in ("euclidean", "l2", "sqeuclidean", "cosine", "seuclidean", "mahalanobis")


def _refuse_sparse(what: str) -> None:
    raise ValueError(
        f"{what} not valid for sparse input. Convert the rows with .toarray(), or use a "
        "Minkowski, cosine or Hamming distance."
    )


def _by_name(name: str, p: Any, params: dict[str, Any], rows: Any, weights: Array) -> Metric:
    """Builds the named metric, and removes from `params` the entries that it uses."""
    columns = rows.shape[1]
    if name == "minkowski" or name in P_BY_NAME:
        p = params.pop("p", p)
        return _minkowski(P_BY_NAME.get(name, p), params.pop("w", None), columns)
    if name == "seuclidean":
        return _standardised(params.pop("V", None), rows, weights)
    if name == "mahalanobis":
        return _mahalanobis(params.pop("VI", None), params.pop("V", None), rows, weights)
    if name == "pyfunc" and callable(params.get("func")):
        function, passed = params.pop("func"), params.copy()
        params.clear()
        return _by_function(function, passed)
    if name in pairwise.SCIPY_NAMES or (name in WEIGHTED_BY_SCIPY and params.get("w") is not None):
        w = params.pop("w", None)
        passed = {} if w is None else {"w": _column_numbers(w, columns, "w")}
        return definitions.from_scipy(name, passed)
    if name in WEIGHTED_BY_SCIPY:
        params.pop("w", None)
    if name not in PLAIN:
        raise ValueError("Metric 'pyfunc' needs a function as metric_params['func'].")
    return PLAIN[name](columns)


def _by_function(function: Callable[..., Any], params: dict[str, Any]) -> Metric:
    return definitions.blockwise(partial(pairwise.by_function, function, params), calls_python=True)


def _column_numbers(given: Any, columns: int, name: str) -> Array:
    numbers = as_numbers(given, name).astype(np.float64)
    if numbers.shape != (columns,):
        raise ValueError(
            f"{name} must have one number for each of the {columns} columns, but has shape "
            f"{numbers.shape}."
        )
    require_finite(numbers, name, quadratic.LARGEST_ENTRY)
    if numbers.min() < 0:
        raise ValueError(f"{name} cannot contain negative weights, but has {numbers.min():g}.")
    return numbers


def _minkowski(p: Any, w: Any, columns: int) -> Metric:
    if w is None:
        return definitions.from_p(p, columns)
    if definitions.is_matrix(p):
        raise ValueError("Give either a matrix p or column weights w, not both.")
    return definitions.minkowski(definitions.checked_p(p), _column_numbers(w, columns, "w"))


def _standardised(given: Any, rows: Array, weights: Array) -> Metric:
    if given is None:
        return estimated_standardised(fetched(rows), weights)
    return _dividing_by(_column_numbers(given, rows.shape[1], "V"))


def _dividing_by(variances: Array) -> Metric:
    """The standardised Euclidean metric for these variances. A constant column is ignored."""
    with np.errstate(over="ignore"):
        inverses = np.divide(1, variances, out=np.zeros(len(variances)), where=variances > 0)
    require_finite(inverses, "1 / V", quadratic.LARGEST_ENTRY)
    return definitions.minkowski(2.0, inverses)


def _mahalanobis(inverse: Any, covariance: Any, rows: Array, weights: Array) -> Metric:
    if inverse is None and covariance is None:
        return estimated_mahalanobis(fetched(rows), weights)
    if inverse is None:
        inverse = moments.precision(quadratic.checked_form(covariance, rows.shape[1], "V"))
    try:
        return definitions.quadratic_form(quadratic.checked_form(inverse, rows.shape[1], "VI"))
    except quadratic.IndefiniteError as error:
        # Scikit-learn accepts such a VI, and its results are valid while no square is negative.
        return definitions.blockwise(partial(pairwise.by_indefinite, np.array(inverse), str(error)))


def estimated_standardised(rows: Any, weights: Array) -> Metric:
    _, deviations, unbiasing = moments.moments(rows, weights)
    metric = _dividing_by(deviations**2 * unbiasing)
    return dataclasses.replace(metric, refit=estimated_standardised)


def estimated_mahalanobis(rows: Any, weights: Array) -> Metric:
    inverse = moments.precision(moments.covariance(rows, weights))
    metric = _mahalanobis(inverse, None, rows, weights)
    return dataclasses.replace(metric, refit=estimated_mahalanobis)
