"""The stage that keeps only the directions in which the rows vary most.

Dropping directions only shortens Euclidean gaps, and the scan gets cheaper in proportion.
"""

import functools

import numpy as np

from nearkin.arrays import Array
from nearkin.distances.embeddings import row_norms
from nearkin.search.rehearsal import PROBE_ROWS, Rehearsal, nearest_gaps

SAMPLE_ROWS = 1280
FEWEST_COLUMNS = 256
DIRECTIONS = 128


class Projection:
    def __init__(self, basis: Array) -> None:
        self.basis = basis
        exact = basis.astype(np.float64)
        # A float32 product is off by at most this share of the row's norm.
        self.rounding = (len(basis) + 2) * 2.0**-23 * float(np.linalg.norm(exact))
        # Gershgorin's bound on the largest singular value: the basis need not be orthonormal.
        self.gain = float(abs(exact.T @ exact).sum(axis=1).max()) ** 0.5 + self.rounding

    def apply(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        errors = np.zeros(len(values))
        if as_query:
            errors = 2 * self.rounding * row_norms(values.astype(np.float64)) + 2.0**-100
        return values @ self.basis, errors


def is_promising(sample: Array) -> bool:
    """A quick look: whether directions found in a few rows keep most of the gaps between others."""
    gaps = nearest_gaps(sample[: PROBE_ROWS + 3 * DIRECTIONS])
    kept = gaps @ _leading_directions(sample[PROBE_ROWS : PROBE_ROWS + 3 * DIRECTIONS], 1)
    return bool(np.mean(row_norms(kept) ** 2 >= 0.6 * row_norms(gaps) ** 2) > 0.5)


def rehearsed_projection(sample: Array) -> tuple[Projection, float]:
    """A projection for centred float32 rows like these, and its mean looseness."""
    projection = Projection(_leading_directions(sample[PROBE_ROWS:], 2) @ _turn())
    looseness = Rehearsal(sample).looseness(*projection.apply(sample, as_query=False), 1.0)
    return projection, float(looseness.mean())


def _leading_directions(sample: Array, rounds: int) -> Array:
    """An orthonormal basis near the leading principal components, by subspace iteration."""
    rows = sample - sample.mean(axis=0)
    rows /= np.maximum(row_norms(rows), 1e-20)[:, None]  # So that no outlier takes a direction.
    basis = rows[np.arange(DIRECTIONS) % len(rows)].T
    for _ in range(rounds):
        basis = rows.T @ (rows @ basis)
    return np.linalg.qr(basis).Q


@functools.cache
def _turn() -> Array:
    """Spreads the variance evenly over the columns, which makes the most of an 8-bit grid."""
    return np.linalg.qr(
        np.random.default_rng(0).standard_normal((DIRECTIONS, DIRECTIONS), np.float32)
    ).Q
