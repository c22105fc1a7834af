"""Adds up votes by class. Its work follows the classes voted for, not the number of classes."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.accurate import Sum
from nearkin.kernels.compiling import inlined, kernel, signed, unsigned
from nearkin.kernels.scalars import prefetch
from nearkin.search.census import weight_of
from nearkin.search.collector import Collector, tie_margin
from nearkin.search.driver import Batch
from nearkin.search.twins import NONE, Twins, look_up
from nearkin.voting.shares import Shares

NO_WINNER = -1
NOT_VOTED_FOR = np.inf
LARGEST_FLOAT = np.finfo(np.float64).max


class Tally(NamedTuple):
    """Scratch space. Between uses, every score is zero and every `nearest` is NOT_VOTED_FOR."""

    scores: Array  # For each class, an accurate sum.
    nearest: Array  # For each class, the distance of its nearest voter.
    classes: Array  # The ones voted for so far, nearest first.


class CrowdBallots(NamedTuple):
    """The mass of each class in crowd c stands from starts[c] to starts[c + 1]."""

    starts: Array
    classes: Array
    masses: Array  # Accurate sums.


class Outcome(NamedTuple):
    winners: Array  # For each query a class number, or NO_WINNER if every vote was zero.
    probabilities: Array  # (queries, classes), or no rows if they are not wanted.


def new_tally(class_count: int) -> Tally:
    nearest = np.full(class_count, NOT_VOTED_FOR)
    return Tally(np.zeros((class_count, 2)), nearest, np.empty(class_count + 1, np.uint32))


@inlined
def _add(tally: Tally, seen: int, label: int, vote: Sum, distance: float) -> int:
    """Returns the number of classes voted for so far. It has no branch, as labels are erratic."""
    nearest = tally.nearest[unsigned(label)]
    tally.classes[unsigned(seen)] = label
    tally.nearest[unsigned(label)] = min(nearest, distance, LARGEST_FLOAT)
    accurate.add_into(tally.scores, label, vote)
    return seen + (nearest == NOT_VOTED_FOR)


@inlined
def _clear(tally: Tally, label: int) -> None:
    tally.nearest[label] = NOT_VOTED_FOR
    tally.scores[label, 0] = tally.scores[label, 1] = 0


def crowd_ballots(twins: Twins, labels: Array, weights: Array, class_count: int) -> CrowdBallots:
    room = min(len(twins.crowd_of), len(twins.leaders) * class_count)
    starts = np.zeros(len(twins.leaders) + 1, np.int64)
    ballots = CrowdBallots(starts, np.empty(room, np.int32), np.empty((room, 2)))
    if room:
        _pool(twins, labels, weights, new_tally(class_count), ballots)
    return ballots


@kernel
def _pool(twins: Twins, labels: Array, weights: Array, tally: Tally, ballots: CrowdBallots) -> None:
    for crowd in range(len(twins.leaders)):
        row, seen, start = twins.leaders[crowd], 0, ballots.starts[crowd]
        while row != NONE:
            seen = _add(tally, seen, labels[row], (weight_of(weights, row), 0.0), 0.0)
            row = twins.next_twin[row]
        for place in range(seen):
            label = ballots.classes[start + place] = tally.classes[place]
            accurate.write(ballots.masses, start + place, accurate.read(tally.scores, label))
            _clear(tally, label)
        ballots.starts[crowd + 1] = start + seen


@kernel
def count_votes(
    batch: Batch,
    shares: Shares,
    labels: Array,
    ballots: CrowdBallots,
    class_weights: Array,
    prefer_nearest: bool,
    tally: Tally,
    outcome: Outcome,
) -> None:
    for position in range(len(batch.lines)):
        _prefetch_labels(batch.best, batch.lines[min(position + 2, len(batch.lines) - 1)], labels)
        seen = _cast(batch.best, batch.lines[position], shares, labels, ballots, tally)
        total = _weigh_classes(tally, seen, class_weights)
        _declare(tally, seen, total, prefer_nearest, outcome, batch.queries[position])


@inlined
def _prefetch_labels(best: Collector, line: int, labels: Array) -> None:
    for entry in range(best.states[line].count):
        prefetch(labels, signed(best.rows[unsigned(line), entry]))


@inlined
def _cast(
    best: Collector, line: int, shares: Shares, labels: Array, ballots: CrowdBallots, tally: Tally
) -> int:
    """Adds one query's votes to the tally. Returns the number of classes voted for."""
    census, held_out, seen = best.census, best.states[line].held_out, 0
    rows, votes, distances = best.rows[line], shares.votes[line], best.distances[line]
    for entry in range(shares.counts[line]):
        row, vote, distance = rows[entry], votes[entry], distances[entry]
        crowd = look_up(census.crowd_of, row)
        if crowd == NONE:
            mass = (weight_of(census.weights, row), 0.0)
            seen = _add(tally, seen, labels[unsigned(row)], accurate.times(mass, vote), distance)
            continue
        for ballot in range(ballots.starts[crowd], ballots.starts[crowd + 1]):
            label, mass = ballots.classes[ballot], accurate.read(ballots.masses, ballot)
            if look_up(census.crowd_of, held_out) == crowd and labels[held_out] == label:
                mass = accurate.add(mass, (-weight_of(census.weights, held_out), 0.0))
            if accurate.value(mass) > 0:
                seen = _add(tally, seen, label, accurate.times(mass, vote), distance)
    return seen


@inlined
def _weigh_classes(tally: Tally, seen: int, class_weights: Array) -> float:
    """Leaves each class's final score in the first column of the scores, and returns their sum."""
    total = accurate.ZERO
    for place in range(seen):
        label = tally.classes[place]
        score = accurate.value(accurate.read(tally.scores, label)) * weight_of(class_weights, label)
        tally.scores[label, 0] = score
        total = accurate.add(total, (score, 0.0))
    return accurate.value(total)


@inlined
def _declare(
    tally: Tally, seen: int, total: float, prefer_nearest: bool, outcome: Outcome, query: int
) -> None:
    """Writes the winner and the probabilities, and clears the tally."""
    winner, highest, reach = NO_WINNER, 0.0, np.inf
    for place in range(seen):
        label = tally.classes[place]
        probability, nearest = tally.scores[label, 0] / total, tally.nearest[label]
        # Classes come nearest first, so the first of some tied classes has their nearest member.
        leads = probability > highest
        wins_tie = (probability == highest) & (label < winner) & (nearest <= reach)
        winner = signed(label) if leads | wins_tie else winner
        reach = nearest + tie_margin(nearest) if leads & prefer_nearest else reach
        highest = probability if leads else highest
        if len(outcome.probabilities):
            outcome.probabilities[query, label] = probability
        _clear(tally, label)
    outcome.winners[query] = winner
