"""The collector, which keeps the nearest rows of a batch of queries in the order (measure, row).

Each query has a *query slot*, which holds its state and a buffer of *entries*. An entry is a row
and its measure. The query's *limit* is the largest measure that can still be among its results. It
starts at the radius, or at infinity.

Searchers call `offer`, which appends an entry, and now and then `compact`, which sorts the entries,
drops those that can no longer matter and lowers the limit. A searcher may rule a row out only if it
is strictly beyond the limit.

Under the cosine distance, all the sparse rows that share no column with a query are tied at 1. If
the collector `pools_rest`, a searcher may end the entries with one whose row is REST. It stands for
every row that is neither listed nor held out.

The file has three parts: the record and the functions that work on a whole batch, the compiled
functions that work on one query, and the sort that `compact` uses.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.kernels import accurate
from nearkin.kernels.compiling import inlined, kernel, routine, unsigned
from nearkin.metrics.formulas import Formula, measure_rows
from nearkin.search.duplicates import (
    NONE,
    WEIGHT_TOLERANCE,
    RowWeights,
    all_count_one,
    effective_weight,
    look_up,
)
from nearkin.support.arrays import Array

# Distances this close, relative to the k-th, are tied with it.
TIE_TOLERANCE = 1e-12

# The status of a query. One that is given up gets a limit that no row meets, and is searched again.
# RETRY asks for the same searcher, with more capacity and without the scan's guess at the limit.
# ABANDONED asks for the next searcher.
DONE, RETRY, ABANDONED = range(3)

# Rows are measured this many at a time and then offered, so neither loop waits for the other.
OFFER_BATCH = 32

REST = -2

# The state of a query slot. The first `compacted` of its `count` entries have been through
# `compact`. `held_out` is the training row that the query must not find, or NONE. `rest` is the
# number of rows that a REST entry stands for, or 0 if there is none.
STATE = np.dtype(
    [
        ("limit", "f8"),
        ("count", "i8"),
        ("compacted", "i8"),
        ("held_out", "i4"),
        ("status", "i4"),
        ("rest", "i8"),
    ]
)


class Collector(NamedTuple):
    """The entries and states of a batch of queries, indexed by query slot."""

    measures: Array  # (queries + 2, capacity). The last two slots are scratch space.
    rows: Array
    states: Array
    k: float  # The number of rows to collect, or inf for everything within a radius.
    keep_ties: bool  # Whether to keep the rows that are tied with the k-th as well.
    row_weights: RowWeights
    resolution: float  # See `Metric.resolution`.
    is_first_try: bool = True
    pools_rest: bool = False


def initial_capacity(k: float, row_count: int) -> int:
    """Returns a number of entries per query that is enough unless there are many ties."""
    return 2 * OFFER_BATCH + 2 * int(min(k, row_count) if k < math.inf else 96)


def new_collector(
    limits: Array | float,
    held_out: Array,
    k: float,
    keep_ties: bool,
    row_weights: RowWeights,
    capacity: int,
    resolution: float = 0.0,
) -> Collector:
    states = np.zeros(len(held_out), STATE)
    states["limit"] = limits
    states["held_out"] = held_out
    shape = (len(states) + 2, capacity)
    return Collector(
        np.empty(shape), np.empty(shape, np.int32), states, k, keep_ties, row_weights, resolution
    )


def clear_slots(collector: Collector, slots: Array) -> None:
    """Empties some query slots but keeps their limits, which are still valid."""
    collector.states["count"][slots] = collector.states["compacted"][slots] = 0


def give_up_slots(collector: Collector, slots: Array, status: int) -> None:
    """Marks some queries to be searched again, with the status RETRY or ABANDONED."""
    collector.states["limit"][slots], collector.states["status"][slots] = -math.inf, status


def retry_or_abandon(collector: Collector, slots: Array) -> None:
    """Empties slots that had too little capacity. They get one more try with this searcher."""
    clear_slots(collector, slots)
    give_up_slots(collector, slots, RETRY if collector.is_first_try else ABANDONED)


def withheld_groups(collector: Collector) -> Array:
    """For each query the group that it must not find, or NONE. The rows must have groups."""
    held_out = collector.states["held_out"]
    return np.where(held_out == NONE, np.int32(NONE), collector.row_weights.groups[held_out])


def short_slots(collector: Collector, least: float) -> Array:
    """Returns the slots of the finished queries whose entries weigh less than `least` in all."""
    (slots,) = (collector.states["limit"] == math.inf).nonzero()  # The others have reached k.
    if not (least and len(slots)):
        return slots[:0]
    weight_sums = np.empty(len(slots))
    _add_up_weights(collector, slots, weight_sums)
    return slots[weight_sums < least * (1 - 1000 * WEIGHT_TOLERANCE)]


@kernel
def _add_up_weights(collector: Collector, slots: Array, weight_sums: Array) -> None:
    for position, slot in enumerate(slots):
        state, total = collector.states[slot], accurate.ZERO
        for entry in range(state.count):
            total = accurate.add(
                total,
                effective_weight(
                    collector.row_weights, collector.rows[slot, entry], state.held_out
                ),
            )
        weight_sums[position] = accurate.value(total)


@inlined
def tie_margin(collector: Collector, measure: float) -> float:
    """Returns how far another measure may be from this one and still be tied with it."""
    return (
        max(abs(measure) * TIE_TOLERANCE, collector.resolution) if math.isfinite(measure) else 0.0
    )


@inlined
def consider(collector: Collector, query: int, measure: float, row: int) -> None:
    """Offers a row and compacts when that is due, for searchers that measure one row at a time."""
    if measure <= collector.states[unsigned(query)].limit:
        _offer_and_compact(collector, query, measure, row)


@routine
def _offer_and_compact(collector: Collector, query: int, measure: float, row: int) -> None:
    offer(collector, query, measure, row)
    if is_due(collector, query):
        compact(collector, query)


@inlined
def offer(collector: Collector, query: int, measure: float, row: int) -> None:
    """Appends a row if it is within the query's limit and has a weight above 0.

    Unless duplicates are pooled, it also appends as many of the row's duplicates as could be among
    the k nearest.
    """
    state, taken = collector.states[unsigned(query)], 0.0
    while (
        measure <= state.limit and row != NONE and taken < collector.k * collector.row_weights.unit
    ):
        weight = accurate.value(effective_weight(collector.row_weights, row, state.held_out))
        if weight > 0:
            collector.measures[unsigned(query), unsigned(state.count)] = measure
            collector.rows[unsigned(query), unsigned(state.count)] = row
            state.count += 1
            taken += weight
            if state.count == collector.rows.shape[1]:
                _free_capacity(collector, query)
        row = look_up(collector.row_weights.next_duplicate, row)


@inlined
def measure_and_offer(
    collector: Collector, query: int, formula: Formula, values: Array, rows: Array, point: Array
) -> None:
    """Measures up to OFFER_BATCH rows against the query's `point`, and offers them."""
    state, row_weights, count = collector.states[unsigned(query)], collector.row_weights, len(rows)
    offered = Entries(collector.measures[-2], rows)
    measure_rows(formula, values, rows, point, offered.measures)
    kept, limit = state.count, state.limit
    is_plain = (
        len(row_weights.next_duplicate) + len(row_weights.groups) + len(row_weights.removed) == 0
        and kept + count < collector.rows.shape[1]
    )
    # The plain case needs no branch. In it, the only row that can weigh 0 is the held-out one, and
    # only if that does not represent a duplicate group.
    withheld = state.held_out if look_up(row_weights.dup_group_of, state.held_out) == NONE else NONE
    for position in range(count if is_plain else 0):
        measure, row = offered.measures[position], offered.rows[position]
        collector.measures[unsigned(query), unsigned(kept)] = measure
        collector.rows[unsigned(query), unsigned(kept)] = row
        kept += (measure <= limit) & (row != withheld)
    state.count = kept
    for position in range(0 if is_plain else count):
        offer(collector, query, offered.measures[position], offered.rows[position])


