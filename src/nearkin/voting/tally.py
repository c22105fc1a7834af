"""Adds up votes by class, for one k or for many at once.

The work follows the classes voted for, not the number of classes. From one k to the next, only the
entries that are new are added.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.accurate import ZERO, Sum
from nearkin.kernels.compiling import inlined, kernel, signed, unsigned
from nearkin.kernels.scalars import prefetch
from nearkin.search.census import Census, all_count_one, weight_of
from nearkin.search.collector import Collector, tie_margin
from nearkin.search.driver import Batch
from nearkin.search.twins import NONE, Twins, look_up
from nearkin.voting.places import NO_PLACES, Franchise, fill_places, tie_factors, weigh
from nearkin.voting.weightings import BY_PLACE, UNIFORM, depends_on_k

NO_WINNER = -1
NOT_VOTED_FOR = np.inf
LARGEST_FLOAT = np.finfo(np.float64).max


class Tally(NamedTuple):
    """Scratch space. Between queries, every sum is zero and every `nearest` is NOT_VOTED_FOR."""

    full: Array  # For each class, an accurate sum of the votes before the tied entries.
    tied: Array  # For each class, an accurate sum of its mass among the tied entries.
    nearest: Array  # For each class, the distance of its nearest voter.
    classes: Array  # The ones voted for so far, nearest first.
    scores: Array  # Beside `classes`.
    weights: Array  # For each entry.
    heads: Array  # For each class, the number of its voters. For `_count_heads`.


class CrowdBallots(NamedTuple):
    """The mass of each class in crowd c stands from starts[c] to starts[c + 1]."""

    starts: Array
    classes: Array
    masses: Array  # Accurate sums.


class Election(NamedTuple):
    ks: Array  # Ascending.
    rule: Franchise
    prefer_nearest: bool
    labels: Array
    ballots: CrowdBallots
    class_weights: Array


class Outcome(NamedTuple):
    """For each query and k. The parts that are not wanted have no rows."""

    winners: Array  # A class number, or NO_WINNER if every vote was zero.
    probabilities: Array  # With a third axis for the classes.
    truth: Array  # Given, for each query: the class that `own` and `rival` speak of.
    own: Array  # The probability of that class.
    rival: Array  # The highest probability of another.

    def at(self, ks: int | slice) -> "Outcome":
        winners, probabilities, own, rival = (
            part[:, ks] for part in (self.winners, self.probabilities, self.own, self.rival)
        )
        return Outcome(winners, probabilities, self.truth, own, rival)


def new_tally(class_count: int, entries: int) -> Tally:
    full, tied = np.zeros((2, class_count, 2))
    nearest, classes = np.full(class_count, NOT_VOTED_FOR), np.empty(class_count + 1, np.uint32)
    heads = np.zeros(class_count, np.int64)
    return Tally(full, tied, nearest, classes, np.empty(class_count), np.empty(entries), heads)


@inlined
def _add(tally: Tally, sums: Array, seen: int, label: int, vote: Sum, distance: float) -> int:
    """Returns the number of classes voted for so far. It has no branch, as labels are erratic."""
    nearest = tally.nearest[unsigned(label)]
    tally.classes[unsigned(seen)] = label
    tally.nearest[unsigned(label)] = min(nearest, distance, LARGEST_FLOAT)
    accurate.add_into(sums, label, vote)
    return seen + (nearest == NOT_VOTED_FOR)


@inlined
def _zero(tally: Tally, sums: Array, seen: int) -> None:
    for place in range(seen):
        accurate.write(sums, tally.classes[place], ZERO)


@inlined
def _clear(tally: Tally, seen: int) -> None:
    for place in range(seen):
        label = tally.classes[place]
        tally.nearest[label] = NOT_VOTED_FOR
        accurate.write(tally.full, label, ZERO)
        accurate.write(tally.tied, label, ZERO)


def crowd_ballots(twins: Twins, labels: Array, weights: Array, class_count: int) -> CrowdBallots:
    room = min(len(twins.crowd_of), len(twins.leaders) * class_count)
    starts = np.zeros(len(twins.leaders) + 1, np.int64)
    ballots = CrowdBallots(starts, np.empty(room, np.int32), np.empty((room, 2)))
    if room:
        _pool(twins, labels, weights, new_tally(class_count, 0), ballots)
    return ballots


@kernel
def _pool(twins: Twins, labels: Array, weights: Array, tally: Tally, ballots: CrowdBallots) -> None:
    for crowd in range(len(twins.leaders)):
        row, seen, start = twins.leaders[crowd], 0, ballots.starts[crowd]
        while row != NONE:
            seen = _add(tally, tally.full, seen, labels[row], (weight_of(weights, row), 0.0), 0.0)
            row = twins.next_twin[row]
        for place in range(seen):
            label = ballots.classes[start + place] = tally.classes[place]
            accurate.write(ballots.masses, start + place, accurate.read(tally.full, label))
        _clear(tally, seen)
        ballots.starts[crowd + 1] = start + seen


@kernel
def count_votes(batch: Batch, election: Election, tally: Tally, outcome: Outcome) -> None:
    best, rule = batch.best, election.rule
    is_plain = _is_plain(best, election) and not len(outcome.truth)
    # Equal queries share a line, and then a winner too.
    is_bare = (
        len(outcome.probabilities) + len(outcome.truth) == 0 and rule.weighting.kind != BY_PLACE
    )
    for position in range(len(batch.lines)):
        _prefetch_labels(best, batch.lines[min(position + 2, len(batch.lines) - 1)], election)
        line, query = batch.lines[position], batch.queries[position]
        if is_bare and position and line == batch.lines[position - 1]:
            for column in range(len(election.ks)):
                outcome.winners[query, column] = outcome.winners[
                    batch.queries[position - 1], column
                ]
            continue
        if is_plain and best.states[line].count == election.ks[0]:
            _count_heads(best.rows[line, : election.ks[0]], election.labels, tally, outcome, query)
            continue
        places, seen = NO_PLACES, 0
        for column in range(len(election.ks)):
            earlier = places
            places, cast = fill_places(best, line, election.ks[column], earlier), earlier.start
            if depends_on_k(rule.weighting):
                _zero(tally, tally.full, seen)
                cast = 0
            weigh(best, line, query, places, rule, cast, tally.weights)
            for entry in range(cast, places.start):
                vote = tally.weights[unsigned(entry)]
                seen = _cast(best, line, entry, vote, election, tally, tally.full, seen)
            if places.start != earlier.start or places.stop != earlier.stop:
                _zero(tally, tally.tied, seen if column else 0)
                for entry in range(places.start, places.stop):
                    seen = _cast(best, line, entry, 1.0, election, tally, tally.tied, seen)
            whole, part = tie_factors(places, rule.full_ties)
            last = part * tally.weights[unsigned(places.start)]
            leader = _score(tally, seen, whole, last, election.class_weights)
            outcome.winners[query, column] = leader
            if leader == NO_WINNER or len(outcome.probabilities) or len(outcome.truth):
                _normalise(tally.scores, seen)
                _declare(tally, seen, election.prefer_nearest, outcome, query, column)
        _clear(tally, seen)


@inlined
def _is_plain(best: Collector, election: Election) -> bool:
    is_even = election.rule.weighting.kind == UNIFORM and not len(election.class_weights)
    is_simple = len(election.ks) == 1 and not election.prefer_nearest
    return is_even and is_simple and all_count_one(best.census)


@inlined
def _count_heads(rows: Array, labels: Array, tally: Tally, outcome: Outcome, query: int) -> None:
    """The usual case, in a quarter of the time: k rows with one vote each."""
    leading = 0
    for entry in range(len(rows)):
        label = labels[unsigned(rows[entry])]
        tally.heads[unsigned(label)] += 1
        leading = max(leading, (tally.heads[unsigned(label)] << 32) - label)
    outcome.winners[query, 0] = -leading & 0xFFFFFFFF
    for entry in range(len(rows)):
        label = unsigned(labels[unsigned(rows[entry])])
        if len(outcome.probabilities) and tally.heads[label]:
            outcome.probabilities[query, 0, label] = tally.heads[label] / len(rows)
        tally.heads[label] = 0


@inlined
def _prefetch_labels(best: Collector, line: int, election: Election) -> None:
    for entry in range(best.states[line].count):
        prefetch(election.labels, signed(best.rows[unsigned(line), entry]))


@inlined
def _cast(
    best: Collector,
    line: int,
    entry: int,
    vote: float,
    election: Election,
    tally: Tally,
    sums: Array,
    seen: int,
) -> int:
    """Adds an entry's mass, times `vote`, to `sums`. Returns the number of classes voted for."""
    census, labels, ballots = best.census, election.labels, election.ballots
    row = best.rows[unsigned(line), unsigned(entry)]
    distance = best.distances[unsigned(line), unsigned(entry)]
    crowd = look_up(census.crowd_of, row)
    if crowd == NONE:
        votes = accurate.times((weight_of(census.weights, row), 0.0), vote)
        return _add(tally, sums, seen, labels[unsigned(row)], votes, distance)
    held_out = best.states[line].held_out
    for ballot in range(ballots.starts[crowd], ballots.starts[crowd + 1]):
        label, mass = (
            ballots.classes[ballot],
            ballot_mass(census, labels, ballots, crowd, ballot, held_out),
        )
        if accurate.value(mass) > 0:
            seen = _add(tally, sums, seen, label, accurate.times(mass, vote), distance)
    return seen


