"""The screened scan: estimates every pair in low precision, and measures those that survive."""

import math

import numpy as np

from nearkin.arrays import Array, aligned_empty, ceil_div, evenly_spaced
from nearkin.kernels.compiling import kernel, unsigned
from nearkin.kernels.keys import Candidates
from nearkin.kernels.sweep import Groups, Panels, sweep_with
from nearkin.kernels.tiles import NARROW_RUN, PRODUCT_START, TILE_QUERIES, Tile
from nearkin.mapped import empty_beside
from nearkin.search import costs
from nearkin.search.collector import TRY_AGAIN, Collector, give_up_lines
from nearkin.search.finder import Finder
from nearkin.search.refine import ALL, NOTHING_PASSES, Round, new_refinery, refine
from nearkin.search.screen import Bound, Screen

# Between two refinements the scan takes in this many times the rows that it has seen.
GROWTH = 8


class Scan(Finder):
    def __init__(
        self, screen: Screen, tile: Tile, thread_count: int, run: int = NARROW_RUN
    ) -> None:
        self.screen = screen
        self.tile = tile
        rows = screen.points.rows
        # Shuffled, so that the first rows give a fair limit even if the user's rows are sorted.
        self.row_in_slot = rows[evenly_spaced(len(rows), len(rows))]
        words = screen.sample[0].nbytes // tile.word_bytes
        count = ceil_div(len(rows), tile.panel_rows)
        self.panels = Panels(
            empty_beside(
                screen.points.values, (count, words, tile.panel_rows), f"i{tile.word_bytes}"
            ),
            aligned_empty((count if tile.is_product else 0, tile.panel_rows), np.int32),
            len(rows),
            float(screen.norm),
            run,
        )
        # Measuring more rows than this would cost more than scanning them with a finer screen.
        points = screen.points
        self.most_measured = costs.abandoning(points, tile.isa) / costs.measuring(points) * points.k
        query_time = costs.scan(points, screen.sample.shape[1], tile).query
        self.fewest_to_share = max(int(costs.WORTH_SHARING / query_time), TILE_QUERIES)
        # Enough to share the fetching of the rows, and if those are few, the time spent in Python.
        self.batch_size = (80 if self.panels.words.nbytes > 2**18 else 320) * TILE_QUERIES
        screen.encode_rows(self.row_in_slot, self._store, thread_count, tile.panel_rows)

    def _store(self, slots: slice, codes: Array) -> None:
        tile = self.tile
        codes = _padded(codes, tile.panel_rows)
        panels = slice(slots.start // tile.panel_rows, ceil_div(slots.stop, tile.panel_rows))
        self.panels.words[panels] = _interleaved(
            codes, tile.row_shift, tile.word_bytes, tile.panel_rows
        )
        if tile.is_product:
            self.panels.bias[panels] = (_squared_norms(codes) // 2 + PRODUCT_START).reshape(
                -1, tile.panel_rows
            )

    def collect(self, queries: Array, best: Collector) -> None:
        groups, bound = self._encode(queries)
        is_float, sweep = self.tile.code_limit == 0, sweep_with(self.tile)
        job = new_refinery(self.screen.points, self.row_in_slot, queries, bound, is_float=is_float)
        rank = int(min(best.need, best.rows.shape[1] // 2))
        lines, room = len(groups.words) * TILE_QUERIES, GROWTH * rank + 768
        found = Candidates(
            np.empty((lines, room), np.int64),
            np.zeros(lines, np.int64),
            np.full(lines, NOTHING_PASSES, np.int32),
        )
        refine(job, found, best, Round(0))
        for stop, after in self._stages(rank, best.is_first_try and best.need < math.inf, room):
            while not sweep(self.panels, groups, found, stop):
                refine(job, found, best, after._replace(leave=room // 2))
            if not refine(job, found, best, after):
                break
        give_up_lines(best, best.states["limit"] > job.guesses, TRY_AGAIN)

    def _stages(self, rank: int, may_guess: bool, room: int) -> list[tuple[int, Round]]:
        """The panels at which the scan stops to refine, and how it does."""
        total, width, stages = len(self.panels.words), self.tile.panel_rows, []
        stop = total
        while True:
            allowance = ALL  # The float32 screen is the last resort, and never abandons a query.
            if self.tile.code_limit:
                affordable = min(stop * width / 4, self.most_measured)
                allowance = int(affordable) + 8 * rank + 64
            size = _likely_most(rank, stop / total) if may_guess else rank
            leave = room // 2 if stop < total else 0
            stages.append((stop, Round(size, leave, size if size < rank else ALL, allowance)))
            if stop * width <= max(2 * GROWTH * size, width):
                return stages[::-1]
            stop = ceil_div(stop, GROWTH)

    def _encode(self, queries: Array) -> tuple[Groups, Bound]:
        tile = self.tile
        codes, bound = self.screen.encode_queries(queries)
        codes = _padded(codes, TILE_QUERIES)
        seeds = np.empty((0, 1, TILE_QUERIES), np.int32)
        if tile.is_product:
            bound = _for_products(bound, codes[: len(queries)], tile)
            codes = -codes
        if tile.is_narrow:
            runs = ceil_div(codes.shape[1], 4 * self.panels.run)
            seeds = np.empty((len(codes) // TILE_QUERIES, runs, TILE_QUERIES), np.int32)
            _seed(codes, 4 * self.panels.run, tile.row_shift, seeds)
        groups = Groups(
            _interleaved(codes, tile.query_shift, tile.word_bytes, TILE_QUERIES).copy(),
            seeds,
            np.zeros(len(codes) // TILE_QUERIES, np.int64),
            aligned_empty((TILE_QUERIES * tile.panel_rows,), np.int32),
            np.empty(TILE_QUERIES, np.int64),
        )
        return groups, bound


def _likely_most(rank: int, share: float) -> int:
    """A random share of the rows holds as many of the `rank` nearest about once in 1,000 times."""
    mean = rank * share
    return min(math.ceil(mean + 3 * math.sqrt(mean) + 1), rank)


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
    offsets = PRODUCT_START - _squared_norms(codes) / 2
    if tile.row_shift and not tile.is_narrow:
        offsets -= tile.row_shift * codes.sum(axis=1, dtype=np.int64)
    root_half = math.sqrt(0.5)
    return bound._replace(
        gain=bound.gain * root_half, errors=bound.errors * root_half, offsets=offsets
    )


@kernel
def _seed(codes: Array, run_columns: int, shift: int, seeds: Array) -> None:
    """For each run and 16-bit lane, minus what the rows' shift will add to it, modulo 2^16."""
    for query in range(len(codes)):
        for run in range(seeds.shape[1]):
            part, first, second = codes[query, run * run_columns : (run + 1) * run_columns], 0, 0
            for j in range(0, len(part), 4):
                first += part[unsigned(j)] + part[unsigned(j + 1)]
                second += part[unsigned(j + 2)] + part[unsigned(j + 3)]
            word = (-shift * first & 0xFFFF) | (-shift * second << 16)
            seeds[query // TILE_QUERIES, run, query % TILE_QUERIES] = word
