"""Scores a model on a labelled table that it has not seen."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from nearkin.model.model import Model
from nearkin.selection.candidates import TuningOptions
from nearkin.selection.dataset import row_digests
from nearkin.selection.scoring import Predictions, scorers_for
from nearkin.selection.tables import unlabelled_note, unseen_notes
from nearkin.support.arrays import Array
from nearkin.support.labels import Labels
from nearkin.tables.label import label_cells
from nearkin.tables.schema import Schema
from nearkin.tables.spelling import MISSING, UNSEEN, DistinctCells, respelling_note
from nearkin.tables.table import Table, listed
from nearkin.tables.values import Conventions
from nearkin.voting.classify import Outputs
from nearkin.voting.costs import best_constant
from nearkin.voting.counting import Outcome


class TestScore(NamedTuple):
    """Of the rows whose class occurs in training."""

    predictions: Predictions
    unseen_labels: dict[str, int]
    notes: list[str]
    repeats: int  # How many of them repeat a training row.
    scoring: tuple[str, float] | None  # The score that was asked for.
    cost: tuple[float, float] | None  # For each row: the model's, and the best constant guess's.


class TestRows(NamedTuple):
    """The rows of a test table whose class occurs in training, encoded."""

    X: Array
    truth: Array  # Each row's position in the training classes.
    unseen_labels: dict[str, int]
    notes: list[str]

    def score(self, model: Model, labels: Labels, scoring: str | None) -> TestScore:
        """`labels` are the training rows', which decide the positive class."""
        scorer = scorers_for(TuningOptions(scoring=scoring, calibrate=False), labels).shown
        outcome = model.outcome(self.X, Outputs(scorer.needs_probabilities, self.truth))
        predictions = Predictions(self.truth, outcome.winners, len(labels.classes))
        one_setting = Outcome(*(part[:, None] for part in outcome))
        score = (
            (scoring, float(scorer.rate(self.truth, one_setting).scores[0])) if scoring else None
        )
        cost = None
        if model.cost is not None:
            spent = float(model.cost[self.truth, outcome.winners].mean())
            cost = spent, best_constant(predictions.sizes, model.cost)[1]
        repeats = _repeat_count(model, self.X)
        return TestScore(predictions, self.unseen_labels, self.notes, repeats, score, cost)


def _repeat_count(model: Model, X: Array) -> int:
    if model.inputs is None:
        return int(np.count_nonzero(model.mean_distances(X, 1) == 0))
    # Its transform may map different rows to one point.
    ours, theirs = model.compacted.inputs, model.inputs_and_points(X)[0]
    assert ours is not None
    return int(np.isin(row_digests(theirs), row_digests(ours.rows)).sum())


def labels_in(table: Table, schema: Schema, conventions: Conventions) -> tuple[str, DistinctCells]:
    """The name and the cells of the column that has the schema's label."""
    if schema.label is None:
        raise ValueError("The model does not know which column has the classes. Give --label.")
    named = schema.named(table)
    name = named.find(schema.label)
    return name, label_cells(named.frame[name], schema.conventions(conventions))


def encode_test_table(
    schema: Schema, known: Array, table: Table, conventions: Conventions
) -> TestRows:
    """Encodes a table that has the label, as the table with the classes `known` was encoded."""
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
