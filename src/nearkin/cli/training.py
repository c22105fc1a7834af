"""The commands that start from a labelled table: `evaluate`, `fit`, `audit` and `plot regions`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import click

from nearkin.cli import summary
from nearkin.cli.options import say
from nearkin.cli.terminal import (
    check_output,
    reading_options,
    refuse_overwriting,
    run_options,
    start_progress,
)
from nearkin.model.file import save_model
from nearkin.search.index import RunOptions
from nearkin.selection.audit import audit_dataset
from nearkin.selection.candidates import LINEAR_SCALES, TuningOptions
from nearkin.selection.dataset import Dataset
from nearkin.selection.tables import (
    ColumnOptions,
    class_weight_by_spelling,
    cost_by_spelling,
    dataset_of_parquet,
    dataset_of_table,
)
from nearkin.selection.testing import TestRows, TestScore, encode_test_table
from nearkin.selection.tuning import TuningResult, tune
from nearkin.support.files import replacing
from nearkin.tables.read import read_table


def tune_and_report(given: dict[str, Any], model_path: str | None) -> None:
    """Runs `evaluate` with the given options, or `fit` if there is a path for the model."""
    _check_outputs(given, model_path)
    progress, run = start_progress(), run_options(given)
    data = read_dataset(given)
    # The test table is read and encoded before tuning, which can take a long time.
    test_rows = _read_test_rows(given, data) if given["test"] else None

    with progress:
        result = tune(data, tuning_options(given, data), run, progress=progress)
    test = None
    if model_path or test_rows:
        model = result.fit_model()
        test = test_rows and test_rows.score(model, data.labels, given["scoring"])
        if model_path:
            save_model(model, model_path)
    if given["report"]:
        _write_report(given, result, test, run)
    if given["as_json"]:
        click.echo(json.dumps(summary.as_data(result, test)))
    else:
        saved = [f"\nSaved {path}" for path in (model_path, given["report"]) if path]
        say("\n".join(summary.as_lines(result, test) + saved))


def audit(given: dict[str, Any]) -> None:
    start_progress()
    run, data = run_options(given), read_dataset(given)
    p, scale = 2 if given["p"] is None else given["p"], given["scale"] or LINEAR_SCALES
    result = audit_dataset(data, run, given["n_neighbors"], p, scale=scale)
    if given["as_json"]:
        click.echo(json.dumps(summary.audit_as_data(data, result)))
    else:
        say("\n".join(summary.audit_as_lines(data, result, given["top"])))


def read_dataset(given: dict[str, Any]) -> Dataset:
    """Reads the command's TABLE. With --scheduler its rows stay on the cluster."""
    how, conventions = reading_options(given, [])
    names = [field.name for field in dataclasses.fields(ColumnOptions) if field.name in given]
    options = ColumnOptions(**{name: given[name] for name in names}, conventions=conventions)
    if given.get("scheduler"):
        if how.skipped:
            raise ValueError("--skip-rows needs the table in memory: leave out --scheduler.")
        data = dataset_of_parquet(given["tables"], options)
    else:
        keeps_text = conventions.decimal == "," or bool(
            conventions.not_na or options.ordinal or options.id
        )
        table = read_table(given["tables"], dataclasses.replace(how, keeps_text=keeps_text))
        try:
            data = dataset_of_table(table, options)
        except ValueError as error:
            hint = f"\nThis is sheet {table.sheet!r}. Choose another with --sheet."
            raise ValueError(f"{error}{hint * bool(table.sheet and not how.sheet)}") from None
    if (k := given.get("n_neighbors") or 0) >= len(data.rows):
        raise ValueError(f"-k is {k}, but each row has only {len(data.rows) - 1:,} others.")
    return data


def _read_test_rows(given: dict[str, Any], data: Dataset) -> TestRows:
    origin, own_sheet = data.table_origin, given["test_sheet"]
    how, conventions = reading_options(given, [one.name for one in origin.schema.columns])
    how = dataclasses.replace(how, sheet=own_sheet or how.sheet, needs_sheet=bool(own_sheet))
    try:
        table = read_table(given["test"], how)
        is_same_file = Path(given["test"]).resolve() in [Path(t).resolve() for t in given["tables"]]
        if is_same_file and table.sheet and table.sheet == origin.table.sheet:
            raise ValueError(f"Sheet {table.sheet!r} is the training one. Give --test-sheet.")
        return encode_test_table(origin.schema, data.labels.classes, table, conventions)
    except ValueError as error:
        raise ValueError(f"In the test table: {error}") from None


def tuning_options(given: dict[str, Any], data: Dataset) -> TuningOptions:
    """The options have the names of `KNeighborsClassifierCV`'s parameters."""
    fixed = {name: given[name] for name in TuningOptions._fields if given.get(name) is not None}
    if isinstance(fixed.get("class_weight"), dict):
        fixed["class_weight"] = class_weight_by_spelling(fixed["class_weight"], data.labels.classes)
    if "cost" in fixed:
        fixed["cost"] = cost_by_spelling(fixed["cost"], data.labels.classes)
    if fixed.get("learn_metric") is True and "scale" in fixed:
        # Single values throughout would name the learned distance alone, and the flag adds it.
        fixed["scale"] = [fixed["scale"]]
    return TuningOptions(**fixed)


def _check_outputs(given: dict[str, Any], output: str | None) -> None:
    """Checks the output paths before tuning starts, so that a bad path fails at once."""
    report = given["report"]
    for path in filter(None, [output, report]):
        refuse_overwriting(path, *given["tables"], given["test"])
        check_output(path, is_model=path == output)
    if output and report and Path(output).resolve() == Path(report).resolve():
        raise ValueError("The model and the report need different names.")
    if given["test_sheet"] and not given["test"]:
        raise ValueError("--test-sheet needs --test, which may name the training file again.")


def _write_report(
    given: dict[str, Any], result: TuningResult, test: TestScore | None, run: RunOptions
) -> None:
    from nearkin.plot.report import page  # Matplotlib is slow to import.

    names = ["standard input" if one == "-" else Path(one).name for one in given["tables"]]
    title = names[0] + f" and {len(names) - 1:,} more" * (len(names) > 1)
    text = page(result, test, run, title)
    with replacing(given["report"]) as stream:
        stream.write(text.encode())
