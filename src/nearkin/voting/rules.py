"""The settings of a vote, and which neighbours vote with what weight under them."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels import accurate
from nearkin.kernels.accurate import ZERO, Sum
from nearkin.kernels.compiling import inlined, kernel, unsigned
from nearkin.search.batches import Batch
from nearkin.search.collector import Collector, tie_margin
from nearkin.search.duplicates import WEIGHT_TOLERANCE, all_count_one, effective_weight
from nearkin.search.index import Searchable
from nearkin.search.request import Request
from nearkin.support.arrays import Array
from nearkin.support.sparse import Rows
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
    k: int
    weighting: Weighting | WeightFunction
    ties: str
    tie_break: str
    only: Array | None = None  # See `Request`.

    @property
    def request(self) -> Request:
        return Request(self.k, keep_ties=self.ties != "first", weighted=True, only=self.only)


def checked_vote_settings(
    n_neighbors: Any, weights: Any = "uniform", ties: Any = "share", tie_break: Any = "first"
) -> VoteSettings:
    return VoteSettings(
        checked_count(n_neighbors, "n_neighbors"),
        resolve_weighting(weights),
        checked_choice(ties, "ties", TIES),
        checked_choice(tie_break, "tie_break", TIE_BREAKS),
    )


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


# Weights from the user's function, which is called once, with all the distances.
#
# It sees the distance at each of the k places of each query, as it would in scikit-learn. That takes
# a search of its own before the one that votes.


def plain_weighting(
    index: Searchable, queries: Rows | None, settings: VoteSettings, thread_count: int
) -> Weighting:
    """The rules' weighting, in a form that kernels can use."""
    if isinstance(settings.weighting, Weighting):
        return settings.weighting
    if (index.weights != np.rint(index.weights)).any():
        raise ValueError(
            "A function as weights sees one distance for each of the k places, so sample_weight "
            "must hold whole numbers. Use a named weighting with fractional sample weights."
        )
    search = index.search(queries, settings.request, thread_count)
    measures = np.empty((search.count, settings.k))
    search.run(lambda batch: _list_by_rank(batch, measures))
    weights = _checked(settings.weighting(index.metric.distances(measures.copy())), measures.shape)
    if settings.request.keep_ties:
        weights = _evened_out(weights, measures)
    return Weighting(BY_RANK, by_rank=weights)


@kernel
def _list_by_rank(batch: Batch, measures: Array) -> None:
    collector, k = batch.collector, measures.shape[1]
    for position in range(len(batch.slots)):
        slot, out = batch.slots[position], measures[batch.queries[position]]
        boundary, filled = find_boundary(collector, slot, k, NO_BOUNDARY), 0
        for entry in range(boundary.start):
            for _ in range(int(accurate.value(entry_weight(collector, slot, entry)))):
                out[filled] = collector.distances[slot, entry]
                filled += 1
        for place in range(filled, k):
            out[place] = collector.distances[slot, boundary.kth]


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


class Poll:
    def __init__(
        self, index: Searchable, queries: Rows | None, settings: VoteSettings, thread_count: int
    ) -> None:
        self.k = settings.k
        weighting = plain_weighting(index, queries, settings, thread_count)
        self.weighing = entry_weighting(index, settings, weighting)
        self.search = index.search(queries, settings.request, thread_count)

    def shares(self, batch: Batch) -> Shares:
        return share_out(batch, self.k, self.weighing)


def entry_weighting(
    index: Searchable, settings: VoteSettings, weighting: Weighting
) -> EntryWeighting:
    return EntryWeighting(weighting, settings.ties == "all", index.metric.exponent)


def no_votes_error(row: int) -> ValueError:
    return ValueError(
        "All neighbors of some sample is getting zero weights. Please modify 'weights' to avoid "
        f"this case if you are using a user-defined function. The first such query is row {row}; "
        "a class_weight of 0 can also cause this."
    )
