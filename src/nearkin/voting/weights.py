"""How a neighbour's vote falls off with its distance.

`resolve_weighting` turns the user's `weights` parameter into a `Weighting`, and `weight_at`
evaluates one inside a kernel.
"""

import math
import numbers
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.compiling import inlined, routine
from nearkin.support.arrays import Array

UNIFORM, INVERSE, INVERSE_SQUARE, GAUSSIAN, EPANECHNIKOV, CUBIC, SOFTMAX, BY_RANK = range(8)
DEPENDENT_ON_K = GAUSSIAN, EPANECHNIKOV, CUBIC, BY_RANK


@dataclass(frozen=True)
class Softmax:
    """A value for `weights` that gives a neighbour at distance d the vote exp(-d / temperature).

    With cosine distance that is the softmax of the similarities, as used to evaluate embeddings.
    `weights="softmax"` is `Softmax(0.07)`.
    """

    temperature: float = 0.07

    def __post_init__(self) -> None:
        given: Any = self.temperature
        if not isinstance(given, numbers.Real) or not 0 < float(given) < math.inf:
            raise ValueError(f"temperature must be a number above 0, not {given!r}.")

    def __str__(self) -> str:
        """`weights` takes this text too, which JSON can hold."""
        return f"softmax({float(self.temperature)!r})"


class Weighting(NamedTuple):
    """A weighting in a form that kernels can use. BY_RANK stands for a user's function."""

    kind: int
    temperature: float = Softmax.temperature
    by_rank: Array = np.empty((0, 0))  # (queries, k), for BY_RANK.


BY_NAME = {
    "uniform": Weighting(UNIFORM),
    "distance": Weighting(INVERSE),
    "inverse_square": Weighting(INVERSE_SQUARE),
    "gaussian": Weighting(GAUSSIAN),
    "epanechnikov": Weighting(EPANECHNIKOV),
    "cubic": Weighting(CUBIC),
    "softmax": Weighting(SOFTMAX),
}

WeightFunction = Callable[[Array], Any]
WeightsLike = str | Softmax | WeightFunction | None  # What users may pass as `weights`.


def resolve_weighting(weights: Any) -> Weighting | WeightFunction:
    """Checks the `weights` parameter, and returns its `Weighting` or the user's own function."""
    if isinstance(weights, str) and (typed := re.fullmatch(r"softmax\(([-+.\de]+)\)", weights)):
        weights = Softmax(float(typed[1]))
    if isinstance(weights, Softmax):
        return Weighting(SOFTMAX, float(weights.temperature))
    if callable(weights):
        return weights
    if weights is not None and not (isinstance(weights, str) and weights in BY_NAME):
        raise ValueError(
            f"weights must be one of {', '.join(map(repr, BY_NAME))}, a Softmax or a function, "
            f"not {weights!r}."
        )
    return BY_NAME[weights or "uniform"]


class Span(NamedTuple):
    """What a weight may depend on, besides the neighbour's own measure."""

    nearest: float  # The measure of the nearest neighbour.
    kth: float  # The measure of the k-th.
    k: int
    exponent: float  # See `Metric.exponent`.


@inlined
def depends_on_k(weighting: Weighting) -> bool:
    return weighting.kind in DEPENDENT_ON_K


@inlined
def weight_at(weighting: Weighting, measure: float, span: Span) -> float:
    """Returns a neighbour's weight, scaled to at most 1 so that no vote overflows."""
    if weighting.kind == UNIFORM:
        return 1.0
    if weighting.kind == INVERSE:
        return _ratio(span.nearest, measure, span.exponent)
    if weighting.kind == CUBIC and span.exponent == 0.5:  # A root is far quicker than a power.
        return _cubic(math.sqrt(_ratio(measure, span.kth, 1.0)), span.k)
    return _rarer_weight(weighting, measure, span)


@routine
def _rarer_weight(weighting: Weighting, measure: float, span: Span) -> float:
    if weighting.kind == INVERSE_SQUARE:
        return _ratio(span.nearest, measure, span.exponent) ** 2
    if measure == math.inf and span.nearest < math.inf:
        return 0.0
    if weighting.kind == SOFTMAX:
        excess = measure**span.exponent - span.nearest**span.exponent
        if math.isnan(excess):  # Both distances are infinite.
            return 1.0 if measure == span.nearest else 0.0
        return math.exp(-excess / weighting.temperature)
    share = _ratio(measure, span.kth, span.exponent)
    if weighting.kind == GAUSSIAN:
        return math.exp(-share * share / 2)
    return _cubic(share, span.k) if weighting.kind == CUBIC else 1 - _reach(share, span.k) ** 2


@inlined
def _cubic(share: float, k: int) -> float:
    rest = 1 - _reach(share, k)
    return rest * rest * rest


@inlined
def _reach(share: float, k: int) -> float:
    """The kernel ends a little past the k-th neighbour, which would otherwise have no vote."""
    return share * k / (k + 1)


@inlined
def _ratio(near: float, far: float, exponent: float) -> float:
    """Returns the ratio of two distances, given their measures.

    0 / 0 is 1, and a negative distance from a user's metric counts as 0.
    """
    if near == far or far <= 0:
        return 1.0
    ratio = max(near, 0.0) / far
    return ratio if exponent == 1 else ratio**exponent
