"""The 8-bit scan on a GPU. The GPU only proposes candidates, and the CPU measures them as usual."""

from collections.abc import Iterator

import numpy as np
import torch

from nearkin.kernels import devices, gpu
from nearkin.kernels.compiling import kernel
from nearkin.kernels.gpu import COLUMN_MULTIPLE, NEVER, TILE, Block, Survivors
from nearkin.kernels.keys import KEY_BLOCK, Candidates, make_key
from nearkin.kernels.packing import padded, product_bias
from nearkin.kernels.tiles import Tile
from nearkin.search import costs
from nearkin.search.bounds import Screen
from nearkin.search.collector import ABANDONED, RETRY, Collector, give_up_slots
from nearkin.search.scan import Pass, Scan, empty_lists, for_products
from nearkin.support.arrays import Array, ceil_div, empty_beside

# The codes go to the device, and to the kernel, in blocks of up to this size. With 64 columns or
# more that is within the 65,535 tiles of rows that one launch can have.
BLOCK_BYTES = 2**28
# The codes take no more than this share of the device's free memory.
MEMORY_SHARE = 0.7
# The kernel cannot pause when a list is full, so a list has this many times a query's capacity.
CAPACITY_FACTOR = 48


class GpuScan(Scan):
    """The scan that runs a Triton kernel over blocks of 8-bit codes.

    The blocks that fit stay on the device. The others are sent again for each batch.
    """

    batch_size = 16 * TILE

    def __init__(self, screen: Screen, tile: Tile, thread_count: int, device: str) -> None:
        """`tile` is a product tile that takes the codes as they are."""
        super().__init__(screen, tile, TILE)
        self.device, free_bytes = devices.opened(device)
        self.columns = ceil_div(screen.sample.shape[1], COLUMN_MULTIPLE) * COLUMN_MULTIPLE
        self.block_rows = max(BLOCK_BYTES // (self.columns * TILE), 1) * TILE
        self.blocks = self._encode_rows(thread_count, free_bytes * MEMORY_SHARE)
        # A batch must amortise fetching the rows, which costs far more if they cross the bus.
        self.smallest_batch = 8 * TILE
        if self.blocks[-1].codes.device != self.device:
            self.smallest_batch = self.batch_size = 64 * TILE
        self.batch_size = min(self.batch_size, max(costs.largest_batch(screen.points), TILE))

    def _encode_rows(self, thread_count: int, budget: float) -> list[Block]:
        blocks = []
        for start in range(0, len(self.row_in_slot), self.block_rows):
            rows = self.row_in_slot[start : start + self.block_rows]
            block = self._encode_block(rows, thread_count)
            budget -= block.codes.nbytes + block.bias.nbytes
            blocks.append(self._on_device(block) if budget >= 0 else block)
        return blocks

    def _encode_block(self, rows: Array, thread_count: int) -> Block:
        slots = ceil_div(len(rows), TILE) * TILE
        codes = empty_beside(self.screen.points.values, (slots, self.columns), np.int8)
        codes[len(rows) :], bias = 0, np.full(slots, NEVER, np.int32)

        def store(some: slice, encoded: Array) -> None:
            codes[some], bias[some] = _widened(encoded, self.columns), product_bias(encoded)

        self.screen.encode_rows(rows, store, thread_count)
        return Block(torch.from_numpy(codes), torch.from_numpy(bias))

    def _on_device(self, block: Block) -> Block:
        return Block(block.codes.to(self.device), block.bias.to(self.device))

    def start(self, queries: Array, collector: Collector, capacity: int) -> Pass:
        return _GpuPass(self, queries, collector)

    def parts(self, start: int, stop: int) -> Iterator[tuple[Block, int]]:
        """Yields the codes between two row slots as device blocks, each with its first slot."""
        for number in range(start // self.block_rows, ceil_div(stop, self.block_rows)):
            first = number * self.block_rows
            rows, block = slice(max(start - first, 0), stop - first), self.blocks[number]
            yield self._on_device(Block(block.codes[rows], block.bias[rows])), first + rows.start


class _GpuPass:
    """A `Pass` on the GPU, which copies the survivors to the host after each `scan_to`."""

    def __init__(self, scan: GpuScan, queries: Array, collector: Collector) -> None:
        self.scan, self.collector, self.reached = scan, collector, 0
        codes, bound = scan.screen.encode_queries(queries)
        self.bound = for_products(bound, codes, scan.tile)
        negated = padded(_widened(-codes, scan.columns), TILE)
        self.queries = torch.from_numpy(negated).to(scan.device)
        self.found = empty_lists(len(negated), 0)
        self.capacity = min(CAPACITY_FACTOR * collector.rows.shape[1], len(scan.row_in_slot))

    def scan_to(self, stop: int) -> bool:
        highest = torch.from_numpy(self.found.thresholds).to(self.scan.device)
        lists = Survivors(
            highest.new_empty((len(highest), self.capacity, 2)), torch.zeros_like(highest)
        )
        for block, first_slot in self.scan.parts(self.reached, stop * TILE):
            gpu.scan_to(self.queries, highest, block, first_slot, lists)
        self._fetch_survivors(lists)
        self.reached = stop * TILE
        return True

    def _fetch_survivors(self, lists: Survivors) -> None:
        """Appends the device's lists to the host's. A query whose list overflowed is given up."""
        counts, earlier = lists.counts.cpu().numpy(), self.found
        (overfull,) = (counts > self.capacity).nonzero()
        give_up_slots(self.collector, overfull, RETRY if self.collector.is_first_try else ABANDONED)
        counts[overfull] = earlier.counts[overfull] = 0
        is_listed = torch.from_numpy(np.arange(counts.max()) < counts[:, None]).to(self.scan.device)
        pairs = lists.pairs[:, : is_listed.shape[1]][is_listed].cpu().numpy()
        capacity = max((earlier.counts + counts).max(), KEY_BLOCK)
        self.found = earlier._replace(keys=np.empty((len(counts), capacity), np.int64))
        _join(earlier.keys, np.ascontiguousarray(pairs), counts, self.found)


def _widened(codes: Array, columns: int) -> Array:
    return np.pad(codes, [(0, 0), (0, columns - codes.shape[1])])


@kernel
def _join(earlier: Array, pairs: Array, counts: Array, found: Candidates) -> None:
    """Fills each query's list with its `earlier` keys, followed by keys for its new pairs.

    `pairs` holds (estimate, row slot) for one query after another, `counts[query]` for each.
    """
    taken = 0
    for query in range(len(counts)):
        keys, kept = found.keys[query], found.counts[query]
        for place in range(kept):
            keys[place] = earlier[query, place]
        for place in range(counts[query]):
            keys[kept + place] = make_key(pairs[taken + place, 0], pairs[taken + place, 1])
        found.counts[query] += counts[query]
        taken += counts[query]
