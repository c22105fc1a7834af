"""How the columns vary, computed so that the order of the rows does not change a bit of it."""

from collections.abc import Iterator

import numpy as np

from nearkin import threads
from nearkin.arrays import Array
from nearkin.distances.quadratic import with_unit_diagonal

BLOCK_ROWS = 4096


class Moments:
    """Adds up the rows in an order that their values alone decide."""

    def __init__(self, values: Array, weights: Array) -> None:
        """`weights` may be empty. A weight counts as that many repeats of its row."""
        keys = np.column_stack([values, weights]) if len(weights) else values
        keys = np.ascontiguousarray(keys, np.float64)
        order = np.argsort(keys.view(f"V{keys[0].nbytes}")[:, 0])
        self.values = values
        self.order = order[weights[order] > 0] if len(weights) else order
        self.weights = weights[self.order] if len(weights) else np.ones(len(order))
        self.total = float(self.weights.sum())
        # Gaps from one of the rows are exactly 0 in a constant column.
        self.origin = values[self.order[0]].astype(np.float64)
        self.shift = np.zeros(values.shape[1])
        self.shift = np.sum(
            [(shares * gaps).sum(axis=0) for shares, gaps in self._blocks()], axis=0
        )

    def _blocks(self) -> Iterator[tuple[Array, Array]]:
        """Each row's share of the weight, and its gaps from the mean."""
        for block in threads.split(len(self.order), BLOCK_ROWS):
            gaps = self.values[self.order[block]] - self.origin - self.shift
            yield self.weights[block, None] / self.total, gaps

    @property
    def _unbiasing(self) -> float:
        return self.total / (self.total - 1) if self.total > 1 else 1.0

    def variances(self) -> Array:
        parts = [(shares * gaps**2).sum(axis=0) for shares, gaps in self._blocks()]
        return np.sum(parts, axis=0) * self._unbiasing

    def covariance(self) -> Array:
        total = np.zeros((self.values.shape[1],) * 2)
        with threads.serial_blas():
            for shares, gaps in self._blocks():
                total += (shares * gaps).T @ gaps
        return total * self._unbiasing


def precision(covariance: Array) -> Array:
    """The inverse, which ignores directions in which nothing varies."""
    correlation, scales = with_unit_diagonal(covariance)
    with threads.serial_blas(), np.errstate(over="ignore"):
        inverse = np.linalg.pinv(correlation, rcond=1e-11, hermitian=True)
        return inverse / scales / scales[:, None]
