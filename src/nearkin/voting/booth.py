"""Classifies single rows against a small table, as a server does.

Setting a search up takes several times as long as measuring a few hundred rows. A booth is set up
once, and then runs the usual two kernels on the same arrays again and again.
"""

import math
from functools import partial

import numpy as np

from nearkin.arrays import Array
from nearkin.search import census, costs
from nearkin.search.collector import first_room, new_collector
from nearkin.search.driver import Batch
from nearkin.search.exhaustive import measure_all
from nearkin.search.index import Index
from nearkin.search.twins import NONE, Twins
from nearkin.sparse import Rows
from nearkin.voting import tally
from nearkin.voting.ballots import crowd_ballots
from nearkin.voting.classify import Wanted, blank_outcome, new_election
from nearkin.voting.electorate import Electorate
from nearkin.voting.poll import franchise
from nearkin.voting.rules import Rules
from nearkin.voting.sheet import new_tally
from nearkin.voting.tally import Outcome
from nearkin.voting.weightings import Weighting


class Booth:
    def __init__(self, index: Index, voters: Electorate, rules: Rules, wanted: Wanted) -> None:
        assert isinstance(rules.weighting, Weighting)
        assert isinstance(index.values, np.ndarray)
        self.rules, self.query = rules, np.empty((1, index.values.shape[1]))
        unit = index.totals.checked(rules.request, False, 1).unit
        counted = census.pooled(Twins(), index.weights)._replace(unit=unit)
        room = first_room(rules.k, len(index.values))
        best = new_collector(
            math.inf,
            np.full(1, NONE),
            float(rules.k),
            rules.request.keep_ties,
            counted,
            room,
            index.metric.resolution,
        )
        self.state, self.limits = best.states.view(np.uint8).data, best.states["limit"]
        self.fresh_state = bytes(self.state)
        self.measure = partial(
            measure_all, index.values, index.live_rows(0), index.metric.formula, self.query, best
        )

        classes, first = len(voters.labels.classes), np.zeros(1, np.intp)
        ballots = crowd_ballots(Twins(), voters.labels.codes, index.weights, classes)
        rule = franchise(index, rules, rules.weighting)
        election = new_election(voters, ballots, rule, np.array([rules.k]), rules.tie_break)
        outcome = blank_outcome(1, 1, classes, wanted)
        scratch = new_tally(classes, room)
        self.count = partial(
            tally.count_votes, Batch(best, first, first), election, scratch, outcome
        )
        self.outcome = outcome.at(0)

    def vote(self, query: Array) -> Outcome | None:
        """None for a query that needs more room, or an error message."""
        self.query[:], self.state[:] = query, self.fresh_state
        self.measure()
        if not math.isfinite(self.limits[0]):  # It was given up, or has not reached k.
            return None
        winners, probabilities, *rest = self.outcome
        probabilities.fill(0)
        self.count()
        if winners[0] == tally.NO_WINNER:
            return None
        return Outcome(winners.copy(), probabilities.copy(), *rest)


class Booths:
    """Of one index and its electorates, neither of which changes. A thread borrows one."""

    def __init__(self, index: Index, electorates: list[Electorate]) -> None:
        self.index, self.electorates = index, electorates
        self.idle: tuple[list[Booth], list[Booth]] = [], []  # Without and with probabilities.
        self.are_of_use: bool | None = None

    def __reduce__(self) -> tuple[type, tuple[Index, list[Electorate]]]:
        return Booths, (self.index, self.electorates)

    def vote(self, query: Rows | None, rules: Rules, probabilities: bool) -> Outcome | None:
        """None where an ordinary search is needed."""
        if not (isinstance(query, np.ndarray) and len(query) == 1):
            return None
        if self.are_of_use is None:
            self.are_of_use = len(self.electorates) == 1 and _is_small(self.index)
        if not (self.are_of_use and isinstance(rules.weighting, Weighting)):
            return None
        self.index.checked(query, rules.request)
        booth = self._borrow(rules, probabilities)
        outcome = booth.vote(query)
        self.idle[probabilities].append(booth)
        return outcome

    def _borrow(self, rules: Rules, probabilities: bool) -> Booth:
        try:
            booth = self.idle[probabilities].pop()
            if booth.rules == rules:
                return booth
        except IndexError:
            pass
        return Booth(self.index, self.electorates[0], rules, Wanted(probabilities))


def _is_small(index: Index) -> bool:
    if index.is_sharded or not (isinstance(index.values, np.ndarray) and index.metric.has_formula):
        return False
    rows, columns = index.values.shape
    return costs.exhaustive(rows, columns * index.metric.column_cost).query < costs.TREE_CALL
