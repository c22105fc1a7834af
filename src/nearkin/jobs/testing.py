"""Scores a model on a labelled table that it was not fitted on."""

from typing import NamedTuple

import numpy as np

from nearkin.jobs.model import TableModel
from nearkin.jobs.predicting import unseen_notes
from nearkin.tables.spelling import MISSING, UNSEEN, DistinctCells, respelling_note
from nearkin.tables.table import Table, counted, listed
from nearkin.tables.values import MISSING_SPELLINGS, Conventions
from nearkin.voting.classify import Outputs


class TestResult(NamedTuple):
    accuracy: float  # On the rows whose class occurs in training.
    rows: int
    unseen_labels: dict[str, int]
    notes: list[str]


def score_on(model: TableModel, table: Table, conventions: Conventions) -> TestResult:
    assert model.schema.label is not None
    named = model.schema.named(table)
    name = named.find(model.schema.label)
    cells = DistinctCells.of(named.frame[name], [*MISSING_SPELLINGS, *conventions.na])
    classes = [str(label) for label in model.voters.labels.classes]
    matches = cells.match(classes)
    notes = table.notes + respelling_note(name, cells.respellings(classes, matches))

    new = cells.distinct.str.strip_chars().filter(matches == UNSEEN)
    unseen: dict[str, int] = {}
    for label, count in sorted(zip(new, cells.counts[matches == UNSEEN].tolist(), strict=True)):
        unseen[label] = unseen.get(label, 0) + count
    truth = matches[cells.places]
    if not (truth >= 0).any():
        raise ValueError(
            f"No test row has a label that occurs in training. The test labels are "
            f"{listed(list(unseen)) or 'empty'}, and the classes {listed(classes)}."
        )
    if unlabelled := int(np.count_nonzero(truth == MISSING)):
        notes.append(f"dropped {counted(unlabelled, 'row')} without a label")
    encoded = model.schema.encode(table.where(truth >= 0), conventions)
    is_right = model.vote(encoded.X, Outputs()).winners == truth[truth >= 0]
    notes += encoded.notes + unseen_notes(encoded.unseen)
    return TestResult(float(is_right.mean()), len(is_right), unseen, notes)
