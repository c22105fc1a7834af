"""The settings that say how to search, under scikit-learn's names, and the index they make."""

import numbers
from typing import Any

from nearkin.kernels.devices import CPU, checked_device
from nearkin.metrics import registry
from nearkin.search import planner
from nearkin.search.duplicates import UNWEIGHTED
from nearkin.search.index import Index
from nearkin.search.totals import NO_WEIGHT
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.support.labels import checked_weights, encode_groups
from nearkin.support.sparse import Rows, is_sparse
from nearkin.support.validation import as_queries, as_training_rows, checked_choice

STRATEGIES: dict[str, planner.Strategy] = {
    "auto": planner.automatic,
    "ball_tree": planner.automatic,
    "kd_tree": planner.tree,
    "brute": planner.scan,
}

# The estimators' parameters that `make_index` takes.
SEARCH_PARAMS = ("p", "metric", "metric_params", "algorithm", "n_jobs", "device")


def checked_threads(n_jobs: Any) -> int:
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return threads.thread_count(None if n_jobs is None else int(n_jobs))


def _row_weights(sample_weight: Any, count: int) -> Array:
    if sample_weight is None:
        return UNWEIGHTED
    return checked_weights(sample_weight, count, "sample_weight")


def make_index(
    X: Any,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    p: Any = 2,
    metric: Any = "minkowski",
    metric_params: Any = None,
    algorithm: Any = "auto",
    n_jobs: Any = None,
    device: Any = CPU,
    is_part: bool = False,
) -> Index:
    """A part of the training rows may have no weight at all."""
    strategy = STRATEGIES[checked_choice(algorithm, "algorithm", STRATEGIES)]
    device = checked_device(device)
    if metric == "precomputed":
        _require_explicit_zeros(X)
    values = as_training_rows(X, checked_threads(n_jobs), allow_nan=metric == "nan_euclidean")
    weights = _row_weights(sample_weight, len(values))
    if len(weights) and not (is_part or weights.any()):
        raise ValueError(NO_WEIGHT)
    record = registry.resolve(metric, p, metric_params, values, weights)
    if record.check_rows:
        record.check_rows(values)
    if record.is_precomputed and len(values) != values.shape[1]:
        raise ValueError(
            f"Precomputed matrix must be square, but X is {len(values)} x {values.shape[1]}."
        )
    return Index(values, record, weights, strategy, encode_groups(groups, len(values)), device)


def _require_explicit_zeros(X: Any) -> None:
    """In a graph, a stored 0 is a neighbour at distance 0, and a missing cell is no neighbour."""
    if is_sparse(X) and X.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(
            f"A graph in {X.format!r} format is not supported due to its handling of explicit "
            "zeros. Build it in 'csr' format."
        )


def queries_for(index: Index, X: Any) -> Rows:
    if index.metric.is_precomputed:
        _require_explicit_zeros(X)
    return as_queries(X, allow_nan=index.metric.allows_nan)


def additions_for(index: Index, X: Any, sample_weight: Any, n_jobs: Any) -> tuple[Rows, Array]:
    """Checked rows and weights for `Index.extended`."""
    metric = index.known_metric  # One that waits to be estimated asks nothing of the rows.
    if metric and metric.is_precomputed:
        raise ValueError("Rows cannot be added to a precomputed matrix; call fit with a new one.")
    rows = as_training_rows(
        X, checked_threads(n_jobs), allow_nan=bool(metric and metric.allows_nan)
    )
    if metric and metric.check_rows:
        metric.check_rows(rows)
    return rows, _row_weights(sample_weight, len(rows))
