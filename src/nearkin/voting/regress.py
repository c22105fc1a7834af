"""Predicts numbers as the mean of the neighbours' targets, weighted by their votes."""

from __future__ import annotations

from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.growing import Spare
from nearkin.kernels import accurate
from nearkin.kernels.accurate import Sum
from nearkin.kernels.compiling import inlined, kernel, unsigned
from nearkin.search.census import Census, crowd_sums, weight_of
from nearkin.search.driver import Batch
from nearkin.search.index import Index
from nearkin.search.twins import NONE, Twins, look_up
from nearkin.sparse import Rows
from nearkin.voting.places import entry_mass
from nearkin.voting.poll import Poll, no_votes_error
from nearkin.voting.rules import Rules
from nearkin.voting.shares import Shares


class Targets:
    """A float64 for each row of an index, and each output."""

    def __init__(self, index: Index, values: Array) -> None:
        self.index, self.values = index, values
        self._spare = Spare()
        self._pooled: tuple[Twins, Array] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pooled": None}

    def extended(self, index: Index, values: Array) -> Targets:
        grown = Targets(index, self._spare.append(self.values, values))
        grown._spare, grown._pooled = self._spare, self._pooled
        return grown

    def crowd_totals(self, twins: Twins) -> Array:
        """Accurate sums of weight * target, for each output and crowd."""
        pooled = self._pooled
        if pooled is None or pooled[0] is not twins:
            weights = self.index.weights
            totals = [crowd_sums(twins, weights, column.copy()) for column in self.values.T]
            self._pooled = pooled = twins, np.array(totals)
        return pooled[1]


def regress(targets: Targets, queries: Rows | None, rules: Rules, thread_count: int) -> Array:
    poll = Poll(targets.index, queries, rules, thread_count)
    totals = targets.crowd_totals(poll.search.ladder.twins)
    means = np.empty((poll.search.count, targets.values.shape[1]))
    poll.search.run(
        lambda batch: _average(batch, poll.shares(batch), targets.values, totals, means)
    )
    if (is_undefined := np.isnan(means[:, 0])).any():
        raise no_votes_error(int(is_undefined.argmax()))
    return means


@kernel
def _average(batch: Batch, shares: Shares, targets: Array, totals: Array, means: Array) -> None:
    best = batch.best
    for position in range(len(batch.lines)):
        line = batch.lines[position]
        votes, held_out = shares.votes[line], best.states[line].held_out
        cast = accurate.ZERO
        for entry in range(shares.counts[line]):
            cast = accurate.add(cast, accurate.times(entry_mass(best, line, entry), votes[entry]))
        for output in range(means.shape[1]):
            total = accurate.ZERO
            for entry in range(shares.counts[line]):
                row = best.rows[line, entry]
                amount = _amount(best.census, row, held_out, targets[:, output], totals[output])
                total = accurate.add(total, accurate.times(amount, votes[entry]))
            means[batch.queries[position], output] = accurate.value(total) / accurate.value(cast)


@inlined
def _amount(census: Census, row: int, held_out: int, targets: Array, totals: Array) -> Sum:
    """The sum of weight * target over the rows that an entry stands for."""
    crowd = look_up(census.crowd_of, row)
    if crowd == NONE:
        return accurate.times((weight_of(census.weights, row), 0.0), targets[unsigned(row)])
    total = accurate.read(totals, crowd)
    if look_up(census.crowd_of, held_out) == crowd:
        own = accurate.times((weight_of(census.weights, held_out), 0.0), -targets[held_out])
        return accurate.add(total, own)
    return total
