"""The k-d tree, in four parts.

1. `build_nodes` builds a tree whose nodes have up to FANOUT children, so that one node holds four
   levels of binary cuts. Each child has the tight bounding box of its rows. Boxes are computed from
   the rows and not from the cuts, so a poor cut can only cost time.
2. `shortlist` traverses the tree, nearest box first, and lists the rows with the lowest estimates.
   It measures nothing, so it has to prune by a guess at the final cutoff.
3. `Tree` is the searcher, which measures the listed rows. If the proved cutoff then reaches
   anything that may have been pruned, the query is traversed again with a longer list. A wrong
   guess therefore costs only time.
4. `expected_steps` forecasts the cost of a query for the planner, from a small tree on a sample.

Estimates and cutoffs are the bits of a float32, which compare as integers. A *key* packs a row's
estimate and its row slot into one int64 (see `kernels.keys`).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nearkin.kernels import terms
from nearkin.kernels.accurate import UNWEIGHTED
from nearkin.kernels.boxes import (
    FANOUT,
    LEAF_ROWS,
    TAKEN,
    estimate_boxes,
    screen_leaf,
    take_nearest,
)
from nearkin.kernels.compiling import inlined, kernel, routine, signed, unsigned
from nearkin.kernels.keys import (
    KEY_BLOCK,
    NO_KEY,
    Candidates,
    estimate_of,
    insert_keys,
    keep_within,
    lowest_to_front,
    make_key,
    slot_of,
)
from nearkin.kernels.reorder import counting_sort
from nearkin.kernels.vectors import lowest_bit
from nearkin.search import costs, duplicates
from nearkin.search.bounds import Screen
from nearkin.search.collector import (
    RETRY,
    Collector,
    clear_slots,
    give_up_slots,
    new_collector,
    retry_or_abandon,
    withheld_groups,
)
from nearkin.search.duplicates import NONE, Duplicates
from nearkin.search.quantize import FloatQuantizer
from nearkin.search.rerank import RerankStep, new_reranker, rerank
from nearkin.search.searcher import Points, Searcher
from nearkin.support import threads
from nearkin.support.arrays import Array, aligned_empty, ceil_div, empty_beside, evenly_spaced
from nearkin.support.sparse import as_dense, take_float64

LEAF = -1
MIXED = -2  # In place of a group, for rows of several.
# With more rows than this, cutting one of the root's children may take too long for Ctrl-C to wait.
MANY_ROWS = 2**24
# A thread cuts about this many rows at a time.
TASK_ROWS = 2**15
ROOT_SAMPLE = 4096


class Nodes(NamedTuple):
    """The arrays of a tree, whose root is node 0.

    Child c of node n holds the row slots from cuts[n, c] up to cuts[n, c + 1].
    """

    cuts: Array  # int32 (nodes, FANOUT + 1)
    children: Array  # int32 (nodes, FANOUT): a node, or LEAF.
    boxes: Array  # (nodes, columns, low and high, FANOUT). An empty child has low > high.
    leaves: Array  # Flat. A leaf starts at its first slot * columns, and is stored by column.
    depth: int


def build_nodes(codes: Array, order: Array, thread_count: int) -> Nodes:
    """Builds a tree on the rows of `codes` that `order` lists, and sorts `order` by row slot."""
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
    """Returns the cuts of each level. Its nodes share no rows, so they are cut in parallel."""
    levels = [_cut_root(codes, order, thread_count)]
    while (is_node := np.diff(levels[-1]) > LEAF_ROWS).any():
        starts, stops = levels[-1][:, :-1][is_node], levels[-1][:, 1:][is_node]
        levels.append(_uncut(starts, stops))
        threads.run_each(
            lambda part: _cut_some(codes, order, levels[-1][part]),
            threads.split(len(starts), TASK_ROWS * len(starts) // int((stops - starts).sum())),
            thread_count,
        )
    return levels


def _uncut(starts: ArrayLike, stops: ArrayLike) -> Array:
    """The cuts of nodes whose rows are all in their first child."""
    return np.column_stack([starts, *[stops] * FANOUT]).astype(np.int32)


def _cut_some(codes: Array, order: Array, cuts: Array) -> Array:
    """Cuts some nodes. Returns the last one's planes, each as (child, column, value)."""
    spare = np.empty((cuts[:, -1] - cuts[:, 0]).max(), order.dtype)
    planes = np.zeros((FANOUT - 1, 3))
    cut_nodes(codes, order, spare, cuts, np.empty((2, codes.shape[1])), planes)
    return planes


