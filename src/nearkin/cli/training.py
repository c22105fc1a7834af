"""The commands that start from a labelled table: `evaluate`, `fit`, `audit` and `plot regions`."""

import dataclasses
import itertools
import json
import shlex
from pathlib import Path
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
from nearkin.model.file import save_model
from nearkin.search.index import RunOptions
from nearkin.selection.audit import audit_dataset
from nearkin.selection.candidates import LINEAR_SCALES, OF_CLASSES, TuningOptions
from nearkin.selection.dataset import Dataset
from nearkin.selection.results import TuningResult
from nearkin.selection.tables import (
    ColumnOptions,
    class_weight_by_spelling,
    cost_by_spelling,
    dataset_of_parquet,
    dataset_of_table,
)
from nearkin.selection.testing import TestRows, TestScore, asked_scorer, encode_test_table
from nearkin.selection.tuning import tune
from nearkin.support.files import replacing
from nearkin.tables.label_file import with_labels
from nearkin.tables.layout import ReadOptions
from nearkin.tables.read import read_table
from nearkin.tables.table import matching_names
from nearkin.tables.vectors import POSITIONAL_NAME
from nearkin.voting.weights import Softmax

FILE_OPTIONS = ("output", "report", "labels", "test", "test_labels")


def tune_and_report(given: dict[str, Any], model_path: str | None) -> None:
    """Runs `evaluate` with the given options, or `fit` if there is a path for the model."""
    _check_outputs(given, model_path)
    progress, run = start_progress(), run_options(given)
    data = read_dataset(given, part="train")
    # The test table is read and encoded before tuning, which can take a long time.
    options, test_rows = tuning_options(given, data), _test_rows(given, data)

    with progress:
        result = tune(data, options, run, progress=progress)
    test = None
    if model_path or test_rows:
        model = result.fit_model() if model_path else result.bare_model()
        scorer = asked_scorer(given["scoring"], None if data.is_numeric else data.labels)
        test = test_rows and test_rows.score(model, scorer, listed_ks(given))
        if model_path:
            save_model(model, model_path)
    if given["report"]:
        _write_report(given, result, test, run)
    if given["as_json"]:
        click.echo(json.dumps(summary.as_data(result, test)))
    else:
        saved = [f"Saved {path}" for path in (model_path, given["report"]) if path]
        say("\n".join(summary.as_lines(result, test) + [""] * bool(saved) + saved))


def audit(given: dict[str, Any]) -> None:
    start_progress()
    run, data = run_options(given), read_dataset(given)
    p, scale = 2 if given["p"] is None else given["p"], given["scale"] or LINEAR_SCALES
    result = audit_dataset(data, run, given["n_neighbors"], p, _metric(given), scale)
    if given["as_json"]:
        click.echo(json.dumps(summary.audit_as_data(data, result)))
    else:
        say("\n".join(summary.audit_as_lines(data, result, given["top"])))


def _metric(given: dict[str, Any]) -> Any:
    metric = given.get("metric") or "minkowski"
    if given.get("p") is not None and "minkowski" not in np.ravel(metric):
        raise ValueError(
            "-p is the power of the Minkowski distance, so it cannot go with --metric."
        )
    return metric


def read_dataset(
    given: dict[str, Any], *, part: str | None = None, spreads_arrays: bool = False
) -> Dataset:
    """Reads the command's TABLE. With --scheduler its rows stay on the cluster."""
    how, conventions = reading_options(given, [])
    names = [field.name for field in dataclasses.fields(ColumnOptions) if field.name in given]
    options = ColumnOptions(**{name: given[name] for name in names}, conventions=conventions)
    if given.get("scheduler"):
        if how.skipped or given["labels"]:
            raise ValueError(
                "--skip-rows and --labels need the table in memory: leave out --scheduler."
            )
        data = dataset_of_parquet(given["tables"], options)
    else:
        keeps_text = conventions.decimal == "," or bool(
            conventions.not_na or options.ordinal or options.id
        )
        spreads_arrays |= any(
            map(POSITIONAL_NAME.fullmatch, options.named_columns(not given["labels"]))
        )
        how = dataclasses.replace(
            how, keeps_text=keeps_text, part=part, spreads_arrays=spreads_arrays
        )
        data = _dataset_in_memory(given, how, options)
    if (k := max(listed_ks(given), default=0)) >= len(data.rows):
        raise ValueError(f"-k is {k}, but each row has only {len(data.rows) - 1:,} others.")
    return data


