"""Measures a finder's candidates exactly, best first.

Measuring the few best lowers the limit the most, and the lower limit then rules out most of the
others. The rest wait until the scan has seen more rows, or until they crowd the list.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import CACHE_LINE, Array
from nearkin.distances.formulas import Formula
from nearkin.kernels.compiling import inlined, kernel, signed, unsigned
from nearkin.kernels.keys import Candidates, keep_within, lowest_to_front, slot_of
from nearkin.kernels.scalars import float32_bits, prefetch
from nearkin.search.collector import (
    ABANDONED,
    AT_ONCE,
    Collector,
    give_up,
    is_due,
    measure_and_offer,
    settle,
    tie_margin,
)
from nearkin.search.finder import Points
from nearkin.search.screen import Bound, cutoff

NOTHING_PASSES, EVERYTHING_PASSES = -(2**31), 2**31 - 1
ALL = 2**31
# Settling takes time in proportion to a line. One this long, as among many ties, is settled only
# when enough is new, and in the last round.
LONG_LINE = 4096


class Refinery(NamedTuple):
    values: Array
    row_in_slot: Array
    formula: Formula
    queries: Array
    bound: Bound
    is_float: bool  # Whether estimates are the bits of a float32.
    guesses: Array  # For each query, a distance past which rows have been ruled out unproved.
    measured: Array  # For each query, how many rows so far.
    rows: Array  # Scratch.


def new_refinery(
    points: Points, row_in_slot: Array, queries: Array, bound: Bound, *, is_float: bool
) -> Refinery:
    guesses, measured = np.full(len(queries), math.inf), np.zeros(len(queries), np.int64)
    given = points.values, row_in_slot, points.metric.formula, queries, bound, is_float
    return Refinery(*given, guesses, measured, np.empty(AT_ONCE, np.int32))


class Round(NamedTuple):
    first: int  # Each query measures this many of its best candidates,
    leave: int = 0  # and goes on until it has no more than this many.
    guess_rank: int = ALL  # The distance at this rank is taken as a guess at the final limit.
    allowance: int = ALL  # A query that would have measured more rows than this is abandoned.


@kernel
def refine(job: Refinery, found: Candidates, best: Collector, plan: Round) -> bool:
    """Also sets the thresholds. Returns False if every query has been given up."""
    any_alive, last = False, len(job.queries) - 1
    for query in range(len(job.queries)):
        keys, count, size = found.keys[query], found.counts[query], plan.first
        if query < last and found.counts[query + 1] <= size:
            _prefetch_rows(job, found.keys[query + 1, : min(found.counts[query + 1], AT_ONCE)])
        if not (count and size) and count <= plan.leave:
            found.thresholds[query] = _threshold(job, best, query)
        while count > plan.leave or (count and size and size == plan.first):
            taken, size = count, max(size, 1)
            if size < count:
                taken = lowest_to_front(keys, count, size)
                _prefetch_rows(job, keys[: min(taken, AT_ONCE)])
            _measure(job, best, query, keys[:taken])
            if plan.leave == 0 or best.states[query].settled < LONG_LINE or is_due(best, query):
                settle(best, query)
            if plan.guess_rank <= best.states[query].settled:
                guess = best.distances[query, plan.guess_rank - 1]
                job.guesses[query] = min(job.guesses[query], guess + tie_margin(best, guess))
            found.thresholds[query] = _threshold(job, best, query)
            count = keep_within(keys, taken, count, found.thresholds[query])
            if count and job.measured[query] + count > plan.allowance:
                give_up(best, query, ABANDONED)
                count, found.thresholds[query] = 0, NOTHING_PASSES
            size *= 2
        if plan.leave == 0 and best.states[query].settled >= LONG_LINE:
            settle(best, query)
        found.counts[query] = count
        any_alive |= found.thresholds[query] != NOTHING_PASSES
    return any_alive


@inlined
def _threshold(job: Refinery, best: Collector, query: int) -> int:
    limit = min(best.states[query].limit, job.guesses[query])
    if limit < 0:
        return NOTHING_PASSES
    highest = cutoff(job.bound, query, limit)
    if job.is_float:
        return signed(float32_bits(highest))
    return math.floor(min(highest, EVERYTHING_PASSES))


@inlined
def _prefetch_rows(job: Refinery, keys: Array) -> None:
    """Two lines of each. The loop in `prefetch_row` would slow narrow rows down by a third."""
    columns = job.values.shape[1]
    for position in range(len(keys)):
        start = job.row_in_slot[slot_of(keys[position])] * columns
        prefetch(job.values, start)
        prefetch(job.values, start + min(columns - 1, CACHE_LINE // job.values.itemsize))


@inlined
def _measure(job: Refinery, best: Collector, query: int, keys: Array) -> None:
    for start in range(0, len(keys), AT_ONCE):
        count = min(len(keys) - start, AT_ONCE)
        _prefetch_rows(job, keys[start + count : start + count + AT_ONCE])
        for position in range(count):
            job.rows[position] = job.row_in_slot[slot_of(keys[unsigned(start + position)])]
        measure_and_offer(
            best, query, job.formula, job.values, job.rows[:count], job.queries[query]
        )
    job.measured[query] += len(keys)
