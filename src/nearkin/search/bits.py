"""The searcher for distances between rows of bits, which counts 64 columns in one instruction."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.kernels.bits import PANEL_ROWS, panel_measurer
from nearkin.kernels.compiling import kernel_variant, unsigned
from nearkin.kernels.vectors import lowest_bit
from nearkin.metrics.pairwise import BIT_FRACTIONS
from nearkin.search import costs
from nearkin.search.collector import ABANDONED, Collector, compact, consider, give_up_slots
from nearkin.search.searcher import Points, Searcher
from nearkin.support import threads
from nearkin.support.arrays import Array, aligned_empty, ceil_div
from nearkin.support.sparse import Rows, as_dense

# Every query of a batch passes over this many bytes of panels while they are in the cache.
CACHED_BYTES = 2**17


class Packed(NamedTuple):
    """Rows of bits. The first axes are (panels, ...) for training rows, and (queries, ...)."""

    words: Array
    sizes: Array  # How many bits each row has set. NaN pads the last panel.


def packed(rows: Array) -> Packed:
    """A bit is set where a value is not 0."""
    octets = np.zeros((len(rows), ceil_div(rows.shape[1], 64) * 8), np.uint8)
    octets[:, : ceil_div(rows.shape[1], 8)] = np.packbits(rows != 0, axis=1)
    words = octets.view(np.int64)
    return Packed(words, np.bitwise_count(words.view(np.uint64)).sum(axis=1, dtype=np.float64))


def _are_bits(rows: Array) -> Array:
    return ((rows == 0) | (rows == 1)).all(axis=1)


def bit_scan(points: Points, thread_count: int) -> "BitScan | None":
    """Builds the bit scan, or for Hamming on values other than 0 and 1 returns None."""
    rows, columns = points.rows, points.values.shape[1]
    row_in_slot, count = points.scattered_rows(), ceil_div(len(rows), PANEL_ROWS)
    words = np.zeros((count * PANEL_ROWS, ceil_div(columns, 64)), np.int64)
    sizes = np.full(count * PANEL_ROWS, np.nan)

    def pack(block: slice) -> bool:
        some = points.values[row_in_slot[block]]
        words[block], sizes[block] = packed(some)
        return points.metric.bits != "hamming" or bool(_are_bits(some).all())

    first, *others = threads.row_blocks(len(rows), columns)
    if not (pack(first) and all(threads.run_each(pack, others, thread_count))):
        return None
    panels = aligned_empty((count, words.shape[1], PANEL_ROWS), np.int64)
    panels[:] = words.reshape(count, PANEL_ROWS, -1).transpose(0, 2, 1)
    return BitScan(points, Packed(panels, sizes.reshape(count, -1)), row_in_slot)


class BitScan(Searcher):
    """Measures every row exactly, from the counts of its bits."""

    def __init__(self, points: Points, panels: Packed, row_in_slot: Array) -> None:
        assert points.metric.bits is not None
        self.name, self.panels, self.row_in_slot = points.metric.bits, panels, row_in_slot
        self.query_time = costs.bit_scan(points).query
        self.fewest_to_share = int(costs.WORTH_SHARING / self.query_time) + 1

    def collect(self, queries: Rows, collector: Collector) -> None:
        values, (words, sizes) = as_dense(queries), self.panels
        if self.name == "hamming":
            give_up_slots(collector, ~_are_bits(values), ABANDONED)
        asked, scan = packed(values), _scanner(self.name)
        scratch, step = np.empty(PANEL_ROWS), max(CACHED_BYTES // words[0].nbytes, 1)
        share = costs.LONGEST_CALL / (self.query_time * len(values))
        for some in threads.steps(len(words), int(share * len(words))):
            panels, rows = (
                Packed(words[some], sizes[some]),
                self.row_in_slot[some.start * PANEL_ROWS :],
            )
            scan(panels, rows, asked, float(values.shape[1]), step, scratch, collector)


@functools.cache
def _scanner(name: str) -> Callable[..., None]:
    measure_panel = panel_measurer(BIT_FRACTIONS[name])

    @kernel_variant(name)
    def scan(
        panels: Packed,
        row_in_slot: Array,
        queries: Packed,
        columns: float,
        step: int,
        distances: Array,
        collector: Collector,
    ) -> None:
        for start in range(0, len(panels.words), step):
            for query in range(len(queries.words)):
                words, size, state = (
                    queries.words[query],
                    queries.sizes[query],
                    collector.states[query],
                )
                for panel in range(start, min(start + step, len(panels.words))):
                    place = unsigned(panel)
                    near = measure_panel(
                        panels.words[place],
                        panels.sizes[place],
                        words,
                        size,
                        columns,
                        state.limit,
                        distances,
                    )
                    while near:
                        lane = lowest_bit(near)
                        near &= near - 1
                        row = row_in_slot[panel * PANEL_ROWS + lane]
                        consider(collector, query, distances[lane], row)
        for query in range(len(queries.words)):
            compact(collector, query)

    return scan
