"""The screened scan: estimates every pair in low precision, and measures those that survive."""

import math

import numpy as np

from nearkin.arrays import Array, aligned_empty, ceil_div, evenly_spaced
from nearkin.kernels.compiling import kernel
from nearkin.kernels.sweep import Candidates, Groups, Panels, sweep_with
from nearkin.kernels.tiles import NARROW_RUN, TILE_QUERIES, Tile
from nearkin.search.collector import Collector
from nearkin.search.finder import Finder
from nearkin.search.refine import NOTHING_PASSES, Refinery, refine
from nearkin.search.screen import Bound, Screen

# Between two refinements the scan takes in this many times the rows that it has seen.
GROWTH = 8

# Measuring more than this share of the rows costs more than scanning them with a finer screen.
AFFORDABLE_SHARE = 1 / 32


class Scan(Finder):
    batch_size = 80 * TILE_QUERIES

    def __init__(self, screen: Screen, tile: Tile, thread_count: int) -> None:
        self.screen = screen
        self.tile = tile
        rows = screen.points.rows
        # Shuffled, so that the first rows give a fair limit even if the user's rows are sorted.
        self.row_in_slot = rows[evenly_spaced(len(rows), len(rows))]
        words = screen.sample[0].nbytes // tile.word_bytes
        count = ceil_div(len(rows), tile.panel_rows)
        self.panels = Panels(
            aligned_empty((count, words, tile.panel_rows), f"i{tile.word_bytes}"),
            aligned_empty((count if tile.is_product else 0, tile.panel_rows), np.int32),
            len(rows),
            float(screen.norm),
        )
        screen.encode_rows(self.row_in_slot, self._store, thread_count, tile.panel_rows)

    def _store(self, slots: slice, codes: Array) -> None:
        tile = self.tile
        codes = _padded(codes, tile.panel_rows)
        panels = slice(slots.start // tile.panel_rows, ceil_div(slots.stop, tile.panel_rows))
        self.panels.words[panels] = _interleaved(
            codes, tile.row_shift, tile.word_bytes, tile.panel_rows
        )
        if tile.is_product:
            self.panels.bias[panels] = (_squared_norms(codes) // 2).reshape(-1, tile.panel_rows)

    def collect(self, queries: Array, best: Collector) -> None:
        tile, total = self.tile, len(self.panels.words)
        groups, bound = self._encode(queries)
        round_size = int(min(best.need, best.rows.shape[1] // 2))
        room = 2 * GROWTH * round_size + 512
        found = Candidates(
            np.empty((groups.words.shape[0] * TILE_QUERIES, room), np.int64),
            np.zeros(groups.words.shape[0] * TILE_QUERIES, np.int64),
            np.full(groups.words.shape[0] * TILE_QUERIES, NOTHING_PASSES, np.int32),
        )
        is_float, points = tile.code_limit == 0, self.screen.points
        # The float32 screen is the last resort, so it never abandons a query.
        allowance = math.inf if is_float else 2 * room + self.panels.slots * AFFORDABLE_SHARE
        job = Refinery(
            points.values,
            self.row_in_slot,
            points.metric.formula,
            queries,
            bound,
            is_float,
            round_size,
            np.full(len(queries), allowance),
        )
        sweep, arrived = sweep_with(tile), False
        stop = min(ceil_div(GROWTH * round_size, tile.panel_rows), total)
        while refine(job, found, best, room // 2, arrived):
            arrived = sweep(self.panels, groups, found, stop)
            if arrived and stop == total:
                refine(job, found, best, 0, True)
                return
            if arrived:
                stop = total if stop * GROWTH * 2 > total else stop * GROWTH

    def _encode(self, queries: Array) -> tuple[Groups, Bound]:
        tile = self.tile
        codes, bound = self.screen.encode_queries(queries)
        codes = _padded(codes, TILE_QUERIES)
        seeds = np.empty((0, 1, TILE_QUERIES), np.int32)
        if tile.is_product:
            bound = _for_products(bound, codes[: len(queries)], tile)
            codes = -codes
        if tile.is_narrow:
            seeds = _interleaved(_seeds(codes, tile.row_shift), 0, 4, TILE_QUERIES).copy()
        groups = Groups(
            _interleaved(codes, tile.query_shift, tile.word_bytes, TILE_QUERIES).copy(),
            seeds,
            np.zeros(len(codes) // TILE_QUERIES, np.int64),
            np.empty((TILE_QUERIES, tile.panel_rows), np.int32),
            np.empty(TILE_QUERIES, np.int64),
        )
        return groups, bound


def _padded(codes: Array, multiple: int) -> Array:
    missing = -len(codes) % multiple
    if not missing:
        return codes
    return np.concatenate([codes, np.zeros((missing, codes.shape[1]), codes.dtype)])


def _interleaved(codes: Array, shift: int, word_bytes: int, width: int) -> Array:
    """A view of shape (rows / width, words, width)."""
    if shift:
        codes = codes.view(np.uint8) + np.uint8(shift)
    return codes.view(f"i{word_bytes}").reshape(len(codes) // width, width, -1).transpose(0, 2, 1)


def _squared_norms(codes: Array) -> Array:
    out = np.empty(len(codes), np.int32)
    _add_squares(codes, out)
    return out


@kernel
def _add_squares(codes: Array, out: Array) -> None:
    for row in range(len(codes)):
        total = np.int32(0)
        for j in range(codes.shape[1]):
            total = np.int32(total + codes[row, j] * codes[row, j])
        out[row] = total


def _for_products(bound: Bound, codes: Array, tile: Tile) -> Bound:
    """A product tile gives floor(|x|^2 / 2) - x.q, which is at most (|x - q|^2 - |q|^2) / 2.

    The shift of the rows' codes adds -shift * sum(q) to that, unless seeds have undone it.
    """
    offsets = _squared_norms(codes) / -2
    if tile.row_shift and not tile.is_narrow:
        offsets -= tile.row_shift * codes.sum(axis=1, dtype=np.int64)
    root_half = math.sqrt(0.5)
    return bound._replace(
        gain=bound.gain * root_half, errors=bound.errors * root_half, offsets=offsets
    )


def _seeds(codes: Array, shift: int) -> Array:
    """For each run and 16-bit lane, minus what the rows' shift will add to it, modulo 2^16."""
    pairs = codes[:, 0::2].astype(np.int16) + codes[:, 1::2]
    words = pairs.reshape(len(codes), -1, 2)
    sums = np.add.reduceat(words, np.arange(0, words.shape[1], NARROW_RUN), axis=1, dtype=np.int16)
    seeds: Array = np.ascontiguousarray(sums * np.int16(-shift))
    return seeds.reshape(len(codes), -1)
