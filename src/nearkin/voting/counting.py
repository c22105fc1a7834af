"""Adds up the neighbours' votes by class, for one k or for many at once.

`Accumulator` holds one query's sums by class. `ClassCounts` holds the weight of each class in each
duplicate group, so that a group can vote as one entry. `count_votes` uses both to turn a batch of
collected neighbours into an `Outcome`.

The work grows with the number of classes voted for, not with the number of classes. From one k to
the next only the new entries are added, unless the weighting depends on k.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels import accurate
from nearkin.kernels.accurate import ZERO, Sum, weight_of
from nearkin.kernels.compiling import inlined, kernel, routine, signed, unsigned
from nearkin.kernels.vectors import prefetch
from nearkin.search.batches import Batch
from nearkin.search.collector import REST, Collector, tie_margin
from nearkin.search.duplicates import (
    NO_GROUPS,
    NO_OVERLAPS,
    NONE,
    Duplicates,
    RowWeights,
    all_count_one,
    look_up,
    overlap,
    overlaps_of,
)
from nearkin.support.arrays import Array
from nearkin.support.threads import interruptible
from nearkin.voting.rules import NO_BOUNDARY, VoteWeights, find_boundary, tie_factors, weigh
from nearkin.voting.weights import BY_RANK, UNIFORM, depends_on_k

NOT_VOTED_FOR = np.inf
LARGEST_FLOAT = np.finfo(np.float64).max


class Accumulator(NamedTuple):
    """Scratch space for the votes of one query.

    Between queries, every sum is zero and every `nearest` is NOT_VOTED_FOR. The *tied* entries are
    those at the k-th boundary (see `rules.KthBoundary`).
    """

    full: Array  # For each class, an accurate sum of the votes before the tied entries.
    tied: Array  # For each class, an accurate sum of its weight among the tied entries.
    nearest: Array  # For each class, the measure of its nearest neighbour.
    classes: Array  # The classes voted for so far, nearest first.
    scores: Array  # The score of each class in `classes`.
    weights: Array  # For each entry, the weight that its distance gives it.
    label_counts: Array  # For each class, a count of neighbours. It is all 0 between uses.


def new_accumulator(class_count: int, entries: int) -> Accumulator:
    full, tied = np.zeros((2, class_count, 2))
    nearest, classes = np.full(class_count, NOT_VOTED_FOR), np.empty(class_count + 1, np.uint32)
    label_counts = np.zeros(class_count, np.int64)
    return Accumulator(
        full, tied, nearest, classes, np.empty(class_count), np.empty(entries), label_counts
    )


@inlined
def add_vote(
    accumulator: Accumulator, sums: Array, seen: int, label: int, vote: Sum, distance: float
) -> int:
    """Adds a vote to `sums`, and returns the updated count `seen` of the classes voted for.

    It has no branch, because labels are unpredictable.
    """
    nearest = accumulator.nearest[unsigned(label)]
    accumulator.classes[unsigned(seen)] = label
    accumulator.nearest[unsigned(label)] = min(nearest, distance, LARGEST_FLOAT)
    accurate.add_into(sums, label, vote)
    return seen + (nearest == NOT_VOTED_FOR)


@inlined
def zero_sums(accumulator: Accumulator, sums: Array, seen: int) -> None:
    for place in range(seen):
        accurate.write(sums, accumulator.classes[place], ZERO)


@inlined
def clear(accumulator: Accumulator, seen: int) -> None:
    """Resets the accumulator for the next query, touching only the classes voted for."""
    for place in range(seen):
        label = accumulator.classes[place]
        accumulator.nearest[label] = NOT_VOTED_FOR
        accurate.write(accumulator.full, label, ZERO)
        accurate.write(accumulator.tied, label, ZERO)


class ClassCounts(NamedTuple):
    """The weight of each class in each duplicate group.

    The items of group g run from starts[g] to starts[g + 1].
    """

    starts: Array
    classes: Array
    weight_sums: Array  # Accurate sums.
    overlaps: Array = NO_OVERLAPS  # The part of them in each of the user's groups.


@interruptible
def class_counts_of(
    duplicates: Duplicates,
    labels: Array,
    weights: Array,
    class_count: int,
    groups: Array = NO_GROUPS,
) -> ClassCounts:
    """Adds up the row weights of each duplicate group by class."""
    capacity = min(len(duplicates.dup_group_of), len(duplicates.representatives) * class_count)
    starts = np.zeros(len(duplicates.representatives) + 1, np.int64)
    class_counts = ClassCounts(starts, np.empty(capacity, np.int32), np.empty((capacity, 2)))
    if capacity:
        _pool(duplicates, labels, weights, new_accumulator(class_count, 0), class_counts)
    return class_counts._replace(overlaps=overlaps_of(duplicates, weights, groups, labels))


@kernel
def _pool(
    duplicates: Duplicates,
    labels: Array,
    weights: Array,
    accumulator: Accumulator,
    class_counts: ClassCounts,
) -> None:
    for dup_group in range(len(duplicates.representatives)):
        row, seen, start = duplicates.representatives[dup_group], 0, class_counts.starts[dup_group]
        while row != NONE:
            seen = add_vote(
                accumulator,
                accumulator.full,
                seen,
                labels[row],
                (weight_of(weights, row), 0.0),
                0.0,
            )
            row = duplicates.next_duplicate[row]
        for place in range(seen):
            label = class_counts.classes[start + place] = accumulator.classes[place]
            accurate.write(
                class_counts.weight_sums, start + place, accurate.read(accumulator.full, label)
            )
        clear(accumulator, seen)
        class_counts.starts[dup_group + 1] = start + seen


@inlined
def class_count_at(
    row_weights: RowWeights,
    labels: Array,
    class_counts: ClassCounts,
    dup_group: int,
    item: int,
    held_out: int,
) -> Sum:
    """Returns the weight of one item of `class_counts`, less what is withheld of it."""
    weight, group = (
        accurate.read(class_counts.weight_sums, item),
        look_up(row_weights.groups, held_out),
    )
    if group != NONE:
        label = class_counts.classes[item]
        return accurate.subtract(weight, overlap(class_counts.overlaps, dup_group, group, label))
    if (
        look_up(row_weights.dup_group_of, held_out) == dup_group
        and labels[held_out] == class_counts.classes[item]
    ):
        return accurate.add(weight, (-weight_of(row_weights.weights, held_out), 0.0))
    return weight


NO_WINNER = -1
NO_SIZES = np.empty(0, np.int64)


class VoteInputs(NamedTuple):
    """What `count_votes` needs besides the neighbours."""

    ks: Array  # Ascending.
    vote_weights: VoteWeights
    prefer_nearest: bool  # Whether a tie between classes goes to the one with the nearest member.
    labels: Array
    class_counts: ClassCounts
    class_weights: Array
    prior_share: float
    class_sizes: Array = NO_SIZES  # In rows. Only a REST entry needs them.


class Outcome(NamedTuple):
    """The results of a vote, indexed by query and k. Arrays that are not wanted have no rows."""

    winners: Array  # A class number, or NO_WINNER if every vote was zero.
    probabilities: Array  # With a third axis for the classes.
    truth: Array  # An input: the true class of each query.
    true_share: Array  # The probability of that class.
    rival_share: Array  # The highest probability of any other class.
    sum_of_squares: Array  # Of all the classes' probabilities.
    # How many classes come before the true one: by probability, and then in their own order.
    true_rank: Array

    @property
    def class_count(self) -> int:
        return int(self.probabilities.shape[-1])

    def at(self, ks: int | slice) -> "Outcome":
        """Selects by position along the axis for k."""
        return Outcome(*(part if part is self.truth else part[:, ks] for part in self))


@kernel
def count_votes(
    batch: Batch, inputs: VoteInputs, accumulator: Accumulator, outcome: Outcome
) -> None:
    """Counts the votes of a batch's queries for every k, and writes the results to `outcome`."""
    collector, vote_weights = batch.collector, inputs.vote_weights
    is_plain = _is_plain(collector, inputs) and not len(outcome.truth)
    # Equal queries share a query slot. Unless something of their own enters, so does the vote.
    is_shared = len(outcome.truth) == 0 and vote_weights.weighting.kind != BY_RANK
    for position in range(len(batch.slots)):
        _prefetch_labels(collector, batch.slots[min(position + 2, len(batch.slots) - 1)], inputs)
        slot, query = batch.slots[position], batch.queries[position]
        state = collector.states[slot]
        if is_shared and position and slot == batch.slots[position - 1]:
            _copy_outcome(outcome, batch.queries[position - 1], query)
        elif is_plain and state.count == inputs.ks[0] and not state.rest:
            _count_labels(
                collector.rows[slot, : inputs.ks[0]], inputs.labels, accumulator, outcome, query
            )
        else:
            _count_each_k(collector, slot, inputs, accumulator, outcome, query)


