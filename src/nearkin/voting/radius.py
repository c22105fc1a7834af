"""Votes of all the training rows within a radius, which may be none."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.kernels.accurate import UNWEIGHTED, sums_by_key
from nearkin.kernels.compiling import kernel
from nearkin.search import results
from nearkin.search.batches import Batch, Search
from nearkin.search.results import Neighbourhoods
from nearkin.support.arrays import Array
from nearkin.support.validation import as_numbers
from nearkin.voting.targets import ClassTargets, NumericTargets
from nearkin.voting.weights import (
    DEPENDENT_ON_K,
    Span,
    WeightFunction,
    Weighting,
    resolve_weighting,
    weight_at,
)

# Takes some queries, and for each of their voters the query's position, the row and its vote.
Tally = Callable[[Array, Array, Array, Array], None]


def checked_radius_weighting(weights: Any) -> Weighting | WeightFunction:
    weighting = resolve_weighting(weights)
    if isinstance(weighting, Weighting) and weighting.kind in DEPENDENT_ON_K:
        raise ValueError(
            f"weights={weights!r} needs a k-th neighbour. Within a radius, use 'uniform', "
            "'distance', 'inverse_square', 'softmax' or a function."
        )
    return weighting


def class_shares(search: Search, targets: tuple[ClassTargets, ...], weights: Any) -> list[Array]:
    """For each output, each class's share of each query's vote. With no votes all are 0."""
    shares = [np.empty((search.count, len(column.labels.classes))) for column in targets]

    def tally(queries: Array, owners: Array, rows: Array, votes: Array) -> None:
        totals = _sums(owners, votes, UNWEIGHTED, len(queries))[:, None]
        for column, out in zip(targets, shares, strict=True):
            cells = owners * out.shape[1] + column.labels.codes[rows]
            sums = _sums(cells, votes, UNWEIGHTED, len(queries) * out.shape[1])
            out[queries] = sums.reshape(-1, out.shape[1]) / np.where(totals > 0, totals, 1)

    _run(search, weights, tally)
    return shares


def means(search: Search, targets: NumericTargets, weights: Any) -> Array:
    """The weighted mean of the targets for each query. With no votes it is NaN."""
    found = np.empty((search.count, targets.values.shape[1]))

    def tally(queries: Array, owners: Array, rows: Array, votes: Array) -> None:
        totals = _sums(owners, votes, UNWEIGHTED, len(queries))
        for output, values in enumerate(targets.values.T):
            sums = _sums(owners, votes, values[rows], len(queries))
            found[queries, output] = sums / np.where(totals > 0, totals, np.nan)

    _run(search, weights, tally)
    return found[:, 0] if targets.is_flat else found


def _sums(keys: Array, votes: Array, amounts: Array, count: int) -> Array:
    sums = sums_by_key(keys, votes, amounts, count)
    return sums[:, 0] + sums[:, 1]


def _run(search: Search, weights: Any, tally: Tally) -> None:
    """Tallies a batch at a time, unless a user's function has to see all the distances at once."""
    weighting = checked_radius_weighting(weights)
    if not isinstance(weighting, Weighting):
        whole = results.collected(search, by_distance=False)
        votes = _from_function(weighting, whole, search.metric.distances(whole.measures))
        tally(np.arange(search.count), whole.owners, whole.rows, votes)
        return

    def tally_batch(batch: Batch) -> None:
        part = results.in_order(batch, by_distance=False)
        votes = np.empty(len(part.rows))
        _weigh(part, weighting, search.metric.exponent, votes)
        tally(batch.queries, part.owners, part.rows, votes)

    search.run(tally_batch)


@kernel
def _weigh(part: Neighbourhoods, weighting: Weighting, exponent: float, votes: Array) -> None:
    for query in range(len(part.starts) - 1):
        nearest = np.inf
        for entry in range(part.starts[query], part.starts[query + 1]):
            nearest = min(nearest, part.measures[entry])
        span = Span(nearest, nearest, 1, exponent)  # These weightings read only the nearest.
        for entry in range(part.starts[query], part.starts[query + 1]):
            votes[entry] = weight_at(weighting, part.measures[entry], span)


def _from_function(function: WeightFunction, found: Neighbourhoods, distances: Array) -> Array:
    """As in scikit-learn, it gets an array that holds an array of distances for each query."""
    returned, sizes = function(results.cut_up(found.starts, distances)), np.diff(found.starts)
    if returned is None:
        return np.ones(len(distances))
    if not hasattr(returned, "__len__") or [*map(np.size, returned)] != sizes.tolist():
        raise ValueError("The weights function must return a weight for each of the distances.")
    votes = as_numbers(np.hstack([[], *returned]), "the weights").astype(np.float64)
    if not (votes >= 0).all():
        raise ValueError("The weights function returned a weight below 0, or NaN.")
    # As with 1 / 0, infinite weights take the whole vote.
    owners, is_infinite = found.owners, np.isinf(votes)
    return np.where(np.isin(owners, owners[is_infinite]), is_infinite, votes)
