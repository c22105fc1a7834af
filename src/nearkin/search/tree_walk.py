"""Walks the k-d tree: children nearest first, skipping every box beyond the cutoff."""

from typing import NamedTuple

from nearkin.arrays import Array
from nearkin.kernels.boxes import LEAF_ROWS, TAKEN, estimate_boxes, screen_leaf, take_nearest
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
from nearkin.kernels.scalars import lowest_bit
from nearkin.search.tree_build import LEAF, Nodes

# A list up to this long is kept sorted. A longer one is only cut back now and then.
LONGEST_SORTED = 64

# As a rank, asks for all the rows within the cutoff. It needs a longer list.
EVERY_ROW = 2**31


class Traversal(NamedTuple):
    nodes: Nodes
    copies: Array  # For each slot the size of its duplicate group, up to 255. Empty if there are no duplicates.
    family: int
    p: float
    margin: int  # Added to the k-th lowest estimate to guess the cutoff.
    most_steps: int  # After this many, a call takes no further query.
    lowest_guess: int = 0  # Even at distance 0 the cutoff leaves room for underflow.


class Stack(NamedTuple):
    """Scratch space."""

    nodes: Array  # From the root to where the walk is.
    boxes: Array  # For each of those, the estimates of the children not yet visited.
    leaf: Array  # The estimates of a leaf's rows.
    keys: Array  # The keys of those within the cutoff.


@kernel
def shortlist(
    traversal: Traversal,
    codes: Array,
    query_slots: Array,
    rank: int,
    stack: Stack,
    found: Candidates,
    complete_below: Array,
) -> tuple[int, int]:
    """Lists every row whose estimate is below `complete_below[query]`, which it sets.

    If they do not fit, that is 0. Returns how many of the lines it has done, and the number
    of nodes and leaves visited.
    """
    done = steps = 0
    while done < len(query_slots) and steps <= traversal.most_steps:
        query = query_slots[done]
        keys = found.keys[query]
        is_sorted = len(keys) <= LONGEST_SORTED
        for position in range(len(keys) if is_sorted else 0):
            keys[position] = NO_KEY
        cutoff, listed, visited = _descend(
            traversal, codes[query], signed(found.thresholds[query]), rank, stack, keys
        )
        for position in range(len(keys) if is_sorted else 0):
            listed += estimate_of(keys[position]) <= cutoff
        found.counts[query], complete_below[query] = listed, cutoff + 1
        done, steps = done + 1, steps + visited
    return done, steps


@inlined
def _descend(
    traversal: Traversal, code: Array, cutoff: int, rank: int, stack: Stack, keys: Array
) -> tuple[int, int, int]:
    """Returns the last cutoff, the length of an unsorted list, and the steps."""
    nodes, steps, listed, next_cut = traversal.nodes, 0, 0, rank
    depth = stack.nodes[0] = 0
    estimate_boxes(nodes.boxes[0], code, traversal.family, traversal.p, stack.boxes[0])
    while depth >= 0:
        child = take_nearest(stack.boxes[unsigned(depth)], cutoff)
        if child < 0:
            depth -= 1
            continue
        steps += 1
        node = unsigned(stack.nodes[unsigned(depth)])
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
        if survivors and len(keys) <= LONGEST_SORTED:
            cutoff = min(cutoff, _sort_in(traversal, keys, rank, survivors, stack, start))
        elif survivors:
            if listed + LEAF_ROWS > len(keys):
                return -1, 0, steps
            listed += _write_keys(keys[listed:], survivors, stack.leaf, start)[0]
            if listed >= next_cut:
                cutoff, listed = _cut_back(traversal, keys, listed, rank, cutoff)
                next_cut = listed + rank // 2
    if listed > rank:
        cutoff, listed = _cut_back(traversal, keys, listed, rank, cutoff)
    return cutoff, listed, steps


@inlined
def _guess_cutoff(traversal: Traversal, key_at_rank: int) -> int:
    return max(estimate_of(key_at_rank) + traversal.margin, traversal.lowest_guess)


@routine
def _cut_back(
    traversal: Traversal, keys: Array, listed: int, rank: int, cutoff: int
) -> tuple[int, int]:
    highest = 0
    for position in range(lowest_to_front(keys, listed, rank)):
        highest = max(highest, keys[position])
    cutoff = min(cutoff, _guess_cutoff(traversal, highest))
    return cutoff, keep_within(keys, 0, listed, cutoff)


@inlined
def _write_keys(out: Array, survivors: int, estimates: Array, first_slot: int) -> tuple[int, int]:
    """Returns their number, and the lowest."""
    count, lowest = 0, NO_KEY
    while survivors:
        lane = lowest_bit(survivors)
        survivors &= survivors - 1
        key = make_key(estimates[unsigned(lane)], first_slot + lane)
        out[unsigned(count)], lowest = key, min(lowest, key)
        count += 1
    return count, lowest


@inlined
def _sort_in(
    traversal: Traversal, keys: Array, rank: int, survivors: int, stack: Stack, first_slot: int
) -> int:
    """Returns a cutoff."""
    count, lowest = _write_keys(stack.keys, survivors, stack.leaf, first_slot)
    for start in range(0, len(keys), KEY_BLOCK):
        if lowest < keys[unsigned(start + KEY_BLOCK - 1)]:
            insert_keys(keys[start:], stack.keys, count)
    # A row with the last key's estimate may have dropped off the list.
    complete_to = estimate_of(keys[unsigned(len(keys) - 1)]) - 1
    return min(complete_to, _guess_cutoff(traversal, _key_at_rank(keys, rank, traversal.copies)))


@inlined
def _key_at_rank(keys: Array, rank: int, copies: Array) -> int:
    position = rank - 1
    if len(copies):
        position = 0
        while keys[position] != NO_KEY and rank > copies[slot_of(keys[position])]:
            rank -= copies[slot_of(keys[position])]
            position += 1
    return keys[unsigned(position)]


@kernel
def locate_queries(
    traversal: Traversal, codes: Array, cell_slots: int, estimates: Array, regions: Array
) -> None:
    """For each query, roughly which run of `cell_slots` slots it is nearest to."""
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
