"""Builds a k-d tree whose nodes hold up to FANOUT children, four levels of cuts at once.

Each child has the tight box of its rows. Boxes are computed from the rows, so a poor cut can only
cost time.
"""

from typing import NamedTuple

import numpy as np

from nearkin import threads
from nearkin.arrays import Array, aligned_empty
from nearkin.kernels.boxes import FANOUT, LEAF_ROWS
from nearkin.kernels.compiling import inlined, kernel, routine, unsigned

LEAF = -1

# Rows looked at to choose a cut.
CUT_SAMPLE = 8


class Nodes(NamedTuple):
    """Node 0 is the root. Child c of node n holds the slots cuts[n, c] to cuts[n, c + 1]."""

    cuts: Array  # int32 (nodes, FANOUT + 1)
    children: Array  # int32 (nodes, FANOUT): a node, or LEAF.
    boxes: Array  # (nodes, columns, low and high, FANOUT). An empty child's box is inside out.
    leaves: Array  # Flat. Each leaf holds its rows column by column, from first slot * columns.
    depth: int


def build_nodes(codes: Array, thread_count: int) -> tuple[Nodes, Array]:
    """The tree, and which of `codes` went into each slot."""
    count, columns = codes.shape
    order = np.arange(count, dtype=np.int32)
    levels = _cut_levels(codes, order, thread_count)
    cuts = np.concatenate(levels)
    is_node = np.diff(cuts) > LEAF_ROWS
    children = np.where(is_node, is_node.cumsum().reshape(is_node.shape), LEAF).astype(np.int32)
    boxes = aligned_empty((len(cuts), columns, 2, FANOUT), codes.dtype)
    leaves = np.empty(count * columns + LEAF_ROWS, codes.dtype)
    leaves[count * columns :] = 0
    nodes = Nodes(cuts, children, boxes, leaves, len(levels))

    stop = len(cuts)
    for level in reversed(levels):
        start = stop - len(level)
        parts = [(start + part.start, start + part.stop) for part in threads.split(len(level), 256)]
        threads.run_each(lambda part: _fill(codes, order, nodes, *part), parts, thread_count)
        stop = start
    return nodes, order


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
            lambda part: _cut_nodes(codes, order, spare, levels[-1][part], np.empty((2, codes.shape[1]))),
            threads.split(len(cuts), nodes_per_task),
            thread_count,
        )
        is_node = np.diff(cuts) > LEAF_ROWS
        starts, stops = cuts[:, :-1][is_node], cuts[:, 1:][is_node]
    return levels


@kernel
def _cut_nodes(codes: Array, order: Array, spare: Array, cuts: Array, moments: Array) -> None:
    """Cuts each node's largest child in two, until it has FANOUT children or only leaves."""
    for node in range(len(cuts)):
        edges = cuts[node]
        for children in range(1, FANOUT):
            largest = 0
            for child in range(1, children):
                if edges[child + 1] - edges[child] > edges[largest + 1] - edges[largest]:
                    largest = child
            start, stop = edges[largest], edges[largest + 1]
            if stop - start <= LEAF_ROWS:
                break
            for child in range(children, largest, -1):
                edges[child + 1] = edges[child]
            edges[largest + 1] = start + _cut(codes, order[start:stop], spare[start:stop], moments)


@routine
def _cut(codes: Array, order: Array, spare: Array, moments: Array) -> int:
    """Parts the rows at the mean of the column that varies most in a sample. Returns where."""
    column, mean = _widest_column(codes, order, moments)
    below = 0
    for position in range(len(order)):
        row = order[position]
        is_below = codes[unsigned(row), unsigned(column)] < mean
        spare[position] = row ^ -np.int32(is_below)
        below += is_below
    # No branch to mispredict, and both sides stay in ascending order for the cache's sake.
    left, right = 0, below
    for position in range(len(order)):
        sign = spare[position] >> 31
        order[unsigned(right + (sign & (left - right)))] = spare[position] ^ sign
        left, right = left - sign, right + 1 + sign
    return below if 0 < below < len(order) else len(order) // 2


@inlined
def _widest_column(codes: Array, order: Array, moments: Array) -> tuple[int, float]:
    columns, reference = codes.shape[1], codes[order[0]]
    sums, squares = moments[0], moments[1]
    for j in range(columns):
        sums[j] = squares[j] = 0
    size = min(CUT_SAMPLE + len(order) // 16, 16 * CUT_SAMPLE)
    stride = len(order) / size
    for draw in range(size):
        row = codes[unsigned(order[unsigned((draw + 0.5) * stride)])]
        for j in range(columns):
            gap = row[j] - reference[j]
            sums[j] += gap
            squares[j] += gap * gap
    widest, most = 0, -1.0
    for j in range(columns):
        spread = squares[j] * size - sums[j] * sums[j]
        if spread > most:
            widest, most = j, spread
    return widest, reference[widest] + sums[widest] / size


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
