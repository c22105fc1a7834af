"""The settings of a vote, and which neighbours vote with what weight under them.

A query's collected entries fill k places, nearest first. The entries that are tied with the k-th
share the places that are left. Classifying, regressing and explaining all start from here.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels import accurate
from nearkin.kernels.accurate import ZERO, Sum
from nearkin.kernels.compiling import inlined, kernel, unsigned
from nearkin.search.batches import Batch, Search
from nearkin.search.collector import REST, Collector, tie_margin
from nearkin.search.duplicates import WEIGHT_TOLERANCE, all_count_one, effective_weight
from nearkin.search.request import Request
from nearkin.support.arrays import Array
from nearkin.support.validation import as_numbers, checked_choice, checked_count
from nearkin.voting.weights import (
    BY_RANK,
    Span,
    WeightFunction,
    Weighting,
    resolve_weighting,
    weight_at,
)

TIES = ("share", "first", "all")
TIE_BREAKS = ("first", "nearest")


class VoteSettings(NamedTuple):
    """The classifier's parameters of the same names, as `checked_vote_settings` returns them."""

    n_neighbors: int
    weights: Any = "uniform"
    ties: str = "share"
    tie_break: str = "first"
    # The part of every vote that is spread evenly over the classes. Only calibration sets it.
    prior_share: float = 0.0

    @property
    def request(self) -> Request:
        """What the search has to collect for this vote."""
        return Request(self.n_neighbors, keep_ties=self.ties != "first", weighted=True)


def checked_vote_settings(
    n_neighbors: Any, weights: Any = "uniform", ties: Any = "share", tie_break: Any = "first"
) -> VoteSettings:
    resolve_weighting(weights)
    return VoteSettings(
        checked_count(n_neighbors, "n_neighbors"),
        weights,
        checked_choice(ties, "ties", TIES),
        checked_choice(tie_break, "tie_break", TIE_BREAKS),
    )


class VoteWeights(NamedTuple):
    """The settings of a vote, apart from k, in a form that kernels can use."""

    weighting: Weighting
    full_ties: bool  # Whether each tied row has a whole vote.
    exponent: float  # See `Metric.exponent`.


class KthBoundary(NamedTuple):
    """Where the k places end. Entries before `start` vote in full, and those up to `stop` tie."""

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
    """The sample weight of the row or the duplicate group, without what is withheld."""
    row = collector.rows[unsigned(slot), unsigned(entry)]
    state = collector.states[unsigned(slot)]
    if row == REST:
        return float(state.rest), 0.0
    return effective_weight(collector.row_weights, row, state.held_out)


@inlined
def find_boundary(collector: Collector, slot: int, k: int, fewer: KthBoundary) -> KthBoundary:
    """The boundary for k, found by going on from that for a smaller k or from NO_BOUNDARY."""
    distances, count = collector.measures[slot], collector.states[slot].count
    kth, reached = fewer.kth, fewer.reached
    if all_count_one(collector.row_weights) and not collector.states[slot].rest:
        kth = min(k, count) - 1
        reached = (kth + 1.0, 0.0)
    enough = k * collector.row_weights.unit * (1 - WEIGHT_TOLERANCE)
    while kth + 1 < count and accurate.value(reached) < enough:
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
    # A unit other than 1 is a mean, and has been rounded.
    rounding = 0.0 if unit == 1 else boundary.k * unit * WEIGHT_TOLERANCE
    return (1.0, 1.0) if full_ties or left + rounding >= boundary.tied else (boundary.tied, left)


@inlined
def weigh(
    collector: Collector,
    slot: int,
    query: int,
    boundary: KthBoundary,
    vote_weights: VoteWeights,
    first: int,
    out: Array,
) -> None:
    """Writes each entry's weight by distance.

    The entries that are tied with the k-th share one weight, which is stored at `boundary.start`.
    """
    if vote_weights.weighting.kind == BY_RANK:
        _weigh_by_rank(collector, slot, boundary.start, vote_weights.weighting.by_rank[query], out)
        return
    distances, start = collector.measures[slot], boundary.start
    kth = distances[unsigned(boundary.kth)]
    span = Span(distances[0] if start else kth, kth, boundary.k, vote_weights.exponent)
    for entry in range(first, start + 1):
        measure = kth if entry == start else distances[unsigned(entry)]
        out[unsigned(entry)] = weight_at(vote_weights.weighting, measure, span)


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


