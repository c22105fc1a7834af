"""What tuning gives: the chosen settings, what they did on held-out rows, and their model."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.metrics.transforms import Scaling, Transform, Unchanged
from nearkin.model.model import Model
from nearkin.model.tuning import Expectation, Tuning
from nearkin.model.uncertainty import HeldOut, conformity, relative_errors
from nearkin.search.duplicates import NO_GROUPS
from nearkin.selection.calibration import decided, prior_shares
from nearkin.selection.errors import Errors, errors_of
from nearkin.selection.held_out import held_out_record
from nearkin.selection.scoring import Predictions, row_weights
from nearkin.selection.splits import LeaveOneOut
from nearkin.support.appending import AppendBuffer, GrowingRows
from nearkin.support.arrays import Array
from nearkin.support.sparse import as_dense
from nearkin.support.validation import as_training_rows, checked_threads
from nearkin.voting.classify import Outputs
from nearkin.voting.costs import cost_matrix
from nearkin.voting.counting import Outcome
from nearkin.voting.explain import Explanation
from nearkin.voting.regress import Estimates
from nearkin.voting.rules import VoteSettings
from nearkin.voting.targets import ClassTargets


class TuningResult(ABC):
    def __init__(self, splitter: LeaveOneOut, tuning: Tuning) -> None:
        self.data, self.tuning, self._splitter = splitter.data, tuning, splitter
        (_, weights, k), options = tuning.winner, tuning.options
        self.vote = VoteSettings(k, weights, options["ties"], options.get("tie_break", "first"))
        self.tested = splitter.tested  # The row behind each held-out prediction.
        self.truth = self.data.truth[splitter.tested]
        self.importances: dict[str, float] = {}  # By the columns' own names, the highest first.

    @property
    def transform(self) -> Transform:
        """The winner's scaling or learned map, fitted on all the rows."""
        return self._splitter.transform(self.tuning.winner.space)

    def explain(self, rows: Array) -> list[Explanation]:
        """The winner's voters for some training rows, each withheld with its group."""
        return self._splitter.explain(self.tuning.winner.space, self.vote, rows)

    def _held_out_votes(self, outputs: Outputs) -> Any:
        """The winner's. They take one more search."""
        space, ks = self.tuning.winner.space, np.array([self.vote.n_neighbors])
        return self._splitter.outcomes(space, [self.vote], ks, outputs)[0]

    def fit_model(self) -> Model:
        """The winner, fitted on all the rows."""
        model = self.bare_model()
        record, novelty = held_out_record(self._splitter, model)
        return replace(model, held_out=self._with_conformities(record, novelty))

    def bare_model(self) -> Model:
        """The same without the record of the held-out rows, which takes a search."""
        data, origin = self.data, self.data.origin
        data = replace(data, groups=NO_GROUPS) if len(data.groups) else data
        inputs = None
        if isinstance(data.rows, np.ndarray) and not isinstance(self.transform, Scaling):
            # The model keeps these rows as they are, and they may be the user's own array.
            thread_count = checked_threads(self._splitter.run.n_jobs)
            rows = (
                data.rows if data.owns_rows else as_dense(as_training_rows(data.rows, thread_count))
            )
            data = replace(data, rows=rows)
            if not isinstance(self.transform, Unchanged):
                inputs = GrowingRows(rows, AppendBuffer())
        return replace(
            self._splitter.model(self.tuning.winner.space, self.transform, data),
            vote=self.vote,
            tuning=self.tuning,
            schema=origin and origin.schema,
            notes=origin.notes if origin else (),
            ids=data.ids,
            inputs=inputs,
        )

    @abstractmethod
    def _with_conformities(self, record: HeldOut, novelty: Array) -> HeldOut:
        """Completes the record. `novelty` is that of the splitter's sample."""


