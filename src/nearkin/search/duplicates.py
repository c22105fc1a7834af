"""Finds identical training rows, and says how much weight each row stands for.

A *duplicate group* is a set of two or more identical rows, and its *representative* is the lowest
of them. Searchers index only the representatives and the rows without duplicates. Duplicate groups
are unrelated to the user's `groups`, which are the sets of rows that are held out together.

The first part of the file finds duplicates by hashing and links them into `Duplicates`. The second,
`RowWeights`, tells the collector and the vote how much a row counts towards k.
"""

import functools
from typing import NamedTuple

import numpy as np

from nearkin.kernels import accurate
from nearkin.kernels.accurate import UNWEIGHTED, Sum, sums_by_key, weight_of
from nearkin.kernels.compiling import inlined, kernel, routine, signed, unsigned
from nearkin.kernels.vectors import prefetch
from nearkin.support import threads
from nearkin.support.arrays import Array, evenly_spaced, ranges

NONE = -1
NO_ROWS = np.empty(0, np.int32)

# This is all that sets -0.0 apart from 0.0, which it equals. The hash skips it.
SIGN_BIT = np.uint32(2**31)


class Duplicates(NamedTuple):
    """The duplicate groups, each as a linked list of its rows in ascending order.

    Rows past the end of the arrays have no duplicates, so the arrays are empty if no row has any.
    """

    dup_group_of: Array = NO_ROWS  # For each row its duplicate group, or NONE.
    next_duplicate: Array = NO_ROWS  # For each row the next higher identical row, or NONE.
    representatives: Array = NO_ROWS  # For each duplicate group its lowest row.

    def group_sizes(self, rows: Array) -> Array:
        """Returns how many rows each of `rows` stands for, up to 255. Empty without duplicates."""
        if not len(self.representatives):
            return np.empty(0, np.uint8)
        sizes = np.bincount(self.dup_group_of + 1).clip(max=255).astype(np.uint8)
        sizes[0] = 1
        return sizes.take(self.dup_group_of.take(rows) + 1)

    def with_members(self, places: Array, representatives: Array) -> tuple[Array, Array]:
        """Expands each representative into all the rows of its duplicate group.

        Returns `places`, with each value repeated once for each of those rows, and the rows.
        """
        counts = np.empty(len(representatives), np.int64)
        _list_members(self.next_duplicate, representatives, counts, counts[:0])
        rows = np.empty(counts.sum(), np.int64)
        _list_members(self.next_duplicate, representatives, counts, rows)
        return places.repeat(counts), rows


@kernel
def _list_members(
    next_duplicate: Array, representatives: Array, counts: Array, rows: Array
) -> None:
    """Writes the size of each duplicate group to `counts`, and its rows to `rows` if not empty."""
    total = 0
    for position in range(len(representatives)):
        row, before = representatives[position], total
        while row != NONE:
            if len(rows):
                rows[total] = row
            row, total = next_duplicate[row], total + 1
        counts[position] = total - before


@inlined
def look_up(links: Array, row: int) -> int:
    """Returns `links[row]`, or NONE if `row` is NONE or past the end."""
    return links[unsigned(row)] if unsigned(row) < unsigned(len(links)) else NONE


def find_duplicates(values: Array, rows: Array, thread_count: int) -> tuple[Array, Duplicates]:
    """Returns the distinct rows among the ascending `rows`, and the groups that they represent.

    If a sample shows few repeats, every row is treated as distinct.
    """
    if not _has_many_repeats(values.view(np.uint32)):
        return rows, Duplicates()
    return _distinct(values, rows, thread_count)


@threads.interruptible
def _distinct(values: Array, rows: Array, thread_count: int) -> tuple[Array, Duplicates]:
    hashes = _hashes(values.view(np.uint32), thread_count)
    representative_of = np.empty(len(rows), np.int32)
    table = np.zeros(1 << (2 * len(rows)).bit_length(), np.uint64)
    if not _find_representatives(values, hashes, rows, table, representative_of):
        return rows, Duplicates()
    sizes = len(values), len(values), len(rows) // 2
    duplicates = Duplicates(*(np.full(size, NONE, np.int32) for size in sizes))
    dup_groups = _link(rows, representative_of, duplicates)
    return rows[representative_of == rows], duplicates._replace(
        representatives=duplicates.representatives[:dup_groups].copy()
    )