@inlined
def _copy_outcome(outcome: Outcome, source: int, query: int) -> None:
    probabilities = outcome.probabilities
    for column in range(outcome.winners.shape[1]):
        outcome.winners[query, column] = outcome.winners[source, column]
        for label in range(probabilities.shape[2] if len(probabilities) else 0):
            probabilities[query, column, label] = probabilities[source, column, label]


@inlined
def _count_each_k(
    collector: Collector,
    slot: int,
    inputs: VoteInputs,
    accumulator: Accumulator,
    outcome: Outcome,
    query: int,
) -> None:
    """Counts one query's votes in the general case, going through the ks in ascending order."""
    vote_weights, boundary, seen = inputs.vote_weights, NO_BOUNDARY, 0
    for column in range(len(inputs.ks)):
        earlier = boundary
        boundary, first_new = (
            find_boundary(collector, slot, inputs.ks[column], earlier),
            earlier.start,
        )
        if depends_on_k(vote_weights.weighting):
            zero_sums(accumulator, accumulator.full, seen)
            first_new = 0
        weigh(collector, slot, query, boundary, vote_weights, first_new, accumulator.weights)
        for entry in range(first_new, boundary.start):
            vote = accumulator.weights[unsigned(entry)]
            seen = _add_entry(
                collector, slot, entry, vote, inputs, accumulator, accumulator.full, seen
            )
        if boundary.start != earlier.start or boundary.stop != earlier.stop:
            zero_sums(accumulator, accumulator.tied, seen if column else 0)
            for entry in range(boundary.start, boundary.stop):
                seen = _add_entry(
                    collector, slot, entry, 1.0, inputs, accumulator, accumulator.tied, seen
                )
        whole, part = tie_factors(collector, boundary, vote_weights.full_ties)
        last = part * accumulator.weights[unsigned(boundary.start)]
        top_class = _score(accumulator, seen, whole, last, inputs.class_weights)
        outcome.winners[query, column] = top_class
        if top_class == NO_WINNER or len(outcome.probabilities) or len(outcome.truth):
            floor = inputs.prior_share / len(accumulator.scores)
            _normalise(accumulator.scores, seen, inputs.prior_share, floor)
            winner = _winner(collector, accumulator, seen, inputs.prefer_nearest)
            outcome.winners[query, column] = winner
            _write_shares(accumulator, seen, floor, outcome, query, column)
    clear(accumulator, seen)


