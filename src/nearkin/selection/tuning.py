"""Scores the candidates on held-out rows, picks the best, and fits it on all the rows.

`KNeighborsClassifierCV.fit`, `nearkin evaluate` and `nearkin fit` all call `tune`.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nearkin.metrics.transforms import Transform, Unchanged
from nearkin.model.model import Model, Source
from nearkin.model.tuning import Expectation, Space, Tuning
from nearkin.search.duplicates import NO_GROUPS
from nearkin.search.index import RunOptions
from nearkin.selection import bootstrap, diagnostics
from nearkin.selection.bootstrap import Rated, Units
from nearkin.selection.candidates import ParameterGrid, TuningOptions, checked_grid
from nearkin.selection.dataset import Dataset
from nearkin.selection.scoring import SCORERS, Scorer, scorer_for
from nearkin.selection.splits import GivenSplits, LeaveOneOut, Split, learnable_rows
from nearkin.support import threads
from nearkin.support.arrays import Array, ceil_div
from nearkin.support.validation import as_training_rows, checked_threads
from nearkin.voting.classify import NO_TRUTH, Outputs
from nearkin.voting.rules import VoteSettings
from nearkin.voting.targets import ClassTargets

# If a sweep's predictions would take more than this, it searches again for the rest of its ks.
MOST_BYTES = 2**29

# This many predictions are scored at a time, so that the scorers' temporary arrays stay small.
SCORED_CELLS = 2**18

Progress = Callable[[str], None]


class TuningResult:
    """The chosen settings, the model that has them, and what it did on the held-out rows."""

    def __init__(
        self,
        splitter: LeaveOneOut,
        tuning: Tuning,
        vote: VoteSettings,
        expected_accuracy: Expectation,
    ) -> None:
        self.data, self.tuning, self.vote = splitter.data, tuning, vote
        self.expected_accuracy = expected_accuracy  # Whatever score made the choice.
        self._splitter = splitter
        self._winners: Array | None = None

    @property
    def winners(self) -> Array:
        """The class number that each held-out row was taken for. It takes one more search."""
        if self._winners is None:
            self._winners = self._splitter.winners(self.tuning.winner.space, self.vote)
        return self._winners

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.winners == self.data.labels.codes[self._splitter.tested]))

    @property
    def class_sizes(self) -> Array:
        return np.bincount(self.data.labels.codes)

    @property
    def recalls(self) -> Array:
        """For each class, the share of its rows that were right under leave-one-out."""
        codes = self.data.labels.codes
        recalls: Array = np.bincount(codes, codes == self.winners) / self.class_sizes
        return recalls

    @property
    def transform(self) -> Transform:
        """The winner's scaling or learned map, fitted on all the rows."""
        return self._splitter.transform(self.tuning.winner.space)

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
        model = self._splitter.model(self.tuning.winner.space, self.transform, data)
        model = replace(model, vote=self.vote, tuning=self.tuning)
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
    progress: Progress = lambda line: None,
) -> TuningResult:
    """Chooses by leave-one-out, or on the given splits, and then checks for leaks and repeats."""
    settings = data, run, options.class_weight, options.random_state
    splitter = LeaveOneOut(*settings) if splits is None else GivenSplits(splits, *settings)
    grid = checked_grid(options, splitter.fewest_rows)
    tuning, expected_accuracy = choose(splitter, grid, options, progress)
    space, weights, k = tuning.winner
    vote = VoteSettings(k, weights, options.ties, options.tie_break)
    result = TuningResult(splitter, tuning, vote, expected_accuracy)
    result.tuning = tuning._replace(leaks=diagnostics.find_leaks(data, column_names))
    if splits is None:
        gain = diagnostics.gain_from_duplicates(splitter, space, vote)
        if abs(gain) >= diagnostics.NOTABLE:
            regrouped = round((result.accuracy - gain) * len(data.rows)) / len(data.rows)
            result.tuning = result.tuning._replace(accuracy_without_duplicates=regrouped)
    return result


