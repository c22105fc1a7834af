"""Distances that SciPy or the user computes, for a block of pairs at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.kernels.bits import Fraction
from nearkin.metrics.formulas import COSINE_RESOLUTION
from nearkin.support.arrays import Array
from nearkin.support.sparse import Rows, SparseRows, as_dense, as_sparse

# (queries, training rows) -> a matrix of distances
Pairwise = Callable[[Rows, Rows], Array]

# The distances between rows of bits, each as a numerator and a denominator. The arguments count the
# bits that are set in both rows (a), in only one or only the other (b, c), and in neither (d).
BIT_FRACTIONS: dict[str, Fraction] = {
    "dice": lambda a, b, c, d: (b + c, a * 2 + b + c),
    "hamming": lambda a, b, c, d: (b + c, a + b + c + d),
    "jaccard": lambda a, b, c, d: (b + c, a + b + c),
    "rogerstanimoto": lambda a, b, c, d: ((b + c) * 2, a + d + (b + c) * 2),
    "russellrao": lambda a, b, c, d: (b + c + d, a + b + c + d),
    "sokalsneath": lambda a, b, c, d: ((b + c) * 2, a + (b + c) * 2),
    "yule": lambda a, b, c, d: (b * c * 2, a * d + b * c),
}
# These see only whether a value is zero.
BOOLEAN = BIT_FRACTIONS.keys() - {"hamming"}
SCIPY_NAMES = BOOLEAN | {"braycurtis", "canberra", "correlation"}
ANGULAR = ("cosine", "correlation")


def by_scipy(name: str, params: dict[str, Any], queries: Rows, rows: Rows) -> Array:
    """Distances from SciPy's `cdist`, adjusted to match scikit-learn and to be 0 for equal rows."""
    from scipy.spatial.distance import cdist  # Slow to import, and seldom needed.

    first, second = as_dense(queries), as_dense(rows)
    if name in BOOLEAN:
        first, second = first != 0, second != 0
    distances: Array = cdist(first, second, "cityblock" if name == "braycurtis" else name, **params)
    if name == "braycurtis":
        # As in scikit-learn, the divisor adds up |x| + |y|. SciPy's |x + y| cancels on signed data.
        sizes = [(abs(one) * params.get("w", 1.0)).sum(axis=1) for one in (first, second)]
        np.divide(distances, sizes[0][:, None] + sizes[1], out=distances, where=distances > 0)
    elif name in ANGULAR:
        distances[distances <= COSINE_RESOLUTION] = 0
    # Between equal rows SciPy may leave rounding noise, or 0 / 0.
    is_doubtful = ~(distances > 1e-12) & (distances != 0)
    for query in is_doubtful.any(axis=1).nonzero()[0]:
        (near,) = is_doubtful[query].nonzero()
        distances[query, near[(second[near] == first[query]).all(axis=1)]] = 0
    return distances


def by_indefinite(matrix: Array, complaint: str, queries: Rows, rows: Rows) -> Array:
    """Mahalanobis distances for an indefinite matrix. Raises if any square is negative."""
    distances = by_scipy("mahalanobis", {"VI": matrix}, queries, rows)
    if np.isnan(distances).any():
        raise ValueError(complaint)
    return distances


def by_function(
    function: Callable[..., Any], params: dict[str, Any], queries: Rows, rows: Rows
) -> Array:
    """Calls `function(query, row)` with 1-D arrays, or with 1 x n matrices for sparse rows."""
    if isinstance(rows, SparseRows):
        first, second = list(as_sparse(queries).to_scipy()), list(rows.to_scipy())
    else:
        first, second = list(as_dense(queries)), list(rows)
    found = [[function(query, row, **params) for row in second] for query in first]
    return np.array(found, np.float64).reshape(len(first), len(second))


def by_object(metric: Any, queries: Rows, rows: Rows) -> Array:
    """Distances from an object with a `pairwise` method, such as scikit-learn's DistanceMetric."""
    distances: Array = metric.pairwise(as_dense(queries), as_dense(rows))
    return distances


def refuse(message: str, queries: Rows, rows: Rows) -> Array:
    raise ValueError(message)


def require_distances(given: Rows) -> None:
    values = given.cells.values if isinstance(given, SparseRows) else given
    if values.size and values.min() < 0:
        raise ValueError(
            "Negative values in data passed to precomputed distance matrix. It must hold "
            f"distances, but has {values.min():g}."
        )
