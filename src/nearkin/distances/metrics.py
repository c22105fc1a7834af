"""The records of the tuned metrics."""

import math
import numbers
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nearkin.arrays import Array
from nearkin.distances import formulas, quadratic
from nearkin.distances.embeddings import ColumnScaling, Embedding
from nearkin.distances.formulas import Formula

# Below p = 1/16 the root of a sum can overflow, so rows are ranked by its 16th power instead.
LARGEST_ROOT = 16.0


@dataclass(frozen=True)
class Metric:
    """After `embedding`, rows that measure m apart are within `gain * m**power` in length."""

    formula: Formula
    norm: float | None  # The p of that length. None if no screen would prune.
    embedding: Embedding | None = None
    gain: float = 1.0
    power: float = 1.0
    column_cost: float = 1.0  # Time to measure one column, against Euclidean.
    exponent: float = 1.0  # The distance that users see is the measure to this power.

    def distances(self, measures: Array) -> Array:
        with np.errstate(over="ignore"):
            return measures if self.exponent == 1 else measures**self.exponent


def checked_p(p: object) -> float:
    if isinstance(p, bool) or not isinstance(p, numbers.Real) or not float(p) > 0:
        raise ValueError(f"p must be a number above 0, inf or a square matrix W, not {p!r}.")
    return float(p)


def is_matrix(p: object) -> bool:
    return isinstance(p, list | tuple) or getattr(p, "ndim", 0) > 0


def from_p(p: ArrayLike, columns: int) -> Metric:
    if is_matrix(p):
        return quadratic_form(quadratic.checked_form(p, columns))
    return minkowski(checked_p(p))


def minkowski(p: float, weights: Array | None = None) -> Metric:
    """(sum of weight * |gap|^p)^(1/p)"""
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
    """sqrt(gap' form gap), for a form that `quadratic.checked_form` has passed."""
    diagonal = form.diagonal()
    if np.array_equal(form, np.diag(diagonal)):
        return minkowski(2.0, None if (diagonal == 1).all() else diagonal.clip(0))
    formula = Formula(formulas.QUADRATIC, matrix=form)
    return Metric(formula, 2.0, quadratic.factor(form), column_cost=len(form))