def _dataset_in_memory(given: dict[str, Any], how: ReadOptions, options: ColumnOptions) -> Dataset:
    table = read_table(given["tables"], how)
    if given["labels"]:
        others = [name for name in (options.id, options.group, options.time) if name]
        table = with_labels(table, given["labels"], how, options.label, others)
        options = dataclasses.replace(options, label=table.label)
    try:
        return dataset_of_table(table, options)
    except ValueError as error:
        hint = f"\nThis is sheet {table.sheet!r}. Choose another with --sheet."
        raise ValueError(f"{error}{hint * bool(table.sheet and not how.sheet)}") from None


def _test_rows(given: dict[str, Any], data: Dataset) -> TestRows | None:
    """Those of --test, or else of the training file's own test set."""
    origin, first = data.table_origin, given["tables"][0]
    if given["test"]:
        return _read_test_rows(given["test"], given, data)
    if not origin.table.has_test_set:
        return None
    try:
        if given["tables"][1:] or not Path(first).is_file():
            raise ValueError("it is read only from a single file")
        return _read_test_rows(first, given, data)
    except ValueError as error:  # Nobody asked for it, so it must not stop the work.
        origin.notes.append(f"did not use the file's test set: {error}")
        return None


def _read_test_rows(path: str, given: dict[str, Any], data: Dataset) -> TestRows:
    origin, own_sheet = data.table_origin, given["test_sheet"]
    is_same_file = Path(path).resolve() in [Path(one).resolve() for one in given["tables"]]
    how, conventions = reading_options(given, [one.name for one in origin.schema.columns])
    how = dataclasses.replace(
        how,
        sheet=own_sheet or how.sheet,
        needs_sheet=bool(own_sheet),
        part="test" if is_same_file else None,
    )
    try:
        table = read_table(path, how)
        if is_same_file and table.sheet and table.sheet == origin.table.sheet:
            raise ValueError(f"Sheet {table.sheet!r} is the training one. Give --test-sheet.")
        if given["test_labels"]:
            table = with_labels(table, given["test_labels"], how, origin.schema.label, ())
        elif given["labels"] and not matching_names(str(origin.schema.label), table.frame.columns):
            raise ValueError("There are no labels. Give a file of --test-labels.")
        classes = None if data.is_numeric else data.labels.classes
        return encode_test_table(origin.schema, classes, table, conventions)
    except ValueError as error:
        raise ValueError(f"In the test table: {error}") from None


def tuning_options(given: dict[str, Any], data: Dataset) -> TuningOptions:
    """The options have the names of the CV estimators' parameters."""
    fixed = {name: given[name] for name in TuningOptions._fields if given.get(name) is not None}
    fixed["metric"] = _metric(given)
    if given.get("temperature"):
        if given["weights"] not in (None, "softmax"):
            raise ValueError("--temperature is for softmax weights, so leave --weights out.")
        fixed["weights"] = [*map(Softmax, np.ravel(given["temperature"]).tolist())]
    if data.is_numeric and (name := next((one for one in OF_CLASSES if one in fixed), None)):
        raise ValueError(
            f"--{name.replace('_', '-')} is for classes, so it cannot go with --regress."
        )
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
        refuse_overwriting(
            path, *given["tables"], *map(given.get, ("test", "labels", "test_labels"))
        )
        check_output(path, is_model=path == output)
    if output and report and Path(output).resolve() == Path(report).resolve():
        raise ValueError("The model and the report need different names.")
    if given["test_labels"] and not given["test"]:
        raise ValueError("--test-labels needs --test.")
    if given["test_sheet"] and not given["test"]:
        raise ValueError("--test-sheet needs --test, which may name the training file again.")


def _command() -> str:
    """As typed, but for a page that is passed on: without folders, or the cluster's address."""
    context, words = click.get_current_context(), ["nearkin"]
    typed = [str(context.info_name), *context.meta["arguments"]]
    paths = [*context.params["tables"], *map(context.params.get, FILE_OPTIONS)]
    for before, word in itertools.pairwise(["", *typed]):
        if "--scheduler" not in (before, word.partition("=")[0]):
            path = next((one for one in paths if one and word.endswith(one)), "")
            words.append(word.removesuffix(path) + Path(path).name)
    return shlex.join(words)


def _write_report(
    given: dict[str, Any], result: TuningResult, test: TestScore | None, run: RunOptions
) -> None:
    from nearkin.plot.report import Source, page  # Matplotlib is slow to import.

    names = ["standard input" if one == "-" else Path(one).name for one in given["tables"]]
    title = names[0] + f" and {len(names) - 1:,} more" * (len(names) > 1)
    text = page(result, test, run, Source(title, _command()))
    with replacing(given["report"]) as stream:
        stream.write(text.encode())