class ClassifierResult(TuningResult):
    def __init__(
        self,
        splitter: LeaveOneOut,
        tuning: Tuning,
        expected_accuracy: Expectation,
        votes: Outcome | None,
    ) -> None:
        """`votes` are the winner's on the held-out rows, if the sweep has kept them."""
        super().__init__(splitter, tuning)
        self._votes = votes
        self.expected_accuracy = expected_accuracy  # Whatever score made the choice.

    @cached_property
    def cost(self) -> Array | None:
        return cost_matrix(self.tuning.options["cost"], self.data.labels.classes)

    @cached_property
    def outcome(self) -> Outcome:
        """The held-out votes, as bare shares, with an axis for the one k."""
        found = self._votes or self._held_out_votes(Outputs(self.cost is not None, self.truth))
        return decided(found, self.cost, self.tuning.options["calibrate"])

    @property
    def predictions(self) -> Predictions:
        """What each held-out row was taken for."""
        return Predictions(self.truth, self.outcome.winners[:, 0], len(self.data.labels.classes))

    @property
    def class_sizes(self) -> Array:
        return class_sizes(self._splitter)

    @property
    def _class_weights(self) -> Array:
        return ClassTargets(self.data.labels, self._splitter.class_weight).class_weights

    @property
    def weighted_baseline(self) -> float | None:
        """The best constant guess's accuracy by class weight, if that is the score shown."""
        if self.tuning.options["scoring"] or not len(weights := self._class_weights):
            return None
        return float((weights * self.class_sizes).max() / (weights * self.class_sizes).sum())

    @cached_property
    def prior_share(self) -> float:
        """The part of each vote that should go to the prior, as the held-out votes show."""
        if not self.tuning.options["calibrate"]:
            return 0.0
        sample, class_count = self._splitter.sample_positions(), len(self.data.labels.classes)
        weights = row_weights(self._class_weights, self.truth[sample])
        return float(prior_shares(self.outcome.true_share[sample], weights, class_count)[0])

    def with_prior(self, shares: Array) -> Array:
        """Turns bare shares of the vote into the fitted model's probabilities."""
        return shares * (1 - self.prior_share) + self.prior_share / len(self.data.labels.classes)

    @property
    def confidences(self) -> Array:
        """The probability of each held-out row's prediction."""
        outcome = self.outcome.at(0)
        if self.cost is None:
            return self.with_prior(np.maximum(outcome.true_share, outcome.rival_share))
        return self.with_prior(outcome.probabilities[np.arange(len(self.truth)), outcome.winners])

    def probabilities_of(self, code: int) -> Array:
        """For one of two classes, its probability for each held-out row."""
        outcome = self.outcome.at(0)
        return self.with_prior(
            np.where(self.truth == code, outcome.true_share, outcome.rival_share)
        )

    def bare_model(self) -> Model:
        vote = self.vote._replace(prior_share=self.prior_share)
        return replace(super().bare_model(), vote=vote, cost=self.cost)

    def _with_conformities(self, record: HeldOut, novelty: Array) -> HeldOut:
        shares = self.with_prior(self.outcome.true_share[self._splitter.sample_positions(), 0])
        found = conformity(shares, novelty, len(self.data.labels.classes))
        return record._replace(conformities=np.sort(found))


class RegressorResult(TuningResult):
    @cached_property
    def estimates(self) -> Estimates:
        """What each held-out row was predicted to be."""
        return self._held_out_votes(Outputs(spreads=True)).at(0)

    @property
    def errors(self) -> Errors:
        """Of those predictions. They owe something to the luck of the choice."""
        return errors_of(self.truth, self.estimates.means)

    def _with_conformities(self, record: HeldOut, novelty: Array) -> HeldOut:
        sample, (means, spreads) = self._splitter.sample_positions(), self.estimates
        errors, least = relative_errors((self.truth - means)[sample], spreads[sample])
        return record._replace(conformities=np.sort(-errors), least_spread=least)


def class_sizes(splitter: LeaveOneOut) -> Array:
    """For a baseline: among all the rows, or in time order among the later ones that are scored."""
    classes, codes = splitter.data.labels
    codes = codes if splitter.data.times is None else codes[splitter.tested]
    return np.bincount(codes, minlength=len(classes))