@inlined
def ballot_mass(
    census: Census, labels: Array, ballots: CrowdBallots, crowd: int, ballot: int, held_out: int
) -> Sum:
    """Without the row that is held out."""
    mass = accurate.read(ballots.masses, ballot)
    if look_up(census.crowd_of, held_out) == crowd and labels[held_out] == ballots.classes[ballot]:
        return accurate.add(mass, (-weight_of(census.weights, held_out), 0.0))
    return mass


@inlined
def _score(tally: Tally, seen: int, whole: float, last: float, class_weights: Array) -> int:
    """Fills `tally.scores`. Returns the leading class, or NO_WINNER unless its lead is clear."""
    leader, highest, second = NO_WINNER, 0.0, 0.0
    for place in range(seen):
        label = tally.classes[place]
        full = accurate.value(accurate.read(tally.full, label)) * whole
        tied = accurate.value(accurate.read(tally.tied, label)) * last
        score = tally.scores[place] = (full + tied) * weight_of(class_weights, label)
        leader = signed(label) if score > highest else leader
        highest, second = max(highest, score), max(second, min(highest, score))
    # Two scores that differ in the last digit can make equal probabilities.
    return leader if second < highest * (1 - 1e-15) else NO_WINNER


@inlined
def _normalise(scores: Array, seen: int) -> None:
    total = ZERO
    for place in range(seen):
        total = accurate.add(total, (scores[place], 0.0))
    for place in range(seen):
        scores[place] /= accurate.value(total)


@inlined
def _declare(
    tally: Tally, seen: int, prefer_nearest: bool, outcome: Outcome, query: int, column: int
) -> None:
    winner, highest, reach = NO_WINNER, 0.0, np.inf
    for place in range(seen):
        label, probability = tally.classes[place], tally.scores[place]
        nearest = tally.nearest[label]
        # Classes come nearest first, so the first of some tied classes has their nearest member.
        leads = probability > highest
        wins_tie = (probability == highest) & (label < winner) & (nearest <= reach)
        winner = signed(label) if leads | wins_tie else winner
        if prefer_nearest:
            reach = nearest + tie_margin(nearest) if leads else reach
        highest = probability if leads else highest
    outcome.winners[query, column] = winner
    if len(outcome.probabilities):
        for place in range(seen):
            outcome.probabilities[query, column, tally.classes[place]] = tally.scores[place]
    if len(outcome.truth):
        own = rival = 0.0
        for place in range(seen):
            is_own = tally.classes[place] == outcome.truth[query]
            own = tally.scores[place] if is_own else own
            rival = rival if is_own else max(rival, tally.scores[place])
        outcome.own[query, column], outcome.rival[query, column] = own, rival
