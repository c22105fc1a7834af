"""Gives each collected entry its vote for each unit of its mass."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.compiling import kernel
from nearkin.search.driver import Batch
from nearkin.voting.places import NO_PLACES, Franchise, fill_places, tie_factors, weigh


class Shares(NamedTuple):
    votes: Array  # For each line and entry of the collector.
    counts: Array  # For each line, how many entries vote.


def share_out(batch: Batch, k: int, rule: Franchise) -> Shares:
    counts = batch.best.states["count"].copy()
    shares = Shares(np.empty((len(counts), counts.max())), counts)
    _share_out(batch, k, rule, shares)
    return shares


@kernel
def _share_out(batch: Batch, k: int, rule: Franchise, shares: Shares) -> None:
    for position in range(len(batch.lines)):
        line = batch.lines[position]
        places, votes = fill_places(batch.best, line, k, NO_PLACES), shares.votes[line]
        weigh(batch.best, line, batch.queries[position], places, rule, 0, votes)
        whole, part = tie_factors(batch.best, places, rule.full_ties)
        for entry in range(places.start):
            votes[entry] *= whole
        last = part * votes[places.start]
        for entry in range(places.start, places.stop):
            votes[entry] = last
        shares.counts[line] = places.stop
