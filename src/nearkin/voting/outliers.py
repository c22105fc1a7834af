"""The local outlier factor of Breunig, Kriegel, Ng and Sander.

A point's *reachability distance* from a neighbour is their distance, or the distance from that
neighbour to its own k-th if that is more. Its *density* is one over the mean of those. Its factor
is its neighbours' mean density over its own. The means are votes, so tied rows share their places.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.kernels import accurate
from nearkin.kernels.compiling import kernel, unsigned
from nearkin.search import results
from nearkin.search.batches import Batch, Search
from nearkin.search.results import Neighbourhoods
from nearkin.support import threads
from nearkin.support.arrays import Array
from nearkin.voting.rules import Shares, VoteSettings, entry_weight, share_out, vote_weights_for

# As in scikit-learn, this is added to a mean distance, so that duplicates have a finite density.
LEAST_DISTANCE = 1e-10


class Densities(NamedTuple):
    """What is known of each training row."""

    kth_distances: Array
    densities: Array
    factors: Array


class Voters(NamedTuple):
    """The neighbours of some queries. A duplicate group may stand as one of its rows."""

    queries: Array
    starts: Array
    rows: Array
    distances: Array
    votes: Array


def own_densities(search: Search, vote: VoteSettings) -> Densities:
    """For a search of the training rows themselves. The one search serves all three passes."""
    parts, kth_distances = _voters(search, vote), np.empty(search.count)
    for part in parts:
        kth_distances[part.queries] = part.distances[part.starts[1:] - 1]
    densities = _densities(search, parts, kth_distances)
    around = _means(search, parts, lambda part: densities[part.rows])
    return Densities(kth_distances, densities, around / densities)


def outlier_factors(search: Search, vote: VoteSettings, training: Densities) -> Array:
    """For new rows."""
    parts = _voters(search, vote)
    around = _means(search, parts, lambda part: training.densities[part.rows])
    return around / _densities(search, parts, training.kth_distances)


def _densities(search: Search, parts: list[Voters], kth_distances: Array) -> Array:
    reach = _means(search, parts, lambda part: np.maximum(part.distances, kth_distances[part.rows]))
    return 1 / (reach + LEAST_DISTANCE)


def _voters(search: Search, vote: VoteSettings) -> list[Voters]:
    vote_weights, parts = vote_weights_for(search, vote), []

    def keep(batch: Batch) -> None:
        shares = share_out(batch, vote.n_neighbors, vote_weights)
        found = results.blank(shares.counts[batch.slots])
        votes = np.empty(len(found.rows))
        _list_voters(batch, shares, found, votes)
        distances = search.metric.distances(found.measures)
        parts.append(Voters(batch.queries, found.starts, found.rows, distances, votes))

    search.run(keep)
    return parts


@kernel
def _list_voters(batch: Batch, shares: Shares, found: Neighbourhoods, votes: Array) -> None:
    collector = batch.collector
    for position in range(len(batch.slots)):
        slot, start = batch.slots[position], found.starts[position]
        for entry in range(shares.counts[slot]):
            place, weight = unsigned(start + entry), entry_weight(collector, slot, entry)
            found.rows[place] = collector.rows[slot, entry]
            found.measures[place] = collector.measures[slot, entry]
            votes[place] = shares.votes[slot, entry] * accurate.value(weight)


def _means(search: Search, parts: list[Voters], amounts_of: Callable[[Voters], Array]) -> Array:
    """For each query, the mean of an amount for each of its voters."""
    means = np.empty(search.count)
    threads.run_each(
        lambda part: _average(part, amounts_of(part), means), parts, search.thread_count
    )
    return means


@kernel
def _average(part: Voters, amounts: Array, means: Array) -> None:
    for position in range(len(part.queries)):
        total = all_votes = accurate.ZERO
        for entry in range(part.starts[position], part.starts[position + 1]):
            vote = (part.votes[unsigned(entry)], 0.0)
            total = accurate.add(total, accurate.times(vote, amounts[unsigned(entry)]))
            all_votes = accurate.add(all_votes, vote)
        means[part.queries[position]] = accurate.value(total) / accurate.value(all_votes)