class Shares(NamedTuple):
    """Each collected entry's vote for each unit of its sample weight."""

    votes: Array  # For each slot and entry of the collector.
    counts: Array  # For each slot, how many entries vote.


def share_out(batch: Batch, k: int, vote_weights: VoteWeights) -> Shares:
    counts = batch.collector.states["count"].copy()
    shares = Shares(np.empty((len(counts), counts.max())), counts)
    _share_out(batch, k, vote_weights, shares)
    return shares


@kernel
def _share_out(batch: Batch, k: int, vote_weights: VoteWeights, shares: Shares) -> None:
    for position in range(len(batch.slots)):
        slot = batch.slots[position]
        boundary, votes = find_boundary(batch.collector, slot, k, NO_BOUNDARY), shares.votes[slot]
        weigh(batch.collector, slot, batch.queries[position], boundary, vote_weights, 0, votes)
        whole, part = tie_factors(batch.collector, boundary, vote_weights.full_ties)
        for entry in range(boundary.start):
            votes[entry] *= whole
        last = part * votes[boundary.start]
        for entry in range(boundary.start, boundary.stop):
            votes[entry] = last
        shares.counts[slot] = boundary.stop


def vote_weights_for(search: Search, settings: VoteSettings) -> VoteWeights:
    """How the entries of this search vote. A user's function is called here."""
    weighting = resolve_weighting(settings.weights)
    if not isinstance(weighting, Weighting):
        weighting = Weighting(BY_RANK, by_rank=_weights_from_function(search, weighting))
    return VoteWeights(weighting, settings.ties == "all", search.metric.exponent)


def _weights_from_function(search: Search, function: WeightFunction) -> Array:
    """As in scikit-learn, it is called once, with the k distances of every query.

    That takes a run of the search before the one that votes.
    """
    if (search.row_weights.weights % 1).any():
        raise ValueError(
            "A function as weights sees one distance for each of the k places, so sample_weight "
            "must hold whole numbers. Use a named weighting with fractional sample weights."
        )
    measures = np.empty((search.count, int(search.request.k)))
    if not search.count:
        return measures
    search.run(lambda batch: _list_by_rank(batch, measures))
    weights = _checked(function(search.metric.distances(measures.copy())), measures.shape)
    return _evened_out(weights, measures) if search.request.keep_ties else weights


@kernel
def _list_by_rank(batch: Batch, measures: Array) -> None:
    collector, k = batch.collector, measures.shape[1]
    for position in range(len(batch.slots)):
        slot, out = batch.slots[position], measures[batch.queries[position]]
        boundary, filled = find_boundary(collector, slot, k, NO_BOUNDARY), 0
        for entry in range(boundary.start):
            for _ in range(int(accurate.value(entry_weight(collector, slot, entry)))):
                out[filled] = collector.measures[slot, entry]
                filled += 1
        for place in range(filled, k):
            out[place] = collector.measures[slot, boundary.kth]


def _checked(returned: object, shape: tuple[int, ...]) -> Array:
    weights = as_numbers(1 if returned is None else returned, "the weights").astype(np.float64)
    try:
        weights = np.broadcast_to(weights, shape)
    except ValueError:
        raise ValueError(
            f"The weights function got distances of shape {shape}, but returned {weights.shape}."
        ) from None
    if not (weights >= 0).all():
        query, place = np.argwhere(~(weights >= 0))[0]
        raise ValueError(
            f"The weights function returned {weights[query, place]} for neighbour {place} of "
            f"query {query}. Weights must be 0 or more."
        )
    # As with 1 / 0, infinite weights take the whole vote.
    is_infinite = np.isinf(weights)
    weights = np.where(is_infinite.any(axis=1, keepdims=True), is_infinite, weights)
    _, exponents = np.frexp(weights.max(axis=1, keepdims=True))
    return np.ascontiguousarray(np.ldexp(weights, -exponents))


def _evened_out(weights: Array, measures: Array) -> Array:
    """Places at one distance get their mean weight, even from a function that weighs by rank."""
    is_first = np.ones(measures.shape, bool)
    is_first[:, 1:] = measures[:, 1:] != measures[:, :-1]
    run = is_first.cumsum() - 1
    firsts = weights[is_first]
    excess = np.bincount(run, weights.ravel() - firsts[run]) / np.bincount(run)
    return (firsts + excess)[run].reshape(weights.shape)


def no_votes_error(row: int) -> ValueError:
    return ValueError(
        "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid "
        f"this case if you are using a user-defined function. The first such query is row {row}; "
        "a class_weight of 0 can also cause this."
    )
