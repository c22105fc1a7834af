"""The screened scan: estimates every pair in low precision, and measures those that survive."""

import math
from functools import partial
from typing import Protocol

import numpy as np

from nearkin.kernels.compiling import kernel, unsigned
from nearkin.kernels.keys import Candidates
from nearkin.kernels.scan import Groups, Panels, scan_kernel
from nearkin.kernels.tiles import NARROW_RUN, PRODUCT_START, TILE_QUERIES, Tile
from nearkin.search import costs
from nearkin.search.bounds import Bound, Screen
from nearkin.search.collector import RETRY, Collector, give_up_slots
from nearkin.search.rerank import ALL, NOTHING_PASSES, RerankStep, new_reranker, rerank
from nearkin.search.searcher import Searcher
from nearkin.support import threads
from nearkin.support.arrays import Array, aligned_empty, ceil_div, evenly_spaced
from nearkin.support.mapped import empty_beside

# Between two rerankings the scan takes in this many times the rows that it has seen.
GROWTH = 8


class Pass(Protocol):
    """A batch of queries on its way through the rows."""

    bound: Bound
    found: Candidates

    def scan_to(self, stop: int) -> bool:
        """Lists survivors up to a panel. False if a list has to be reranked before it gets there."""


class Scan(Searcher):
    """Decides when to rerank. A subclass holds the codes, in panels, and scans them."""

    def __init__(self, screen: Screen, tile: Tile, panel_rows: int) -> None:
        self.screen, self.tile, self.panel_rows = screen, tile, panel_rows
        points = screen.points
        # Shuffled, so that the first rows give a fair limit even if the user's rows are sorted.
        self.row_in_slot = points.rows[evenly_spaced(len(points.rows), len(points.rows))]
        self.panel_count = ceil_div(len(points.rows), panel_rows)
        # Measuring more rows than this would cost more than scanning them with a finer screen.
        self.most_measured = costs.abandoning(points, tile.isa) / costs.measuring(points) * points.k

    def start(self, queries: Array, collector: Collector, capacity: int) -> Pass:
        """`capacity` is enough for a list, if the scan can pause when one is full."""
        raise NotImplementedError

    def collect(self, queries: Array, collector: Collector) -> None:
        rank = int(min(collector.k, collector.rows.shape[1] // 2))
        capacity, is_float = GROWTH * rank + 768, self.tile.code_limit == 0
        run = self.start(queries, collector, capacity)
        reranker = new_reranker(
            self.screen.points, self.row_in_slot, queries, run.bound, is_float=is_float
        )
        rerank(reranker, run.found, collector, RerankStep(0))
        for stop, after in self._stages(
            rank, collector.is_first_try and collector.k < math.inf, capacity
        ):
            while not run.scan_to(stop):
                rerank(reranker, run.found, collector, after._replace(leave=capacity // 2))
            if not rerank(reranker, run.found, collector, after):
                break
        give_up_slots(collector, collector.states["limit"] > reranker.guesses, RETRY)

    def _stages(self, rank: int, may_guess: bool, capacity: int) -> list[tuple[int, RerankStep]]:
        """The panels at which the scan stops to rerank, and how it does."""
        total, width, stages = self.panel_count, self.panel_rows, []
        stop = total
        while True:
            allowance = ALL  # The float32 screen is the last resort, and never abandons a query.
            if self.tile.code_limit:
                affordable = min(stop * width / 4, self.most_measured)
                allowance = int(affordable) + 8 * rank + 64
            size = _likely_most(rank, stop / total) if may_guess else rank
            leave = capacity // 2 if stop < total else 0
            stages.append((stop, RerankStep(size, leave, size if size < rank else ALL, allowance)))
            if stop * width <= max(2 * GROWTH * size, width):
                return stages[::-1]
            stop = ceil_div(stop, GROWTH)


def _likely_most(rank: int, share: float) -> int:
    """A random share of the rows holds as many of the `rank` nearest about once in 1,000 times."""
    mean = rank * share
    return min(math.ceil(mean + 3 * math.sqrt(mean) + 1), rank)


def empty_lists(query_count: int, capacity: int) -> Candidates:
    keys, counts = np.empty((query_count, capacity), np.int64), np.zeros(query_count, np.int64)
    return Candidates(keys, counts, np.full(query_count, NOTHING_PASSES, np.int32))


def padded(codes: Array, multiple: int) -> Array:
    missing = -len(codes) % multiple
    if not missing:
        return codes
    return np.concatenate([codes, np.zeros((missing, codes.shape[1]), codes.dtype)])


def product_bias(codes: Array) -> Array:
    """What each row's estimates start from."""
    return _squared_norms(codes) // 2 + PRODUCT_START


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


def for_products(bound: Bound, codes: Array, tile: Tile) -> Bound:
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


class CpuScan(Scan):
    def __init__(
        self, screen: Screen, tile: Tile, thread_count: int, run: int = NARROW_RUN
    ) -> None:
        super().__init__(screen, tile, tile.panel_rows)
        points, count = screen.points, self.panel_count
        shape = count, screen.sample[0].nbytes // tile.word_bytes, tile.panel_rows
        words = empty_beside(points.values, shape, f"i{tile.word_bytes}")
        bias = aligned_empty((count if tile.is_product else 0, tile.panel_rows), np.int32)
        self.panels = Panels(words, bias, len(points.rows), float(screen.norm), run)
        query_time = costs.scan(points, screen.sample.shape[1], tile).query
        self.fewest_to_share = max(int(costs.WORTH_SHARING / query_time), TILE_QUERIES)
        # Enough to share the fetching of the rows, and if those are few, the time spent in Python.
        groups = 80 if words.nbytes > 2**18 else 320
        self.batch_size = min(groups * TILE_QUERIES, costs.largest_batch(points))
        self.panel_time = costs.scanning(points, screen.sample.shape[1], tile, run) / count
        screen.encode_rows(self.row_in_slot, self._store, thread_count, tile.panel_rows)

    def _store(self, slots: slice, codes: Array) -> None:
        tile, width = self.tile, self.panel_rows
        codes = padded(codes, width)
        panels = slice(slots.start // width, ceil_div(slots.stop, width))
        self.panels.words[panels] = _interleaved(codes, tile.row_shift, tile.word_bytes, width)
        if tile.is_product:
            self.panels.bias[panels] = product_bias(codes).reshape(-1, width)

    def start(self, queries: Array, collector: Collector, capacity: int) -> Pass:
        return _CpuPass(self, queries, capacity)


class _CpuPass:
    def __init__(self, scan: CpuScan, queries: Array, capacity: int) -> None:
        (codes, bound), tile = scan.screen.encode_queries(queries), scan.tile
        self.bound = for_products(bound, codes, tile) if tile.is_product else bound
        codes = padded(-codes if tile.is_product else codes, TILE_QUERIES)
        groups, self.found = (
            _grouped(codes, tile, scan.panels.run),
            empty_lists(len(codes), capacity),
        )
        self.run_kernel = partial(scan_kernel(tile), scan.panels, groups, self.found)
        self.reached, self.step = 0, int(costs.LONGEST_CALL / (scan.panel_time * len(codes)))

    def scan_to(self, stop: int) -> bool:
        start = self.reached
        for some in threads.steps(stop - start, self.step):
            if not self.run_kernel(start + some.stop):
                return False
            self.reached = start + some.stop
        return True


def _grouped(codes: Array, tile: Tile, run: int) -> Groups:
    count, seeds = len(codes) // TILE_QUERIES, np.empty((0, 1, TILE_QUERIES), np.int32)
    if tile.is_narrow:
        seeds = np.empty((count, ceil_div(codes.shape[1], 4 * run), TILE_QUERIES), np.int32)
        _seed(codes, 4 * run, tile.row_shift, seeds)
    return Groups(
        _interleaved(codes, tile.query_shift, tile.word_bytes, TILE_QUERIES).copy(),
        seeds,
        np.zeros(count, np.int64),
        aligned_empty((TILE_QUERIES * tile.panel_rows,), np.int32),
        np.empty(TILE_QUERIES, np.int64),
    )


def _interleaved(codes: Array, shift: int, word_bytes: int, width: int) -> Array:
    """A view of shape (rows / width, words, width)."""
    if shift:
        codes = codes.view(np.uint8) + np.uint8(shift)
    return codes.view(f"i{word_bytes}").reshape(len(codes) // width, width, -1).transpose(0, 2, 1)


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