@inlined
def _is_plain(collector: Collector, inputs: VoteInputs) -> bool:
    """Whether there is one k, every neighbour has one vote, and the lowest class wins a tie."""
    is_even = inputs.vote_weights.weighting.kind == UNIFORM and not len(inputs.class_weights)
    is_simple = len(inputs.ks) == 1 and not inputs.prefer_nearest and inputs.prior_share == 0
    return is_even and is_simple and all_count_one(collector.row_weights)


@inlined
def _count_labels(
    rows: Array, labels: Array, accumulator: Accumulator, outcome: Outcome, query: int
) -> None:
    """Counts the usual case, k rows with one vote each, in a quarter of the general case's time."""
    leading = 0
    for entry in range(len(rows)):
        label = labels[unsigned(rows[entry])]
        accumulator.label_counts[unsigned(label)] += 1
        leading = max(leading, (accumulator.label_counts[unsigned(label)] << 32) - label)
    outcome.winners[query, 0] = -leading & 0xFFFFFFFF
    for entry in range(len(rows)):
        label = unsigned(labels[unsigned(rows[entry])])
        if len(outcome.probabilities) and accumulator.label_counts[label]:
            outcome.probabilities[query, 0, label] = accumulator.label_counts[label] / len(rows)
        accumulator.label_counts[label] = 0


@inlined
def _prefetch_labels(collector: Collector, slot: int, inputs: VoteInputs) -> None:
    for entry in range(collector.states[slot].count):
        prefetch(inputs.labels, signed(collector.rows[unsigned(slot), entry]))


@inlined
def _add_entry(
    collector: Collector,
    slot: int,
    entry: int,
    vote: float,
    inputs: VoteInputs,
    accumulator: Accumulator,
    sums: Array,
    seen: int,
) -> int:
    """Adds an entry's weight, times `vote`, to `sums`. Returns the number of classes voted for."""
    row_weights, labels, class_counts = collector.row_weights, inputs.labels, inputs.class_counts
    row = collector.rows[unsigned(slot), unsigned(entry)]
    distance = collector.measures[unsigned(slot), unsigned(entry)]
    if row == REST:
        return _add_rest(collector, slot, inputs, accumulator, seen)
    dup_group = look_up(row_weights.dup_group_of, row)
    if dup_group == NONE:
        votes = accurate.times((weight_of(row_weights.weights, row), 0.0), vote)
        return add_vote(accumulator, sums, seen, labels[unsigned(row)], votes, distance)
    held_out = collector.states[slot].held_out
    for item in range(class_counts.starts[dup_group], class_counts.starts[dup_group + 1]):
        label = class_counts.classes[item]
        weight = class_count_at(row_weights, labels, class_counts, dup_group, item, held_out)
        if accurate.value(weight) > 0:
            seen = add_vote(accumulator, sums, seen, label, accurate.times(weight, vote), distance)
    return seen


