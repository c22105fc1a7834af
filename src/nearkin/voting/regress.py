"""Predicts numbers as the mean of the neighbours' targets, weighted by their votes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.kernels import accurate
from nearkin.kernels.accurate import Sum, weight_of
from nearkin.kernels.compiling import inlined, kernel, unsigned
from nearkin.search.batches import Batch, Search
from nearkin.search.duplicates import NONE, RowWeights, look_up, overlap
from nearkin.support.arrays import Array
from nearkin.voting.rules import (
    Shares,
    VoteSettings,
    entry_weight,
    no_votes_error,
    share_out,
    vote_weights_for,
)
from nearkin.voting.targets import NumericTargets, PooledTotals


class Estimates(NamedTuple):
    """The results of a vote on one output, indexed by query and k."""

    means: Array
    spreads: Array  # The standard deviation of the voters' targets. It has no rows if not wanted.

    def at(self, ks: int | slice) -> "Estimates":
        """Selects by position along the axis for k."""
        return Estimates(self.means[:, ks], self.spreads[:, ks])


def regress(search: Search, targets: NumericTargets, settings: VoteSettings) -> Array:
    """Runs the search, and returns a prediction for each query."""
    means = _means(search, targets, [settings], [settings.n_neighbors])[0, 0]
    return means[:, 0] if targets.is_flat else means


def estimates(
    search: Search,
    targets: NumericTargets,
    votes: Sequence[VoteSettings],
    ks: Array,
    with_spreads: bool,
) -> list[Estimates]:
    """For each of `votes`, the means at every one of `ks`, from one search for the largest."""
    if not with_spreads:
        found = _means(search, targets, votes, ks.tolist())
        return [Estimates(one[:, :, 0].T, np.empty((0, len(ks)))) for one in found]
    both, centre, unit = targets.squares
    return [
        Estimates(means, unit * np.sqrt((squares - ((means - centre) / unit) ** 2).clip(0)))
        for means, squares in _means(search, both, votes, ks.tolist()).transpose(0, 3, 2, 1)
    ]


def _means(
    search: Search, targets: NumericTargets, votes: Sequence[VoteSettings], ks: Sequence[int]
) -> Array:
    """In the shape (votes, ks, queries, outputs)."""
    weightings, pooled = (
        [vote_weights_for(search, one) for one in votes],
        targets.pooled_totals(search),
    )
    means = np.empty((len(votes), len(ks), search.count, targets.values.shape[1]))

    def average(batch: Batch) -> None:
        for vote_weights, by_k in zip(weightings, means, strict=True):
            for k, out in zip(ks, by_k, strict=True):
                _average(batch, share_out(batch, k, vote_weights), targets.values, pooled, out)

    search.run(average)
    if (is_undefined := np.isnan(means[..., 0]).any(axis=(0, 1))).any():
        raise no_votes_error(int(is_undefined.argmax()))
    return means


@kernel
def _average(
    batch: Batch, shares: Shares, targets: Array, pooled: PooledTotals, means: Array
) -> None:
    collector = batch.collector
    for position in range(len(batch.slots)):
        slot = batch.slots[position]
        votes, held_out = shares.votes[slot], collector.states[slot].held_out
        all_votes = accurate.ZERO
        for entry in range(shares.counts[slot]):
            all_votes = accurate.add(
                all_votes, accurate.times(entry_weight(collector, slot, entry), votes[entry])
            )
        for output in range(means.shape[1]):
            total = accurate.ZERO
            for entry in range(shares.counts[slot]):
                row = collector.rows[slot, entry]
                amount = _amount(collector.row_weights, row, held_out, targets, pooled, output)
                total = accurate.add(total, accurate.times(amount, votes[entry]))
            means[batch.queries[position], output] = accurate.value(total) / accurate.value(
                all_votes
            )


@inlined
def _amount(
    row_weights: RowWeights,
    row: int,
    held_out: int,
    targets: Array,
    pooled: PooledTotals,
    output: int,
) -> Sum:
    """The sum of weight * target over the rows that an entry stands for, less those withheld."""
    dup_group, weights = look_up(row_weights.dup_group_of, row), row_weights.weights
    if dup_group == NONE:
        return accurate.times((weight_of(weights, row), 0.0), targets[unsigned(row), output])
    total, group = (
        accurate.read(pooled.totals[output], dup_group),
        look_up(row_weights.groups, held_out),
    )
    if group != NONE:
        return accurate.subtract(total, overlap(pooled.overlaps[output], dup_group, group, 0))
    if look_up(row_weights.dup_group_of, held_out) == dup_group:
        own = accurate.times((weight_of(weights, held_out), 0.0), targets[held_out, output])
        return accurate.subtract(total, own)
    return total
