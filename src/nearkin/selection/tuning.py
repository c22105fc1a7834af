"""Picks the best candidate, and says what to expect of it.

The CV estimators, `nearkin evaluate` and `nearkin fit` all call `tune`.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nearkin.metrics.transforms import LinearMap
from nearkin.model.tuning import Expectation, Tuning
from nearkin.search.index import RunOptions
from nearkin.selection import bootstrap, leaks
from nearkin.selection.bootstrap import Rated
from nearkin.selection.calibration import decided
from nearkin.selection.candidates import (
    DEFAULT_PENALTIES,
    OF_CLASSES,
    ParameterGrid,
    TuningOptions,
    checked_grid,
    scores_every_row,
)
from nearkin.selection.dataset import Dataset
from nearkin.selection.errors import error_scorers, errors_of
from nearkin.selection.evaluator import Evaluator
from nearkin.selection.importance import by_name, importances
from nearkin.selection.repeats import with_copies_grouped
from nearkin.selection.results import ClassifierResult, RegressorResult, TuningResult, class_sizes
from nearkin.selection.scoring import (
    Scorer,
    Scorers,
    cost_scorer,
    scorers_for,
)
from nearkin.selection.splits import GivenSplits, LeaveOneOut, Split, later_splits
from nearkin.support.progress import Progress
from nearkin.support.validation import checked_threads
from nearkin.voting.costs import best_constant, cost_matrix

# `MetricLearner` leaves plain scaling only for a held-out gain of this many standard errors.
CLEAR_GAIN = 2.0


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
    grid = checked_grid(options, splitter)
    if not scores_every_row(options, grid):
        splitter.test_a_sample()
    progress.total += len(grid.spaces) + sum(len(splitter.fold_numbers()) for _ in grid.learned)
    chooses = _choose_regressor if splitter.data.is_numeric else _choose_classifier
    return chooses(splitter, grid, options, progress)


def _choose_classifier(
    splitter: LeaveOneOut, grid: ParameterGrid, options: TuningOptions, progress: Progress
) -> ClassifierResult:
    scorers = scorers_for(options, splitter.data.labels)
    cost = cost_matrix(options.cost, splitter.data.labels.classes)
    if cost is not None:
        if options.class_weight is not None:
            raise ValueError(
                "Give costs or class weights. Together they would count a class twice."
            )
        scorers = scorers._replace(usual=(*scorers.usual, cost_scorer(cost)))
    evaluator = Evaluator(
        splitter, grid, scorers.every, partial(decided, cost=cost, calibrates=options.calibrate)
    )
    rated = evaluator.rate_all(progress)
    tuning, expected = _best_of(evaluator, rated, scorers, options._asdict())
    if options.scoring is None:
        tuning = tuning._replace(brier_scores=rated[scorers.chooser].scores)
    if cost is not None:
        baseline = best_constant(class_sizes(splitter), cost)[1]
        tuning = tuning._replace(costs=np.array([*_as_loss(expected[1]), baseline]))
    return ClassifierResult(splitter, tuning, expected[0], evaluator.kept.get(tuning.best))


def _choose_regressor(
    splitter: LeaveOneOut, grid: ParameterGrid, options: TuningOptions, progress: Progress
) -> RegressorResult:
    scorers = error_scorers(options.scoring)
    evaluator = Evaluator(splitter, grid, scorers.every)
    params = {name: one for name, one in options._asdict().items() if name not in OF_CLASSES}
    tuning, (r2, error) = _best_of(evaluator, evaluator.rate_all(progress), scorers, params)
    baseline = errors_of(evaluator.truth, evaluator.truth).baseline_error
    errors = [r2.score, *r2.interval, *_as_loss(error), baseline]
    return RegressorResult(splitter, tuning._replace(errors=np.array(errors)))


def _best_of(
    evaluator: Evaluator, rated: dict[Scorer, Rated], scorers: Scorers, params: dict[str, Any]
) -> tuple[Tuning, list[Expectation]]:
    """The record of the choice, and what to expect by each of the usual scores."""
    order = evaluator.grid.preference()
    chooser, *judges = (rated[scorer].among(order) for scorer in scorers.every)
    shown, *usual = bootstrap.expectations(chooser, judges, evaluator.units)
    best = int(order[bootstrap.first_best(chooser.scores)])
    return Tuning(
        params, evaluator.grid.candidates(), rated[scorers.shown].scores, best, shown
    ), usual


def _as_loss(expected: Expectation) -> list[float]:
    """A negated score and its interval, as the amount that users think in."""
    score, (low, high) = expected
    return [0.0 - score, 0.0 - high, 0.0 - low]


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
