"""Picks the best candidate, says what to expect of it, and fits it on all the rows.

`KNeighborsClassifierCV.fit`, `nearkin evaluate` and `nearkin fit` all call `tune`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nearkin.metrics.transforms import LinearMap, Transform, Unchanged
from nearkin.model.model import Model, Source
from nearkin.model.tuning import Expectation, Tuning
from nearkin.search.duplicates import NO_GROUPS
from nearkin.search.index import RunOptions
from nearkin.selection import bootstrap, leaks
from nearkin.selection.calibration import prior_shares
from nearkin.selection.candidates import (
    DEFAULT_PENALTIES,
    TuningOptions,
    checked_grid,
    scores_every_row,
)
from nearkin.selection.dataset import Dataset
from nearkin.selection.evaluator import Evaluator
from nearkin.selection.importance import by_name, importances
from nearkin.selection.repeats import with_copies_grouped
from nearkin.selection.scoring import row_weights, scorers_for
from nearkin.selection.splits import GivenSplits, LeaveOneOut, Split
from nearkin.support.arrays import Array
from nearkin.support.progress import Progress
from nearkin.support.validation import as_training_rows, checked_threads
from nearkin.voting.classify import Outputs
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
    def _outcome(self) -> Outcome:
        """The winner's held-out votes. They take one more search."""
        space, ks = self.tuning.winner.space, np.array([self.vote.n_neighbors])
        return self._splitter.outcomes(space, [self.vote], ks, Outputs(truth=self.truth))[0]

    @property
    def winners(self) -> Array:
        """The class number that each held-out row was taken for."""
        return self._outcome.winners[:, 0]

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.winners == self.truth))

    @property
    def class_sizes(self) -> Array:
        """Among all the rows, held out or not."""
        return np.bincount(self.data.labels.codes)

    @property
    def weighted_baseline(self) -> float | None:
        """The best constant guess's accuracy by class weight, if that is the score shown."""
        weights = ClassTargets(self.data.labels, self._splitter.class_weight).class_weights
        if self.tuning.options["scoring"] or not len(weights):
            return None
        return float((weights * self.class_sizes).max() / (weights * self.class_sizes).sum())

    @property
    def recalls(self) -> Array:
        """For each class, the share of its held-out rows that were right, or NaN if it has none."""
        classes = len(self.data.labels.classes)
        hits = np.bincount(self.truth, self.truth == self.winners, classes)
        with np.errstate(invalid="ignore"):
            return hits / np.bincount(self.truth, minlength=classes)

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
        if (
            origin is None
            and isinstance(self.transform, Unchanged)
            and isinstance(data.rows, np.ndarray)
        ):
            # The model would keep the rows as they are, and they may be the user's own array.
            data = replace(
                data, rows=as_training_rows(data.rows, checked_threads(self._splitter.run.n_jobs))
            )
        share = self.prior_share() if self.tuning.options["calibrate"] else 0.0
        model = self._splitter.model(self.tuning.winner.space, self.transform, data)
        model = replace(model, vote=self.vote._replace(prior_share=share), tuning=self.tuning)
        if origin is None:
            return model
        source = Source(origin.table.lines, origin.table.line_word, origin.notes)
        return replace(model, schema=origin.schema, source=source)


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
    data = with_copies_grouped(data.shuffled(options.random_state, checked_threads(run.n_jobs)))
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
    evaluator = Evaluator(splitter, grid, scorers)
    rated, order = evaluator.rate_all(progress), grid.preference()
    chooser, shown, accuracy = (rated[scorer].among(order) for scorer in scorers)
    expected = bootstrap.expectations(chooser, [shown, accuracy], evaluator.units)
    tuning = Tuning(
        options._asdict(),
        grid.candidates(),
        rated[scorers.shown].scores,
        int(order[bootstrap.first_best(chooser.scores)]),
        expected[0],
        brier_scores=rated[scorers.chooser].scores if options.scoring is None else None,
    )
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
