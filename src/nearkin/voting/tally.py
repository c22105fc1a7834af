"""Adds up votes by class, for one k or for many at once.

The work follows the classes voted for, not the number of classes. From one k to the next, only the
entries that are new are added.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels import accurate
from nearkin.kernels.accurate import ZERO
from nearkin.kernels.compiling import inlined, kernel, signed, unsigned
from nearkin.kernels.scalars import prefetch
from nearkin.search.census import all_count_one, weight_of
from nearkin.search.collector import Collector, tie_margin
from nearkin.search.driver import Batch
from nearkin.search.twins import NONE, look_up
from nearkin.voting.ballots import CrowdBallots, ballot_mass
from nearkin.voting.places import NO_PLACES, Franchise, fill_places, tie_factors, weigh
from nearkin.voting.sheet import Tally, add_vote, clear, zero_sums
from nearkin.voting.weightings import BY_PLACE, UNIFORM, depends_on_k

NO_WINNER = -1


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
            previous = batch.queries[position - 1]
            for column in range(len(election.ks)):
                outcome.winners[query, column] = outcome.winners[previous, column]
        elif is_plain and best.states[line].count == election.ks[0]:
            _count_heads(best.rows[line, : election.ks[0]], election.labels, tally, outcome, query)
        else:
            _count_each_k(best, line, election, tally, outcome, query)


@inlined
def _count_each_k(
    best: Collector, line: int, election: Election, tally: Tally, outcome: Outcome, query: int
) -> None:
    rule, places, seen = election.rule, NO_PLACES, 0
    for column in range(len(election.ks)):
        earlier = places
        places, cast = fill_places(best, line, election.ks[column], earlier), earlier.start
        if depends_on_k(rule.weighting):
            zero_sums(tally, tally.full, seen)
            cast = 0
        weigh(best, line, query, places, rule, cast, tally.weights)
        for entry in range(cast, places.start):
            vote = tally.weights[unsigned(entry)]
            seen = _cast(best, line, entry, vote, election, tally, tally.full, seen)
        if places.start != earlier.start or places.stop != earlier.stop:
            zero_sums(tally, tally.tied, seen if column else 0)
            for entry in range(places.start, places.stop):
                seen = _cast(best, line, entry, 1.0, election, tally, tally.tied, seen)
        whole, part = tie_factors(best, places, rule.full_ties)
        last = part * tally.weights[unsigned(places.start)]
        leader = _score(tally, seen, whole, last, election.class_weights)
        outcome.winners[query, column] = leader
        if leader == NO_WINNER or len(outcome.probabilities) or len(outcome.truth):
            _normalise(tally.scores, seen)
            _declare(best, tally, seen, election.prefer_nearest, outcome, query, column)
    clear(tally, seen)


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
        return add_vote(tally, sums, seen, labels[unsigned(row)], votes, distance)
    held_out = best.states[line].held_out
    for ballot in range(ballots.starts[crowd], ballots.starts[crowd + 1]):
        label = ballots.classes[ballot]
        mass = ballot_mass(census, labels, ballots, crowd, ballot, held_out)
        if accurate.value(mass) > 0:
            seen = add_vote(tally, sums, seen, label, accurate.times(mass, vote), distance)
    return seen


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
    best: Collector,
    tally: Tally,
    seen: int,
    prefer_nearest: bool,
    outcome: Outcome,
    query: int,
    column: int,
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
            reach = nearest + tie_margin(best, nearest) if leads else reach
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
