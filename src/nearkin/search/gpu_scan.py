"""The searchers on a GPU. They screen and measure there, and the collector gets only the nearest.

`GpuScan` takes a batch of queries through a block of rows in these steps:

1. The main pass keeps each query's lowest estimate in each span of rows (see `kernels.gpu`).
2. At least k rows lie at or below the k-th lowest of those minima. Measuring them gives the
   collector a limit. If it has none yet, as when those rows are withheld, more are taken.
3. The rows between that estimate and the limit's cutoff are measured too.

`GpuExhaustive` measures every row. It serves the queries that 8 bits cannot prune, where the rows
are only on the device. Rows that do not fit on the device are measured on the host.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch

from nearkin.kernels import devices, gpu, gpu_memory
from nearkin.kernels.compiling import kernel
from nearkin.kernels.gpu import Block
from nearkin.kernels.reorder import gathered
from nearkin.kernels.tiles import PRODUCT_START
from nearkin.metrics.formulas import Formula, measure
from nearkin.metrics.gpu_formulas import GpuFormula
from nearkin.search.bounds import Bound, Screen, cutoff, for_products
from nearkin.search.collector import (
    Collector,
    clear_slots,
    compact,
    consider,
    retry_or_abandon,
)
from nearkin.search.gpu_codes import GpuEncoder
from nearkin.search.searcher import Points, Searcher
from nearkin.support import threads
from nearkin.support.arrays import Array, ceil_div, empty_beside, spreading_stride
from nearkin.support.device_rows import DeviceRows, fetched

TILE, NEVER = gpu.TILE.value, gpu.NEVER.value

# Rows that are not on the device are sent for encoding in blocks of about this many values.
BLOCK_VALUES = 2**27
# A query's list of survivors has this many times the capacity of its query slot.
CAPACITY_FACTOR = 12
# `GpuExhaustive` measures up to this many pairs at a time.
MOST_PAIRS = 2**24


class _Batch:
    """Some of a collector's queries, on the device. Pairs name them by their place in `slots`."""

    def __init__(
        self, given: Array | DeviceRows, slots: Array, collector: Collector, searcher: "GpuSearcher"
    ) -> None:
        self.slots, self.collector = slots, collector
        self.given = given if len(slots) == len(given) else given[slots]
        if isinstance(self.given, DeviceRows):
            self.queries = self.given.tensor
        else:
            self.queries = gpu_memory.upload(self.given, searcher.device, searcher.thread_count)

    @property
    def limits(self) -> Array:
        return self.collector.states["limit"][self.slots]


class GpuSearcher(Searcher):
    """What the two share: the order of the rows, measuring, and running out of memory."""

    # One batch at a time has the device. Other threads meanwhile count the votes of earlier ones.
    batch_size = smallest_batch = fewest_to_share = 128 * TILE

    def __init__(self, points: Points, device: str, thread_count: int) -> None:
        self.points, self.thread_count = points, thread_count
        self.device, self.most_queries = devices.opened(device)[0], self.batch_size
        self.formula = GpuFormula(points.metric.formula, self.device)
        self.resident = points.values if isinstance(points.values, DeviceRows) else None

    def rows_in_slots(self, start: int, stop: int) -> torch.Tensor:
        """Rows are scattered over the slots, so that near ones do not share a span."""
        rows, slots = self.points.rows, torch.arange(start, stop, device=self.device)
        places = (slots * spreading_stride(len(rows)) % len(rows)).int()
        if len(rows) == len(self.points.values):
            return places
        return torch.from_numpy(rows[places.cpu().numpy()]).to(self.device)

    def collect(self, queries: Array | DeviceRows, collector: Collector) -> None:
        done = 0
        while done < len(queries):
            slots = np.arange(done, min(done + self.most_queries, len(queries)))
            try:
                with gpu_memory.in_use.own():
                    self.search(_Batch(queries, slots, collector, self))
                done += len(slots)
            except torch.OutOfMemoryError:
                if len(slots) == 1:
                    raise MemoryError(devices.OUT_OF_MEMORY) from None
                clear_slots(collector, slots)
                self.most_queries = len(slots) // 2

    def search(self, batch: _Batch) -> None:
        raise NotImplementedError

    def offer(self, batch: _Batch, owners: torch.Tensor, rows: torch.Tensor) -> None:
        """Measures pairs of a query and a row, and offers the collector those within its limits."""
        threads.raise_if_cancelled()
        measures = np.full(0 if self.resident else len(rows), -1.0)
        if self.resident and len(rows):
            found = self.formula.measure_pairs(self.resident.tensor, rows, batch.queries, owners)
            is_within = found <= torch.from_numpy(batch.limits).to(self.device)[owners]
            (kept,) = is_within.nonzero().T
            measures, owners, rows = found[kept].cpu().numpy(), owners[kept], rows[kept]
        owners, rows = owners.contiguous().cpu().numpy(), rows.contiguous().cpu().numpy()
        if len(left := np.flatnonzero(measures < 0)):
            measures[left] = self._measured_on_host(batch, owners[left], rows[left])
        _offer_pairs(batch.collector, batch.slots, owners, rows, measures)

    def _measured_on_host(self, batch: _Batch, owners: Array, rows: Array) -> Array:
        values, formula = self.points.values, self.points.metric.formula
        if isinstance(values, DeviceRows):
            needed, rows = np.unique(rows, return_inverse=True)
            values, rows = values[needed].fetch(), rows.astype(np.int32)
        queries, out = np.ascontiguousarray(fetched(batch.given), np.float64), np.empty(len(rows))
        threads.run_each(
            lambda part: _measure_pairs(
                formula, values, rows[part], queries, owners[part], out[part]
            ),
            threads.row_blocks(
                len(rows), math.ceil(values.shape[1] * self.points.metric.column_cost)
            ),
            self.thread_count,
        )
        return out


