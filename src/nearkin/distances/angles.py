"""Cosine and haversine distances, which grow with a chord of the unit sphere."""

import math
from typing import Self

import numpy as np

from nearkin.arrays import Array
from nearkin.distances.embeddings import EPSILON
from nearkin.distances.formulas import unit_scale
from nearkin.kernels import sums
from nearkin.kernels.compiling import inlined, kernel
from nearkin.sparse import CsrArrays, Rows, as_dense

# A pole that was rounded to float32 lies a little beyond pi / 2.
HIGHEST_LATITUDE = math.pi / 2 + 1e-6


class Directions:
    """Scales rows to length 1. A zero row stays at the centre, which is nearer than it measures."""

    gain = 1.0

    def fit(self, sample: Array) -> Self:
        return self

    def apply(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        units = np.empty(values.shape, np.float32)
        _normalise_rows(values, units)
        return units, np.full(len(values), 2.0**-23 + values.shape[1] * EPSILON)


@kernel
def _normalise_rows(values: Array, units: Array) -> None:
    for row in range(len(values)):
        _normalise(values[row], units[row])


@kernel
def normalise_cells(cells: CsrArrays, units: Array) -> None:
    for row in range(len(cells.starts) - 1):
        start, stop = cells.starts[row], cells.starts[row + 1]
        _normalise(cells.values[start:stop], units[start:stop])


@inlined
def _normalise(x: Array, unit: Array) -> None:
    scale = unit_scale(x)
    norm = math.sqrt(sums.sum_of_scaled_products(x, scale, x, scale))
    factor = 1 / norm if norm else 0.0
    for j in range(len(x)):
        unit[j] = x[j] * scale * factor


class Globe:
    """Places (latitude, longitude) on the sphere. A chord is no longer than its arc."""

    gain = 1.0

    def fit(self, sample: Array) -> Self:
        return self

    def apply(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        latitude, longitude = values.T.astype(np.float64)
        ring = np.cos(latitude)
        places = [ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)]
        # The formula rounds the difference between two longitudes, and cancels just beyond a pole.
        errors = 8 * EPSILON * (abs(longitude) + 4) + 1e-9 * (ring < 0)
        return np.column_stack(places), errors


def require_radians(rows: Rows) -> None:
    latitudes = as_dense(rows)[:, 0]
    row = abs(latitudes.astype(np.float64)).argmax()
    if abs(float(latitudes[row])) > HIGHEST_LATITUDE:
        raise ValueError(
            f"Row {row} has a latitude of {latitudes[row]:g}, which is beyond a pole. The "
            "haversine distance takes [latitude, longitude] in radians; np.radians converts "
            "degrees."
        )