def choose(
    splitter: LeaveOneOut, grid: ParameterGrid, options: TuningOptions, progress: Progress
) -> tuple[Tuning, Expectation]:
    """The record of the choice, and the plain accuracy to expect of the winner."""
    data, random = splitter.data, np.random.default_rng(options.random_state)
    targets = ClassTargets(data.labels, options.class_weight)
    targets.refuse_misspelt_classes()
    if splitter.fewest_rows < 1:
        raise ValueError(
            f"There are too few rows to choose settings: n_samples = {len(data.rows)}"
            f"{', all in one group' * (len(data.groups) > 1)}, so a split has no training rows."
        )
    if grid.spaces[-1].is_learned:
        learnable_rows(data)  # Any refusal should come now, and not after the other searches.
    units = Units(data.groups[splitter.tested] if len(data.groups) else splitter.tested, random)
    evaluator = Evaluator(splitter, grid, scorer_for(options.scoring, targets.class_weights), units)
    scores, influences = evaluator.score_all(progress)

    order = grid.preference()
    rated = [
        Rated(scores[number, order], influences[number][:, order], scorer.is_share)
        for number, scorer in enumerate(evaluator.scorers)
    ]
    expected = bootstrap.expectations(rated, units, random)
    best = int(order[bootstrap.first_best(rated[0].scores)])
    return Tuning(options._asdict(), grid.candidates(), scores[0], best, expected[0]), expected[-1]


class Evaluator:
    """Scores the candidates of one space after another, on the same held-out rows."""

    def __init__(
        self, splitter: LeaveOneOut, grid: ParameterGrid, scorer: Scorer, units: Units
    ) -> None:
        self.splitter, self.grid, self.units = splitter, grid, units
        # The first scorer chooses. The last is plain accuracy, which needs only the winners.
        self.scorers = list(dict.fromkeys([scorer, SCORERS["accuracy"]]))
        self.truth = splitter.data.labels.codes[splitter.tested]
        self.outputs = Outputs(
            scorer.needs_probabilities, self.truth if scorer.needs_true_share else NO_TRUTH
        )

    def score_all(self, progress: Progress) -> tuple[Array, Array]:
        """The scores (scorers, candidates), and the influences (scorers, units, candidates)."""
        parts, spaces = [], self.grid.spaces
        for number, space in enumerate(spaces, 1):
            start = time.perf_counter()
            parts.append(self._score_space(space))
            best, seconds = parts[-1][0][0].max(), time.perf_counter() - start
            progress(f"[{number}/{len(spaces)}] {space}: best score {best:.4f} ({seconds:.1f} s)")
        scores, influences = zip(*parts, strict=True)
        return np.concatenate(scores, axis=-1), np.concatenate(influences, axis=-1)

    def _score_space(self, space: Space) -> tuple[Array, Array]:
        _, votes, ks = self.grid
        thread_count = checked_threads(self.splitter.run.n_jobs)
        scores = np.empty((len(self.scorers), len(votes), len(ks)))
        sums = np.empty((len(self.scorers), len(self.units.sizes), len(votes), len(ks)))

        def score_part(task: tuple[int, slice]) -> None:
            vote, part = task
            for number, scorer in enumerate(self.scorers):
                rating = scorer.rate(self.truth, outcomes[vote].at(part))
                scores[number, vote, batch][part] = rating.scores
                sums[number, :, vote, batch][:, part] = self.units.sums(rating.influences)

        for batch in self._batches_of_ks():
            outcomes = self.splitter.outcomes(space, votes, ks[batch], self.outputs)
            parts = threads.split(len(ks[batch]), ceil_div(SCORED_CELLS, len(self.truth)))
            tasks = [(vote, part) for vote in range(len(votes)) for part in parts]
            threads.run_each(score_part, tasks, thread_count if len(parts) > 1 else 1)
        return scores.reshape(len(scores), -1), sums.reshape(*sums.shape[:2], -1)

    def _batches_of_ks(self) -> list[slice]:
        scorer, classes = self.scorers[0], len(self.splitter.data.labels.classes)
        cell_bytes = 4 + 16 * scorer.needs_true_share + 8 * classes * scorer.needs_probabilities
        bytes_per_k = cell_bytes * len(self.truth) * len(self.grid.votes)
        return threads.split(len(self.grid.ks), MOST_BYTES // bytes_per_k)