@routine
def _free_capacity(collector: Collector, query: int) -> None:
    """Compacts a full slot, and asks for a retry if it stays over three quarters full."""
    compact(collector, query)
    if 4 * collector.states[query].count > 3 * collector.rows.shape[1]:
        give_up(collector, query, RETRY)


@inlined
def give_up(collector: Collector, query: int, status: int) -> None:
    state = collector.states[query]
    state.limit, state.count, state.compacted, state.status = -math.inf, 0, 0, status


@inlined
def is_due(collector: Collector, query: int) -> bool:
    """Whether enough entries are new to pay for a `compact`, whose time is proportional to k."""
    state = collector.states[unsigned(query)]
    return state.count * 8 > state.compacted * 9 - 8 and state.count > state.compacted


@routine
def compact(collector: Collector, query: int) -> None:
    """Sorts a query's entries, keeps the k nearest and any ties wanted, and lowers its limit."""
    state = collector.states[query]
    count = state.count
    if count == state.compacted:
        return
    if collector.k == math.inf:  # Everything within a radius stays, in no order.
        state.compacted = count
        return
    measures, rows = collector.measures[query], collector.rows[query]
    spare = Entries(collector.measures[-1], collector.rows[-1])
    sort_entries(Entries(measures, rows), state.compacted, count, spare, collector.rows[-2])

    kept, weight, k = 0, 0.0, collector.k * collector.row_weights.unit
    if all_count_one(collector.row_weights):
        kept = int(min(count, k))
        weight = float(kept)
    while kept < count and weight < k:
        weight += effective_weight(collector.row_weights, rows[unsigned(kept)], state.held_out)[0]
        kept += 1
    if weight >= k:
        state.limit = measures[kept - 1]
        if collector.keep_ties:
            state.limit += tie_margin(collector, state.limit)
            while kept < count and measures[unsigned(kept)] <= state.limit:
                kept += 1
    state.count = state.compacted = kept


