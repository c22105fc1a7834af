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
from nearkin.kernels.boxes import FANOUT, KEY_BLOCK, LEAF_ROWS
from nearkin.kernels.sweep import Candidates
from nearkin.search.collector import ABANDONED, OUT_OF_ROOM, Collector, give_up_lines, start_again
from nearkin.search.finder import Finder, Points
from nearkin.search.float_codes import FloatCodes
from nearkin.search.refine import Refinery, refine, set_thresholds
from nearkin.search.screen import Screen
from nearkin.search.tree_build import build_nodes
from nearkin.search.tree_walk import EVERY_ROW, Trail, Walk, find_homes, shortlist

# Keeping a list sorted takes time in proportion to its length. Past this a scan does better.
LONGEST_LIST = 2048

# Above this p, powers of the small gaps between near neighbours underflow in float32. The largest
# gap bounds them instead, which in few columns is nearly as tight.
LARGEST_P = 4

# A part of the tree this small stays in a core's own cache, so queries need no order within it.
CACHED_BYTES = 64 * 1024


class Tree(Finder):
    batch_size = 3072
    fewest_to_share = 128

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
            codes = np.empty((len(points.rows), screen.sample.shape[1]), screen.sample.dtype)
            screen.encode_rows(points.rows, codes.__setitem__, thread_count)
            order = np.arange(len(codes), dtype=np.int32)
            nodes = build_nodes(codes, order, thread_count)
            self.row_in_slot = points.rows.take(order)
        margin = _margin(points.metric.norm, norm, screen.sample.shape[1])
        self.walk = Walk(
            nodes, points.twins.copies(self.row_in_slot), terms.family_of(norm), norm, margin
        )

    def collect(self, queries: Array, best: Collector) -> None:
        self.count_steps(queries, best)

    def count_steps(self, queries: Array, best: Collector) -> int:
        """Collects, and returns how many nodes and leaves were visited."""
        codes, bound = self.screen.encode_queries(queries)
        points, count = self.screen.points, len(queries)
        unlimited = np.full(count, math.inf)
        job = Refinery(
            points.values,
            self.row_in_slot,
            points.metric.formula,
            queries,
            bound,
            True,
            LONGEST_LIST,
            unlimited,
        )
        thresholds, complete_below = np.empty(count, np.int32), np.empty(count, np.int32)
        set_thresholds(job, best, thresholds)
        at_zero = min(bound.errors.min(), 1.0) ** bound.outer + bound.offsets[0]
        walk = self.walk._replace(lowest_guess=int(np.float32(4 * at_zero).view(np.int32)))
        trail = self._new_trail()

        def search(lines: Array, rank: int, length: int) -> tuple[Array, int]:
            """Returns the lines whose lists turn out too short, and the steps taken."""
            keys = aligned_empty((count, length), np.int64)
            found = Candidates(keys, np.zeros(count, np.int64), thresholds)
            steps = shortlist(walk, codes, lines, rank, trail, found, complete_below)
            refine(job._replace(round_size=length), found, best, 0, False)
            return lines[thresholds[lines] >= complete_below[lines]], steps

        lines, steps = np.arange(count), 0
        if best.need == math.inf:
            lines, steps = search(lines, EVERY_ROW, best.rows.shape[1])
            give_up_lines(best, lines, OUT_OF_ROOM)
            return steps
        rank = int(best.need) + bool(best.states["held_out"][0] >= 0)
        while len(lines) and (length := _list_length(rank)) <= LONGEST_LIST:
            lines, taken = search(lines, rank, length)
            start_again(best, lines)
            rank, steps = 2 * length, steps + taken
        give_up_lines(best, lines, ABANDONED)
        return steps

    def _new_trail(self) -> Trail:
        depth = self.walk.nodes.depth
        estimates = aligned_empty((depth * FANOUT + LEAF_ROWS,), np.int32)
        return Trail(
            np.empty(depth, np.int64),
            estimates[LEAF_ROWS:].reshape(depth, -1),
            estimates[:LEAF_ROWS],
            np.empty(LEAF_ROWS, np.int64),
        )

    def visiting_order(self, queries: Array, thread_count: int) -> Array | None:
        cells = min(self.walk.nodes.leaves.nbytes // CACHED_BYTES, 2**14)
        if cells < 8 or len(queries) < 4 * cells:
            return None
        cell_slots = len(self.row_in_slot) // cells // 2 + 1
        homes = np.empty(len(queries), np.uint16)

        def place(block: slice) -> None:
            codes, _ = self.screen.encode(
                np.ascontiguousarray(queries[block], np.float64), as_query=False
            )
            find_homes(self.walk, codes, cell_slots, np.empty(FANOUT, np.int32), homes[block])

        threads.run_each(
            place, threads.row_blocks(len(queries), 2 * queries.shape[1]), thread_count
        )
        return np.argsort(homes, kind="stable")


def _list_length(rank: int) -> int:
    """Leaves some places for ties."""
    return ceil_div(rank + rank // 4 + 2, KEY_BLOCK) * KEY_BLOCK


def _margin(metric_norm: float, norm: float, columns: int) -> int:
    """How far above the k-th estimate the cutoff is expected to lie, in steps of float32 bits."""
    octaves = 2.0**-11
    if terms.family_of(norm) == terms.POWERS:
        octaves += 0.09 * (1 + norm)
    elif norm != metric_norm:
        octaves += math.log2(columns) / metric_norm
    return int(octaves * 2**23)
