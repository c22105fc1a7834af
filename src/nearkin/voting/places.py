"""Which of a query's collected entries fill its k places, and with what votes."""

from typing import NamedTuple

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.accurate import ZERO, Sum
from nearkin.kernels.compiling import inlined, unsigned
from nearkin.search.census import MASS_TOLERANCE, all_count_one, mass_of
from nearkin.search.collector import Collector, tie_margin
from nearkin.voting.weightings import BY_PLACE, Span, Weighting, weight_at


class Franchise(NamedTuple):
    """The rules of a vote, apart from k, in a form that kernels can use."""

    weighting: Weighting
    full_ties: bool
    exponent: float  # See `Metric.exponent`.


class Places(NamedTuple):
    """The entries before `start` vote in full. Those from there to `stop` tie for the rest."""

    k: int
    kth: int  # The entry that takes the k-th place.
    reached: Sum  # The mass up to and with that entry.
    start: int
    stop: int
    before: Sum  # The mass before `start`.
    tied: float  # The mass from `start` to `stop`.


NO_PLACES = Places(0, -1, ZERO, 0, 0, ZERO, 0.0)


@inlined
def entry_mass(best: Collector, line: int, entry: int) -> Sum:
    row = best.rows[unsigned(line), unsigned(entry)]
    return mass_of(best.census, row, best.states[unsigned(line)].held_out)


@inlined
def fill_places(best: Collector, line: int, k: int, fewer: Places) -> Places:
    """Goes on from the places for a smaller k, or from NO_PLACES."""
    distances, count = best.distances[line], best.states[line].count
    kth, reached = fewer.kth, fewer.reached
    if all_count_one(best.census):
        kth = min(k, count) - 1
        reached = (kth + 1.0, 0.0)
    while kth + 1 < count and accurate.value(reached) < k * best.census.unit * (1 - MASS_TOLERANCE):
        kth += 1
        reached = accurate.add(reached, entry_mass(best, line, kth))
    distance = distances[unsigned(kth)]
    if kth == fewer.kth or (best.keep_ties and fewer.stop and distance == distances[fewer.kth]):
        return Places(k, kth, reached, fewer.start, fewer.stop, fewer.before, fewer.tied)

    start, stop = kth, kth + 1
    if best.keep_ties:
        margin = tie_margin(best, distance)
        while start and distances[unsigned(start - 1)] >= distance - margin:
            start -= 1
        while stop < count and distances[unsigned(stop)] <= distance + margin:
            stop += 1
    tied = before = ZERO
    for entry in range(start, stop):
        tied = accurate.add(tied, entry_mass(best, line, entry))
        if entry == kth:
            before = accurate.subtract(reached, tied)
    return Places(k, kth, reached, start, stop, before, accurate.value(tied))


@inlined
def tie_factors(best: Collector, places: Places, full_ties: bool) -> tuple[float, float]:
    """What multiplies the votes before the tied entries, and those of the tied entries.

    Each tied row gets left / tied of a vote. Scaling every vote by `tied` instead keeps whole
    numbers whole, so that six sixths make exactly one.
    """
    unit = best.census.unit
    left = accurate.value(accurate.subtract((places.k * unit, 0.0), places.before))
    rounding = 0.0 if unit == 1 else places.k * unit * MASS_TOLERANCE  # Any other unit is a mean.
    return (1.0, 1.0) if full_ties or left + rounding >= places.tied else (places.tied, left)


@inlined
def weigh(
    best: Collector, line: int, query: int, places: Places, rule: Franchise, first: int, out: Array
) -> None:
    """Writes the weights of the entries from `first` to `places.start`, which is the tied ones'."""
    if rule.weighting.kind == BY_PLACE:
        _weigh_by_place(best, line, places.start, rule.weighting.by_place[query], out)
        return
    distances, start = best.distances[line], places.start
    kth = distances[unsigned(places.kth)]
    span = Span(distances[0] if start else kth, kth, places.k, rule.exponent)
    for entry in range(first, start + 1):
        measure = kth if entry == start else distances[unsigned(entry)]
        out[unsigned(entry)] = weight_at(rule.weighting, measure, span)


@inlined
def _weigh_by_place(best: Collector, line: int, last: int, by_place: Array, out: Array) -> None:
    """An entry that fills several places gets their mean weight."""
    start = 0
    for entry in range(last + 1):
        mass = accurate.value(entry_mass(best, line, entry))
        stop = len(by_place) if entry == last else start + int(mass)
        excess = 0.0
        for place in range(start, stop):
            excess += by_place[place] - by_place[start]
        out[entry] = by_place[start] + excess / (stop - start)
        start = stop
