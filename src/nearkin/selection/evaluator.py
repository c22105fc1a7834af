"""Scores every candidate of a grid on held-out rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nearkin.model.tuning import Space
from nearkin.selection.bootstrap import Rated, Units
from nearkin.selection.candidates import ParameterGrid
from nearkin.selection.scoring import Scorer
from nearkin.selection.splits import LeaveOneOut
from nearkin.support import threads
from nearkin.support.arrays import Array, ceil_div
from nearkin.support.progress import Progress
from nearkin.support.validation import checked_threads
from nearkin.voting.classify import NO_TRUTH, Outputs
from nearkin.voting.counting import Outcome

# If a sweep's predictions would take more than this, it searches again for the rest of its ks.
MOST_BYTES = 2**29

# This many predictions are scored at a time, so that the scorers' temporary arrays stay small.
SCORED_CELLS = 2**18


class Evaluator:
    """Scores the candidates of one space after another, on the same held-out rows."""

    def __init__(
        self,
        splitter: LeaveOneOut,
        grid: ParameterGrid,
        scorers: Sequence[Scorer],
        decide: Callable[[Outcome], Outcome] = lambda outcome: outcome,
    ) -> None:
        """`decide` may put other winners in the place of those with the most votes."""
        self.decide = decide
        self.splitter, self.grid, self.scorers = splitter, grid, list(dict.fromkeys(scorers))
        data, tested = splitter.data, splitter.tested
        self.units = Units(data, tested)
        self.truth = data.truth[tested]
        # The votes of the candidate that the first scorer rates best, by its number. They spare a
        # search for the winner, unless a tie goes to another.
        self.kept: dict[int, Outcome] = {}
        self._best_score = -np.inf
        needs_shares = any(scorer.needs_shares for scorer in scorers)
        self.outputs = Outputs(
            any(scorer.needs_probabilities for scorer in scorers),
            self.truth if needs_shares else NO_TRUTH,
        )

    def rate_all(self, progress: Progress) -> dict[Scorer, Rated]:
        """How each scorer rates the candidates, which are in the grid's order."""
        self.splitter.learn_for_folds(self.grid.learned, progress)
        parts = []
        for number, space in enumerate(self.grid.spaces):
            parts.append(self._score_space(space, number))
            progress.advance(f"{space}: best {self.scorers[0].name} {parts[-1][0][0].max():.4f}")
        scores, sums = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        return {one: Rated(scores[j], sums[j], one.limits) for j, one in enumerate(self.scorers)}

    def _score_space(self, space: Space, position: int) -> tuple[Array, Array]:
        """The scores (scorers, candidates), and the influences (scorers, units, candidates)."""
        _, votes, ks = self.grid
        thread_count = checked_threads(self.splitter.run.n_jobs)
        scores = np.empty((len(self.scorers), len(votes), len(ks)))
        sums = np.empty((len(self.scorers), len(self.units.sizes), len(votes), len(ks)))

        def score_part(task: tuple[int, slice]) -> None:
            vote, part = task
            outcome = self.decide(outcomes[vote].at(part))
            for number, scorer in enumerate(self.scorers):
                rating = scorer.rate(self.truth, outcome)
                scores[number, vote, batch][part] = rating.scores
                sums[number, :, vote, batch][:, part] = self.units.sums(rating.influences)

        for batch in self._batches_of_ks():
            outcomes = self.splitter.outcomes(space, votes, ks[batch], self.outputs)
            parts = threads.split(len(ks[batch]), ceil_div(SCORED_CELLS, len(self.truth)))
            tasks = [(vote, part) for vote in range(len(votes)) for part in parts]
            threads.run_each(score_part, tasks, thread_count if len(parts) > 1 else 1)
            first = position * len(votes) * len(ks) + batch.start
            self._keep_best(outcomes, scores[0, :, batch], first)
        return scores.reshape(len(scores), -1), sums.reshape(*sums.shape[:2], -1)

    def _keep_best(self, outcomes: list[Any], scores: Array, first: int) -> None:
        """`first` is the number of the candidate that the first of these scores belongs to."""
        if len(self.outputs.truth) and scores.max() > self._best_score:
            vote, k = map(int, np.unravel_index(scores.argmax(), scores.shape))
            own = Outcome(*map(np.array, outcomes[vote].at(slice(k, k + 1))))
            self.kept, self._best_score = {first + vote * len(self.grid.ks) + k: own}, scores.max()

    def _batches_of_ks(self) -> list[slice]:
        classes = len(self.splitter.data.labels.classes) if self.outputs.probabilities else 0
        cell_bytes = 8 + 28 * bool(len(self.outputs.truth)) + 8 * classes
        bytes_per_k = cell_bytes * len(self.truth) * len(self.grid.votes)
        return threads.split(len(self.grid.ks), MOST_BYTES // bytes_per_k)
