"""Weights from the user's function, which is called once, with all the distances.

It sees the distance at each of the k places of each query, as it would in scikit-learn. That takes
a search of its own before the one that votes.
"""

import numpy as np

from nearkin.arrays import Array
from nearkin.inputs import as_numbers
from nearkin.kernels import accurate
from nearkin.kernels.compiling import kernel
from nearkin.search.driver import Batch
from nearkin.search.index import Searchable
from nearkin.sparse import Rows
from nearkin.voting.places import NO_BOUNDARY, entry_weight, find_boundary
from nearkin.voting.rules import VoteSettings
from nearkin.voting.weightings import BY_RANK, Weighting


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
