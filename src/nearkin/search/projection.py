"""The stage that keeps only the directions in which the rows vary most.

Dropping directions only shortens Euclidean gaps, and the scan gets cheaper in proportion.
"""

import numpy as np

from nearkin.arrays import Array
from nearkin.distances.embeddings import row_norms

SAMPLE_ROWS = 1280
PROBE_ROWS = 64
FEWEST_COLUMNS = 256
DIRECTIONS = 128

# The share of the squared gap between near neighbours that the directions must keep.
ENOUGH = 0.75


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


def worthwhile_projection(sample: Array) -> Projection | None:
    """A projection for centred float32 rows like these, if it would keep neighbours apart."""
    probes, rest = sample[:PROBE_ROWS], sample[PROBE_ROWS:]
    basis = leading_directions(rest, DIRECTIONS)
    # Judged on rows that it has not seen, and on near pairs: clusters far apart would flatter it.
    nearest = np.argmin(row_norms(rest) ** 2 - 2 * probes @ rest.T, axis=1)
    gaps = probes - rest[nearest]
    kept = row_norms(gaps @ basis) ** 2 >= ENOUGH * row_norms(gaps) ** 2
    return Projection(basis) if kept.mean() > 0.5 else None


def leading_directions(sample: Array, count: int) -> Array:
    """An orthonormal basis near the leading principal components, by subspace iteration.

    It is turned at random within its span, which spreads the variance evenly over the columns
    and so makes the most of an 8-bit grid.
    """
    random = np.random.default_rng(0)
    rows = sample - sample.mean(axis=0)
    rows /= np.maximum(row_norms(rows), 1e-20)[:, None]  # So that no outlier takes a direction.
    basis = rows[np.arange(count) % len(rows)].T
    for _ in range(2):
        basis = rows.T @ (rows @ basis)
    turn = np.linalg.qr(random.standard_normal((count, count), dtype=np.float32)).Q
    return np.linalg.qr(basis).Q @ turn
