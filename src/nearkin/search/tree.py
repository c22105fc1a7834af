"""The k-d tree as a finder.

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
from nearkin.search.collector import ABANDONED, TRY_AGAIN, Collector, give_up_lines, start_again
from nearkin.search.finder import Finder, Points
from nearkin.search.float_codes import FloatCodes
from nearkin.search.refine import Round, new_refinery, refine
from nearkin.search.screen import Screen
from nearkin.search.tree_build import build_nodes
from nearkin.search.tree_walk import EVERY_ROW, LONGEST_SORTED, Trail, Walk, find_homes, shortlist
from nearkin.sparse import as_dense, take_float64

# A list may be this many times as long as the collector's. Past that a query has a second try with
# more room, and is then left to a scan.
LONGEST_LIST = 4

# Above this p, powers of the small gaps between near neighbours underflow in float32. The largest
# gap bounds them instead, which in few columns is nearly as tight.
LARGEST_P = 4

# A part of the tree this small stays in a core's own cache, so queries need no order within it.
CACHED_BYTES = 64 * 1024


class Tree(Finder):
    fewest_to_share = 512

    def __init__(self, points: Points, thread_count: int) -> None:
        assert points.metric.norm is not None
        norm = points.metric.norm if points.metric.norm <= LARGEST_P else math.inf
        self.screen = screen = Screen(points, norm)
        floats = FloatCodes(screen.sample, norm, screen.sample.dtype, centred=False)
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
        copies, family = points.twins.copies(self.row_in_slot), terms.family_of(norm)
        most_steps = int(costs.LONGEST_CALL / costs.tree_step(points))
        self.walk = Walk(nodes, copies, family, norm, margin, most_steps)
        self.batch_size = min(3072, costs.largest_batch(points))

    def collect(self, queries: Array, best: Collector) -> None:
        self.count_steps(queries, best)

    def count_steps(self, queries: Array, best: Collector) -> int:
        """Collects, and returns how many nodes and leaves were visited."""
        codes, bound = self.screen.encode_queries(queries)
        job = new_refinery(self.screen.points, self.row_in_slot, queries, bound, is_float=True)
        count = len(queries)
        counts = np.zeros(count, np.int64)
        thresholds, complete_below = np.empty((2, count), np.int32)
        refine(job, Candidates(np.empty((count, 0), np.int64), counts, thresholds), best, Round(0))
        at_zero = min(bound.errors.min(), 1.0) ** bound.outer + bound.offsets[0]
        walk = self.walk._replace(lowest_guess=int(np.float32(4 * at_zero).view(np.int32)))

        def search(lines: Array, rank: int, length: int) -> tuple[Array, int]:
            """Returns the lines whose lists turn out too short, and the steps taken."""
            found = Candidates(aligned_empty((count, length), np.int64), counts, thresholds)
            steps = _shortlist_all(walk, codes, lines, rank, found, complete_below)
            refine(job, found, best, Round(length))
            return lines[thresholds[lines] >= complete_below[lines]], steps

        lines, steps = np.arange(count), 0
        if best.need == math.inf:
            lines, steps = search(lines, EVERY_ROW, best.rows.shape[1])
            give_up_lines(best, lines, TRY_AGAIN)
            return steps
        rank = int(best.need) + bool(best.states["held_out"][0] >= 0)
        while len(lines) and (length := _list_length(rank)) <= LONGEST_LIST * best.rows.shape[1]:
            lines, taken = search(lines, rank, length)
            start_again(best, lines)
            rank, steps = 2 * length, steps + taken
        give_up_lines(best, lines, TRY_AGAIN if best.is_first_try else ABANDONED)
        return steps

    def in_visiting_order(self, queries: Array, waiting: Array, thread_count: int) -> Array:
        cells = min(self.walk.nodes.leaves.nbytes // CACHED_BYTES, 2**14)
        if cells < 8 or len(waiting) < 4 * cells:
            return waiting
        cell_slots = len(self.row_in_slot) // cells // 2 + 1
        homes = np.empty(len(waiting), np.uint16)

        def place(block: slice) -> None:
            some = as_dense(take_float64(queries, waiting[block]))
            codes, _ = self.screen.encode(some, as_query=False)
            find_homes(self.walk, codes, cell_slots, np.empty(FANOUT, np.int32), homes[block])

        threads.run_each(
            place, threads.row_blocks(len(waiting), 2 * queries.shape[1]), thread_count
        )
        return waiting.take(np.argsort(homes, kind="stable"))


def _shortlist_all(
    walk: Walk, codes: Array, lines: Array, rank: int, found: Candidates, complete_below: Array
) -> int:
    trail, steps = _new_trail(walk.nodes.depth), 0
    while len(lines):
        threads.stop_if_unwanted()
        done, taken = shortlist(walk, codes, lines, rank, trail, found, complete_below)
        lines, steps = lines[done:], steps + taken
    return steps


def _new_trail(depth: int) -> Trail:
    estimates = aligned_empty((depth * FANOUT + LEAF_ROWS,), np.int32)
    return Trail(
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
