"""The `Metric` record, and a function that builds one for each metric."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from nearkin.metrics import embeddings, formulas, pairwise, quadratic
from nearkin.metrics.embeddings import EPSILON, ColumnScaling, Embedding
from nearkin.metrics.formulas import Formula
from nearkin.support.arrays import Array
from nearkin.support.sparse import Rows

# Below p = 1/16, sum^(1/p) can overflow, so rows are ranked by sum^16 instead.
LARGEST_ROOT = 16.0

_UNUSED = Formula(formulas.EUCLIDEAN)


@dataclass(frozen=True)
class Metric:
    """How to compute a distance exactly, and the bound by which it can be screened.

    The formula gives a *measure*: the exact float64 value by which rows are ranked, and which
    `distances` turns into the user's distance. A *screen* is a cheap, low-precision pass that
    rejects rows before they are measured. It relies on this bound: after `embedding`, two rows with
    measure m have a difference of length at most `gain * m**power + error`. `metrics.embeddings`
    defines length.
    """

    formula: Formula
    norm: float | None  # The p of that length. None if no screen would prune.
    embedding: Embedding | None = None
    gain: float = 1.0
    power: float = 1.0
    error: float = 0.0
    column_cost: float = 1.0  # Time to measure one column, relative to Euclidean.
    exponent: float = 1.0  # The distance that users see is the measure to this power.
    resolution: float = 0.0  # Measures that differ by no more than this are tied, however small.
    pairwise: pairwise.Pairwise | None = None  # If given, it is used in place of the formula.
    bits: str | None = None  # Its key in `BIT_FRACTIONS`, if it can be computed from popcounts.
    is_precomputed: bool = False  # Whether a query is its own list of distances to the rows.
    calls_python: bool = False  # Whether it runs the user's code, which may not be thread-safe.
    allows_nan: bool = False
    check_rows: Callable[[Rows], None] | None = None  # Raises for rows that are invalid input.
    # For a metric whose parameters come from the training rows, refits it to (rows, weights).
    refit: Callable[[Rows, Array], Metric] | None = None

    @property
    def has_formula(self) -> bool:
        return self.pairwise is None and not self.is_precomputed

    @property
    def runs_on_gpu(self) -> bool:
        return self.has_formula and formulas.runs_on_gpu(self.formula)

    def distances(self, measures: Array) -> Array:
        """Converts measures to the distances that users see."""
        with np.errstate(over="ignore"):
            return measures if self.exponent == 1 else measures**self.exponent

    def measure_at(self, distance: float | Array) -> float | Array:
        """The largest measure whose distance is no more than this."""
        if self.exponent == 1:
            return distance
        measure = np.asarray(distance) ** (1 / self.exponent) * (1 + 64 * EPSILON)
        while (is_beyond := self.distances(measure) > distance).any():
            measure = np.where(is_beyond, np.nextafter(measure, 0), measure)
        return measure if measure.ndim else float(measure)


def checked_p(p: object) -> float:
    if isinstance(p, bool) or not isinstance(p, numbers.Real) or not float(p) > 0:
        raise ValueError(f"p must be a number above 0, inf or a square matrix W, not {p!r}.")
    return float(p)


def is_matrix(p: object) -> bool:
    return isinstance(p, list | tuple) or getattr(p, "ndim", 0) > 0


def from_p(p: ArrayLike, columns: int) -> Metric:
    """The Minkowski metric for a number p, or the quadratic form for a matrix."""
    if is_matrix(p):
        return quadratic_form(quadratic.checked_form(p, columns))
    return minkowski(checked_p(p))


def minkowski(p: float, weights: Array | None = None) -> Metric:
    """The distance (sum of weight * |difference|^p)^(1/p)."""
    root = min(1 / p, LARGEST_ROOT)
    kind = formulas.EUCLIDEAN if p == 2 and weights is None else formulas.MINKOWSKI
    formula = Formula(kind, p, root, np.empty(0) if weights is None else weights)
    cost = 1.0 if p in (1, 2, math.inf) else 100.0
    if root < 1 / p:
        return Metric(formula, None, column_cost=cost, exponent=1 / p / root)
    scaling = None
    if weights is not None:
        scaling = ColumnScaling(np.where(weights > 0, weights**root, 0.0), p)
    return Metric(formula, p, scaling, power=min(p, 1.0), column_cost=cost)


def quadratic_form(form: Array) -> Metric:
    """The distance sqrt(d' form d) of a difference d. `form` comes from `checked_form`."""
    diagonal = form.diagonal()
    if np.array_equal(form, np.diag(diagonal)):
        return minkowski(2.0, None if (diagonal == 1).all() else diagonal.clip(0))
    formula = Formula(formulas.QUADRATIC, matrix=form)
    return Metric(formula, 2.0, quadratic.factor(form), column_cost=len(form))


def squared_euclidean(columns: int) -> Metric:
    return Metric(Formula(formulas.SQUARED), 2.0, power=0.5, error=1e-150)  # Squares underflow.


def cosine(columns: int) -> Metric:
    """The cosine distance, screened by the chord between unit vectors: sqrt(2 * distance).

    The error term covers the formula's cancellation near 0.
    """
    resolution = formulas.COSINE_RESOLUTION
    error = math.sqrt(4 * (columns + 4) * EPSILON + 2 * resolution)
    bound = embeddings.UnitNorm(), math.sqrt(2), 0.5, error
    return Metric(Formula(formulas.COSINE), 2.0, *bound, column_cost=3.0, resolution=resolution)


def hamming(columns: int) -> Metric:
    return Metric(
        Formula(formulas.HAMMING, columns=columns), 0.0, gain=float(columns), bits="hamming"
    )


def haversine(columns: int) -> Metric:
    if columns != 2:  # As in scikit-learn, this is an error only once there is a query.
        message = f"Haversine distance only valid in 2 dimensions, but the rows have {columns}."
        return blockwise(partial(pairwise.refuse, message))
    formula, check = Formula(formulas.HAVERSINE), embeddings.require_radians
    return Metric(formula, 2.0, embeddings.UnitSphere(), column_cost=100.0, check_rows=check)


def nan_euclidean(columns: int) -> Metric:
    return Metric(Formula(formulas.NAN_EUCLIDEAN), None, column_cost=3.0, allows_nan=True)


def blockwise(pairwise: pairwise.Pairwise, *, calls_python: bool = False) -> Metric:
    """A metric with no screen, whose distances `pairwise` computes a block at a time."""
    return Metric(_UNUSED, None, pairwise=pairwise, calls_python=calls_python)


def from_scipy(name: str, params: dict[str, Array]) -> Metric:
    resolution = formulas.COSINE_RESOLUTION if name in pairwise.ANGULAR else 0.0
    measure = partial(pairwise.by_scipy, name, params)
    bits = name if name in pairwise.BOOLEAN and not params else None
    return Metric(
        _UNUSED, None, column_cost=10.0, resolution=resolution, pairwise=measure, bits=bits
    )


def precomputed(columns: int) -> Metric:
    return Metric(_UNUSED, None, is_precomputed=True, check_rows=pairwise.require_distances)
