"""Checks the matrix of a quadratic form, and factors it for the screens."""

import numpy as np
from numpy.typing import ArrayLike

from nearkin.metrics.embeddings import EPSILON, Factoring
from nearkin.support.arrays import Array
from nearkin.support.threads import fork_lock, interruptible
from nearkin.support.validation import as_numbers, require_finite

# With every entry in this range, and the limit on the rows' values, no term overflows.
LARGEST_ENTRY = 1e100
# The limit for a form that is estimated or learned. At this size its matrix takes 0.5 GB.
MOST_COLUMNS = 8192


class IndefiniteError(ValueError):
    """A matrix is not positive semidefinite."""


def require_few_columns(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(
            f"A distance is estimated or learned for up to {MOST_COLUMNS:,} columns, and the rows "
            f"have {columns:,}. Reduce them first, as with PCA."
        )


def checked_form(matrix: ArrayLike, columns: int, name: str = "W") -> Array:
    """Checks that a matrix is positive semidefinite, and returns its symmetric part.

    The symmetric part has the same quadratic form.
    """
    given = as_numbers(matrix, name)
    if given.shape != (columns, columns):
        shape = " x ".join(map(str, given.shape)) or "a single number"
        raise ValueError(
            f"{name} must be {columns} x {columns} for rows of {columns} columns, but is {shape}."
        )
    require_finite(given, name, limit=LARGEST_ENTRY)
    form = given.astype(np.float64, order="C")
    form = (form + form.T) / 2

    # A singular matrix that was computed has eigenvalues just either side of zero.
    rounding = columns * float(np.finfo(given.dtype).eps if given.dtype.kind == "f" else EPSILON)
    diagonal = form.diagonal()
    eigenvalues = _eigenvalues(with_unit_diagonal(form)[0])
    if (
        diagonal.min() < -rounding * diagonal.max()
        or eigenvalues[0] < -max(rounding, 1e-11) * eigenvalues[-1]
    ):
        raise IndefiniteError(
            f"{name} is not positive semidefinite (its smallest eigenvalue is "
            f"{_eigenvalues(form)[0]:.3g}), so some squared distances would be negative."
        )
    return form


@interruptible
def _eigenvalues(form: Array) -> Array:
    with fork_lock:
        return np.linalg.eigvalsh(form)


def with_unit_diagonal(form: Array) -> tuple[Array, Array]:
    """Returns the form scaled to a unit diagonal, and the scales.

    One tolerance then fits every column, whatever its units.
    """
    diagonal = form.diagonal()
    scales = np.sqrt(np.where(diagonal > 0, diagonal, abs(form).max() or 1.0))
    return form / scales / scales[:, None], scales


@interruptible
def factor(form: Array) -> Factoring:
    """Factors a form into an embedding under which it is a Euclidean norm.

    With h the scaled difference and L the factor, |L'h|^2 <= the form as measured + slack * |h|^2.
    """
    columns = len(form)
    unit_form, scales = with_unit_diagonal(form)
    # Bounds the rounding of both the exact formula and this factorisation.
    rounding = 8 * (columns + 2) ** 2 * EPSILON
    with fork_lock:
        eigenvalues, vectors = np.linalg.eigh(unit_form)
        kept = eigenvalues > rounding
        root = vectors[:, kept] * np.sqrt(eigenvalues[kept])
        if kept.all():  # The symmetric root shares the spread evenly among the columns.
            root = root @ vectors.T
        elif not kept.any():
            root = np.zeros((columns, 1))
        slack = float(np.linalg.norm(unit_form - root @ root.T)) + rounding
        product_error = (columns + 4) * EPSILON * float(np.linalg.norm(root))

    if eigenvalues[0] > 1e3 * slack:
        # |h|^2 <= |L'h|^2 / (lowest eigenvalue - slack), so the slack is a relative error.
        return Factoring(scales, root, 1 + slack / eigenvalues[0], product_error)
    return Factoring(scales, root, 1.0, product_error + slack**0.5)
