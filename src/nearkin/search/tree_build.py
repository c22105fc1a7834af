"""Builds a k-d tree whose nodes hold up to FANOUT children, four levels of cuts at once.

Each child has the tight box of its rows. Boxes are computed from the rows, so a poor cut can only
cost time.
"""

from typing import NamedTuple

import numpy as np

from nearkin import threads
from nearkin.arrays import Array
from nearkin.kernels.boxes import FANOUT, LEAF_ROWS
from nearkin.kernels.compiling import kernel, unsigned
from nearkin.mapped import empty_beside
from nearkin.search.tree_cuts import cut_nodes

LEAF = -1
# With more rows than this, cutting the root takes too long for Ctrl-C to wait.
MANY_ROWS = 2**24


class Nodes(NamedTuple):
    """Node 0 is the root. Child c of node n holds the slots cuts[n, c] to cuts[n, c + 1]."""

    cuts: Array  # int32 (nodes, FANOUT + 1)
    children: Array  # int32 (nodes, FANOUT): a node, or LEAF.
    boxes: Array  # (nodes, columns, low and high, FANOUT). An empty child's box is inside out.
    leaves: Array  # Flat. Each leaf holds its rows column by column, from first slot * columns.
    depth: int


def build_nodes(codes: Array, order: Array, thread_count: int) -> Nodes:
    """A tree of the rows of `codes` that `order` lists. It is left listing them slot by slot."""
    count, columns = len(order), codes.shape[1]
    cut_levels = threads.interruptible(_cut_levels) if count > MANY_ROWS else _cut_levels
    levels = cut_levels(codes, order, thread_count)
    cuts = np.concatenate(levels)
    is_node = np.diff(cuts) > LEAF_ROWS
    children = np.where(is_node, is_node.cumsum().reshape(is_node.shape), LEAF).astype(np.int32)
    boxes = empty_beside(codes, (len(cuts), columns, 2, FANOUT), codes.dtype)
    leaves = empty_beside(codes, (count * columns + LEAF_ROWS,), codes.dtype)
    leaves[count * columns :] = 0
    nodes = Nodes(cuts, children, boxes, leaves, len(levels))

    stop = len(cuts)
    for level in reversed(levels):
        start = stop - len(level)
        parts = [(start + part.start, start + part.stop) for part in threads.split(len(level), 256)]
        threads.run_each(lambda part: _fill(codes, order, nodes, *part), parts, thread_count)
        stop = start
    return nodes


def _cut_levels(codes: Array, order: Array, thread_count: int) -> list[Array]:
    """The cuts of each level of nodes. The nodes of one level share no rows."""
    levels = []
    spare = np.empty_like(order)
    starts, stops = np.array([0]), np.array([len(order)])
    while len(starts):
        cuts = np.empty((len(starts), FANOUT + 1), np.int32)
        cuts[:, 0], cuts[:, 1:] = starts, stops[:, None]
        levels.append(cuts)
        nodes_per_task = 2**15 * len(cuts) // int((stops - starts).sum())
        threads.run_each(
            lambda part: cut_nodes(
                codes, order, spare, levels[-1][part], np.empty((2, codes.shape[1]))
            ),
            threads.split(len(cuts), nodes_per_task),
            thread_count,
        )
        is_node = np.diff(cuts) > LEAF_ROWS
        starts, stops = cuts[:, :-1][is_node], cuts[:, 1:][is_node]
    return levels


@kernel
def _fill(codes: Array, order: Array, nodes: Nodes, first: int, stop: int) -> None:
    """Writes the leaves and boxes of some nodes, whose children are already filled."""
    columns = codes.shape[1]
    for node in range(first, stop):
        for child in range(FANOUT):
            start, below = nodes.cuts[node, child], nodes.children[node, child]
            size = nodes.cuts[node, child + 1] - start
            for j in range(columns):
                low, high = codes.dtype.type(np.inf), codes.dtype.type(-np.inf)
                if below == LEAF:
                    for member in range(size):
                        value = codes[unsigned(order[unsigned(start + member)]), j]
                        nodes.leaves[unsigned(start * columns + j * size + member)] = value
                        low, high = min(low, value), max(high, value)
                else:
                    for member in range(FANOUT):
                        low = min(low, nodes.boxes[below, j, 0, member])
                        high = max(high, nodes.boxes[below, j, 1, member])
                nodes.boxes[node, j, 0, child], nodes.boxes[node, j, 1, child] = low, high