def _cut_root(codes: Array, order: Array, thread_count: int) -> Array:
    """One thread would have to cut a large root alone, so a sample is cut and the rows follow."""
    if len(order) < 2 * TASK_ROWS:
        _cut_some(codes, order, cuts := _uncut([0], [len(order)]))
        return cuts
    sample = order[evenly_spaced(len(order), ROOT_SAMPLE)]
    planes = _cut_some(codes, sample, _uncut([0], [len(sample)]))
    children = np.empty(len(order), np.uint16)
    threads.run_each(
        lambda part: _place_rows(
            codes, order[part], planes, np.empty(256, codes.dtype), children[part]
        ),
        threads.split(len(order), TASK_ROWS),
        thread_count,
    )
    order[:], starts = counting_sort(order, children, FANOUT, thread_count)
    return np.append(starts, len(order)).astype(np.int32)[None]


@kernel
def _place_rows(codes: Array, rows: Array, planes: Array, buffer: Array, children: Array) -> None:
    """Writes the child that each row falls into, by making the same cuts in the same order."""
    for start in range(0, len(rows), len(buffer)):
        some, places = rows[start : start + len(buffer)], children[start : start + len(buffer)]
        for position in range(len(some)):
            places[position] = 0
        for plane in range(len(planes)):
            child, column = np.uint16(planes[plane, 0]), unsigned(planes[plane, 1])
            value = codes.dtype.type(planes[plane, 2])
            for position in range(len(some)):
                buffer[position] = codes[unsigned(some[position]), column]
            for position in range(len(some)):
                is_above = (places[position] == child) & (buffer[position] >= value)
                places[position] += (places[position] > child) | is_above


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


@kernel
def cut_nodes(
    codes: Array, order: Array, spare: Array, cuts: Array, moments: Array, planes: Array
) -> None:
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
            column, mean = _widest_column(codes, order[start:stop], moments)
            edges[largest + 1] = start + _cut(codes, order[start:stop], spare, column, mean)
            plane = planes[children - 1]
            plane[0], plane[1], plane[2] = largest, column, mean


@inlined
def _cut(codes: Array, order: Array, spare: Array, column: int, mean: float) -> int:
    """Partitions the rows at the mean of a column. Returns the split point."""
    for position in range(len(order)):
        # This loop is separate because on some CPUs a load waits for every earlier store's address.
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
    # If one side is empty the rows are split in half anyway, so that every cut makes progress.
    return signed(below) if below and above else len(order) // 2


@inlined
def _widest_column(codes: Array, order: Array, moments: Array) -> tuple[int, float]:
    """Returns the column with the highest variance in a sample of the rows, and its mean."""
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


# A candidate list up to this long is kept sorted. A longer one is only trimmed now and then.
LONGEST_SORTED = 64

# The rank that asks for all rows within the cutoff. It needs a list longer than LONGEST_SORTED.
EVERY_ROW = 2**31


class Traversal(NamedTuple):
    """A tree, and the settings for traversing it."""

    nodes: Nodes
    group_sizes: Array  # `Duplicates.group_sizes` for each row slot.
    slot_groups: Array  # For each row slot, the user's group or MIXED. Empty without groups.
    child_groups: Array  # The same for all the rows under each child of each node.
    family: int  # The kind of norm, from `terms.family_of`.
    p: float
    margin: int  # Added to the k-th lowest estimate to guess the cutoff.
    most_steps: int  # After visiting this many nodes and leaves, a call starts no further query.
    lowest_guess: int = 0  # Even at distance 0, the cutoff has to allow for underflow.


class Stack(NamedTuple):
    """Scratch space for one traversal."""

    nodes: Array  # The path from the root to the current node.
    boxes: Array  # For each of those, the estimates of the children not yet visited.
    leaf: Array  # The estimates of a leaf's rows.
    keys: Array  # The keys of those within the cutoff.


