"""Scores a model on a labelled table that it has not seen."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.model.model import Model
from nearkin.search.index import LocalIndex
from nearkin.selection.candidates import TuningOptions
from nearkin.selection.dataset import row_digests
from nearkin.selection.each_k import ScoresByK, scores_of, swept, top_accuracy
from nearkin.selection.errors import Errors, error_scorers, errors_of
from nearkin.selection.scoring import Predictions, Scorer, scorers_for
from nearkin.selection.tables import unlabelled_note, unseen_notes
from nearkin.support.arrays import Array
from nearkin.support.labels import Labels
from nearkin.support.validation import checked_threads
from nearkin.tables.label import label_cells
from nearkin.tables.schema import Schema
from nearkin.tables.spelling import MISSING, UNSEEN, DistinctCells, respelling_note
from nearkin.tables.table import Table, listed
from nearkin.tables.values import Conventions
from nearkin.voting.costs import best_constant
from nearkin.voting.counting import Outcome
from nearkin.voting.regress import Estimates


class ClassScore(NamedTuple):
    predictions: Predictions
    top_accuracy: float | None
    cost: tuple[float, float] | None  # For each row: the model's, and the best constant guess's.


class TestScore(NamedTuple):
    """Of the rows that have a label and, for a classifier, one that occurs in training."""

    found: ClassScore | Errors
    row_count: int
    unseen_labels: dict[str, int]
    notes: list[str]
    repeats: int  # How many of them repeat a training row.
    scoring: tuple[str, float] | None  # The score that was asked for.
    by_k: ScoresByK | None


class TestRows(NamedTuple):
    """Those rows of a test table, encoded."""

    X: Array
    truth: Array  # Each row's position in the training classes, or its target.
    unseen_labels: dict[str, int]
    notes: list[str]

    def score(self, model: Model, scorer: Scorer | None, ks: Sequence[int] = ()) -> TestScore:
        """One search gives the model's own scores, and those under each of `ks`."""
        assert model.vote is not None
        every = np.unique([*ks, model.vote.n_neighbors])
        votes = swept(model, self.X, self.truth, every, bool(scorer and scorer.needs_probabilities))
        place = int(every.searchsorted(model.vote.n_neighbors))
        own = votes.at(slice(place, place + 1))
        return TestScore(
            self._found(model, own.at(0)),
            len(self.truth),
            self.unseen_labels,
            self.notes,
            _repeat_count(model, self.X),
            scorer and (scorer.name, float(scorer.rate(self.truth, own).scores[0])),
            ScoresByK(every, scores_of(votes, self.truth)) if len(every) > 1 else None,
        )

    def _found(self, model: Model, votes: Outcome | Estimates) -> ClassScore | Errors:
        if isinstance(votes, Estimates):
            return errors_of(self.truth, votes.means)
        predictions, cost = Predictions(self.truth, votes.winners, len(model.classes)), None
        if model.cost is not None:
            spent = float(model.cost[self.truth, votes.winners].mean())
            cost = spent, best_constant(predictions.sizes, model.cost)[1]
        return ClassScore(predictions, top_accuracy(votes), cost)


def asked_scorer(scoring: str | None, labels: Labels | None) -> Scorer | None:
    """`labels` are a classifier's training labels, which decide the positive class."""
    if scoring is None:
        return None
    if labels is None:
        return error_scorers(scoring).shown
    return scorers_for(TuningOptions(scoring=scoring, calibrate=False), labels).shown


def _repeat_count(model: Model, X: Array) -> int:
    model, thread_count = model.compacted, checked_threads(model.n_jobs)
    if (
        not isinstance(model.index, LocalIndex)
        or model.index.is_on_device
        or model.index.metric.is_precomputed
    ):
        return int(np.count_nonzero(model.mean_distances(X, 1) == 0))
    inputs, points = model.inputs_and_points(X)
    # A transform that cannot be undone may map different rows to one point.
    theirs, ours = (inputs, model.inputs.rows) if model.inputs else (points, model.index.rows)
    return int(np.isin(row_digests(theirs), row_digests(ours, thread_count)).sum())


def label_column_in(table: Table, schema: Schema) -> tuple[Table, str]:
    """The table with its columns named, and the name of the one that has the schema's label."""
    if (label := schema.label or table.label) is None:
        raise ValueError("The model does not know which column has the labels. Give --label.")
    named = schema.named(table)
    return named, named.find(label)


def labels_in(table: Table, schema: Schema, conventions: Conventions) -> tuple[str, DistinctCells]:
    """The name and the cells of the column that has the schema's label."""
    named, name = label_column_in(table, schema)
    return name, label_cells(named.frame[name], schema.conventions(conventions))


def targets_in(table: Table, schema: Schema, conventions: Conventions) -> tuple[Array, Array]:
    """The numeric labels of the rows that have one, and which rows those are."""
    named, name = label_column_in(table, schema)
    numbers = schema.targets(named, name, conventions)
    is_labelled = ~np.isnan(numbers)
    if not is_labelled.any():
        raise ValueError(f"No row of the table has a label in column {name!r}.")
    return numbers[is_labelled], is_labelled


def encode_test_table(
    schema: Schema, known: Array | None, table: Table, conventions: Conventions
) -> TestRows:
    """Encodes a table that has the label. `known` has the classes, unless the label is a number."""
    if known is None:
        truth, is_labelled = targets_in(table, schema, conventions)
        X, notes, unseen_cells = schema.encode(table.where(is_labelled), conventions)
        notes = table.notes + unlabelled_note(np.count_nonzero(~is_labelled)) + notes
        return TestRows(X, truth, {}, notes + unseen_notes(unseen_cells))
    (name, cells), classes = labels_in(table, schema, conventions), [*map(str, known)]
    matches = cells.match(classes)
    notes = table.notes + respelling_note(name, cells.respellings(classes, matches))

    new = cells.distinct.str.strip_chars().filter(matches == UNSEEN)
    unseen: Counter[str] = Counter()
    for label, count in sorted(zip(new, cells.counts[matches == UNSEEN].tolist(), strict=True)):
        unseen[label] += count
    truth = matches[cells.places].astype(np.int32)
    if not (truth >= 0).any():
        raise ValueError(
            f"No test row has a label that occurs in training. The test labels are "
            f"{listed(list(unseen)) or 'empty'}, and the classes {listed(classes)}."
        )
    encoded = schema.encode(table.where(truth >= 0), conventions)
    notes += unlabelled_note(np.count_nonzero(truth == MISSING)) + encoded.notes
    notes += unseen_notes(encoded.unseen)
    return TestRows(encoded.X, truth[truth >= 0], dict(unseen), notes)
