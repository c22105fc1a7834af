"""The distance without its root, for people who want to compute or teach it."""

import math

import numpy as np
from numpy.typing import ArrayLike

from nearkin.metrics import definitions, quadratic
from nearkin.support.arrays import Array
from nearkin.support.validation import as_numbers, require_finite


def divergence(x: ArrayLike, y: ArrayLike, p: ArrayLike = 2) -> float | Array:
    """The sum of abs(x - y)^p over the columns, with no root.

    Parameters
    ----------
    x, y : array-like of shape (columns,) or (..., columns)
        Points, or arrays of points that broadcast against each other.
    p : number above 0, inf, or a matrix W of shape (columns, columns)
        With inf, the largest abs(x - y). With a matrix, (x - y)' W (x - y).

    Returns
    -------
    A float for two points, otherwise an array with one value for each pair.

    Examples
    --------
    >>> divergence([0, 0], [1, 1], p=[[2, 1], [1, 2]])
    6.0
    """
    first, second = _points(x, "x"), _points(y, "y")
    if first.shape[-1] != second.shape[-1]:
        raise ValueError(f"x has {first.shape[-1]} columns, but y has {second.shape[-1]}.")
    differences = first - second
    if definitions.is_matrix(p):
        form = quadratic.checked_form(p, differences.shape[-1])
        result = np.einsum("...i,ij,...j->...", differences, form, differences).clip(0)
    elif (power := definitions.checked_p(p)) == math.inf:
        result = abs(differences).max(axis=-1)
    else:
        result = (abs(differences) ** power).sum(axis=-1)
    return result if np.ndim(result) else float(result)


def _points(given: ArrayLike, name: str) -> Array:
    points = np.atleast_1d(as_numbers(given, name))
    if points.size == 0:
        raise ValueError(f"{name} is empty.")
    require_finite(points.reshape(-1, points.shape[-1]), name)
    return points.astype(np.float64)
