"""Predicts numbers as the mean of the neighbours' targets, weighted by their votes."""

from __future__ import annotations

from typing import Any

import numpy as np

from nearkin.kernels import accurate
from nearkin.kernels.accurate import Sum, weight_of
from nearkin.kernels.compiling import inlined, kernel, unsigned
from nearkin.search.batches import Batch
from nearkin.search.duplicates import NONE, Duplicates, RowWeights, look_up, sums_by_dup_group
from nearkin.search.index import Index
from nearkin.support.appending import AppendBuffer
from nearkin.support.arrays import Array
from nearkin.support.sparse import Rows
from nearkin.voting.rules import Poll, Shares, VoteSettings, entry_weight, no_votes_error


class NumericTargets:
    """A float64 for each row of an index, and each output."""

    def __init__(self, index: Index, values: Array) -> None:
        self.index, self.values = index, values
        self._buffer = AppendBuffer()
        self._pooled: tuple[Duplicates, Array] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pooled": None}

    def extended(self, index: Index, values: Array) -> NumericTargets:
        grown = NumericTargets(index, self._buffer.append(self.values, values))
        grown._buffer, grown._pooled = self._buffer, self._pooled
        return grown

    def dup_group_totals(self, duplicates: Duplicates) -> Array:
        """Accurate sums of weight * target, for each output and duplicate group."""
        pooled = self._pooled
        if pooled is None or pooled[0] is not duplicates:
            weights = self.index.weights
            totals = [
                sums_by_dup_group(duplicates, weights, column.copy()) for column in self.values.T
            ]
            self._pooled = pooled = duplicates, np.array(totals)
        return pooled[1]


def regress(
    targets: NumericTargets, queries: Rows | None, settings: VoteSettings, thread_count: int
) -> Array:
    poll = Poll(targets.index, queries, settings, thread_count)
    totals = targets.dup_group_totals(poll.search.planner.duplicates)
    means = np.empty((poll.search.count, targets.values.shape[1]))
    poll.search.run(
        lambda batch: _average(batch, poll.shares(batch), targets.values, totals, means)
    )
    if (is_undefined := np.isnan(means[:, 0])).any():
        raise no_votes_error(int(is_undefined.argmax()))
    return means


@kernel
def _average(batch: Batch, shares: Shares, targets: Array, totals: Array, means: Array) -> None:
    collector = batch.collector
    for position in range(len(batch.slots)):
        slot = batch.slots[position]
        votes, held_out = shares.votes[slot], collector.states[slot].held_out
        cast = accurate.ZERO
        for entry in range(shares.counts[slot]):
            cast = accurate.add(
                cast, accurate.times(entry_weight(collector, slot, entry), votes[entry])
            )
        for output in range(means.shape[1]):
            total = accurate.ZERO
            for entry in range(shares.counts[slot]):
                row = collector.rows[slot, entry]
                amount = _amount(
                    collector.row_weights, row, held_out, targets[:, output], totals[output]
                )
                total = accurate.add(total, accurate.times(amount, votes[entry]))
            means[batch.queries[position], output] = accurate.value(total) / accurate.value(cast)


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
