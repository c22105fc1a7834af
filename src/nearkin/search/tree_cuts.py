"""Cuts the rows of a tree's node into up to FANOUT children."""

from nearkin.arrays import Array
from nearkin.kernels.boxes import FANOUT, LEAF_ROWS
from nearkin.kernels.compiling import inlined, kernel, signed, unsigned


@kernel
def cut_nodes(codes: Array, order: Array, spare: Array, cuts: Array, moments: Array) -> None:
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


@inlined
def _cut(codes: Array, order: Array, spare: Array, moments: Array) -> int:
    """Parts the rows at the mean of the column that varies most in a sample. Returns where."""
    column, mean = _widest_column(codes, order, moments)
    for position in range(len(order)):
        # A loop of its own: on some CPUs, loads wait until every earlier store has its address.
        spare[position] = codes[unsigned(order[position]), unsigned(column)] < mean
    below = above = unsigned(0)
    for position in range(len(order)):
        # No branch to mispredict, and both sides stay in ascending order for the cache's sake.
        is_below = unsigned(spare[position])
        order[below] = spare[above] = order[position]
        below += is_below
        above += unsigned(1) - is_below
    for position in range(above):
        order[below + unsigned(position)] = spare[position]
    # Rows that look alike are parted anyhow, so that every cut makes progress.
    return signed(below) if below and above else len(order) // 2


@inlined
def _widest_column(codes: Array, order: Array, moments: Array) -> tuple[int, float]:
    columns, reference = codes.shape[1], codes[order[0]]
    sums, squares = moments[0], moments[1]
    for j in range(columns):
        sums[j] = squares[j] = 0
    size = min(8 + len(order) // 16, 128)
    stride = len(order) / size
    for draw in range(size):
        row = codes[unsigned(order[unsigned((draw + 0.5) * stride)])]
        for j in range(columns):
            difference = row[j] - reference[j]
            sums[j] += difference
            squares[j] += difference * difference
    widest, most = 0, -1.0
    for j in range(columns):
        spread = squares[j] * size - sums[j] * sums[j]
        if spread > most:
            widest, most = j, spread
    return widest, reference[widest] + sums[widest] / size
