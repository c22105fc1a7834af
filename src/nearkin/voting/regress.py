"""Predicts numbers as the mean of the neighbours' targets, weighted by their votes."""

import numpy as np

from nearkin.kernels import accurate
from nearkin.kernels.accurate import Sum, weight_of
from nearkin.kernels.compiling import inlined, kernel, unsigned
from nearkin.search.batches import Batch, Search
from nearkin.search.duplicates import NONE, RowWeights, look_up
from nearkin.support.arrays import Array
from nearkin.voting.rules import (
    Shares,
    VoteSettings,
    entry_weight,
    no_votes_error,
    share_out,
    vote_weights_for,
)
from nearkin.voting.targets import NumericTargets


def regress(search: Search, targets: NumericTargets, settings: VoteSettings) -> Array:
    """Runs the search, and returns a prediction for each query."""
    vote_weights, totals = vote_weights_for(search, settings), targets.dup_group_totals(search)
    means = np.empty((search.count, targets.values.shape[1]))

    def average(batch: Batch) -> None:
        shares = share_out(batch, settings.n_neighbors, vote_weights)
        _average(batch, shares, targets.values, totals, means)

    search.run(average)
    if (is_undefined := np.isnan(means[:, 0])).any():
        raise no_votes_error(int(is_undefined.argmax()))
    return means[:, 0] if targets.is_flat else means


@kernel
def _average(batch: Batch, shares: Shares, targets: Array, totals: Array, means: Array) -> None:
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
                amount = _amount(
                    collector.row_weights, row, held_out, targets[:, output], totals[output]
                )
                total = accurate.add(total, accurate.times(amount, votes[entry]))
            means[batch.queries[position], output] = accurate.value(total) / accurate.value(
                all_votes
            )


@inlined
def _amount(row_weights: RowWeights, row: int, held_out: int, targets: Array, totals: Array) -> Sum:
    """The sum of weight * target over the rows that an entry stands for."""
    dup_group = look_up(row_weights.dup_group_of, row)
    if dup_group == NONE:
        return accurate.times((weight_of(row_weights.weights, row), 0.0), targets[unsigned(row)])
    total = accurate.read(totals, dup_group)
    if look_up(row_weights.dup_group_of, held_out) == dup_group:
        own = accurate.times((weight_of(row_weights.weights, held_out), 0.0), -targets[held_out])
        return accurate.add(total, own)
    return total
