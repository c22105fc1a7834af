"""Gives each collected entry its vote for each unit of its mass, by the rule for ties."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.compiling import inlined, kernel, unsigned
from nearkin.search.census import MASS_TOLERANCE, all_count_one, mass_of
from nearkin.search.collector import TIE_TOLERANCE, Collector
from nearkin.search.driver import Batch
from nearkin.voting.rules import Rules
from nearkin.voting.weightings import Weighting, weight_at


class Shares(NamedTuple):
    votes: Array  # For each line and entry of the collector.
    counts: Array  # For each line, how many entries vote.


def share_out(batch: Batch, rules: Rules, exponent: float) -> Shares:
    counts = batch.best.states["count"].copy()
    shares = Shares(np.empty((len(counts), counts.max())), counts)
    _share_out(batch, rules.k, rules.ties == "all", rules.weighting, exponent, shares)
    return shares


@inlined
def _mass(best: Collector, line: int, entry: int) -> accurate.Sum:
    return mass_of(
        best.census, best.rows[unsigned(line), unsigned(entry)], best.states[line].held_out
    )


@inlined
def last_places(best: Collector, line: int, k: int) -> tuple[int, int, int, float, float]:
    """Finds the entry that takes the k-th place, and the entries tied with it.

    Returns that entry, the start and stop of the tied ones, their mass, and the places left.
    """
    distances, count = best.distances[line], best.states[line].count
    kth, mass = 0, _mass(best, line, 0)
    if all_count_one(best.census):
        kth = min(k, count) - 1
        mass = (kth + 1.0, 0.0)
    while kth + 1 < count and accurate.value(mass) < k * (1 - MASS_TOLERANCE):
        kth += 1
        mass = accurate.add(mass, _mass(best, line, kth))
    start, stop = kth, kth + 1
    if best.keep_ties:
        while start and distances[start - 1] >= distances[kth] * (1 - TIE_TOLERANCE):
            start -= 1
        while stop < count and distances[stop] <= distances[kth] * (1 + TIE_TOLERANCE):
            stop += 1
    tied, left = accurate.ZERO, accurate.add((float(k), 0.0), accurate.times(mass, -1.0))
    for entry in range(start, stop):
        tied = accurate.add(tied, _mass(best, line, entry))
        if entry == kth:
            left = accurate.add(left, tied)
    return kth, start, stop, accurate.value(tied), accurate.value(left)


@kernel
def _share_out(
    batch: Batch, k: int, full_ties: bool, weighting: Weighting, exponent: float, shares: Shares
) -> None:
    best = batch.best
    for line in batch.lines:
        kth, start, stop, tied, left = last_places(best, line, k)
        # Each tied row gets left / tied of a vote. Scaling every vote by `tied` instead keeps
        # whole numbers whole, so that six sixths make exactly one.
        whole, part = (1.0, 1.0) if full_ties or left >= tied else (tied, left)
        distances = best.distances[line]
        nearest = distances[0 if start else kth]
        for entry in range(start):
            shares.votes[line, entry] = whole * weight_at(
                weighting, distances[entry], nearest, exponent
            )
        last = part * weight_at(weighting, distances[kth], nearest, exponent)
        for entry in range(start, stop):
            shares.votes[line, entry] = last
        shares.counts[line] = stop
