"""The screened scan: estimates every pair in low precision, and measures those that survive."""

import math
from typing import Protocol

import numpy as np

from nearkin.arrays import Array, ceil_div, evenly_spaced
from nearkin.kernels.compiling import kernel
from nearkin.kernels.keys import Candidates
from nearkin.kernels.tiles import PRODUCT_START, Tile
from nearkin.search import costs
from nearkin.search.collector import RETRY, Collector, give_up_slots
from nearkin.search.finder import Searcher
from nearkin.search.refine import ALL, NOTHING_PASSES, RerankStep, new_reranker, rerank
from nearkin.search.screen import Bound, Screen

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
