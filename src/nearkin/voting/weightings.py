"""How a neighbour's vote falls off with its distance."""

from typing import Any, NamedTuple

from nearkin.inputs import checked_choice
from nearkin.kernels.compiling import inlined

UNIFORM, INVERSE = range(2)


class Weighting(NamedTuple):
    kind: int


BY_NAME = {"uniform": Weighting(UNIFORM), "distance": Weighting(INVERSE)}


def resolve_weighting(weights: Any) -> Weighting:
    return BY_NAME[checked_choice("uniform" if weights is None else weights, "weights", BY_NAME)]


@inlined
def weight_at(weighting: Weighting, measure: float, nearest: float, exponent: float) -> float:
    """Relative to the nearest neighbour, so that none overflows. See `Metric.exponent`."""
    if weighting.kind == UNIFORM or measure == nearest:
        return 1.0
    # When the nearest is at distance 0, every farther row gets nothing.
    return nearest / measure if exponent == 1 else (nearest / measure) ** exponent