# Up to this many entries are sorted by plain insertion.
MOST_FOR_INSERTION = 24


class Entries(NamedTuple):
    """Measures and their rows, as parallel arrays."""

    measures: Array
    rows: Array


@inlined
def sort_entries(entries: Entries, done: int, count: int, spare: Entries, bins: Array) -> None:
    """Sorts the first `count` entries, of which the first `done` are in order already.

    `spare` and `bins` are scratch space.
    """
    if count <= MOST_FOR_INSERTION:
        _shell_pass(entries, 0, max(done, 1), count, 1)
    else:
        _sort_many(entries, done, count, spare, bins)


@routine
def _sort_many(entries: Entries, done: int, count: int, spare: Entries, bins: Array) -> None:
    unordered = count - done
    if unordered > MOST_FOR_INSERTION:
        unordered = _bucket_sort(entries, done, count, spare, bins)
    stride = 1
    # A large bin, as when many distances are equal, needs Shell sort's longer strides.
    while stride * MOST_FOR_INSERTION < unordered:
        stride = 3 * stride + 1
    while stride:
        _shell_pass(entries, done, done + stride, count, stride)
        stride //= 3
    if done:
        _merge(entries, done, count, spare)


@inlined
def _get(entries: Entries, position: int) -> tuple[float, int]:
    return entries.measures[unsigned(position)], entries.rows[unsigned(position)]


@inlined
def _put(entries: Entries, position: int, entry: tuple[float, int]) -> None:
    entries.measures[unsigned(position)], entries.rows[unsigned(position)] = entry


@inlined
def _follows(entry: tuple[float, int], other: tuple[float, int]) -> bool:
    return (entry[0] > other[0]) | ((entry[0] == other[0]) & (entry[1] > other[1]))


@inlined
def _shell_pass(entries: Entries, start: int, first: int, stop: int, stride: int) -> None:
    """One pass of Shell sort, which with a stride of 1 is insertion sort."""
    for position in range(first, stop):
        entry, hole = _get(entries, position), position
        while hole >= start + stride and _follows(_get(entries, hole - stride), entry):
            _put(entries, hole, _get(entries, hole - stride))
            hole -= stride
        if hole != position:
            _put(entries, hole, entry)


@inlined
def _bucket_sort(entries: Entries, start: int, stop: int, spare: Entries, bins: Array) -> int:
    """Nearly sorts, by a counting sort into evenly spaced bins. Returns the fullest bin's size."""
    low, high = math.inf, -math.inf
    for position in range(start, stop):
        entry = _get(entries, position)
        _put(spare, position, entry)
        low, high = min(low, entry[0]), max(high, entry[0])
    size = min(4 * (stop - start), len(bins))
    scale = (size - 1) / (high - low)
    if not 0 < scale < math.inf:
        return stop - start
    for place in range(size):
        bins[place] = 0
    for position in range(start, stop):
        bins[unsigned((_get(spare, position)[0] - low) * scale)] += 1
    fullest, reached = 0, start
    for place in range(size):
        fullest, reached, bins[place] = max(fullest, bins[place]), reached + bins[place], reached
    for position in range(start, stop):
        entry = _get(spare, position)
        place = unsigned((entry[0] - low) * scale)
        _put(entries, bins[place], entry)
        bins[place] += 1
    return fullest


@inlined
def _merge(entries: Entries, middle: int, stop: int, spare: Entries) -> None:
    """Merges the sorted entries before and after `middle`, from the far end."""
    for position in range(middle, stop):
        _put(spare, position, _get(entries, position))
    old = middle - 1
    for new in range(stop - 1, middle - 1, -1):
        entry, ahead = _get(spare, new), new - middle + 1
        while old >= 0 and _follows(_get(entries, old), entry):
            _put(entries, old + ahead, _get(entries, old))
            old -= 1
        _put(entries, old + ahead, entry)