@kernel
def shortlist(
    traversal: Traversal,
    codes: Array,
    withheld: Array,
    query_slots: Array,
    rank: int,
    stack: Stack,
    found: Candidates,
    complete_below: Array,
) -> tuple[int, int]:
    """Lists each query's candidates in `found`, aiming for the `rank` lowest estimates.

    It sets `complete_below[query]` so that every row with a lower estimate is on the list, or to 0
    if the list overflowed. The rows of the group `withheld[query]` are skipped. Returns how many of
    `query_slots` it has done, and the number of nodes and leaves visited.
    """
    done = steps = 0
    while done < len(query_slots) and steps <= traversal.most_steps:
        query = query_slots[done]
        keys = found.keys[query]
        is_sorted = len(keys) <= LONGEST_SORTED
        for position in range(len(keys) if is_sorted else 0):
            keys[position] = NO_KEY
        cutoff, listed, visited = _descend(
            traversal,
            codes[query],
            withheld[query],
            signed(found.thresholds[query]),
            rank,
            stack,
            keys,
        )
        for position in range(len(keys) if is_sorted else 0):
            listed += estimate_of(keys[position]) <= cutoff
        found.counts[query], complete_below[query] = listed, cutoff + 1
        done, steps = done + 1, steps + visited
    return done, steps


@inlined
def _descend(
    traversal: Traversal, code: Array, group: int, cutoff: int, rank: int, stack: Stack, keys: Array
) -> tuple[int, int, int]:
    """Traverses the tree for one query, and writes its candidates to `keys`.

    Returns the final cutoff (-1 if the list overflowed), the length of the list if it is an
    unsorted one, and the number of nodes and leaves visited.
    """
    nodes, steps, listed, next_trim = traversal.nodes, 0, 0, rank
    depth = stack.nodes[0] = 0
    estimate_boxes(nodes.boxes[0], code, traversal.family, traversal.p, stack.boxes[0])
    while depth >= 0:
        child = take_nearest(stack.boxes[unsigned(depth)], cutoff)
        if child < 0:
            depth -= 1
            continue
        steps += 1
        node = unsigned(stack.nodes[unsigned(depth)])
        if group != NONE and traversal.child_groups[node, unsigned(child)] == group:
            continue
        below = nodes.children[node, unsigned(child)]
        if below != LEAF:
            depth += 1
            stack.nodes[unsigned(depth)] = below
            boxes = nodes.boxes[unsigned(below)]
            estimate_boxes(boxes, code, traversal.family, traversal.p, stack.boxes[unsigned(depth)])
            continue
        start = signed(nodes.cuts[node, unsigned(child)])
        size = nodes.cuts[node, unsigned(child + 1)] - start
        survivors = screen_leaf(
            nodes.leaves, start, size, code, traversal.family, traversal.p, cutoff, stack.leaf
        )
        if survivors and group != NONE:
            for lane in range(size):
                survivors &= ~(signed(traversal.slot_groups[start + lane] == group) << lane)
        if survivors and len(keys) <= LONGEST_SORTED:
            cutoff = min(cutoff, _insert_survivors(traversal, keys, rank, survivors, stack, start))
        elif survivors:
            if listed + LEAF_ROWS > len(keys):
                return -1, 0, steps
            listed += _write_keys(keys[listed:], survivors, stack.leaf, start)[0]
            if listed >= next_trim:
                cutoff, listed = _trim(traversal, keys, listed, rank, cutoff)
                next_trim = listed + rank // 2
    if listed > rank:
        cutoff, listed = _trim(traversal, keys, listed, rank, cutoff)
    return cutoff, listed, steps


@inlined
def _guess_cutoff(traversal: Traversal, key_at_rank: int) -> int:
    return max(estimate_of(key_at_rank) + traversal.margin, traversal.lowest_guess)


@routine
def _trim(
    traversal: Traversal, keys: Array, listed: int, rank: int, cutoff: int
) -> tuple[int, int]:
    """Lowers the cutoff and trims an unsorted list to it. Returns the cutoff and the new length."""
    highest = 0
    for position in range(lowest_to_front(keys, listed, rank)):
        highest = max(highest, keys[position])
    cutoff = min(cutoff, _guess_cutoff(traversal, highest))
    return cutoff, keep_within(keys, 0, listed, cutoff)


@inlined
def _write_keys(out: Array, survivors: int, estimates: Array, first_slot: int) -> tuple[int, int]:
    """Writes a key for each bit set in `survivors`. Returns their number and the lowest key."""
    count, lowest = 0, NO_KEY
    while survivors:
        lane = lowest_bit(survivors)
        survivors &= survivors - 1
        key = make_key(estimates[unsigned(lane)], first_slot + lane)
        out[unsigned(count)], lowest = key, min(lowest, key)
        count += 1
    return count, lowest


