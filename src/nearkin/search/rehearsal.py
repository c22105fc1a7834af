"""Tries a Euclidean screen on a sample, some of whose rows act as queries among the rest."""

import numpy as np

from nearkin.arrays import Array
from nearkin.distances.embeddings import row_norms
from nearkin.kernels.linalg import product
from nearkin.search.finder import Points

PROBE_ROWS = 64


class Calibration:
    def __init__(self, sample: Array) -> None:
        self.distances = row_norms(nearest_differences(sample))

    def candidate_ratio(self, codes: Array, errors: Array, gain: float, points: Points) -> Array:
        """For each probe, a rough forecast of the rows that it would measure for each neighbour.

        The k nearest of the whole table are nearer than the sample's nearest, so a loose bound lets
        more rows through. The exponent is fitted to real and generated tables.
        """
        growth: float = (len(points.rows) / (len(codes) * points.k)) ** 0.45
        reach = gain * self.distances * (1 + 1e-4) + errors[:PROBE_ROWS] + errors.max()
        survivors = np.count_nonzero(_squared_distances(codes) <= reach[:, None] ** 2, axis=1)
        return 1 + (survivors - 1).clip(0) * growth


def nearest_differences(sample: Array) -> Array:
    return sample[:PROBE_ROWS] - sample[PROBE_ROWS + _squared_distances(sample).argmin(axis=1)]


def _squared_distances(rows: Array) -> Array:
    """From each probe to each other row."""
    rows = rows.astype(np.float32, copy=False)
    squares = np.einsum("ij,ij->i", rows, rows)
    products = product(rows[PROBE_ROWS:], rows[:PROBE_ROWS].T).T
    return squares[:PROBE_ROWS, None] + squares[PROBE_ROWS:] - 2 * products
