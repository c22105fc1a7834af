"""Measures a searcher's candidates, lowest estimate first, and offers them to the collector.

Measuring the best few lowers the limit the most, and the lower limit then rules out most of the
others. Those that remain wait until the scan has seen more rows, or until the list gets too long.

A query's *threshold* is its cutoff as an int32, which the kernels compare with their estimates.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiling import inlined, kernel, signed, unsigned
from nearkin.kernels.keys import Candidates, keep_within, lowest_to_front, slot_of
from nearkin.kernels.vectors import float32_bits, prefetch
from nearkin.metrics.formulas import Formula
from nearkin.search.bounds import Bound, cutoff
from nearkin.search.collector import (
    ABANDONED,
    OFFER_BATCH,
    Collector,
    compact,
    give_up,
    is_due,
    measure_and_offer,
    tie_margin,
)
from nearkin.search.searcher import Points
from nearkin.support.arrays import CACHE_LINE, Array

NOTHING_PASSES, EVERYTHING_PASSES = -(2**31), 2**31 - 1
ALL = 2**31
# Compacting takes time in proportion to a query's entries. With this many, as when there are many
# ties, it is done only when enough of them are new, and in the last round.
MANY_ENTRIES = 4096


class Reranker(NamedTuple):
    """What `rerank` needs to measure the candidates of one batch of queries."""

    values: Array
    row_in_slot: Array
    formula: Formula
    queries: Array
    bound: Bound
    is_float: bool  # Whether estimates are the bits of a float32.
    guesses: Array  # For each query, a guess at its final limit. Rows beyond it are dropped.
    measured: Array  # For each query, the number of rows measured so far.
    rows: Array  # Scratch.


def new_reranker(
    points: Points, row_in_slot: Array, queries: Array, bound: Bound, *, is_float: bool
) -> Reranker:
    guesses, measured = np.full(len(queries), math.inf), np.zeros(len(queries), np.int64)
    given = points.values, row_in_slot, points.metric.formula, queries, bound, is_float
    return Reranker(*given, guesses, measured, np.empty(OFFER_BATCH, np.int32))


class RerankStep(NamedTuple):
    """How much one call of `rerank` does. `RerankStep(0)` on empty lists only sets thresholds."""

    first: int  # Each query starts by measuring this many of its best candidates.
    most_left: int = 0  # It goes on until no more than this many are left on its list.
    guess_rank: int = ALL  # The distance at this rank is taken as a guess at the final limit.
    allowance: int = ALL  # A query that would have measured more rows than this is abandoned.


@kernel
def rerank(reranker: Reranker, found: Candidates, collector: Collector, step: RerankStep) -> bool:
    """Measures each query's best candidates, updates its threshold and drops those beyond it.

    Returns False if every query has been given up. A guess is not proved, so the caller must retry
    any query whose final limit is above its guess.
    """
    any_alive, last = False, len(reranker.queries) - 1
    for query in range(len(reranker.queries)):
        keys, count, size = found.keys[query], found.counts[query], step.first
        if query < last and found.counts[query + 1] <= size:
            _prefetch_rows(
                reranker, found.keys[query + 1, : min(found.counts[query + 1], OFFER_BATCH)]
            )
        if not (count and size) and count <= step.most_left:
            found.thresholds[query] = _threshold(reranker, collector, query)
        while count > step.most_left or (count and size and size == step.first):
            taken, size = count, max(size, 1)
            if size < count:
                taken = lowest_to_front(keys, count, size)
                _prefetch_rows(reranker, keys[: min(taken, OFFER_BATCH)])
            _measure(reranker, collector, query, keys[:taken])
            if (
                step.most_left == 0
                or collector.states[query].compacted < MANY_ENTRIES
                or is_due(collector, query)
            ):
                compact(collector, query)
            if step.guess_rank <= collector.states[query].compacted:
                guess = collector.measures[query, step.guess_rank - 1]
                reranker.guesses[query] = min(
                    reranker.guesses[query], guess + tie_margin(collector, guess)
                )
            found.thresholds[query] = _threshold(reranker, collector, query)
            count = keep_within(keys, taken, count, found.thresholds[query])
            if count and reranker.measured[query] + count > step.allowance:
                give_up(collector, query, ABANDONED)
                count, found.thresholds[query] = 0, NOTHING_PASSES
            size *= 2
        if step.most_left == 0 and collector.states[query].compacted >= MANY_ENTRIES:
            compact(collector, query)
        found.counts[query] = count
        any_alive |= found.thresholds[query] != NOTHING_PASSES
    return any_alive


@inlined
def _threshold(reranker: Reranker, collector: Collector, query: int) -> int:
    """Returns the highest estimate that is still of use, given the query's limit and guess."""
    limit = min(collector.states[query].limit, reranker.guesses[query])
    if limit < 0:
        return NOTHING_PASSES
    highest = cutoff(reranker.bound, query, limit)
    if reranker.is_float:
        return signed(float32_bits(highest))
    return math.floor(min(highest, EVERYTHING_PASSES))


@inlined
def _prefetch_rows(reranker: Reranker, keys: Array) -> None:
    """Prefetches two cache lines of each row.

    The loop in `prefetch_row` would slow narrow rows down by a third.
    """
    columns = reranker.values.shape[1]
    for position in range(len(keys)):
        start = reranker.row_in_slot[slot_of(keys[position])] * columns
        prefetch(reranker.values, start)
        prefetch(reranker.values, start + min(columns - 1, CACHE_LINE // reranker.values.itemsize))


@inlined
def _measure(reranker: Reranker, collector: Collector, query: int, keys: Array) -> None:
    for start in range(0, len(keys), OFFER_BATCH):
        count = min(len(keys) - start, OFFER_BATCH)
        _prefetch_rows(reranker, keys[start + count : start + count + OFFER_BATCH])
        for position in range(count):
            reranker.rows[position] = reranker.row_in_slot[
                slot_of(keys[unsigned(start + position)])
            ]
        measure_and_offer(
            collector,
            query,
            reranker.formula,
            reranker.values,
            reranker.rows[:count],
            reranker.queries[query],
        )
    reranker.measured[query] += len(keys)
