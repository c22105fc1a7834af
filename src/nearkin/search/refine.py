"""Measures a scan's candidates exactly, best first.

Measuring the few best lowers the limit the most, and the lower limit then rules out most of the
others. The rest wait until the scan has seen more rows, or until they crowd the list.
"""

import math
from typing import NamedTuple

from nearkin.arrays import CACHE_LINE, Array
from nearkin.distances.formulas import Formula, measure
from nearkin.kernels.compiling import inlined, kernel, routine, signed, unsigned
from nearkin.kernels.scalars import float32_bits, prefetch
from nearkin.kernels.sweep import SLOT_MASK, Candidates
from nearkin.search.collector import ABANDONED, Collector, give_up, offer, settle
from nearkin.search.screen import Bound, cutoff

NOTHING_PASSES, EVERYTHING_PASSES = -(2**31), 2**31 - 1


class Refinery(NamedTuple):
    values: Array
    row_in_slot: Array
    formula: Formula
    queries: Array
    bound: Bound
    is_float: bool  # Whether estimates are the bits of a float32.
    round_size: int
    allowances: Array  # How many more rows each query may measure before it is abandoned.


@kernel
def refine(job: Refinery, found: Candidates, best: Collector, leave: int, always: bool) -> bool:
    """Leaves each query at most `leave` candidates. False if every query has been given up.

    With `always`, a query measures one round even if it has fewer.
    """
    any_alive = False
    for query in range(len(job.queries)):
        keys, count, size = found.keys[query], found.counts[query], job.round_size
        threshold = _threshold(job, best, query)
        if query + 1 < len(job.queries) and leave == 0 and found.counts[query + 1] <= size:
            _prefetch_rows(job, found.keys[query + 1, : found.counts[query + 1]])
        while count > leave or (always and size == job.round_size and count):
            taken = min(size, count)
            if taken < count:
                _move_smallest_to_end(keys, count, taken)
                _prefetch_rows(job, keys[count - taken : count])
            count -= taken
            _measure(job, best, query, keys[count : count + taken])
            threshold = _threshold(job, best, query)
            count = _keep_within(keys, count, threshold)
            job.allowances[query] -= taken
            if count > job.allowances[query] and count:
                give_up(best, query, ABANDONED)
                count, threshold = 0, NOTHING_PASSES
            size *= 2
        found.counts[query], found.thresholds[query] = count, threshold
        any_alive |= threshold != NOTHING_PASSES
    return any_alive


@kernel
def set_thresholds(job: Refinery, best: Collector, thresholds: Array) -> None:
    for query in range(len(job.queries)):
        thresholds[query] = _threshold(job, best, query)


@inlined
def _threshold(job: Refinery, best: Collector, query: int) -> int:
    limit = best.states[query].limit
    if limit < 0:
        return NOTHING_PASSES
    highest = cutoff(job.bound, query, limit)
    if job.is_float:
        return signed(float32_bits(highest))
    return math.floor(min(highest, EVERYTHING_PASSES))


@inlined
def _prefetch_rows(job: Refinery, keys: Array) -> None:
    columns = job.values.shape[1]
    for position in range(len(keys)):
        start = job.row_in_slot[unsigned(keys[position] & SLOT_MASK)] * columns
        prefetch(job.values, start)
        prefetch(job.values, start + min(columns - 1, CACHE_LINE // job.values.itemsize))


@inlined
def _measure(job: Refinery, best: Collector, query: int, keys: Array) -> None:
    for position in range(len(keys)):
        row = job.row_in_slot[unsigned(keys[position] & SLOT_MASK)]
        offer(best, query, measure(job.formula, job.values[unsigned(row)], job.queries[query]), row)
    settle(best, query)


@inlined
def _keep_within(keys: Array, count: int, threshold: int) -> int:
    kept = 0
    for position in range(count):
        key = keys[unsigned(position)]
        keys[unsigned(kept)] = key
        kept += key >> 32 <= threshold
    return kept


@routine
def _move_smallest_to_end(keys: Array, count: int, wanted: int) -> None:
    """Quickselect with a partition that does not branch. No two keys are equal."""
    low, high, boundary = 0, count, count - wanted
    while low < boundary < high:
        a, b, c = keys[unsigned(low)], keys[unsigned((low + high) >> 1)], keys[unsigned(high - 1)]
        pivot = max(a, b) if high - low == 2 else max(min(a, b), min(max(a, b), c))
        split = low
        for position in range(low, high):
            key = keys[unsigned(position)]
            keys[unsigned(position)] = keys[unsigned(split)]
            keys[unsigned(split)] = key
            split += key >= pivot
        if split <= boundary:
            low = split
        else:
            high = split
