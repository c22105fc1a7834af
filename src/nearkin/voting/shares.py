"""Gives each collected entry its vote for each unit of its weight."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.compiling import kernel
from nearkin.search.driver import Batch
from nearkin.voting.places import NO_BOUNDARY, EntryWeighting, find_boundary, tie_factors, weigh


class Shares(NamedTuple):
    votes: Array  # For each line and entry of the collector.
    counts: Array  # For each line, how many entries vote.


def share_out(batch: Batch, k: int, weighing: EntryWeighting) -> Shares:
    counts = batch.collector.states["count"].copy()
    shares = Shares(np.empty((len(counts), counts.max())), counts)
    _share_out(batch, k, weighing, shares)
    return shares


@kernel
def _share_out(batch: Batch, k: int, weighing: EntryWeighting, shares: Shares) -> None:
    for position in range(len(batch.slots)):
        slot = batch.slots[position]
        boundary, votes = find_boundary(batch.collector, slot, k, NO_BOUNDARY), shares.votes[slot]
        weigh(batch.collector, slot, batch.queries[position], boundary, weighing, 0, votes)
        whole, part = tie_factors(batch.collector, boundary, weighing.full_ties)
        for entry in range(boundary.start):
            votes[entry] *= whole
        last = part * votes[boundary.start]
        for entry in range(boundary.start, boundary.stop):
            votes[entry] = last
        shares.counts[slot] = boundary.stop