@inlined
def _insert_survivors(
    traversal: Traversal, keys: Array, rank: int, survivors: int, stack: Stack, first_slot: int
) -> int:
    """Inserts a leaf's survivors into a sorted list, and returns the cutoff that this allows."""
    count, lowest = _write_keys(stack.keys, survivors, stack.leaf, first_slot)
    for start in range(0, len(keys), KEY_BLOCK):
        if lowest < keys[unsigned(start + KEY_BLOCK - 1)]:
            insert_keys(keys[start:], stack.keys, count)
    # A row with the last key's estimate may have dropped off the list.
    complete_to = estimate_of(keys[unsigned(len(keys) - 1)]) - 1
    return min(
        complete_to, _guess_cutoff(traversal, _key_at_rank(keys, rank, traversal.group_sizes))
    )


@inlined
def _key_at_rank(keys: Array, rank: int, group_sizes: Array) -> int:
    """Returns the key of the `rank`-th row of a sorted list, counting duplicates."""
    position = rank - 1
    if len(group_sizes):
        position = 0
        while keys[position] != NO_KEY and rank > group_sizes[slot_of(keys[position])]:
            rank -= group_sizes[slot_of(keys[position])]
            position += 1
    return keys[unsigned(position)]


@kernel
def locate_queries(
    traversal: Traversal, codes: Array, cell_slots: int, estimates: Array, regions: Array
) -> None:
    """Writes to `regions` roughly which run of `cell_slots` row slots each query is nearest to."""
    nodes = traversal.nodes
    for query in range(len(codes)):
        node, start, size = 0, 0, cell_slots + 1
        while node != LEAF and size > cell_slots:
            estimate_boxes(
                nodes.boxes[node], codes[query], traversal.family, traversal.p, estimates
            )
            child = take_nearest(estimates, TAKEN)
            start = nodes.cuts[node, child]
            size = nodes.cuts[node, child + 1] - start
            node = nodes.children[node, child]
        regions[query] = start // cell_slots


# A candidate list may be this many times the collector's capacity. A query that needs more is
# retried once with a larger capacity, and is then left to a scan.
LONGEST_LIST = 4

# Above this p, powers of the small differences between near neighbours underflow in float32. The
# tree then screens by the largest difference, which in few columns is nearly as tight a bound.
LARGEST_P = 4

# A part of the tree this small stays in a core's own cache, so queries need no order within it.
CACHED_BYTES = 64 * 1024


class Tree(Searcher):
    """The searcher that lists candidates with a k-d tree over float codes, and measures them."""

    fewest_to_share = 512

    def __init__(self, points: Points, thread_count: int) -> None:
        assert points.metric.norm is not None
        norm = points.metric.norm if points.metric.norm <= LARGEST_P else math.inf
        self.screen = screen = Screen(points, norm)
        floats = FloatQuantizer(screen.sample, norm, screen.sample.dtype, centred=False)
        screen.add(floats)
        if len(screen.stages) == 1 and floats.changes_nothing(points.values, thread_count):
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
        group_sizes, family = points.duplicates.group_sizes(self.row_in_slot), terms.family_of(norm)
        most_steps = int(costs.LONGEST_CALL / costs.tree_step(points))
        self.traversal = Traversal(
            nodes,
            group_sizes,
            *_groups_in(points, self.row_in_slot, nodes),
            family,
            norm,
            margin,
            most_steps,
        )
        self.batch_size = min(4096, costs.largest_batch(points))

    def collect(self, queries: Array, collector: Collector) -> None:
        self.collect_counting_steps(queries, collector)

    def collect_counting_steps(self, queries: Array, collector: Collector) -> int:
        """Does the work of `collect`, and returns how many nodes and leaves were visited."""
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
        withheld = (
            withheld_groups(collector)
            if len(self.traversal.slot_groups)
            else np.full(count, NONE, np.int32)
        )
        at_zero = min(bound.errors.min(), 1.0) ** bound.outer + bound.offsets[0]
        traversal = self.traversal._replace(
            lowest_guess=int(np.float32(4 * at_zero).view(np.int32))
        )

        def search(query_slots: Array, rank: int, length: int) -> tuple[Array, int]:
            """Returns the query slots whose lists turn out too short, and the steps taken."""
            found = Candidates(aligned_empty((count, length), np.int64), counts, thresholds)
            steps = _shortlist_all(
                traversal, codes, withheld, query_slots, rank, found, complete_below
            )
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
            clear_slots(collector, query_slots)
            rank, steps = 2 * length, steps + taken
        retry_or_abandon(collector, query_slots)
        return steps

    def in_visiting_order(self, queries: Array, waiting: Array, thread_count: int) -> Array:
        """Sorts the queries by region of the tree, so that successive ones share cached nodes."""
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
        return counting_sort(waiting, regions, 2 * cells + 2, thread_count)[0]


