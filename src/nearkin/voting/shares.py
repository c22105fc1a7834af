"""Gives each collected entry its vote for each unit of its mass, by the rule for ties."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.compiling import inlined, kernel, unsigned
from nearkin.search.census import MASS_TOLERANCE, all_count_one, mass_of
from nearkin.search.collector import Collector, tie_margin
from nearkin.search.driver import Batch
from nearkin.voting.weightings import BY_PLACE, Span, Weighting, weight_at


class Shares(NamedTuple):
    votes: Array  # For each line and entry of the collector.
    counts: Array  # For each line, how many entries vote.


def share_out(
    batch: Batch, k: int, full_ties: bool, weighting: Weighting, exponent: float
) -> Shares:
    counts = batch.best.states["count"].copy()
    shares = Shares(np.empty((len(counts), counts.max())), counts)
    _share_out(batch, k, full_ties, weighting, exponent, shares)
    return shares


@inlined
def entry_mass(best: Collector, line: int, entry: int) -> accurate.Sum:
    return mass_of(
        best.census, best.rows[unsigned(line), unsigned(entry)], best.states[line].held_out
    )


@inlined
def last_places(best: Collector, line: int, k: int) -> tuple[int, int, int, float, float]:
    """Finds the entry that takes the k-th place, and the entries tied with it.

    Returns that entry, the start and stop of the tied ones, their mass, and the places left.
    """
    distances, count = best.distances[line], best.states[line].count
    kth, mass = 0, entry_mass(best, line, 0)
    if all_count_one(best.census):
        kth = min(k, count) - 1
        mass = (kth + 1.0, 0.0)
    while kth + 1 < count and accurate.value(mass) < k * (1 - MASS_TOLERANCE):
        kth += 1
        mass = accurate.add(mass, entry_mass(best, line, kth))
    start, stop = kth, kth + 1
    if best.keep_ties:
        margin = tie_margin(distances[kth])
        while start and distances[start - 1] >= distances[kth] - margin:
            start -= 1
        while stop < count and distances[stop] <= distances[kth] + margin:
            stop += 1
    tied, left = accurate.ZERO, accurate.add((float(k), 0.0), accurate.times(mass, -1.0))
    for entry in range(start, stop):
        tied = accurate.add(tied, entry_mass(best, line, entry))
        if entry == kth:
            left = accurate.add(left, tied)
    return kth, start, stop, accurate.value(tied), accurate.value(left)


@kernel
def _share_out(
    batch: Batch, k: int, full_ties: bool, weighting: Weighting, exponent: float, shares: Shares
) -> None:
    best = batch.best
    for position in range(len(batch.lines)):
        line = batch.lines[position]
        kth, start, stop, tied, left = last_places(best, line, k)
        votes, distances = shares.votes[line], best.distances[line]
        if weighting.kind == BY_PLACE:
            _weigh_by_place(best, line, start, weighting.by_place[batch.queries[position]], votes)
        else:
            span = Span(distances[0 if start else kth], distances[kth], k, exponent)
            for entry in range(start + 1):
                votes[entry] = weight_at(
                    weighting, distances[kth if entry == start else entry], span
                )
        # Each tied row gets left / tied of a vote. Scaling every vote by `tied` instead keeps
        # whole numbers whole, so that six sixths make exactly one.
        whole, part = (1.0, 1.0) if full_ties or left >= tied else (tied, left)
        for entry in range(start):
            votes[entry] *= whole
        last = part * votes[start]
        for entry in range(start, stop):
            votes[entry] = last
        shares.counts[line] = stop


@inlined
def _weigh_by_place(best: Collector, line: int, last: int, by_place: Array, votes: Array) -> None:
    """An entry that fills several places gets their mean weight."""
    start = 0
    for entry in range(last + 1):
        mass = accurate.value(entry_mass(best, line, entry))
        stop = len(by_place) if entry == last else start + int(mass)
        excess = 0.0
        for place in range(start, stop):
            excess += by_place[place] - by_place[start]
        votes[entry] = by_place[start] + excess / (stop - start)
        start = stop
