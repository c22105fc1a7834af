"""Identical rows. Finders see only the first of them, which stands for the whole *crowd*."""

import functools
from typing import NamedTuple

import numpy as np

from nearkin import threads
from nearkin.arrays import Array, evenly_spaced
from nearkin.kernels.compiling import inlined, kernel, signed, unsigned
from nearkin.kernels.scalars import prefetch

NONE = -1
_NO_ROWS = np.empty(0, np.int32)


class Twins(NamedTuple):
    """Rows past the end of these arrays have no twins, so without duplicates they are empty."""

    crowd_of: Array = _NO_ROWS  # For each row its crowd, or NONE.
    next_twin: Array = _NO_ROWS  # For each row the next higher one in its crowd, or NONE.
    leaders: Array = _NO_ROWS  # For each crowd its lowest row.

    def copies(self, rows: Array) -> Array:
        """How many rows each of these stands for, up to 255. Empty if there are no twins."""
        if not len(self.leaders):
            return np.empty(0, np.uint8)
        sizes = np.bincount(self.crowd_of + 1).clip(max=255).astype(np.uint8)
        sizes[0] = 1
        return sizes.take(self.crowd_of.take(rows) + 1)

    def with_followers(self, places: Array, leaders: Array) -> tuple[Array, Array]:
        """Every row of these leaders' crowds, beside its leader's entry in `places`."""
        counts = np.empty(len(leaders), np.int64)
        _follow(self.next_twin, leaders, counts, counts[:0])
        rows = np.empty(counts.sum(), np.int64)
        _follow(self.next_twin, leaders, counts, rows)
        return places.repeat(counts), rows


@kernel
def _follow(next_twin: Array, leaders: Array, counts: Array, rows: Array) -> None:
    """Counts each leader's crowd, and lists its rows unless there is no room at all."""
    total = 0
    for position in range(len(leaders)):
        row, before = leaders[position], total
        while row != NONE:
            if len(rows):
                rows[total] = row
            row, total = next_twin[row], total + 1
        counts[position] = total - before


@inlined
def look_up(links: Array, row: int) -> int:
    return links[unsigned(row)] if unsigned(row) < unsigned(len(links)) else NONE


def find_twins(values: Array, rows: Array, groups: Array, thread_count: int) -> tuple[Array, Twins]:
    """The distinct ones among `rows` (ascending), and the crowds that they lead.

    Rows of different `groups` are not twins. That array may be empty.
    """
    words = values.view(np.uint32)
    if not _has_many_repeats(words):
        return rows, Twins()
    return _distinct(words, rows, groups, thread_count)


@threads.stoppable
def _distinct(words: Array, rows: Array, groups: Array, thread_count: int) -> tuple[Array, Twins]:
    if len(groups):
        words = np.column_stack([words, groups.view(np.uint32)])
    hashes = _hashes(words, thread_count)
    leader_of = np.empty(len(rows), np.int32)
    table = np.zeros(1 << (2 * len(rows)).bit_length(), np.uint64)
    if not _find_leaders(words, hashes, rows, table, leader_of):
        return rows, Twins()
    sizes = len(words), len(words), len(rows) // 2
    twins = Twins(*(np.full(size, NONE, np.int32) for size in sizes))
    crowds = _link(rows, leader_of, twins)
    return rows[leader_of == rows], twins._replace(leaders=twins.leaders[:crowds].copy())


def _has_many_repeats(words: Array) -> bool:
    """A few twins are cheaper to search than to link, and the results are the same."""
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
def _find_leaders(words: Array, hashes: Array, rows: Array, table: Array, leader_of: Array) -> int:
    """Fills `leader_of` and counts the repeats. The table holds hash << 32 | (row + 1)."""
    mask, shift, repeats = unsigned(len(table) - 1), unsigned(32), 0
    for position in range(len(rows)):
        prefetch(table, signed(hashes[rows[min(position + 16, len(rows) - 1)]] & mask))
        leader = row = rows[position]
        code = unsigned(hashes[row])
        cell = code & mask
        while table[cell] and leader == row:
            other = np.int32(table[cell]) - 1
            if table[cell] >> shift == code and _same(words[row], words[other]):
                leader = other
            cell = (cell + unsigned(1)) & mask
        if leader == row:
            table[cell] = code << shift | unsigned(row + 1)
        leader_of[position] = leader
        repeats += leader != row
    return repeats


@inlined
def _same(first: Array, second: Array) -> bool:
    differences = 0
    for j in range(len(first)):
        differences |= first[j] ^ second[j]
    return differences == 0


@kernel
def _link(rows: Array, leader_of: Array, twins: Twins) -> int:
    """Goes through the rows downwards, putting each right behind its leader. Counts the crowds."""
    crowds = 0
    for position in range(len(rows) - 1, -1, -1):
        row, leader = rows[position], leader_of[position]
        if leader == row:
            continue
        if twins.crowd_of[leader] == NONE:
            twins.crowd_of[leader] = crowds
            twins.leaders[crowds] = leader
            crowds += 1
        twins.crowd_of[row] = twins.crowd_of[leader]
        twins.next_twin[row] = twins.next_twin[leader]
        twins.next_twin[leader] = row
    return crowds
