"""The scan on the CPU: lays the codes out for a register tile, and scans them."""

from functools import partial

import numpy as np

from nearkin import threads
from nearkin.arrays import Array, aligned_empty, ceil_div
from nearkin.kernels.compiling import kernel, unsigned
from nearkin.kernels.sweep import Groups, Panels, scan_kernel
from nearkin.kernels.tiles import NARROW_RUN, TILE_QUERIES, Tile
from nearkin.mapped import empty_beside
from nearkin.search import costs
from nearkin.search.collector import Collector
from nearkin.search.scan import Pass, Scan, empty_lists, for_products, padded, product_bias
from nearkin.search.screen import Screen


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
