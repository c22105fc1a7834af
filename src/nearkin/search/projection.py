"""The stage that projects rows onto the directions in which they vary most.

Dropping directions only shortens Euclidean differences, so the bound still holds, and the scan gets
cheaper in proportion. `is_promising` is a quick test of whether to try, and `fastest_projection`
finds the directions and chooses how many to keep.
"""

import functools
from collections.abc import Callable

import numpy as np

from nearkin.kernels.linalg import RightFactor, leading_eigenvectors, orthonormal_rows, product
from nearkin.metrics.embeddings import row_norms
from nearkin.search.quantize import PROBE_ROWS, Calibration, nearest_differences
from nearkin.search.searcher import Points
from nearkin.support.arrays import Array

SAMPLE_ROWS = 1280
DIRECTIONS = (16, 32, 48, 64, 96, 128)  # The numbers of directions to choose from.
FEWEST_COLUMNS = 2 * DIRECTIONS[0]


class Projection:
    """The stage that multiplies float32 rows by a basis of shape (columns, directions)."""

    def __init__(self, basis: Array) -> None:
        self.basis = RightFactor(basis)
        exact = basis.astype(np.float64)
        # A float32 product is off by at most this share of the row's norm.
        self.rounding = (len(basis) + 2) * 2.0**-23 * float((exact**2).sum()) ** 0.5
        # Gershgorin's bound on the largest singular value: the basis need not be orthonormal.
        self.gain = float(abs(product(exact.T, exact)).sum(axis=1).max()) ** 0.5 + self.rounding

    def apply(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        errors = np.zeros(len(values))
        if as_query:
            errors = 2 * self.rounding * row_norms(values.astype(np.float64)) + 2.0**-100
        return self.basis.left_multiply(values), errors


def _most_directions(columns: int) -> int:
    return max(count for count in DIRECTIONS if 2 * count <= columns)


def calibration_time(columns: int) -> float:
    """Returns the nanoseconds that choosing a projection takes."""
    return 1_000_000 + 300 * columns * _most_directions(columns)


def is_promising(sample: Array) -> bool:
    """Whether directions found in a few rows keep most of the differences between other rows.

    It tests near pairs, since directions that only tell clusters apart let a whole cluster through.
    """
    some = sample[: PROBE_ROWS + 3 * DIRECTIONS[-1]]
    differences = nearest_differences(some)
    kept = product(differences, _leading_space(_unit_rows(some[PROBE_ROWS:]), 1))
    return bool(np.mean(row_norms(kept) ** 2 >= 0.7 * row_norms(differences) ** 2) > 0.5)


def fastest_projection(
    sample: Array, points: Points, pricing: Callable[[int, float], float]
) -> tuple[Projection, float]:
    """Returns the projection that makes queries cheapest, and its candidate ratio.

    `sample` holds centred float32 rows. `pricing(directions, candidate_ratio)` is a query's time.
    """
    rows, calibration = _unit_rows(sample[PROBE_ROWS:]), Calibration(sample)
    space = _leading_space(rows, 2)
    within = product(rows, space)
    basis = product(space, leading_eigenvectors(product(within.T, within), space.shape[1], 3).T)
    projected, exact = product(sample, basis), np.zeros(len(sample))
    candidate_ratio = {
        count: float(calibration.candidate_ratio(projected[:, :count], exact, 1.0, points).mean())
        for count in DIRECTIONS
        if count <= basis.shape[1]
    }
    count = min(candidate_ratio, key=lambda count: pricing(count, candidate_ratio[count]))
    return Projection(product(basis[:, :count], _random_rotation(count))), candidate_ratio[count]


def _unit_rows(sample: Array) -> Array:
    """Centres the rows and scales each to length 1, so that no outlier claims a direction."""
    rows: Array = sample - sample.mean(axis=0)
    return rows / np.maximum(row_norms(rows), 1e-20)[:, None]


def _leading_space(rows: Array, rounds: int) -> Array:
    """Returns an orthonormal basis near the leading principal components, by subspace iteration."""
    basis = rows[np.arange(_most_directions(rows.shape[1])) % len(rows)].T
    for _ in range(rounds):
        basis = product(rows.T, product(rows, basis))
    return orthonormal_rows(basis.T).T


@functools.cache
def _random_rotation(count: int) -> Array:
    """Returns a random rotation, which evens out the columns' variance to suit an 8-bit grid."""
    return orthonormal_rows(np.random.default_rng(0).standard_normal((count, count), np.float32))
