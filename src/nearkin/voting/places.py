"""Which of a query's collected entries fill its k places, and with what votes."""

from typing import NamedTuple

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.accurate import ZERO, Sum
from nearkin.kernels.compiling import inlined, unsigned
from nearkin.search.census import WEIGHT_TOLERANCE, all_count_one, effective_weight
from nearkin.search.collector import Collector, tie_margin
from nearkin.voting.weightings import BY_RANK, Span, Weighting, weight_at


class EntryWeighting(NamedTuple):
    """The rules of a vote, apart from k, in a form that kernels can use."""

    weighting: Weighting
    full_ties: bool
    exponent: float  # See `Metric.exponent`.


class KthBoundary(NamedTuple):
    """The entries before `start` vote in full. Those from there to `stop` tie for the rest."""

    k: int
    kth: int  # The entry that takes the k-th place.
    reached: Sum  # The weight up to and with that entry.
    start: int
    stop: int
    before: Sum  # The weight before `start`.
    tied: float  # The weight from `start` to `stop`.


NO_BOUNDARY = KthBoundary(0, -1, ZERO, 0, 0, ZERO, 0.0)


@inlined
def entry_weight(collector: Collector, slot: int, entry: int) -> Sum:
    row = collector.rows[unsigned(slot), unsigned(entry)]
    return effective_weight(collector.row_weights, row, collector.states[unsigned(slot)].held_out)


@inlined
def find_boundary(collector: Collector, slot: int, k: int, fewer: KthBoundary) -> KthBoundary:
    """Goes on from the places for a smaller k, or from NO_BOUNDARY."""
    distances, count = collector.distances[slot], collector.states[slot].count
    kth, reached = fewer.kth, fewer.reached
    if all_count_one(collector.row_weights):
        kth = min(k, count) - 1
        reached = (kth + 1.0, 0.0)
    while kth + 1 < count and accurate.value(reached) < k * collector.row_weights.unit * (
        1 - WEIGHT_TOLERANCE
    ):
        kth += 1
        reached = accurate.add(reached, entry_weight(collector, slot, kth))
    distance = distances[unsigned(kth)]
    if kth == fewer.kth or (
        collector.keep_ties and fewer.stop and distance == distances[fewer.kth]
    ):
        return KthBoundary(k, kth, reached, fewer.start, fewer.stop, fewer.before, fewer.tied)

    start, stop = kth, kth + 1
    if collector.keep_ties:
        margin = tie_margin(collector, distance)
        while start and distances[unsigned(start - 1)] >= distance - margin:
            start -= 1
        while stop < count and distances[unsigned(stop)] <= distance + margin:
            stop += 1
    tied = before = ZERO
    for entry in range(start, stop):
        tied = accurate.add(tied, entry_weight(collector, slot, entry))
        if entry == kth:
            before = accurate.subtract(reached, tied)
    return KthBoundary(k, kth, reached, start, stop, before, accurate.value(tied))


@inlined
def tie_factors(
    collector: Collector, boundary: KthBoundary, full_ties: bool
) -> tuple[float, float]:
    """What multiplies the votes before the tied entries, and those of the tied entries.

    Each tied row gets left / tied of a vote. Scaling every vote by `tied` instead keeps whole
    numbers whole, so that six sixths make exactly one.
    """
    unit = collector.row_weights.unit
    left = accurate.value(accurate.subtract((boundary.k * unit, 0.0), boundary.before))
    rounding = (
        0.0 if unit == 1 else boundary.k * unit * WEIGHT_TOLERANCE
    )  # Any other unit is a mean.
    return (1.0, 1.0) if full_ties or left + rounding >= boundary.tied else (boundary.tied, left)


@inlined
def weigh(
    collector: Collector,
    slot: int,
    query: int,
    boundary: KthBoundary,
    weighing: EntryWeighting,
    first: int,
    out: Array,
) -> None:
    """Writes the weights of the entries from `first` to `boundary.start`, which is the tied ones'."""
    if weighing.weighting.kind == BY_RANK:
        _weigh_by_rank(collector, slot, boundary.start, weighing.weighting.by_rank[query], out)
        return
    distances, start = collector.distances[slot], boundary.start
    kth = distances[unsigned(boundary.kth)]
    span = Span(distances[0] if start else kth, kth, boundary.k, weighing.exponent)
    for entry in range(first, start + 1):
        measure = kth if entry == start else distances[unsigned(entry)]
        out[unsigned(entry)] = weight_at(weighing.weighting, measure, span)


@inlined
def _weigh_by_rank(collector: Collector, slot: int, last: int, by_rank: Array, out: Array) -> None:
    """An entry that fills several places gets their mean weight."""
    start = 0
    for entry in range(last + 1):
        weight = accurate.value(entry_weight(collector, slot, entry))
        stop = len(by_rank) if entry == last else start + int(weight)
        excess = 0.0
        for place in range(start, stop):
            excess += by_rank[place] - by_rank[start]
        out[entry] = by_rank[start] + excess / (stop - start)
        start = stop