def _groups_in(points: Points, row_in_slot: Array, nodes: Nodes) -> tuple[Array, Array]:
    """The `slot_groups` and the `child_groups` of a `Traversal`."""
    if not len(points.groups):
        return np.empty(0, np.int32), np.empty((0, FANOUT), np.int32)
    groups, (dup_group_of, _, representatives) = points.groups.copy(), points.duplicates
    (members,) = (dup_group_of != NONE).nonzero()
    theirs = representatives[dup_group_of[members]]
    groups[theirs[groups[theirs] != groups[members]]] = MIXED
    by_slot = groups[row_in_slot]
    changes = np.append(0, np.diff(by_slot) != 0).cumsum()
    first, last = nodes.cuts[:, :-1].clip(max=len(by_slot) - 1), nodes.cuts[:, 1:] - 1
    return by_slot, np.where(changes[first] == changes[last], by_slot[first], np.int32(MIXED))


def _shortlist_all(
    traversal: Traversal,
    codes: Array,
    withheld: Array,
    query_slots: Array,
    rank: int,
    found: Candidates,
    complete_below: Array,
) -> int:
    """Runs `shortlist` in calls short enough for Ctrl-C, and returns the steps taken."""
    stack, steps = _new_stack(traversal.nodes.depth), 0
    while len(query_slots):
        threads.raise_if_cancelled()
        done, taken = shortlist(
            traversal, codes, withheld, query_slots, rank, stack, found, complete_below
        )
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
    """Returns a list length with space for ties and, if unsorted, for rows added between trims."""
    length = ceil_div(rank + rank // 4 + 2, KEY_BLOCK) * KEY_BLOCK
    return length if length <= LONGEST_SORTED else 2 * length + LEAF_ROWS


def _margin(metric_norm: float, norm: float, columns: int) -> int:
    """Returns how far above the k-th estimate the cutoff is expected to lie.

    The unit is one step of a float32's bits, so 2**23 of them double the estimate.
    """
    octaves = 2.0**-11
    if terms.family_of(norm) == terms.POWERS:
        octaves += 0.09 * (1 + norm)
    elif norm != metric_norm:
        octaves += math.log2(columns) / metric_norm
    return int(octaves * 2**23)


# The number of sample rows that serve as queries when the cost is forecast.
PROBES = 24
# A typical leaf holds about this many rows.
ROWS_PER_LEAF = 20


def fewest_steps(points: Points) -> float:
    """Returns an optimistic forecast of the nodes and leaves that a query visits."""
    return 4 + math.log2(len(points.rows)) / 2


def _sample_size(points: Points) -> int:
    return max(min(2**19 // points.values.shape[1], len(points.rows) // 6, 4096), 512)


def probing_time(points: Points) -> float:
    """Returns the nanoseconds that `expected_steps` takes."""
    return 500_000 + _sample_size(points) * (50 + 6 * points.values.shape[1])


def expected_steps(points: Points) -> float:
    """Forecasts the nodes and leaves that a query visits, by searching a small tree on a sample.

    The more of that tree a query visits, the higher the rows' effective dimension, and the faster
    the steps grow with the number of rows.
    """
    if len(points.rows) < 8 * PROBES:
        return fewest_steps(points)
    size = _sample_size(points)
    sample = points.values[points.rows[evenly_spaced(len(points.rows), size)]]
    rows = np.arange(PROBES, len(sample), dtype=np.int32)
    small = Tree(Points(sample, rows, points.metric), 1)
    everyone = duplicates.row_by_row(Duplicates(), UNWEIGHTED)
    collector = new_collector(math.inf, np.full(PROBES, NONE), 1.0, False, everyone, 64)
    steps = small.collect_counting_steps(sample[:PROBES].astype(np.float64), collector) / PROBES
    visited_share = min(steps / np.count_nonzero(np.diff(small.traversal.nodes.cuts)), 1.0)
    growth: float = (len(points.rows) / len(rows)) ** (0.2 + 0.7 * visited_share)
    return min(steps * growth * points.k**0.36, len(points.rows) / ROWS_PER_LEAF)
