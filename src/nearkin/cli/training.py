"""The work of `evaluate` and `fit`, in order."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearkin.cli.shared import Progress, read_dataset, reading_options, refuse_overwriting, say

if TYPE_CHECKING:
    from nearkin.jobs.model import TableModel
    from nearkin.jobs.testing import TestResult
    from nearkin.jobs.training import Training
    from nearkin.model.file import Record


def train_and_show(given: dict[str, Any], output: str | None) -> None:
    from nearkin.cli import summary
    from nearkin.jobs import testing, training
    from nearkin.model import archive
    from nearkin.tables.read import read_table

    report = given["report"]
    _check_outputs(given, output)
    progress, dataset = Progress(), read_dataset(given)
    how, conventions = reading_options(given, [column.name for column in dataset.schema.columns])
    test_table = read_table(given["test"], how) if given["test"] else None
    names = ("k", "p", "weights", "scale", "scoring", "class_weight", "learn_metric")
    found = training.train(
        dataset, training.Wishes(**{name: given[name] for name in names}), progress
    )
    content, test = training.to_records(found) if output else None, None
    if test_table:
        try:
            test = testing.score_on(_model_of(found, content), test_table, conventions)
        except ValueError as error:
            raise ValueError(f"In the test table: {error}") from None
    if output and content:
        archive.write(output, content)
    if report:
        _write_report(report, found, test, given["table"])
    if given["as_json"]:
        click.echo(json.dumps(summary.as_data(found, test)))
    else:
        saved = [f"\nSaved {path}" for path in (output, report) if path]
        say("\n".join(summary.as_lines(found, test) + saved))


def _check_outputs(given: dict[str, Any], output: str | None) -> None:
    """Before the work, which may be long."""
    report = given["report"]
    refuse_overwriting(report, given["table"], given["test"])
    for path in filter(None, [output, report]):
        if path == "-" or not Path(path).resolve().parent.is_dir():
            raise ValueError(f"Cannot write {path}: it must be a file in a folder that exists.")
    if output and report and Path(output).resolve() == Path(report).resolve():
        raise ValueError("The model and the report need different names.")
    if given["scheduler"] and (report or given["learn_metric"]):
        raise ValueError(
            "--report and --learn-metric need the table in memory: leave out --scheduler."
        )


def _model_of(found: "Training", content: "Record | None") -> "TableModel":
    from nearkin.jobs import model, training

    if found.dataset.sample is None:
        fitted = model.from_records(content or training.to_records(found))
        fitted.index.device = found.dataset.device
        return fitted
    from nearkin.jobs.spreading import sharded_model

    return sharded_model(found)


def _write_report(path: str, training: "Training", test: "TestResult | None", table: str) -> None:
    from nearkin.plot.report import page
    from nearkin.support.files import replacing

    text = page(training, test, "standard input" if table == "-" else Path(table).name)
    with replacing(path) as stream:
        stream.write(text.encode())
