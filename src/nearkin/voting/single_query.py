"""Classifies single rows against a small table, as a server does.

Setting a search up takes several times as long as measuring a few hundred rows. A booth is set up
once, and then runs the usual two kernels on the same arrays again and again.
"""

import math
from functools import partial

import numpy as np

from nearkin.search import costs
from nearkin.search.batches import Batch
from nearkin.search.brute import measure_all
from nearkin.search.collector import initial_capacity, new_collector
from nearkin.search.duplicates import NONE, Duplicates, pooled
from nearkin.search.index import Index
from nearkin.support.arrays import Array
from nearkin.support.sparse import Rows
from nearkin.voting import counting
from nearkin.voting.classify import Outputs, blank_outcome, new_vote_inputs
from nearkin.voting.counting import Outcome, class_counts_of, new_accumulator
from nearkin.voting.rules import VoteSettings, entry_weighting
from nearkin.voting.targets import ClassTargets
from nearkin.voting.weights import Weighting


class SingleQuery:
    def __init__(
        self, index: Index, targets: ClassTargets, settings: VoteSettings, outputs: Outputs
    ) -> None:
        assert isinstance(settings.weighting, Weighting)
        assert isinstance(index.values, np.ndarray)
        self.settings, self.query = settings, np.empty((1, index.values.shape[1]))
        unit = index.totals.checked(settings.request, False, 1).unit
        row_weights = pooled(Duplicates(), index.weights)._replace(unit=unit)
        capacity = initial_capacity(settings.k, len(index.values))
        collector = new_collector(
            math.inf,
            np.full(1, NONE),
            float(settings.k),
            settings.request.keep_ties,
            row_weights,
            capacity,
            index.metric.resolution,
        )
        self.state, self.limits = collector.states.view(np.uint8).data, collector.states["limit"]
        self.fresh_state = bytes(self.state)
        self.measure = partial(
            measure_all,
            index.values,
            index.live_rows(0),
            index.metric.formula,
            self.query,
            collector,
        )

        classes, first = len(targets.labels.classes), np.zeros(1, np.intp)
        class_counts = class_counts_of(Duplicates(), targets.labels.codes, index.weights, classes)
        rule = entry_weighting(index, settings, settings.weighting)
        inputs = new_vote_inputs(
            targets, class_counts, rule, np.array([settings.k]), settings.tie_break
        )
        outcome = blank_outcome(1, 1, classes, outputs)
        scratch = new_accumulator(classes, capacity)
        self.count = partial(
            counting.count_votes, Batch(collector, first, first), inputs, scratch, outcome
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
        if winners[0] == counting.NO_WINNER:
            return None
        return Outcome(winners.copy(), probabilities.copy(), *rest)


class SingleQueryPool:
    """Of one index and its electorates, neither of which changes. A thread borrows one."""

    def __init__(self, index: Index, all_targets: list[ClassTargets]) -> None:
        self.index, self.all_targets = index, all_targets
        self.idle: tuple[list[SingleQuery], list[SingleQuery]] = (
            [],
            [],
        )  # Without and with probabilities.
        self.are_of_use: bool | None = None

    def __reduce__(self) -> tuple[type, tuple[Index, list[ClassTargets]]]:
        return SingleQueryPool, (self.index, self.all_targets)

    def vote(
        self, query: Rows | None, settings: VoteSettings, probabilities: bool
    ) -> Outcome | None:
        """None where an ordinary search is needed."""
        if not (isinstance(query, np.ndarray) and len(query) == 1):
            return None
        if self.are_of_use is None:
            self.are_of_use = len(self.all_targets) == 1 and _is_small(self.index)
        if not (self.are_of_use and isinstance(settings.weighting, Weighting)):
            return None
        self.index.checked(query, settings.request)
        booth = self._borrow(settings, probabilities)
        outcome = booth.vote(query)
        self.idle[probabilities].append(booth)
        return outcome

    def _borrow(self, settings: VoteSettings, probabilities: bool) -> SingleQuery:
        try:
            booth = self.idle[probabilities].pop()
            if booth.settings == settings:
                return booth
        except IndexError:
            pass
        return SingleQuery(self.index, self.all_targets[0], settings, Outputs(probabilities))


def _is_small(index: Index) -> bool:
    if index.is_sharded or not (isinstance(index.values, np.ndarray) and index.metric.has_formula):
        return False
    rows, columns = index.values.shape
    return costs.exhaustive(rows, columns * index.metric.column_cost).query < costs.TREE_CALL