@kernel
def _measure_pairs(
    formula: Formula, values: Array, rows: Array, queries: Array, owners: Array, out: Array
) -> None:
    for pair in range(len(rows)):
        out[pair] = measure(formula, values[rows[pair]], queries[owners[pair]])


@kernel
def _offer_pairs(
    collector: Collector, slots: Array, owners: Array, rows: Array, measures: Array
) -> None:
    for pair in range(len(rows)):
        consider(collector, slots[owners[pair]], measures[pair], rows[pair])
    for slot in slots:
        compact(collector, slot)


class GpuExhaustive(GpuSearcher):
    """Measures every row on the device."""

    batch_size = smallest_batch = fewest_to_share = 2 * TILE

    def search(self, batch: _Batch) -> None:
        count = len(batch.slots)
        most = MOST_PAIRS // self.batch_size * self.most_queries // count
        for part in threads.growing_parts(len(self.points.rows), TILE, max(most, 1)):
            rows = self.rows_in_slots(part.start, part.stop)
            # A row's pairs are next to each other, so it is fetched once for all the queries.
            owners = torch.arange(count, device=self.device).repeat(len(rows))
            self.offer(batch, owners, rows.repeat_interleave(count))


class GpuScan(GpuSearcher):
    """Screens by 8-bit codes. Blocks of them that do not fit are sent again for each batch."""

    def __init__(self, screen: Screen, device: str, thread_count: int) -> None:
        super().__init__(screen.points, device, thread_count)
        self.screen, self.encoder = screen, GpuEncoder(screen, self.device)
        values, count = self.points.values, len(self.points.rows)
        self.resident = self.resident or gpu_memory.resident_rows(values, device, thread_count)
        with gpu_memory.in_use.own():
            if self.resident:
                self.blocks = [self._encoded(self.resident.tensor, self.rows_in_slots(0, count))]
            else:
                self.blocks = list(self._streamed_blocks(gpu_memory.budget(device)))

    def _encoded(
        self, values: torch.Tensor, places: torch.Tensor, rows: torch.Tensor | None = None
    ) -> Block:
        """A block of `values[places]`, whose row numbers are `rows`, or else those places."""
        codes, squares, errors = self.encoder.encode(values, places, as_query=False)
        self.screen.row_error = max(self.screen.row_error, float(errors[0]))
        padding = (0, len(codes) - len(places))
        bias = torch.nn.functional.pad(squares // 2 + PRODUCT_START, padding, value=NEVER)
        return Block(
            codes, bias, torch.nn.functional.pad(places if rows is None else rows, padding)
        )

    def _streamed_blocks(self, budget: float) -> Iterator[Block]:
        values = self.points.values
        # While a block is encoded its rows are on the device too, so it takes only a part.
        block_values = int(min(BLOCK_VALUES, budget / 4 / values.itemsize))
        block_rows = ceil_div(block_values + 1, values.shape[1] * TILE) * TILE
        budget -= block_rows * values[0].nbytes
        for part in threads.steps(len(self.points.rows), block_rows):
            rows = self.rows_in_slots(part.start, part.stop)
            sent = gpu_memory.upload(
                gathered(values, rows.cpu().numpy()), self.device, self.thread_count
            )
            block = self._encoded(sent, torch.arange(len(rows), device=self.device).int(), rows)
            del sent
            budget -= sum(tensor.nbytes for tensor in block)
            yield block if budget >= 0 else Block(*(_kept_beside(values, one) for one in block))

    def search(self, batch: _Batch) -> None:
        collector, count = batch.collector, len(batch.slots)
        every = torch.arange(count, dtype=torch.int32, device=self.device)
        codes, squares, errors = self.encoder.encode(batch.queries, every, as_query=True)
        offsets = PRODUCT_START - squares.cpu().numpy() / 2
        bound = for_products(self.screen.bound(errors, self.encoder.width, is_float=False), offsets)
        rank = int(min(collector.k + (collector.states["held_out"][0] >= 0), len(self.points.rows)))
        codes.neg_()
        for whole in self.blocks:
            block = Block(*(tensor.to(self.device) for tensor in whole))
            for part in _parts(
                block, rank, collector.k < math.inf and batch.limits.max() == math.inf
            ):
                self._search_block(batch, codes, bound, part, rank)

    def _search_block(
        self, batch: _Batch, codes: torch.Tensor, bound: Bound, block: Block, rank: int
    ) -> None:
        """Lists and offers the rows in rising bands of estimates, until each cutoff is reached."""
        collector, minima = batch.collector, gpu.minima_of(codes, len(batch.slots), block)
        capacity = min(CAPACITY_FACTOR * collector.rows.shape[1], len(block.rows))
        reached = np.full(len(batch.slots), -1, np.int32)
        while ((thresholds := _thresholds(bound, batch.limits)) > reached).any():
            if rank <= len(minima) and (is_unlimited := batch.limits == math.inf).any():
                lowest = minima.T.contiguous().topk(rank, largest=False, sorted=False).values
                thresholds = np.where(is_unlimited, lowest.amax(1).cpu().numpy(), thresholds)
            band = torch.from_numpy(np.stack([reached, thresholds])).to(self.device)
            found = gpu.survivors_of(codes, block, minima, band, capacity)
            overfull = batch.slots[found.is_overfull.cpu().numpy()]
            retry_or_abandon(collector, overfull)
            self.offer(batch, found.queries, found.rows)
            reached, rank = np.maximum(reached, thresholds), 4 * rank


def gpu_scan_if_it_fits(screen: Screen, device: str, thread_count: int) -> GpuScan | None:
    """Builds a `GpuScan`, or returns None if its codes do not fit in the GPU's memory."""
    try:
        return GpuScan(screen, device, thread_count)
    except torch.OutOfMemoryError:
        return None


def _parts(block: Block, rank: int, needs_limit: bool) -> list[Block]:
    """A block with too few spans for its minima to give a limit is taken in growing parts."""
    if not needs_limit or 2 * rank <= ceil_div(block.tiles, block.span_tiles):
        return [block]
    parts = threads.growing_parts(len(block.rows), ceil_div(2 * rank, TILE) * TILE, len(block.rows))
    return [Block(*(tensor[part] for tensor in block)) for part in parts]


def _kept_beside(values: Array, tensor: torch.Tensor) -> torch.Tensor:
    """A copy on the host, or on disk if the rows are."""
    dtype = np.dtype(f"i{tensor.element_size()}")
    return torch.from_numpy(empty_beside(values, tuple(tensor.shape), dtype)).copy_(tensor)


def _thresholds(bound: Bound, limits: Array) -> Array:
    """The highest estimate that a row within each limit can have, or -1 if there is none."""
    cutoffs = np.empty(len(limits))
    _write_cutoffs(bound, limits, cutoffs)
    return np.floor(cutoffs.clip(-1, NEVER - 1)).astype(np.int32)


@kernel
def _write_cutoffs(bound: Bound, limits: Array, out: Array) -> None:
    for query in range(len(limits)):
        out[query] = cutoff(bound, query, limits[query])
