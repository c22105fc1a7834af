"""The SIMD scan: runs a tile over panels of rows, and lists those within each query's threshold.

`kernels.tiles` defines tiles, panels and estimates, and `kernels.keys` the lists.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from nearkin.kernels.compiling import inlined, kernel_variant, signed, unsigned
from nearkin.kernels.keys import Candidates, make_key
from nearkin.kernels.numba_internals import cgutils
from nearkin.kernels.tiles import TILE_QUERIES, Tile
from nearkin.kernels.vectors import (
    F32,
    I64,
    Memory,
    Vector,
    broadcast_scalar,
    constant,
    fold,
    lowest_bit,
    primitive,
)
from nearkin.support.arrays import Array

# Every group of queries scans a chunk of this size while it is in the cache, before the next one.
CHUNK_BYTES = 128 * 1024


class Panels(NamedTuple):
    """The packed training rows. The last panel is padded, and `slots` counts the real rows."""

    words: Array  # (panels, words, panel_rows)
    bias: Array  # int32 (panels, panel_rows); read by product tiles only.
    slots: int
    p: float
    run: int  # The words in a run; read by narrow tiles only.


class QueryGroups(NamedTuple):
    """A batch of queries, padded to groups of TILE_QUERIES."""

    words: Array  # (groups, words, TILE_QUERIES)
    seeds: Array  # int32 (groups, runs, TILE_QUERIES); read by narrow tiles only.
    next_panel: Array  # (groups,): where each group's scan resumes.
    estimates: Array  # int32 (TILE_QUERIES * panel_rows,); scratch.
    masks: Array  # int64 (TILE_QUERIES,): a bit for each estimate; scratch.


class _Pair(NamedTuple):
    """One panel and one group of queries. Its estimates are a vector per query and register."""

    tile: Tile
    panel: Memory
    bias: Memory
    group: Memory
    seeds: Memory
    p: Vector

    def step(self, word: ir.Value, totals: list[Vector]) -> list[Vector]:
        tile, registers = self.tile, range(self.tile.isa.registers)
        words = self.panel.at(word, tile.panel_rows)
        rows = [words.at(r, tile.lanes).load(tile.lanes) for r in registers]
        updated: list[Vector] = []
        for query in range(TILE_QUERIES):
            spread_word = self.group.at(word, TILE_QUERIES).at(query).broadcast(tile.lanes)
            updated += [
                tile.step(totals[len(updated) + r], rows[r], spread_word, self.p) for r in registers
            ]
        return updated


def _estimates(pair: _Pair) -> list[Vector]:
    tile, panel, lanes = pair.tile, pair.panel, pair.tile.lanes
    starts = [
        pair.bias.at(r, lanes).load(lanes)
        if tile.is_product
        else constant(panel.builder, panel.element, lanes, 0)
        for r in range(tile.isa.registers)
    ]
    totals = fold(I64(0), panel.shape[1], starts * TILE_QUERIES, pair.step)
    return [tile.finish(total) for total in totals]


def _narrow_estimates(pair: _Pair, run_words: ir.Value, scratch: Memory) -> list[Vector]:
    """The estimates of a narrow tile, which widens its 16-bit sums after each run.

    Between runs the totals are stored in `scratch`. If the compiler spills them instead, they may
    straddle a page of the stack, which slows the whole scan by a third.
    """
    tile, builder, seeds = pair.tile, scratch.builder, pair.seeds
    lanes, registers = tile.lanes, range(tile.isa.registers)

    def add_run(run: ir.Value, stop: ir.Value) -> list[Vector]:
        starts = [seeds.at(run, TILE_QUERIES).at(q).broadcast(lanes) for q in range(TILE_QUERIES)]
        starts = [start for start in starts for _ in registers]
        sums = fold(builder.mul(run, run_words), stop, starts, pair.step)
        is_first = builder.icmp_unsigned("==", run, I64(0))
        earlier = scratch.select(is_first, pair.bias)
        stride = builder.select(is_first, I64(0), I64(tile.panel_rows))
        places = [
            earlier.at(q, stride).at(r, lanes) for q in range(TILE_QUERIES) for r in registers
        ]
        return [tile.finish(part) + at.load(lanes) for part, at in zip(sums, places, strict=True)]

    last_run = builder.sub(seeds.shape[1], I64(1))
    with cgutils.for_range(builder, last_run) as loop:
        stop = builder.mul(builder.add(loop.index, I64(1)), run_words)
        _store_all(add_run(loop.index, stop), scratch)
    return add_run(last_run, pair.panel.shape[1])


def _any_hit(tile: Tile, estimates: list[Vector], thresholds: Memory) -> ir.Value:
    width, hits = tile.isa.registers, []
    for query in range(TILE_QUERIES):
        lowest = functools.reduce(Vector.min, estimates[query * width : (query + 1) * width])
        hits.append(lowest.compare("<=", thresholds.at(query).broadcast(tile.lanes)))
    mask = functools.reduce(operator.or_, hits).mask()
    return thresholds.builder.icmp_unsigned("!=", mask, I64(0))


def _store_all(vectors: list[Vector], out: Memory) -> None:
    for position, vector in enumerate(vectors):
        out.at(position, vector.lanes).store(vector)


def _write_hits(
    tile: Tile,
    estimates: list[Vector],
    thresholds: Memory,
    estimates_out: Memory,
    masks_out: Memory,
) -> None:
    builder = thresholds.builder
    masks: dict[int, ir.Value] = {}
    _store_all(estimates, estimates_out)
    for query in range(TILE_QUERIES):
        row = estimates_out.at(query, tile.panel_rows).load(tile.panel_rows)
        mask = row.compare("<=", thresholds.at(query).broadcast(tile.panel_rows)).mask()
        word, shift = divmod(query * tile.panel_rows, 64)
        masks[word] = builder.or_(masks.get(word, I64(0)), builder.shl(mask, I64(shift)))
    for word, mask in masks.items():
        masks_out.at(word).put(mask)


def _screen_panel(tile: Tile) -> Any:
    @primitive(types.boolean)
    def screen_panel(
        builder: ir.IRBuilder,
        panels: Memory,
        bias: Memory,
        panel: ir.Value,
        p: ir.Value,
        run_words: ir.Value,
        groups: Memory,
        seeds: Memory,
        group: ir.Value,
        thresholds: Memory,
        estimates_out: Memory,
        masks_out: Memory,
    ) -> ir.Value:
        """Returns whether any row survives. Only then are the estimates and masks valid."""
        pair = _Pair(
            tile,
            panels.at(panel, builder.mul(panels.shape[1], I64(tile.panel_rows))),
            bias.at(panel, tile.panel_rows),
            groups.at(group, builder.mul(groups.shape[1], I64(TILE_QUERIES))),
            seeds.at(group, builder.mul(seeds.shape[1], I64(TILE_QUERIES))),
            broadcast_scalar(builder, builder.fptrunc(p, F32), tile.lanes),
        )
        estimates = (
            _narrow_estimates(pair, run_words, estimates_out)
            if tile.is_narrow
            else _estimates(pair)
        )
        thresholds = thresholds.at(group, TILE_QUERIES)
        any_hit = _any_hit(tile, estimates, thresholds)
        with builder.if_then(any_hit, likely=False):
            _write_hits(tile, estimates, thresholds, estimates_out, masks_out)
        return any_hit

    return screen_panel


@functools.cache
def scan_kernel(tile: Tile) -> Callable[[Panels, QueryGroups, Candidates, int], bool]:
    """The compiled scan for this tile."""
    screen_panel = _screen_panel(tile)
    panel_rows = tile.panel_rows

    @kernel_variant(tile.name)
    def scan_to(panels: Panels, groups: QueryGroups, found: Candidates, stop: int) -> bool:
        """Scans each group up to panel `stop`, or until one of its candidate lists is full.

        Returns whether every group reached `stop`.
        """
        chunk = CHUNK_BYTES // panels.words.strides[0] + 1
        capacity = found.keys.shape[1] - panel_rows
        reached = stop
        for group in range(len(groups.next_panel)):
            reached = min(reached, groups.next_panel[group])
        arrived = True
        while reached < stop:
            reached = min(reached + chunk, stop)
            for group in range(len(groups.next_panel)):
                panel = groups.next_panel[group]
                fullest = _fullest(found, group)
                while panel < reached and fullest <= capacity:
                    if screen_panel(
                        panels.words, panels.bias, panel, panels.p, panels.run, groups.words,
                        groups.seeds, group, found.thresholds, groups.estimates, groups.masks,
                    ):  # fmt: skip
                        longest = _append(found, groups, group, panel, panel_rows, panels.slots)
                        fullest = max(fullest, longest)
                    panel += 1
                groups.next_panel[group] = panel
                arrived &= panel >= reached
        return arrived

    return scan_to


@inlined
def _fullest(found: Candidates, group: int) -> int:
    fullest = 0
    for member in range(TILE_QUERIES):
        fullest = max(fullest, found.counts[unsigned(group * TILE_QUERIES + member)])
    return fullest


@inlined
def _append(
    found: Candidates, groups: QueryGroups, group: int, panel: int, width: int, slots: int
) -> int:
    """Adds a panel's survivors to the lists, and returns the longest length among those lists."""
    longest = 0
    for word in range((TILE_QUERIES * width + 63) // 64):
        mask = groups.masks[word]
        while mask:
            pair = unsigned(64 * word + lowest_bit(mask))
            mask &= mask - 1
            query = unsigned(group * TILE_QUERIES) + pair // unsigned(width)
            slot, count = panel * width + signed(pair % unsigned(width)), found.counts[query]
            found.keys[query, unsigned(count)] = make_key(groups.estimates[pair], slot)
            found.counts[query] = count + (slot < slots)
            longest = max(longest, count + 1)
    return longest
