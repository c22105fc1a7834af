"""Runs a tile over panels of rows, and lists the rows whose estimate is within a threshold."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import types

from nearkin.arrays import Array
from nearkin.kernels.compiling import inlined, kernel_variant, signed, unsigned
from nearkin.kernels.scalars import lowest_bit
from nearkin.kernels.tiles import NARROW_RUN, TILE_QUERIES, Tile
from nearkin.kernels.vectors import (
    F32,
    I64,
    Memory,
    Vector,
    constant,
    fold,
    primitive,
    spread,
)

# Every group of queries passes over this much of the rows before the next part is fetched.
CHUNK_BYTES = 128 * 1024

SLOT_MASK = 2**32 - 1


class Panels(NamedTuple):
    """The training rows. The last panel is padded, and `slots` counts the real rows."""

    words: Array  # (panels, words, panel_rows)
    bias: Array  # int32 (panels, panel_rows); read by product tiles only.
    slots: int
    p: float


class Groups(NamedTuple):
    """A batch of queries, padded to groups of TILE_QUERIES."""

    words: Array  # (groups, words, TILE_QUERIES)
    seeds: Array  # int32 (groups, runs, TILE_QUERIES); read by narrow tiles only.
    next_panel: Array  # (groups,)
    estimates: Array  # int32 (TILE_QUERIES, panel_rows); scratch.
    masks: Array  # int64 (TILE_QUERIES,); scratch.


class Candidates(NamedTuple):
    """The rows that each query has yet to measure."""

    keys: Array  # int64 (queries, room): estimate << 32 | slot, so they sort by estimate.
    counts: Array
    thresholds: Array  # int32


def _estimates(
    tile: Tile, panel: Memory, bias: Memory, group: Memory, seeds: Memory, p: Vector
) -> list[Vector]:
    """One panel against one group: a vector for each query and register, query by query."""
    builder, lanes, registers = panel.builder, tile.lanes, range(tile.isa.registers)
    words = panel.shape[1]

    def step(word: ir.Value, totals: list[Vector]) -> list[Vector]:
        rows = [panel.at(word, tile.panel_rows).at(r, lanes).load(lanes) for r in registers]
        updated: list[Vector] = []
        for query in range(TILE_QUERIES):
            spread_word = group.at(word, TILE_QUERIES).at(query).broadcast(lanes)
            updated += [
                tile.step(totals[len(updated) + r], rows[r], spread_word, p) for r in registers
            ]
        return updated

    def add_run(run: ir.Value, stop: ir.Value, totals: list[Vector]) -> list[Vector]:
        starts = [seeds.at(run, TILE_QUERIES).at(q).broadcast(lanes) for q in range(TILE_QUERIES)]
        first = builder.mul(run, I64(NARROW_RUN))
        sums = fold(first, stop, [start for start in starts for _ in registers], step)
        return [total + tile.finish(part) for total, part in zip(totals, sums, strict=True)]

    def add_full_run(run: ir.Value, totals: list[Vector]) -> list[Vector]:
        return add_run(run, builder.mul(builder.add(run, I64(1)), I64(NARROW_RUN)), totals)

    if tile.is_product:
        totals = [bias.at(r, lanes).load(lanes) for r in registers] * TILE_QUERIES
    else:
        totals = [constant(builder, panel.element, lanes, 0)] * len(registers) * TILE_QUERIES
    if not tile.is_narrow:
        return [tile.finish(total) for total in fold(I64(0), words, totals, step)]
    last_run = builder.sub(seeds.shape[1], I64(1))
    return add_run(last_run, words, fold(I64(0), last_run, totals, add_full_run))


def _screen_panel(tile: Tile) -> Any:
    @primitive(types.boolean)
    def screen_panel(
        builder: ir.IRBuilder,
        panels: Memory,
        bias: Memory,
        panel: ir.Value,
        p: ir.Value,
        groups: Memory,
        seeds: Memory,
        group: ir.Value,
        thresholds: Memory,
        estimates_out: Memory,
        masks_out: Memory,
    ) -> ir.Value:
        """Whether any row survives. Only then are the estimates and masks written."""
        estimates = _estimates(
            tile,
            panels.at(panel, builder.mul(panels.shape[1], I64(tile.panel_rows))),
            bias.at(panel, tile.panel_rows),
            groups.at(group, builder.mul(groups.shape[1], I64(TILE_QUERIES))),
            seeds.at(group, builder.mul(seeds.shape[1], I64(TILE_QUERIES))),
            spread(builder, builder.fptrunc(p, F32), tile.lanes),
        )
        thresholds = thresholds.at(group, TILE_QUERIES)
        width = tile.isa.registers
        hits = [
            functools.reduce(Vector.min, estimates[query * width : (query + 1) * width]).compare(
                "<=", thresholds.at(query).broadcast(tile.lanes)
            )
            for query in range(TILE_QUERIES)
        ]
        any_hit = builder.icmp_unsigned("!=", functools.reduce(operator.or_, hits).mask(), I64(0))
        with builder.if_then(any_hit, likely=False):
            for position, estimate in enumerate(estimates):
                estimates_out.at(position, tile.lanes).store(estimate)
            for query in range(TILE_QUERIES):
                row = estimates_out.at(query, tile.panel_rows).load(tile.panel_rows)
                mask = row.compare("<=", thresholds.at(query).broadcast(tile.panel_rows)).mask()
                builder.store(mask, masks_out.at(query).pointer)
        return any_hit

    return screen_panel


@functools.cache
def sweep_with(tile: Tile) -> Callable[[Panels, Groups, Candidates, int], bool]:
    screen_panel = _screen_panel(tile)
    panel_rows = tile.panel_rows

    @kernel_variant(tile.name)
    def sweep(panels: Panels, groups: Groups, found: Candidates, stop: int) -> bool:
        """Takes each group up to panel `stop`, or until it runs out of room. True if all arrive."""
        chunk = CHUNK_BYTES // panels.words.strides[0] + 1
        room = found.keys.shape[1] - panel_rows
        reached = stop
        for group in range(len(groups.next_panel)):
            reached = min(reached, groups.next_panel[group])
        arrived = True
        while reached < stop:
            reached = min(reached + chunk, stop)
            for group in range(len(groups.next_panel)):
                panel = groups.next_panel[group]
                fullest = _fullest(found, group)
                while panel < reached and fullest <= room:
                    if screen_panel(
                        panels.words, panels.bias, panel, panels.p, groups.words, groups.seeds,
                        group, found.thresholds, groups.estimates, groups.masks,
                    ):  # fmt: skip
                        _append(found, groups, group, panel * panel_rows, panels.slots)
                        fullest = _fullest(found, group)
                    panel += 1
                groups.next_panel[group] = panel
                arrived &= panel >= reached
        return arrived

    return sweep


@inlined
def _fullest(found: Candidates, group: int) -> int:
    fullest = 0
    for member in range(TILE_QUERIES):
        fullest = max(fullest, found.counts[unsigned(group * TILE_QUERIES + member)])
    return fullest


@inlined
def _append(found: Candidates, groups: Groups, group: int, first_slot: int, slots: int) -> None:
    members = 0
    for member in range(TILE_QUERIES):
        members |= (groups.masks[member] != 0) << member
    while members:
        member = unsigned(lowest_bit(members))
        members &= members - 1
        query = unsigned(group * TILE_QUERIES) + member
        mask, count = groups.masks[member], found.counts[query]
        while mask:
            lane = lowest_bit(mask)
            mask &= mask - 1
            estimate = signed(groups.estimates[member, unsigned(lane)])
            found.keys[query, unsigned(count)] = estimate << 32 | (first_slot + lane)
            count += first_slot + lane < slots
        found.counts[query] = count
