"""The k-d tree as a searcher.

The walk lists the rows with the lowest estimates, and only those are measured. It prunes by a
guess at the final cutoff. If the real cutoff then turns out to reach anything that was pruned,
the query walks again with a longer list, so a wrong guess costs only time.
"""

import math

import numpy as np

from nearkin import threads
from nearkin.arrays import Array, aligned_empty, ceil_div
from nearkin.kernels import terms
from nearkin.kernels.boxes import FANOUT, LEAF_ROWS
from nearkin.kernels.keys import KEY_BLOCK, Candidates
from nearkin.mapped import empty_beside
from nearkin.search import costs
from nearkin.search.collector import ABANDONED, RETRY, Collector, give_up_slots, start_again
from nearkin.search.finder import Points, Searcher
from nearkin.search.float_codes import FloatQuantizer
from nearkin.search.refine import RerankStep, new_reranker, rerank
from nearkin.search.screen import Screen
from nearkin.search.tree_build import build_nodes
from nearkin.search.tree_walk import (
    EVERY_ROW,
    LONGEST_SORTED,
    Stack,
    Traversal,
    locate_queries,
    shortlist,
)
from nearkin.sparse import as_dense, take_float64

# A list may be this many times as long as the collector's. Past that a query has a second try with
# more room, and is then left to a scan.
LONGEST_LIST = 4

# Above this p, powers of the small differences between near neighbours underflow in float32. The largest
# difference bounds them instead, which in few columns is nearly as tight.
LARGEST_P = 4

# A part of the tree this small stays in a core's own cache, so queries need no order within it.
CACHED_BYTES = 64 * 1024


class Tree(Searcher):
    fewest_to_share = 512

    def __init__(self, points: Points, thread_count: int) -> None:
        assert points.metric.norm is not None
        norm = points.metric.norm if points.metric.norm <= LARGEST_P else math.inf
        self.screen = screen = Screen(points, norm)
        floats = FloatQuantizer(screen.sample, norm, screen.sample.dtype, centred=False)
        screen.add(floats)
        if len(screen.stages) == 1 and floats.changes_nothing(points.values):
            self.row_in_slot = points.rows.copy()
            nodes = build_nodes(points.values, self.row_in_slot, thread_count)
        else:
            codes = empty_beside(
                points.values, (len(points.rows), screen.sample.shape[1]), screen.sample.dtype
            )
            screen.encode_rows(points.rows, codes.__setitem__, thread_count)
            order = np.arange(len(codes), dtype=np.int32)
            nodes = build_nodes(codes, order, thread_count)
            self.row_in_slot = points.rows.take(order)
        margin = _margin(points.metric.norm, norm, screen.sample.shape[1])
        copies, family = points.duplicates.copies(self.row_in_slot), terms.family_of(norm)
        most_steps = int(costs.LONGEST_CALL / costs.tree_step(points))
        self.traversal = Traversal(nodes, copies, family, norm, margin, most_steps)
        self.batch_size = min(3072, costs.largest_batch(points))

    def collect(self, queries: Array, collector: Collector) -> None:
        self.count_steps(queries, collector)

    def count_steps(self, queries: Array, collector: Collector) -> int:
        """Collects, and returns how many nodes and leaves were visited."""
        codes, bound = self.screen.encode_queries(queries)
        reranker = new_reranker(self.screen.points, self.row_in_slot, queries, bound, is_float=True)
        count = len(queries)
        counts = np.zeros(count, np.int64)
        thresholds, complete_below = np.empty((2, count), np.int32)
        rerank(
            reranker,
            Candidates(np.empty((count, 0), np.int64), counts, thresholds),
            collector,
            RerankStep(0),
        )
        at_zero = min(bound.errors.min(), 1.0) ** bound.outer + bound.offsets[0]
        traversal = self.traversal._replace(
            lowest_guess=int(np.float32(4 * at_zero).view(np.int32))
        )

        def search(query_slots: Array, rank: int, length: int) -> tuple[Array, int]:
            """Returns the lines whose lists turn out too short, and the steps taken."""
            found = Candidates(aligned_empty((count, length), np.int64), counts, thresholds)
            steps = _shortlist_all(traversal, codes, query_slots, rank, found, complete_below)
            rerank(reranker, found, collector, RerankStep(length))
            return query_slots[thresholds[query_slots] >= complete_below[query_slots]], steps

        query_slots, steps = np.arange(count), 0
        if collector.k == math.inf:
            query_slots, steps = search(query_slots, EVERY_ROW, collector.rows.shape[1])
            give_up_slots(collector, query_slots, RETRY)
            return steps
        rank = int(collector.k) + bool(collector.states["held_out"][0] >= 0)
        while (
            len(query_slots)
            and (length := _list_length(rank)) <= LONGEST_LIST * collector.rows.shape[1]
        ):
            query_slots, taken = search(query_slots, rank, length)
            start_again(collector, query_slots)
            rank, steps = 2 * length, steps + taken
        give_up_slots(collector, query_slots, RETRY if collector.is_first_try else ABANDONED)
        return steps

    def in_visiting_order(self, queries: Array, waiting: Array, thread_count: int) -> Array:
        cells = min(self.traversal.nodes.leaves.nbytes // CACHED_BYTES, 2**14)
        if cells < 8 or len(waiting) < 4 * cells:
            return waiting
        cell_slots = len(self.row_in_slot) // cells // 2 + 1
        regions = np.empty(len(waiting), np.uint16)

        def place(block: slice) -> None:
            some = as_dense(take_float64(queries, waiting[block]))
            codes, _ = self.screen.encode(some, as_query=False)
            locate_queries(
                self.traversal, codes, cell_slots, np.empty(FANOUT, np.int32), regions[block]
            )

        threads.run_each(
            place, threads.row_blocks(len(waiting), 2 * queries.shape[1]), thread_count
        )
        return waiting.take(np.argsort(regions, kind="stable"))


def _shortlist_all(
    traversal: Traversal,
    codes: Array,
    query_slots: Array,
    rank: int,
    found: Candidates,
    complete_below: Array,
) -> int:
    stack, steps = _new_stack(traversal.nodes.depth), 0
    while len(query_slots):
        threads.raise_if_cancelled()
        done, taken = shortlist(traversal, codes, query_slots, rank, stack, found, complete_below)
        query_slots, steps = query_slots[done:], steps + taken
    return steps


def _new_stack(depth: int) -> Stack:
    estimates = aligned_empty((depth * FANOUT + LEAF_ROWS,), np.int32)
    return Stack(
        np.empty(depth, np.int64),
        estimates[LEAF_ROWS:].reshape(depth, -1),
        estimates[:LEAF_ROWS],
        np.empty(LEAF_ROWS, np.int64),
    )


def _list_length(rank: int) -> int:
    """Leaves some places for ties, and on an unsorted list for the rows between two cuts."""
    length = ceil_div(rank + rank // 4 + 2, KEY_BLOCK) * KEY_BLOCK
    return length if length <= LONGEST_SORTED else 2 * length + LEAF_ROWS


def _margin(metric_norm: float, norm: float, columns: int) -> int:
    """How far above the k-th estimate the cutoff is expected to lie, in steps of float32 bits."""
    octaves = 2.0**-11
    if terms.family_of(norm) == terms.POWERS:
        octaves += 0.09 * (1 + norm)
    elif norm != metric_norm:
        octaves += math.log2(columns) / metric_norm
    return int(octaves * 2**23)
