"""Picks the best candidate, says what to expect of it, and fits it on all the rows.

`KNeighborsClassifierCV.fit`, `nearkin evaluate` and `nearkin fit` all call `tune`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from nearkin.metrics.transforms import LinearMap, Scaling, Transform, Unchanged
from nearkin.model.model import Model
from nearkin.model.tuning import Expectation, Tuning
from nearkin.search.duplicates import NO_GROUPS
from nearkin.search.index import RunOptions
from nearkin.selection import bootstrap, leaks
from nearkin.selection.calibration import decided, prior_shares
from nearkin.selection.candidates import (
    DEFAULT_PENALTIES,
    TuningOptions,
    checked_grid,
    scores_every_row,
)
from nearkin.selection.dataset import Dataset
from nearkin.selection.evaluator import Evaluator
from nearkin.selection.held_out import held_out_record
from nearkin.selection.importance import by_name, importances
from nearkin.selection.repeats import with_copies_grouped
from nearkin.selection.scoring import Predictions, cost_scorer, row_weights, scorers_for
from nearkin.selection.splits import GivenSplits, LeaveOneOut, Split, later_splits
from nearkin.support.appending import AppendBuffer, GrowingRows
from nearkin.support.arrays import Array
from nearkin.support.progress import Progress
from nearkin.support.sparse import as_dense
from nearkin.support.validation import as_training_rows, checked_threads
from nearkin.voting.classify import Outputs
from nearkin.voting.costs import best_constant, cost_matrix
from nearkin.voting.counting import Outcome
from nearkin.voting.rules import VoteSettings
from nearkin.voting.targets import ClassTargets

# `MetricLearner` leaves plain scaling only for a held-out gain of this many standard errors.
CLEAR_GAIN = 2.0


class TuningResult:
    """The chosen settings, the model that has them, and what it did on the held-out rows."""

    def __init__(
        self, splitter: LeaveOneOut, tuning: Tuning, expected_accuracy: Expectation
    ) -> None:
        self.data, self.tuning, self._splitter = splitter.data, tuning, splitter
        self.expected_accuracy = expected_accuracy  # Whatever score made the choice.
        (_, weights, k), options = tuning.winner, tuning.options
        self.vote = VoteSettings(k, weights, options["ties"], options["tie_break"])
        self.truth = self.data.labels.codes[splitter.tested]  # The class of each held-out row.
        self.importances: dict[str, float] = {}  # By the columns' own names, the highest first.

    @cached_property
    def cost(self) -> Array | None:
        return cost_matrix(self.tuning.options["cost"], self.data.labels.classes)

    @cached_property
    def _outcome(self) -> Outcome:
        """The winner's held-out votes. They take one more search."""
        space, ks = self.tuning.winner.space, np.array([self.vote.n_neighbors])
        outputs = Outputs(self.cost is not None, self.truth)
        (outcome,) = self._splitter.outcomes(space, [self.vote], ks, outputs)
        return decided(outcome, self.cost, self.tuning.options["calibrate"])

    @property
    def predictions(self) -> Predictions:
        """What each held-out row was taken for."""
        return Predictions(self.truth, self._outcome.winners[:, 0], len(self.data.labels.classes))

    @property
    def class_sizes(self) -> Array:
        return _class_sizes(self._splitter)

    @property
    def weighted_baseline(self) -> float | None:
        """The best constant guess's accuracy by class weight, if that is the score shown."""
        weights = ClassTargets(self.data.labels, self._splitter.class_weight).class_weights
        if self.tuning.options["scoring"] or not len(weights):
            return None
        return float((weights * self.class_sizes).max() / (weights * self.class_sizes).sum())

    @property
    def transform(self) -> Transform:
        """The winner's scaling or learned map, fitted on all the rows."""
        return self._splitter.transform(self.tuning.winner.space)

    def prior_share(self) -> float:
        """The part of each vote that should go to the prior, as the held-out votes show."""
        labels, sample = self.data.labels, self._splitter.sample_positions()
        class_weights = ClassTargets(labels, self._splitter.class_weight).class_weights
        weights = row_weights(class_weights, self.truth[sample])
        return float(
            prior_shares(self._outcome.true_share[sample], weights, len(labels.classes))[0]
        )

    def fit_model(self) -> Model:
        """The winner, fitted on all the rows."""
        data, origin = replace(self.data, groups=NO_GROUPS), self.data.origin
        inputs = None
        if isinstance(data.rows, np.ndarray) and not isinstance(self.transform, Scaling):
            # The model keeps these rows as they are, and they may be the user's own array.
            thread_count = checked_threads(self._splitter.run.n_jobs)
            rows = data.rows if origin else as_dense(as_training_rows(data.rows, thread_count))
            data = replace(data, rows=rows)
            if not isinstance(self.transform, Unchanged):
                inputs = GrowingRows(rows, AppendBuffer())
        share = self.prior_share() if self.tuning.options["calibrate"] else 0.0
        model = replace(
            self._splitter.model(self.tuning.winner.space, self.transform, data),
            vote=self.vote._replace(prior_share=share),
            tuning=self.tuning,
            schema=origin and origin.schema,
            notes=origin.notes if origin else (),
            ids=data.ids,
            inputs=inputs,
            cost=self.cost,
        )
        votes = self._outcome.true_share[self._splitter.sample_positions(), 0]
        true_shares = votes * (1 - share) + share / len(model.classes)
        return replace(model, held_out=held_out_record(self._splitter, model, true_shares))