def _has_many_repeats(words: Array) -> bool:
    """Whether a sample has enough equal hashes to make linking the duplicates worthwhile.

    A few duplicates are cheaper to search than to link, and the results are the same.
    """
    sample = evenly_spaced(len(words), 1024 + len(words) // 32)
    hashes = np.sort(_hashes(words.take(sample, axis=0), 1))
    return bool(np.count_nonzero(hashes[1:] == hashes[:-1]) > 2 + len(hashes) ** 2 / 2**32)


@functools.lru_cache(8)
def _factors(count: int) -> Array:
    return np.random.default_rng(0).integers(2**32, size=count, dtype=np.uint32) | np.uint32(1)


def _hashes(words: Array, thread_count: int) -> Array:
    factors = _factors(words.shape[1])
    hashes = np.empty(len(words), np.uint32)
    threads.run_each(
        lambda block: _hash_rows(words[block], factors, hashes[block]),
        threads.split(len(words), 2**18 // words.shape[1]),
        thread_count,
    )
    return hashes


@kernel
def _hash_rows(words: Array, factors: Array, out: Array) -> None:
    for row in range(len(words)):
        total = unsigned(0)
        for j in range(len(factors)):
            word = words[row, j]
            total += unsigned(np.uint32(0) if word == SIGN_BIT else word) * unsigned(factors[j])
        total ^= total >> unsigned(29)
        out[row] = total * unsigned(0x9E3779B97F4A7C15) >> unsigned(32)


@kernel
def _find_representatives(
    values: Array, hashes: Array, rows: Array, table: Array, representative_of: Array
) -> int:
    """Fills `representative_of`, and returns the number of rows that repeat an earlier one.

    `table` is a hash table with linear probing, whose cells hold hash << 32 | (row + 1).
    """
    mask, shift, repeats = unsigned(len(table) - 1), unsigned(32), 0
    for position in range(len(rows)):
        prefetch(table, signed(hashes[rows[min(position + 16, len(rows) - 1)]] & mask))
        representative = row = rows[position]
        code = unsigned(hashes[row])
        cell = code & mask
        while table[cell] and representative == row:
            other = np.int32(table[cell]) - 1
            if table[cell] >> shift == code and _same(values[row], values[other]):
                representative = other
            cell = (cell + unsigned(1)) & mask
        if representative == row:
            table[cell] = code << shift | unsigned(row + 1)
        representative_of[position] = representative
        repeats += representative != row
    return repeats


@inlined
def _same(first: Array, second: Array) -> bool:
    differences = 0
    for j in range(len(first)):
        differences += first[j] != second[j]
    return differences == 0


@kernel
def _link(rows: Array, representative_of: Array, duplicates: Duplicates) -> int:
    """Links the rows of each duplicate group, and returns the number of groups.

    Rows are taken in descending order and inserted right after their representative, so each list
    ends up ascending.
    """
    dup_groups = 0
    for position in range(len(rows) - 1, -1, -1):
        row, representative = rows[position], representative_of[position]
        if representative == row:
            continue
        if duplicates.dup_group_of[representative] == NONE:
            duplicates.dup_group_of[representative] = dup_groups
            duplicates.representatives[dup_groups] = representative
            dup_groups += 1
        duplicates.dup_group_of[row] = duplicates.dup_group_of[representative]
        duplicates.next_duplicate[row] = duplicates.next_duplicate[representative]
        duplicates.next_duplicate[representative] = row
    return dup_groups


NO_GROUPS = np.empty(0, np.int32)
NO_OVERLAPS = np.empty((0, 5))

# Weights this close to k, relative to it, have reached it: ten weights of 0.1 make one row.
WEIGHT_TOLERANCE = 1e-12


class RowWeights(NamedTuple):
    """How much each row counts towards k. It is made by `row_by_row` or by `pooled`."""

    weights: Array  # For each row, or UNWEIGHTED.
    next_duplicate: Array
    dup_group_of: Array
    dup_group_weights: Array  # (duplicate groups, 2): accurate sums.
    groups: Array = NO_GROUPS  # For each row, the user's group. A group is held out as a whole.
    unit: float = 1.0  # The weight that counts as one of the k neighbours.
    overlaps: Array = NO_OVERLAPS  # See `overlaps_of`.
    removed: Array = NO_ROWS  # Ascending rows that weigh nothing. None of them has a duplicate.


def row_by_row(duplicates: Duplicates, weights: Array) -> RowWeights:
    """Row weights under which each duplicate is collected as an entry of its own."""
    return RowWeights(
        weights, duplicates.next_duplicate, Duplicates().dup_group_of, np.empty((0, 2))
    )


def pooled(duplicates: Duplicates, weights: Array, groups: Array = NO_GROUPS) -> RowWeights:
    """Row weights under which a representative is one entry with its whole group's weight."""
    weight = sums_by_dup_group(duplicates, weights, UNWEIGHTED)
    overlaps = overlaps_of(duplicates, weights, groups)
    return RowWeights(weights, NO_ROWS, duplicates.dup_group_of, weight, overlaps=overlaps)


def overlaps_of(
    duplicates: Duplicates,
    weights: Array,
    groups: Array,
    labels: Array | None = None,
    amounts: Array = UNWEIGHTED,
) -> Array:
    """The weight that each of the user's groups has in each duplicate group, by label if given.

    Each row of the result is a duplicate group, a group, a label or 0, and an accurate sum. The
    rows are sorted, for `overlap`. With `amounts`, the sums are of weight * amount.
    """
    if not (len(groups) and len(duplicates.representatives)):
        return NO_OVERLAPS
    (rows,) = (duplicates.dup_group_of != NONE).nonzero()
    codes = np.zeros_like(rows) if labels is None else labels[rows]
    keys = np.column_stack([duplicates.dup_group_of[rows], groups[rows], codes])
    order = threads.interruptible(np.lexsort)(keys.T[::-1])
    is_first = np.append(True, np.diff(keys[order], axis=0).any(axis=1))
    own, times = (one[rows[order]] if len(one) else UNWEIGHTED for one in (weights, amounts))
    sums = sums_by_key(is_first.cumsum(dtype=np.int32) - 1, own, times, int(is_first.sum()))
    return np.hstack([keys[order[is_first]], sums])


@routine
def overlap(overlaps: Array, dup_group: int, group: int, label: int) -> Sum:
    """Looks up one weight of `overlaps_of`, by bisection."""
    low, high, wanted = 0, len(overlaps), (float(dup_group), float(group), float(label))
    while low < high:
        middle = (low + high) // 2
        key = overlaps[middle, 0], overlaps[middle, 1], overlaps[middle, 2]
        if key == wanted:
            return overlaps[middle, 3], overlaps[middle, 4]
        low, high = (middle + 1, high) if key < wanted else (low, middle)
    return accurate.ZERO


def sums_by_dup_group(duplicates: Duplicates, weights: Array, amounts: Array) -> Array:
    """Returns for each duplicate group the accurate sum of weight * amount over its rows."""
    if not (count := len(duplicates.representatives)):
        return np.zeros((0, 2))
    return sums_by_key(duplicates.dup_group_of, weights, amounts, count)


@inlined
def all_count_one(row_weights: RowWeights) -> bool:
    """Whether every entry counts as exactly one neighbour."""
    return len(row_weights.weights) + len(row_weights.dup_group_of) == 0 and row_weights.unit == 1


@inlined
def effective_weight(row_weights: RowWeights, row: int, held_out: int) -> Sum:
    """Returns the weight that a row stands for when `held_out` (a row or NONE) is left out."""
    dup_group, group = look_up(row_weights.dup_group_of, row), look_up(row_weights.groups, held_out)
    if dup_group == NONE:
        is_out = row == held_out or (group != NONE and row_weights.groups[row] == group)
        is_out = is_out or (
            len(row_weights.removed) > 0 and _sorted_contains(row_weights.removed, row)
        )
        return (0.0 if is_out else weight_of(row_weights.weights, row)), 0.0
    weight = accurate.read(row_weights.dup_group_weights, dup_group)
    if group != NONE:
        return accurate.subtract(weight, overlap(row_weights.overlaps, dup_group, group, 0))
    if look_up(row_weights.dup_group_of, held_out) == dup_group:
        return accurate.add(weight, (-weight_of(row_weights.weights, held_out), 0.0))
    return weight


@routine
def _sorted_contains(ascending: Array, row: int) -> bool:
    low, high = 0, len(ascending) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] < row else (low, middle)
    return bool(ascending[low] == row)


def are_withheld(row_weights: RowWeights, rows: Array, held_out: Array) -> Array:
    """For each of `rows`, whether it is left out with the matching row (or NONE) of `held_out`."""
    if not len(groups := row_weights.groups):
        return rows == held_out
    return (held_out != NONE) & (groups[rows] == groups[held_out])


class DuplicateMembers:
    """Lists the rows that a collector's entries stand for: one row, or a whole duplicate group."""

    def __init__(self, row_weights: RowWeights, row_count: int) -> None:
        self.dup_group_of = np.full(row_count, NONE)
        self.dup_group_of[: len(row_weights.dup_group_of)] = row_weights.dup_group_of
        self.by_dup_group = np.argsort(self.dup_group_of, kind="stable")
        self.edges = np.searchsorted(
            self.dup_group_of[self.by_dup_group], np.arange(len(row_weights.dup_group_weights) + 1)
        )

    def expand(self, entries: Array) -> tuple[Array, Array]:
        """Every row of these entries, and for each row the position of its entry."""
        (pooled,) = (self.dup_group_of[entries] != NONE).nonzero()
        dup_groups, sizes = self.dup_group_of[entries[pooled]], np.ones(len(entries), np.intp)
        sizes[pooled] = self.edges[dup_groups + 1] - self.edges[dup_groups]
        positions = np.arange(len(entries)).repeat(sizes)
        rows = entries[positions].astype(np.intp)
        rows[self.dup_group_of[rows] != NONE] = self.by_dup_group[
            ranges(self.edges[dup_groups], sizes[pooled])
        ]
        return rows, positions
