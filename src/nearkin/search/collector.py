"""Keeps the nearest rows of a batch of queries, in the order (distance, row).

Finders call `offer`, which only appends, and now and then `settle`, which sorts, drops what can
no longer matter and lowers the query's `limit`. A finder may rule a row out only if it is strictly
beyond the limit.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.distances.formulas import Formula, measure_rows
from nearkin.kernels import accurate
from nearkin.kernels.compiling import inlined, kernel, routine, unsigned
from nearkin.search.census import MASS_TOLERANCE, Census, all_count_one, mass_of
from nearkin.search.sorting import Entries, sort_in
from nearkin.search.twins import NONE, look_up

# Distances this close, relative to the k-th, are tied with it.
TIE_TOLERANCE = 1e-12

# Verdicts. A query that is given up gets a limit that no row meets, and has to be searched again:
# by the same finder with more room and no guessing, or by the next.
FINE, TRY_AGAIN, ABANDONED = range(3)

# Rows are measured and offered this many at a time, in loops with nothing else to wait for.
AT_ONCE = 32

STATE = np.dtype(
    [("limit", "f8"), ("count", "i8"), ("settled", "i8"), ("held_out", "i4"), ("verdict", "i4")]
)


class Collector(NamedTuple):
    distances: Array  # (queries + 2, room). The last two lines are scratch.
    rows: Array
    states: Array
    need: float  # The rows to collect: k, or inf for everything within a radius.
    keep_ties: bool
    census: Census
    resolution: float  # See `Metric.resolution`.
    is_first_try: bool = True


def first_room(k: float, row_count: int) -> int:
    """The length of a line that is enough unless there are many ties."""
    return 2 * AT_ONCE + 2 * int(min(k, row_count) if k < math.inf else 96)


def new_collector(
    limits: Array | float,
    held_out: Array,
    need: float,
    keep_ties: bool,
    census: Census,
    room: int,
    resolution: float = 0.0,
) -> Collector:
    states = np.zeros(len(held_out), STATE)
    states["limit"] = limits
    states["held_out"] = held_out
    shape = (len(states) + 2, room)
    return Collector(
        np.empty(shape), np.empty(shape, np.int32), states, need, keep_ties, census, resolution
    )


def start_again(best: Collector, lines: Array) -> None:
    """Empties some lines. Their limits still hold."""
    best.states["count"][lines] = best.states["settled"][lines] = 0


def give_up_lines(best: Collector, lines: Array, verdict: int) -> None:
    best.states["limit"][lines], best.states["verdict"][lines] = -math.inf, verdict


def short_lines(best: Collector, least: float) -> Array:
    """The finished lines that hold a mass of less than `least`."""
    (lines,) = (best.states["limit"] == math.inf).nonzero()  # The others have reached k.
    if not (least and len(lines)):
        return lines[:0]
    masses = np.empty(len(lines))
    _add_up_masses(best, lines, masses)
    return lines[masses < least * (1 - 1000 * MASS_TOLERANCE)]


@kernel
def _add_up_masses(best: Collector, lines: Array, masses: Array) -> None:
    for position, line in enumerate(lines):
        state, total = best.states[line], accurate.ZERO
        for entry in range(state.count):
            total = accurate.add(
                total, mass_of(best.census, best.rows[line, entry], state.held_out)
            )
        masses[position] = accurate.value(total)


@inlined
def tie_margin(best: Collector, distance: float) -> float:
    return max(abs(distance) * TIE_TOLERANCE, best.resolution) if math.isfinite(distance) else 0.0


@inlined
def consider(best: Collector, query: int, distance: float, row: int) -> None:
    """For finders that measure row after row: offers one, and settles when that pays."""
    if distance <= best.states[unsigned(query)].limit:
        _offer_and_settle(best, query, distance, row)


@routine
def _offer_and_settle(best: Collector, query: int, distance: float, row: int) -> None:
    offer(best, query, distance, row)
    if is_due(best, query):
        settle(best, query)


@inlined
def offer(best: Collector, query: int, distance: float, row: int) -> None:
    """Offers a row and, if the census is row by row, as many of its twins as could matter."""
    state, taken = best.states[unsigned(query)], 0.0
    while distance <= state.limit and row != NONE and taken < best.need * best.census.unit:
        mass = accurate.value(mass_of(best.census, row, state.held_out))
        if mass > 0:
            best.distances[unsigned(query), unsigned(state.count)] = distance
            best.rows[unsigned(query), unsigned(state.count)] = row
            state.count += 1
            taken += mass
            if state.count == best.rows.shape[1]:
                _make_room(best, query)
        row = look_up(best.census.next_twin, row)


@inlined
def measure_and_offer(
    best: Collector, query: int, formula: Formula, values: Array, rows: Array, point: Array
) -> None:
    """Up to AT_ONCE rows."""
    state, census, count = best.states[unsigned(query)], best.census, len(rows)
    offered = Entries(best.distances[-2], rows)
    measure_rows(formula, values, rows, point, offered.distances)
    kept, limit = state.count, state.limit
    is_plain = len(census.next_twin) + len(census.groups) == 0 and kept + count < best.rows.shape[1]
    # Then a row's mass is 0 only if it is withheld, and leads no crowd.
    withheld = state.held_out if look_up(census.crowd_of, state.held_out) == NONE else NONE
    for position in range(count if is_plain else 0):
        distance, row = offered.distances[position], offered.rows[position]
        best.distances[unsigned(query), unsigned(kept)] = distance
        best.rows[unsigned(query), unsigned(kept)] = row
        kept += (distance <= limit) & (row != withheld)
    state.count = kept
    for position in range(0 if is_plain else count):
        offer(best, query, offered.distances[position], offered.rows[position])


@routine
def _make_room(best: Collector, query: int) -> None:
    settle(best, query)
    if 4 * best.states[query].count > 3 * best.rows.shape[1]:
        give_up(best, query, TRY_AGAIN)


@inlined
def give_up(best: Collector, query: int, verdict: int) -> None:
    state = best.states[query]
    state.limit, state.count, state.settled, state.verdict = -math.inf, 0, 0, verdict


@inlined
def is_due(best: Collector, query: int) -> bool:
    """Whether enough is new to pay for a `settle`, which takes time in proportion to k."""
    state = best.states[unsigned(query)]
    return state.count * 8 > state.settled * 9 - 8 and state.count > state.settled


@routine
def settle(best: Collector, query: int) -> None:
    state = best.states[query]
    count = state.count
    if count == state.settled:
        return
    if best.need == math.inf:  # Everything within a radius stays, in no order.
        state.settled = count
        return
    distances, rows = best.distances[query], best.rows[query]
    spare = Entries(best.distances[-1], best.rows[-1])
    sort_in(Entries(distances, rows), state.settled, count, spare, best.rows[-2])

    kept, mass, need = 0, 0.0, best.need * best.census.unit
    if all_count_one(best.census):
        kept = int(min(count, need))
        mass = float(kept)
    while kept < count and mass < need:
        mass += mass_of(best.census, rows[unsigned(kept)], state.held_out)[0]
        kept += 1
    if mass >= need:
        state.limit = distances[kept - 1]
        if best.keep_ties:
            state.limit += tie_margin(best, state.limit)
            while kept < count and distances[unsigned(kept)] <= state.limit:
                kept += 1
    state.count = state.settled = kept
