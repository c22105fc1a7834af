"""Identical rows, and the weight that each row or group of them stands for."""

import functools
from typing import NamedTuple

import numpy as np

from nearkin.kernels import accurate
from nearkin.kernels.accurate import UNWEIGHTED, Sum, add_by_key, weight_of
from nearkin.kernels.compiling import inlined, kernel, signed, unsigned
from nearkin.kernels.vectors import prefetch
from nearkin.support import threads
from nearkin.support.arrays import Array, evenly_spaced

NONE = -1
_NO_ROWS = np.empty(0, np.int32)


class Duplicates(NamedTuple):
    """Rows past the end of these arrays have no duplicates, so without duplicates they are empty."""

    dup_group_of: Array = _NO_ROWS  # For each row its duplicate group, or NONE.
    next_duplicate: Array = (
        _NO_ROWS  # For each row the next higher one in its duplicate group, or NONE.
    )
    representatives: Array = _NO_ROWS  # For each duplicate group its lowest row.

    def copies(self, rows: Array) -> Array:
        """How many rows each of these stands for, up to 255. Empty if there are no duplicates."""
        if not len(self.representatives):
            return np.empty(0, np.uint8)
        sizes = np.bincount(self.dup_group_of + 1).clip(max=255).astype(np.uint8)
        sizes[0] = 1
        return sizes.take(self.dup_group_of.take(rows) + 1)

    def with_members(self, places: Array, representatives: Array) -> tuple[Array, Array]:
        """Every row of these representatives' duplicate groups, beside its representative's entry in `places`."""
        counts = np.empty(len(representatives), np.int64)
        _list_members(self.next_duplicate, representatives, counts, counts[:0])
        rows = np.empty(counts.sum(), np.int64)
        _list_members(self.next_duplicate, representatives, counts, rows)
        return places.repeat(counts), rows


@kernel
def _list_members(
    next_duplicate: Array, representatives: Array, counts: Array, rows: Array
) -> None:
    """Counts each representative's duplicate group, and lists its rows unless there is no room at all."""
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
    return links[unsigned(row)] if unsigned(row) < unsigned(len(links)) else NONE


def find_duplicates(
    values: Array, rows: Array, groups: Array, thread_count: int
) -> tuple[Array, Duplicates]:
    """The distinct ones among `rows` (ascending), and the duplicate groups that they lead.

    Rows of different `groups` are not duplicates. That array may be empty.
    """
    words = values.view(np.uint32)
    if not _has_many_repeats(words):
        return rows, Duplicates()
    return _distinct(words, rows, groups, thread_count)


@threads.interruptible
def _distinct(
    words: Array, rows: Array, groups: Array, thread_count: int
) -> tuple[Array, Duplicates]:
    if len(groups):
        words = np.column_stack([words, groups.view(np.uint32)])
    hashes = _hashes(words, thread_count)
    representative_of = np.empty(len(rows), np.int32)
    table = np.zeros(1 << (2 * len(rows)).bit_length(), np.uint64)
    if not _find_representatives(words, hashes, rows, table, representative_of):
        return rows, Duplicates()
    sizes = len(words), len(words), len(rows) // 2
    duplicates = Duplicates(*(np.full(size, NONE, np.int32) for size in sizes))
    dup_groups = _link(rows, representative_of, duplicates)
    return rows[representative_of == rows], duplicates._replace(
        representatives=duplicates.representatives[:dup_groups].copy()
    )


def _has_many_repeats(words: Array) -> bool:
    """A few duplicates are cheaper to search than to link, and the results are the same."""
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
            total += unsigned(words[row, j]) * unsigned(factors[j])
        total ^= total >> unsigned(29)
        out[row] = total * unsigned(0x9E3779B97F4A7C15) >> unsigned(32)


@kernel
def _find_representatives(
    words: Array, hashes: Array, rows: Array, table: Array, representative_of: Array
) -> int:
    """Fills `representative_of` and counts the repeats. The table holds hash << 32 | (row + 1)."""
    mask, shift, repeats = unsigned(len(table) - 1), unsigned(32), 0
    for position in range(len(rows)):
        prefetch(table, signed(hashes[rows[min(position + 16, len(rows) - 1)]] & mask))
        representative = row = rows[position]
        code = unsigned(hashes[row])
        cell = code & mask
        while table[cell] and representative == row:
            other = np.int32(table[cell]) - 1
            if table[cell] >> shift == code and _same(words[row], words[other]):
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
        differences |= first[j] ^ second[j]
    return differences == 0


@kernel
def _link(rows: Array, representative_of: Array, duplicates: Duplicates) -> int:
    """Goes through the rows downwards, putting each right behind its representative. Counts the duplicate groups."""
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

# Weights this close to k, relative to it, have reached it: ten weights of 0.1 make one row.
WEIGHT_TOLERANCE = 1e-12


class RowWeights(NamedTuple):
    """Either `pooled`, where a representative carries its duplicate group's weight, or `row_by_row`."""

    weights: Array  # For each row, or UNWEIGHTED.
    next_duplicate: Array
    dup_group_of: Array
    dup_group_weights: Array  # (duplicate groups, 2): accurate sums.
    groups: Array = NO_GROUPS  # For each row. A row is withheld with its whole group.
    unit: float = 1.0  # The weight that fills one of the k places.


def row_by_row(duplicates: Duplicates, weights: Array) -> RowWeights:
    return RowWeights(
        weights, duplicates.next_duplicate, Duplicates().dup_group_of, np.empty((0, 2))
    )


def pooled(duplicates: Duplicates, weights: Array) -> RowWeights:
    weight = sums_by_dup_group(duplicates, weights, UNWEIGHTED)
    return RowWeights(weights, Duplicates().next_duplicate, duplicates.dup_group_of, weight)


def sums_by_dup_group(duplicates: Duplicates, weights: Array, amounts: Array) -> Array:
    """For each duplicate group, the accurate sum of weight * amount over its rows."""
    sums = np.zeros((len(duplicates.representatives), 2))
    if len(sums):
        add_by_key(duplicates.dup_group_of, weights, amounts, sums)
    return sums


@inlined
def all_count_one(row_weights: RowWeights) -> bool:
    return len(row_weights.weights) + len(row_weights.dup_group_of) == 0 and row_weights.unit == 1


@inlined
def effective_weight(row_weights: RowWeights, row: int, held_out: int) -> Sum:
    """The weight that a row stands for, without the row `held_out` (which may be NONE)."""
    if (
        len(row_weights.groups)
        and held_out != NONE
        and row_weights.groups[row] == row_weights.groups[held_out]
    ):
        return accurate.ZERO  # No duplicate group spans two groups.
    dup_group = look_up(row_weights.dup_group_of, row)
    if dup_group == NONE:
        return (0.0 if row == held_out else weight_of(row_weights.weights, row)), 0.0
    weight = accurate.read(row_weights.dup_group_weights, dup_group)
    if look_up(row_weights.dup_group_of, held_out) == dup_group:
        return accurate.add(weight, (-weight_of(row_weights.weights, held_out), 0.0))
    return weight
