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
from nearkin.voting.places import NO_PLACES, entry_mass, fill_places
from nearkin.voting.rules import Rules
from nearkin.voting.weightings import BY_PLACE, Weighting


def plain_weighting(
    index: Searchable, queries: Rows | None, rules: Rules, thread_count: int
) -> Weighting:
    """The rules' weighting, in a form that kernels can use."""
    if isinstance(rules.weighting, Weighting):
        return rules.weighting
    if (index.weights != np.rint(index.weights)).any():
        raise ValueError(
            "A function as weights sees one distance for each of the k places, so sample_weight "
            "must hold whole numbers. Use a named weighting with fractional sample weights."
        )
    search = index.search(queries, rules.request, thread_count)
    measures = np.empty((search.count, rules.k))
    search.run(lambda batch: _list_places(batch, measures))
    weights = _checked(rules.weighting(index.metric.distances(measures.copy())), measures.shape)
    if rules.request.keep_ties:
        weights = _evened_out(weights, measures)
    return Weighting(BY_PLACE, by_place=weights)


@kernel
def _list_places(batch: Batch, measures: Array) -> None:
    best, k = batch.best, measures.shape[1]
    for position in range(len(batch.lines)):
        line, out = batch.lines[position], measures[batch.queries[position]]
        places, filled = fill_places(best, line, k, NO_PLACES), 0
        for entry in range(places.start):
            for _ in range(int(accurate.value(entry_mass(best, line, entry)))):
                out[filled] = best.distances[line, entry]
                filled += 1
        for place in range(filled, k):
            out[place] = best.distances[line, places.kth]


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
