"""Classifies single rows against a small table, as a server does.

Setting up a search takes several times as long as measuring a few hundred rows. Here the arrays of
one search and one vote are made once, and the usual two kernels run on them again and again.
"""

import math
from functools import partial

import numpy as np

from nearkin.search.batches import Batch
from nearkin.search.brute import measure_all
from nearkin.search.collector import initial_capacity, new_collector
from nearkin.search.duplicates import NONE, Duplicates, pooled
from nearkin.search.index import Index, LocalIndex
from nearkin.support.arrays import Array
from nearkin.voting.classify import Outputs, blank_outcome
from nearkin.voting.counting import (
    NO_WINNER,
    VoteInputs,
    class_counts_of,
    count_votes,
    new_accumulator,
)
from nearkin.voting.rules import VoteSettings, VoteWeights
from nearkin.voting.targets import ClassTargets
from nearkin.voting.weights import Weighting, resolve_weighting


class SingleQuery:
    """The buffers for one query at a time, bound to the two kernels."""

    def __init__(
        self, index: LocalIndex, targets: ClassTargets, settings: VoteSettings, outputs: Outputs
    ) -> None:
        weighting, metric = resolve_weighting(settings.weights), index.metric
        assert isinstance(weighting, Weighting)
        assert isinstance(index.rows, np.ndarray)
        self.settings, self.check_rows = settings, metric.check_rows
        request = index.totals.checked(settings.request, False, 1)
        row_weights = pooled(Duplicates(), index.weights)._replace(unit=request.unit)
        capacity, held_out = initial_capacity(request.k, len(index.rows)), np.full(1, NONE)
        collector = new_collector(
            math.inf, held_out, float(request.k), request.keep_ties, row_weights, capacity,
            metric.resolution,
        )  # fmt: skip
        # Copying bytes is the quickest way to empty the collector.
        self.state, self.limits = collector.states.view(np.uint8).data, collector.states["limit"]
        self.empty_state = bytes(self.state)
        self.query = np.empty((1, index.shape[1]))
        rows = index.rows, index.live_rows(0)
        self.measure = partial(measure_all, *rows, metric.formula, self.query, collector)

        (classes, codes), first = targets.labels, np.zeros(1, np.intp)
        inputs = VoteInputs(
            np.array([settings.n_neighbors]),
            VoteWeights(weighting, settings.ties == "all", metric.exponent),
            settings.tie_break == "nearest",
            codes,
            class_counts_of(Duplicates(), codes, index.weights, len(classes)),
            targets.class_weights,
            settings.prior_share,
        )
        outcome = blank_outcome(1, 1, len(classes), outputs)
        accumulator = new_accumulator(len(classes), capacity)
        self.count = partial(
            count_votes, Batch(collector, first, first), inputs, accumulator, outcome
        )
        self.winners, self.probabilities, *_ = outcome.at(0)

    def classify(self, query: Array) -> tuple[Array, Array] | None:
        """The winner and the probabilities. None if it needs more capacity, or an error message."""
        if self.check_rows:
            self.check_rows(query)
        self.query[:], self.state[:] = query, self.empty_state
        self.measure()
        if not math.isfinite(self.limits[0]):  # It was given up, or has not reached k.
            return None
        self.probabilities.fill(0)
        self.count()
        if self.winners[0] == NO_WINNER:
            return None
        return self.winners.copy(), self.probabilities.copy()


class SingleQueryPool:
    """Reusable buffers for one-row predictions from one index. Each thread borrows its own."""

    def __init__(self) -> None:
        self.idle: tuple[list[SingleQuery], ...] = [], []  # Without and with probabilities.

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return SingleQueryPool, ()

    def classify(
        self,
        index: Index,
        targets: ClassTargets,
        settings: VoteSettings,
        query: Array,
        with_probabilities: bool,
    ) -> tuple[Array, Array] | None:
        """As `SingleQuery.classify`. None means that an ordinary search is needed."""
        idle = self.idle[with_probabilities]
        try:
            buffers = idle.pop()
        except IndexError:
            buffers = None
        if buffers is None or buffers.settings != settings:
            if callable(settings.weights) or not (small := index.for_single_query()):
                return None
            buffers = SingleQuery(small, targets, settings, Outputs(with_probabilities))
        result = buffers.classify(query)
        idle.append(buffers)
        return result
