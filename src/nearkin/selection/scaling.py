"""Puts columns on one scale."""

import numpy as np

from nearkin.arrays import Array


def standard_deviations(X: Array) -> Array:
    """Of each column, or 1 for a constant one. Sorting makes them independent of row order."""
    deviations = np.empty(X.shape[1])
    for j in range(X.shape[1]):
        column = np.sort(X[:, j]).astype(np.float64)
        deviations[j] = (column - column[len(column) // 2]).std() or 1.0
    return deviations
