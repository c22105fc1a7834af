"""The scan, which estimates every (query, row) pair in low precision and measures the survivors.

The codes are stored in *panels*, the blocks of rows that a tile of `kernels.tiles` takes at once.
The scan pauses at growing intervals to rerank its candidates, which tightens the thresholds for the
rows to come. It visits the rows in a scattered order, so those seen so far are a fair sample, and
their nearest few give a guess at the final limit. The guess is checked at the end, and about one
query in 1,000 is searched again without it.
"""

import math
from functools import partial

import numpy as np

from nearkin.kernels import packing
from nearkin.kernels.keys import Candidates
from nearkin.kernels.scan import scan_kernel
from nearkin.kernels.tiles import NARROW_RUN, TILE_QUERIES, Tile
from nearkin.search import costs
from nearkin.search.bounds import Screen, for_products
from nearkin.search.collector import RETRY, Collector, give_up_slots
from nearkin.search.rerank import ALL, NOTHING_PASSES, RerankStep, new_reranker, rerank
from nearkin.search.searcher import Searcher
from nearkin.support import threads
from nearkin.support.arrays import Array, ceil_div

# Between two rerankings the scan takes in this many times the rows that it has seen.
GROWTH = 8


class Scan(Searcher):
    """The searcher that runs a SIMD kernel over float32 or 8-bit codes."""

    def __init__(
        self, screen: Screen, tile: Tile, thread_count: int, run: int = NARROW_RUN
    ) -> None:
        self.screen, self.tile = screen, tile
        points = screen.points
        self.row_in_slot = points.scattered_rows()
        self.panel_count = ceil_div(len(points.rows), tile.panel_rows)
        # Measuring more rows than this would cost more than scanning them with a finer screen.
        self.most_measured = costs.rescan_time(points, tile) / costs.measure_time(points) * points.k
        self._encode_rows(thread_count, run)

    def _encode_rows(self, thread_count: int, run: int) -> None:
        screen, tile = self.screen, self.tile
        points, count = screen.points, self.panel_count
        rows, code_bytes = len(points.rows), screen.sample[0].nbytes
        self.panels = packing.empty_panels(points.values, rows, code_bytes, screen.norm, tile, run)
        query_time = costs.scan(points, screen.sample.shape[1], tile).query
        self.fewest_to_share = max(int(costs.WORTH_SHARING / query_time), TILE_QUERIES)
        # A batch must be large enough to amortise fetching the rows and the time spent in Python.
        # Too large a one loses its queries' lists from the cache.
        groups = min(max(int(costs.BATCH_TIME / query_time) // TILE_QUERIES, 80), 320)
        self.batch_size = min(groups * TILE_QUERIES, costs.largest_batch(points))
        self.panel_time = costs.scan_time(points, screen.sample.shape[1], tile, run) / count
        store = partial(packing.store_rows, self.panels, tile)
        screen.encode_rows(self.row_in_slot, store, thread_count, tile.panel_rows)

    def collect(self, queries: Array, collector: Collector) -> None:
        rank = int(min(collector.k, collector.rows.shape[1] // 2))
        capacity, is_float = GROWTH * rank + 768, self.tile.code_limit == 0
        scan_pass = _Pass(self, queries, capacity)
        reranker = new_reranker(
            self.screen.points, self.row_in_slot, queries, scan_pass.bound, is_float=is_float
        )
        # The candidate lists are still empty, so this only sets the first thresholds.
        rerank(reranker, scan_pass.found, collector, RerankStep(0))
        if collector.k == math.inf:  # The limit cannot fall, so no candidate need go first.
            schedule = [(self.panel_count, RerankStep(capacity))]
        else:
            schedule = self._schedule(rank, collector.is_first_try, capacity)
        for stop, after in schedule:
            while not scan_pass.scan_to(stop):
                rerank(
                    reranker, scan_pass.found, collector, after._replace(most_left=capacity // 2)
                )
            if not rerank(reranker, scan_pass.found, collector, after):
                break
        give_up_slots(collector, collector.states["limit"] > reranker.guesses, RETRY)

    def _schedule(self, rank: int, may_guess: bool, capacity: int) -> list[tuple[int, RerankStep]]:
        """Returns the panels at which the scan pauses, each with the reranking to do there."""
        total, width, schedule = self.panel_count, self.tile.panel_rows, []
        stop = total
        while True:
            allowance = ALL  # The float32 screen is the last resort, and never abandons a query.
            if self.tile.code_limit:
                affordable = min(stop * width / 4, self.most_measured)
                allowance = int(affordable) + 8 * rank + 64
            size = _likely_most(rank, stop / total) if may_guess else rank
            most_left = capacity // 2 if stop < total else 0
            schedule.append(
                (stop, RerankStep(size, most_left, size if size < rank else ALL, allowance))
            )
            if stop * width <= max(2 * GROWTH * size, width):
                return schedule[::-1]
            stop = ceil_div(stop, GROWTH)


def _likely_most(rank: int, share: float) -> int:
    """An upper confidence bound on how many of the `rank` nearest rows are in a random `share`.

    It is about three standard deviations above the mean, and is reached about once in 1,000 times.
    """
    mean = rank * share
    return min(math.ceil(mean + 3 * math.sqrt(mean) + 1), rank)


def empty_lists(query_count: int, capacity: int) -> Candidates:
    """Returns empty candidate lists, with thresholds that let nothing pass."""
    keys, counts = np.empty((query_count, capacity), np.int64), np.zeros(query_count, np.int64)
    return Candidates(keys, counts, np.full(query_count, NOTHING_PASSES, np.int32))


class _Pass:
    """A batch of queries on its way through the rows, in steps short enough for Ctrl-C."""

    def __init__(self, scan: Scan, queries: Array, capacity: int) -> None:
        (codes, bound), tile = scan.screen.encode_queries(queries), scan.tile
        if tile.is_product:
            bound = for_products(bound, packing.product_offsets(codes, tile))
        self.bound = bound
        groups = packing.pack_queries(codes, tile, scan.panels.run)
        count = len(groups.words) * TILE_QUERIES
        self.found = empty_lists(count, capacity)
        self.run_kernel = partial(scan_kernel(tile), scan.panels, groups, self.found)
        self.reached, self.step = 0, int(costs.LONGEST_CALL / (scan.panel_time * count))

    def scan_to(self, stop: int) -> bool:
        """Lists the survivors up to panel `stop`. Returns False if it has to pause for a rerank."""
        start = self.reached
        for some in threads.steps(stop - start, self.step):
            if not self.run_kernel(start + some.stop):
                return False
            self.reached = start + some.stop
        return True
