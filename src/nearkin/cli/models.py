"""The commands that look at a saved model or change it: `score`, `info` and `update`."""

import dataclasses
import json
from typing import Any

import click
import numpy as np

from nearkin.cli import summary
from nearkin.cli.options import say
from nearkin.cli.terminal import (
    check_output,
    listed_ks,
    reading_options,
    refuse_overwriting,
    run_options,
    start_progress,
)
from nearkin.model import updates
from nearkin.model.file import load_model, model_of_steps, read, rewrite
from nearkin.model.model import Model
from nearkin.search.index import RunOptions
from nearkin.selection.tables import ids_in, unlabelled_note, unseen_notes
from nearkin.selection.testing import asked_scorer, encode_test_table, labels_in, targets_in
from nearkin.support.arrays import Array
from nearkin.tables.label import read_classes
from nearkin.tables.label_file import with_labels
from nearkin.tables.read import read_table
from nearkin.tables.schema import Schema
from nearkin.tables.spelling import DistinctCells
from nearkin.tables.table import Table, counted, listed
from nearkin.tables.values import Conventions


def _read(
    model: Model, paths: Any, given: dict[str, Any], part: str | None = None
) -> tuple[Schema, Table, Conventions]:
    assert model.schema is not None
    assert model.ids is not None
    label = given["label"] or model.schema.label
    how, conventions = reading_options(given, [column.name for column in model.schema.columns])
    table = read_table(paths, dataclasses.replace(how, keeps_text=True, part=part))
    if given["labels"]:
        table = with_labels(table, given["labels"], how, label, [model.ids.name])
        label = table.label
    return dataclasses.replace(model.schema, label=label), table, conventions


def score(given: dict[str, Any]) -> None:
    start_progress()
    model = load_model(given["model"], run_options(given))
    schema, table, conventions = _read(model, given["tables"], given, "test")
    labels = None if model.is_regressor else model.class_targets[0].labels
    scoring = given["scoring"] or (model.tuning and model.tuning.options.get("scoring"))
    classes = labels and labels.classes
    rows = encode_test_table(schema, classes, table, conventions)
    test = rows.score(model, asked_scorer(scoring, labels), listed_ks(given))
    if given["as_json"]:
        named = {} if classes is None else {"classes": [*map(str, classes)]}
        click.echo(json.dumps(named | summary.test_as_data(test)))
    else:
        say("\n".join(summary.test_as_lines(test, classes)))


def info(given: dict[str, Any]) -> None:
    model = load_model(given["model"], RunOptions())
    if given["as_json"]:
        click.echo(json.dumps(summary.model_as_data(model)))
    else:
        say("\n".join(summary.model_as_lines(model)))


def update(given: dict[str, Any]) -> None:
    if not (given["add"] or given["remove"]):
        raise ValueError("There is nothing to do. Give --add TABLE or --remove ID.")
    refuse_overwriting(given["output"], *given["add"], given["labels"])
    check_output(given["output"], is_model=True)
    start_progress()
    steps, is_pipeline = read(given["model"], RunOptions())
    model, notes = model_of_steps(steps, given["model"]), list[str]()
    # Rows are removed first, so that a corrected row can take the place of one with its id.
    kept = updates.without(model, ids=list(given["remove"])) if given["remove"] else model
    changed = kept
    if given["add"]:
        changed, notes = _with_table(kept, *_read(model, given["add"], given))
    rewrite(given["output"], steps, is_pipeline, changed)
    before, between, after = (one.index.shape[0] for one in (model, kept, changed))
    done = f"Removed {counted(before - between, 'row')} and added {after - between:,}."
    lines = [*(f"Note: {note}" for note in notes), f"{done} The model has {after:,}."]
    say("\n".join([*lines, *summary.age_note(changed), f"Saved {given['output']}"]))


def _with_table(
    model: Model, schema: Schema, table: Table, conventions: Conventions
) -> tuple[Model, list[str]]:
    if model.is_regressor:
        y, is_labelled = targets_in(table, schema, conventions)
    else:
        y, is_labelled = _as_classes(*labels_in(table, schema, conventions), model.classes)
    table = table.where(is_labelled)
    encoded, has_ids = schema.encode(table, conventions), model.ids and model.ids.is_column
    ids = ids_in(schema.named(table), model.ids.name) if model.ids and has_ids else None
    notes = table.notes + unlabelled_note(np.count_nonzero(~is_labelled)) + encoded.notes
    if ids and (own := model.compacted.ids):
        known = sorted({*ids.values.tolist()} & {*own.values.tolist()} - {None})
        notes += [f"the model already had rows with the {own.name} {listed(known)}"] * bool(known)
    if not model.is_regressor and (new := sorted(set(y.tolist()) - set(model.classes.tolist()))):
        notes.append(f"added {counted(len(new), 'new label')}: {listed(new)}")
    return updates.extended(model, encoded.X, y, ids=ids), notes + unseen_notes(encoded.unseen)


def _as_classes(name: str, cells: DistinctCells, classes: Array) -> tuple[Array, Array]:
    """The labels in the model's own spelling and type, and which rows have one."""
    if cells.is_missing.all():
        raise ValueError(f"No row of the table to add has a label in column {name!r}.")
    (found, codes), is_labelled, _ = read_classes(name, cells)
    places = cells.match([*map(str, classes)])[cells.places][is_labelled]
    new = [str(label) for label in found[codes[places < 0]]]
    y = classes[places].astype(object)
    try:
        y[places < 0] = new if classes.dtype.kind in "OUT" else [int(label) for label in new]
    except ValueError:
        unknown = listed(sorted(set(new)))
        raise ValueError(f"The model's classes are numbers, but the table has {unknown}.") from None
    return (y if classes.dtype.kind in "OUT" or new else classes[places]), is_labelled