@routine
def _add_rest(
    collector: Collector, slot: int, inputs: VoteInputs, accumulator: Accumulator, seen: int
) -> int:
    """Adds the rows that are neither listed nor held out. They are always the tied entries."""
    state, labels, counts = collector.states[slot], inputs.labels, accumulator.label_counts
    for entry in range(state.count - 1):
        counts[labels[collector.rows[slot, entry]]] += 1
    if state.held_out != NONE:
        counts[labels[state.held_out]] += 1
    distance = collector.measures[slot, state.count - 1]
    for label in range(len(counts)):
        left = inputs.class_sizes[label] - counts[label]
        if left:
            seen = add_vote(
                accumulator, accumulator.tied, seen, label, (float(left), 0.0), distance
            )
        counts[label] = 0
    return seen


@inlined
def _score(
    accumulator: Accumulator, seen: int, whole: float, last: float, class_weights: Array
) -> int:
    """Fills `accumulator.scores`, and returns the top class, or NO_WINNER if its lead is unclear.

    `whole` multiplies the votes before the tied entries, and `last` those of the tied entries.
    """
    top_class, highest, second = NO_WINNER, 0.0, 0.0
    for place in range(seen):
        label = accumulator.classes[place]
        full = accurate.value(accurate.read(accumulator.full, label)) * whole
        tied = accurate.value(accurate.read(accumulator.tied, label)) * last
        score = accumulator.scores[place] = (full + tied) * weight_of(class_weights, label)
        top_class = signed(label) if score > highest else top_class
        highest, second = max(highest, score), max(second, min(highest, score))
    # Scores that differ in their last digits can make equal probabilities, more so with a prior.
    return top_class if second < highest * (1 - 1e-10) else NO_WINNER


@inlined
def _normalise(scores: Array, seen: int, prior_share: float, floor: float) -> None:
    """Turns the scores into probabilities. `floor` is what the prior gives each class."""
    total = ZERO
    for place in range(seen):
        total = accurate.add(total, (scores[place], 0.0))
    for place in range(seen):
        scores[place] = scores[place] / accurate.value(total) * (1 - prior_share) + floor


@inlined
def _winner(collector: Collector, accumulator: Accumulator, seen: int, prefer_nearest: bool) -> int:
    """Picks the winner from the probabilities, breaking ties."""
    winner, highest, reach = NO_WINNER, 0.0, np.inf
    for place in range(seen):
        label, probability = accumulator.classes[place], accumulator.scores[place]
        nearest = accumulator.nearest[label]
        # Classes come nearest first, so the first of some tied classes has their nearest member.
        leads = probability > highest
        wins_tie = (probability == highest) & (label < winner) & (nearest <= reach)
        winner = signed(label) if leads | wins_tie else winner
        if prefer_nearest:
            reach = nearest + tie_margin(collector, nearest) if leads else reach
        highest = probability if leads else highest
    return winner


@inlined
def _write_shares(
    accumulator: Accumulator, seen: int, floor: float, outcome: Outcome, query: int, column: int
) -> None:
    """Writes the probabilities that are wanted. A class that nobody voted for has `floor`."""
    classes, scores = accumulator.classes, accumulator.scores
    if len(outcome.probabilities):
        for label in range(len(scores) if floor else 0):
            outcome.probabilities[query, column, label] = floor
        for place in range(seen):
            outcome.probabilities[query, column, classes[place]] = scores[place]
    if len(outcome.truth):
        true_share = rival_share = floor
        squares = (len(scores) - seen) * floor**2
        for place in range(seen):
            is_own = classes[place] == outcome.truth[query]
            true_share = scores[place] if is_own else true_share
            rival_share = rival_share if is_own else max(rival_share, scores[place])
            squares += scores[place] ** 2
        outcome.true_share[query, column] = true_share
        outcome.rival_share[query, column] = rival_share
        outcome.sum_of_squares[query, column] = squares
        truth = outcome.truth[query]
        outcome.true_rank[query, column] = _rank(accumulator, seen, floor, truth, true_share)


@inlined
def _rank(accumulator: Accumulator, seen: int, floor: float, truth: int, true_share: float) -> int:
    ahead = lower = 0
    for place in range(seen):
        score, is_lower = accumulator.scores[place], signed(accumulator.classes[place]) < truth
        ahead += (score > true_share) | ((score == true_share) & is_lower)
        lower += is_lower
    # The classes that nobody voted for are level with a true class that has only the floor.
    return ahead + (truth - lower if true_share == floor else 0)
