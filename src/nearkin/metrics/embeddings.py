"""Maps that turn a metric into a plain p-norm, each with a proved bound on its error.

`ColumnScaling` serves weighted Minkowski distances, `Factoring` quadratic forms, `UnitNorm` the
cosine distance and `UnitSphere` the haversine distance.

Bounds are stated as *lengths*: p-norms in the units in which the triangle inequality holds. For p
>= 1 that is the norm itself. For p < 1 it is the sum of p-th powers, with no root, and for p = 0
the number of non-zero entries. The functions at the end of the file do arithmetic on lengths.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from nearkin.kernels import sums
from nearkin.kernels.compiling import inlined, kernel
from nearkin.kernels.linalg import product
from nearkin.metrics.formulas import unit_scale
from nearkin.metrics.piecewise import sorted_columns
from nearkin.support.arrays import Array
from nearkin.support.sparse import CsrArrays, Rows, as_dense

EPSILON = 2.0**-52

# Coordinates are clipped to this, which only shortens lengths, so that none becomes infinite.
LARGEST_COORDINATE = 1e300


class Stage(Protocol):
    """A map T of rows. For a training row x and a query q,

        length(Tx - Tq) <= gain * length(x - q) + error(x) + error(q).

    An error that grows with the size of x can be charged to the query and the gain instead,
    because |x| <= |q| + |x - q|. Then one huge row cannot loosen every query's bound.
    """

    @property
    def gain(self) -> float: ...

    def apply(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        """Returns the mapped rows and the error of each."""


class Embedding(Protocol):
    """A map that becomes a `Stage` once it is fitted to a sample of the training rows."""

    def fit(self, sample: Array) -> Stage:
        """Returns the stage for training rows like these."""


def column_medians(sample: Array) -> Array:
    """A median of each column that is one of its values, so that whole numbers stay whole."""
    return sorted_columns(sample, sample.dtype)[:, len(sample) // 2].astype(np.float64)


def row_norms(values: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", values, values))


def _centre_and_scale(values: Array, centre: Array | float, scales: Array) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        scaled: Array = np.subtract(values, centre, dtype=np.float64) * scales
    return scaled.clip(-LARGEST_COORDINATE, LARGEST_COORDINATE, out=scaled)


@dataclass(frozen=True)
class ColumnScaling:
    """Turns column weights w into a plain p-norm, with scales w^(1/p)."""

    scales: Array
    p: float
    centre: Array | float = 0.0

    @property
    def gain(self) -> float:
        # Covers the rounding of the scales, and the part of a row's rounding charged to the gain.
        return 1 + 1e-12 + stretch(self.p, 2 * EPSILON)

    def fit(self, sample: Array) -> Stage:
        return replace(self, centre=column_medians(sample))

    def apply(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        scaled = _centre_and_scale(values, self.centre, self.scales)
        largest = abs(scaled).max(axis=1) if as_query else np.zeros(len(values))
        return scaled, self.errors(largest, as_query=as_query)

    def errors(self, largest: Array, *, as_query: bool) -> Array:
        """For rows whose scaled values are up to this large."""
        if not as_query:
            return np.zeros(len(largest))
        return 2 * longest(self.p, len(self.scales), 2 * EPSILON * largest + 1e-300)


@dataclass(frozen=True)
class Factoring:
    """Turns a quadratic form into the Euclidean norm of `((x - centre) * scales) @ factor`."""

    scales: Array
    factor: Array
    gain: float
    error_rate: float  # A row's error, for each unit of its norm after scaling.
    centre: Array | float = 0.0

    def fit(self, sample: Array) -> Stage:
        return replace(self, centre=column_medians(sample))

    def apply(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        scaled = _centre_and_scale(values, self.centre, self.scales)
        return product(scaled, self.factor), self.errors(abs(scaled).max(axis=1), as_query=as_query)

    def errors(self, largest: Array, *, as_query: bool) -> Array:
        """For rows whose scaled values are up to this large, whatever the product's order."""
        return self.error_rate * (largest * len(self.scales) ** 0.5) + 1e-300


# A pole that was rounded to float32 lies a little beyond pi / 2.
HIGHEST_LATITUDE = math.pi / 2 + 1e-6


class UnitNorm:
    """Scales rows to length 1, for the cosine distance.

    A zero row stays at the origin. That is nearer than its measure implies, so the bound holds.
    """

    gain = 1.0

    def fit(self, sample: Array) -> Self:
        return self

    def apply(self, values: Array, *, as_query: bool) -> tuple[Array, Array]:
        units = np.empty(values.shape, np.float32)
        _normalise_rows(values, units)
        return units, np.full(len(values), self.error(values.shape[1]))

    def error(self, columns: int) -> float:
        return 2.0**-23 + columns * EPSILON


@kernel
def _normalise_rows(values: Array, units: Array) -> None:
    for row in range(len(values)):
        _normalise(values[row], units[row])


@kernel
def normalise_cells(cells: CsrArrays, units: Array) -> None:
    """Writes to `units` the stored values of sparse rows, with each row scaled to length 1."""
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


class UnitSphere:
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


def stretch(p: float, factor: float) -> float:
    """The factor by which a vector's length grows when the vector is multiplied by `factor`."""
    return float(factor ** min(p, 1))


def longest(p: float, columns: int, largest_entries: Array) -> Array:
    """The greatest length of a rounding error whose entries are no larger than given."""
    if p == 0:
        return 0 * largest_entries  # Equal values round alike, so rounding adds no unequal pair.
    return columns * largest_entries**p if p < 1 else columns ** (1 / p) * largest_entries


def estimate_power(p: float) -> float:
    """The power to which a length is raised in a screen's estimate."""
    return p if 1 < p < math.inf else 1.0
