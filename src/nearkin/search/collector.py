"""Keeps the nearest rows of a batch of queries, in the order (distance, row).

Finders call `offer`, which only appends, and now and then `settle`, which sorts, drops what can
no longer matter and lowers the query's `limit`. A finder may rule a row out only if it is strictly
beyond the limit.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.compiling import inlined, routine, unsigned
from nearkin.search.census import Census, all_count_one, mass_of
from nearkin.search.twins import NONE, look_up

# Distances this close, relative to the k-th, are tied with it.
TIE_TOLERANCE = 1e-12

# Verdicts. A query that is given up has to be searched again, and gets a limit that no row meets.
FINE, OUT_OF_ROOM, ABANDONED = range(3)

STATE = np.dtype(
    [("limit", "f8"), ("count", "i8"), ("settled", "i8"), ("held_out", "i4"), ("verdict", "i4")]
)


class Collector(NamedTuple):
    distances: Array  # (queries + 1, room). The last line is scratch.
    rows: Array
    states: Array
    need: float  # The mass to collect: k, or inf for everything within a radius.
    keep_ties: bool
    census: Census


def new_collector(
    limits: Array | float, held_out: Array, need: float, keep_ties: bool, census: Census, room: int
) -> Collector:
    states = np.zeros(len(held_out), STATE)
    states["limit"] = limits
    states["held_out"] = held_out
    shape = (len(states) + 1, room)
    return Collector(np.empty(shape), np.empty(shape, np.int32), states, need, keep_ties, census)


def start_again(best: Collector, lines: Array) -> None:
    """Empties some lines. Their limits still hold."""
    best.states["count"][lines] = best.states["settled"][lines] = 0


def give_up_lines(best: Collector, lines: Array, verdict: int) -> None:
    best.states["limit"][lines], best.states["verdict"][lines] = -math.inf, verdict


@inlined
def tie_margin(distance: float) -> float:
    return abs(distance) * TIE_TOLERANCE if math.isfinite(distance) else 0.0


@inlined
def consider(best: Collector, query: int, distance: float, row: int) -> None:
    """For finders that measure row after row: offers one, and settles when that pays."""
    if distance <= best.states[unsigned(query)].limit:
        _offer_and_settle(best, query, distance, row)


@routine
def _offer_and_settle(best: Collector, query: int, distance: float, row: int) -> None:
    offer(best, query, distance, row)
    if _is_due(best, query):
        settle(best, query)


@inlined
def offer(best: Collector, query: int, distance: float, row: int) -> None:
    """Offers a row and, if the census is row by row, as many of its twins as could matter."""
    state, taken = best.states[unsigned(query)], 0.0
    while distance <= state.limit and row != NONE and taken < best.need:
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
def _make_room(best: Collector, query: int) -> None:
    settle(best, query)
    if 4 * best.states[query].count > 3 * best.rows.shape[1]:
        give_up(best, query, OUT_OF_ROOM)


@inlined
def give_up(best: Collector, query: int, verdict: int) -> None:
    state = best.states[query]
    state.limit, state.count, state.settled, state.verdict = -math.inf, 0, 0, verdict


@inlined
def _is_due(best: Collector, query: int) -> bool:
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
    _sort(distances, rows, state.settled, count)
    _merge(distances, rows, state.settled, count, best.distances[-1], best.rows[-1])

    kept, mass = 0, 0.0
    if all_count_one(best.census):
        kept = int(min(count, best.need))
        mass = float(kept)
    while kept < count and mass < best.need:
        mass += mass_of(best.census, rows[unsigned(kept)], state.held_out)[0]
        kept += 1
    if mass >= best.need:
        state.limit = distances[kept - 1]
        if best.keep_ties:
            state.limit += tie_margin(state.limit)
            while kept < count and distances[unsigned(kept)] <= state.limit:
                kept += 1
    state.count = state.settled = kept


@inlined
def _follows(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance > other_distance) | ((distance == other_distance) & (row > other_row))


@inlined
def _sort(distances: Array, rows: Array, start: int, stop: int) -> None:
    """Shell sort, which for the usual handful of entries is plain insertion."""
    gap = 1
    while gap * 24 < stop - start:
        gap = 3 * gap + 1
    while gap:
        for position in range(start + gap, stop):
            distance, row, hole = distances[unsigned(position)], rows[unsigned(position)], position
            while hole >= start + gap:
                before = unsigned(hole - gap)
                if not _follows(distances[before], rows[before], distance, row):
                    break
                distances[unsigned(hole)], rows[unsigned(hole)] = distances[before], rows[before]
                hole -= gap
            distances[unsigned(hole)], rows[unsigned(hole)] = distance, row
        gap //= 3


@inlined
def _merge(
    distances: Array, rows: Array, middle: int, stop: int, spare_distances: Array, spare_rows: Array
) -> None:
    """Merges the sorted entries before and after `middle`, from the far end."""
    if middle == 0:
        return
    for position in range(middle, stop):
        spare_distances[unsigned(position)] = distances[unsigned(position)]
        spare_rows[unsigned(position)] = rows[unsigned(position)]
    old = middle - 1
    for new in range(stop - 1, middle - 1, -1):
        distance, row = spare_distances[unsigned(new)], spare_rows[unsigned(new)]
        ahead = new - middle + 1
        while old >= 0 and _follows(distances[unsigned(old)], rows[unsigned(old)], distance, row):
            distances[unsigned(old + ahead)] = distances[unsigned(old)]
            rows[unsigned(old + ahead)] = rows[unsigned(old)]
            old -= 1
        distances[unsigned(old + ahead)], rows[unsigned(old + ahead)] = distance, row