def _class_sizes(splitter: LeaveOneOut) -> Array:
    """For a baseline: among all the rows, or in time order among the later ones that are scored."""
    classes, codes = splitter.data.labels
    codes = codes if splitter.data.times is None else codes[splitter.tested]
    return np.bincount(codes, minlength=len(classes))


def tune(
    data: Dataset,
    options: TuningOptions,
    run: RunOptions,
    *,
    splits: Sequence[Split] | None = None,
    column_names: Sequence[str] | None = None,
    progress: Progress | None = None,
) -> TuningResult:
    """Chooses by leave-one-out or on given splits, and finds the columns that matter or leak."""
    progress = progress or Progress()
    progress.total += 1
    data = data.shuffled(options.random_state, checked_threads(run.n_jobs))
    if data.times is None:
        data = with_copies_grouped(data)
    else:  # A later row that repeats an earlier one is as fair a test as any.
        splits = later_splits(data)
    settings = data, run, options.class_weight
    splitter = LeaveOneOut(*settings) if splits is None else GivenSplits(splits, *settings)
    result = choose(splitter, options, progress)
    result.tuning = result.tuning._replace(
        leaks=leaks.find_leaks(data, column_names),
        copies=data.copy_count,
        importances=importances(splitter, result.tuning.winner.space, result.vote),
    )
    result.importances = by_name(result.tuning.importances, data, column_names)
    progress.advance(f"chose {result.tuning.winner.space}")
    return result


def choose(splitter: LeaveOneOut, options: TuningOptions, progress: Progress) -> TuningResult:
    """Scores the grid that the options describe, and bootstraps the choice of the best."""
    grid, scorers = checked_grid(options, splitter), scorers_for(options, splitter.data.labels)
    if not scores_every_row(options, grid):
        splitter.test_a_sample()
    progress.total += len(grid.spaces) + sum(len(splitter.fold_numbers()) for _ in grid.learned)
    cost = cost_matrix(options.cost, splitter.data.labels.classes)
    if cost is not None and options.class_weight is not None:
        raise ValueError("Give costs or class weights. Together they would count a class twice.")
    every = [*scorers, *([] if cost is None else [cost_scorer(cost)])]
    evaluator = Evaluator(
        splitter, grid, every, partial(decided, cost=cost, calibrates=options.calibrate)
    )
    rated, order = evaluator.rate_all(progress), grid.preference()
    chooser, *judges = (rated[scorer].among(order) for scorer in every)
    expected = bootstrap.expectations(chooser, judges, evaluator.units)
    tuning = Tuning(
        options._asdict(),
        grid.candidates(),
        rated[scorers.shown].scores,
        int(order[bootstrap.first_best(chooser.scores)]),
        expected[0],
        brier_scores=rated[scorers.chooser].scores if options.scoring is None else None,
    )
    if cost is not None:
        score, (low, high) = expected[2]
        baseline = best_constant(_class_sizes(splitter), cost)[1]
        tuning = tuning._replace(costs=np.array([-score, -high, -low, baseline]) + 0.0)
    return TuningResult(splitter, tuning, expected[1])


def learn_quadratic_form(
    data: Dataset, kind: str, rank: int | None, seed: int, run: RunOptions
) -> LinearMap:
    """Learns under the penalty that does best on held-out rows.

    The penalty is infinite, which leaves plain scaling, unless another is clearly better.
    """
    splitter = LeaveOneOut(
        with_copies_grouped(data.shuffled(seed, checked_threads(run.n_jobs))), run
    )
    splitter.rank = rank
    splitter.test_a_sample()
    options = TuningOptions(learn_metric=kind, penalty=[math.inf, *DEFAULT_PENALTIES])
    grid, scorer = checked_grid(options, splitter), scorers_for(options, data.labels).chooser
    rated = Evaluator(splitter, grid, [scorer]).rate_all(Progress())[scorer]
    plain = int(bootstrap.first_best(rated.scores[: len(grid.ks)]))
    best = int(bootstrap.first_best(rated.scores))
    is_clear = rated.scores[best] - rated.scores[plain] > CLEAR_GAIN * rated.error(best, plain)
    space = grid.candidates()[best if is_clear else plain].space
    mapping = splitter.transform(space)
    assert isinstance(mapping, LinearMap)
    return mapping
