"""The commands. They import the library when they run, so that --help does not wait for it."""

import contextlib
import dataclasses
import json
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearkin.cli import options

if TYPE_CHECKING:
    from nearkin.jobs.dataset import Dataset
    from nearkin.tables.layout import ReadOptions
    from nearkin.tables.values import Conventions

# Work that ends sooner than this shows no progress.
QUIET_SECONDS = 3.0


def say(text: str, *, err: bool = False) -> None:
    """Control characters in a user's cells must not reach the terminal."""
    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    encoding = (sys.stderr if err else sys.stdout).encoding or "ascii"
    click.echo(shown.encode(encoding, "backslashreplace").decode(encoding), err=err)


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, MemoryError) as error:
            say(f"Error: {str(error) or 'There is not enough memory.'}", err=True)
            ctx.exit(1)


class Progress:
    def __init__(self) -> None:
        from nearkin.kernels.compiling import announcing_compilation

        self.start = time.monotonic()
        notice = announcing_compilation(lambda: say("Compiling for this CPU, once...", err=True))
        click.get_current_context().with_resource(notice)

    def __call__(self, line: str) -> None:
        if time.monotonic() - self.start > QUIET_SECONDS:
            say(line, err=True)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nearkin")
def main() -> None:
    """Exact nearest-neighbour classification.

    A TABLE is delimited text, a spreadsheet, Parquet, ARFF, LIBSVM or npz, gzipped or not, or -
    for standard input.
    """


def _reading(given: dict[str, Any], names: list[str]) -> tuple["ReadOptions", "Conventions"]:
    from nearkin.tables.layout import ReadOptions
    from nearkin.tables.values import Conventions

    how = ReadOptions(given["header"], given["sheet"], given["encoding"], names)
    return how, Conventions(given["na"], given["decimal"], given["dates"])


def _dataset(given: dict[str, Any]) -> "Dataset":
    from nearkin.jobs.dataset import ColumnOptions, prepare
    from nearkin.tables.reading import read_table

    how, conventions = _reading(given, [])
    how = dataclasses.replace(how, keeps_text=conventions.decimal == ",")
    columns = {name: given[name] for name in ("label", "group", "drop", "keep", "categorical")}
    return prepare(
        read_table(given["table"], how), ColumnOptions(**columns, conventions=conventions)
    )


def _refuse_overwriting(output: str | None, *inputs: str | None) -> None:
    if output is None or output == "-" or not Path(output).is_file():
        return
    for source in filter(None, inputs):
        with contextlib.suppress(OSError):  # Standard input need not be a file.
            known = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source)
            if os.path.samestat(known, os.stat(output)):
                raise click.ClickException(f"{output} is an input. Choose another name with -o.")


def _train(given: dict[str, Any], output: str | None) -> None:
    from nearkin.cli import summary
    from nearkin.jobs import model, testing, training
    from nearkin.storage import archive
    from nearkin.tables.reading import read_table

    progress, dataset = Progress(), _dataset(given)
    how, conventions = _reading(given, [column.name for column in dataset.encoding.columns])
    test_table = read_table(given["test"], how) if given["test"] else None
    names = ("k", "p", "weights", "scale", "scoring", "class_weight", "learn_metric")
    found = training.train(
        dataset, training.Wishes(**{name: given[name] for name in names}), progress
    )
    content, test = training.to_records(found) if output or test_table else {}, None
    if test_table:
        try:
            test = testing.score_on(model.from_records(content), test_table, conventions)
        except ValueError as error:
            raise ValueError(f"In the test table: {error}") from None
    if output:
        archive.write(output, content)
    if given["as_json"]:
        click.echo(json.dumps(summary.as_data(found, test)))
    else:
        say("\n".join(summary.as_lines(found, test) + [f"\nSaved {output}"] * bool(output)))


@main.command()
@click.argument("table", type=options.TABLE)
@options.columns
@options.distance
@options.choosing
@options.reading
@options.as_json
def evaluate(**given: Any) -> None:
    """Classify each row of TABLE by all the others, and say how well that works.

    Settings that are not given are chosen by that same test.
    """
    _train(given, None)


@main.command()
@click.argument("table", type=options.TABLE)
@click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False), help="The model file."
)
@options.columns
@options.distance
@options.choosing
@options.reading
@options.as_json
def fit(output: str, **given: Any) -> None:
    """Do what evaluate does, and save the model. The file holds the training rows."""
    _refuse_overwriting(output, given["table"], given["test"])
    if output == "-" or not Path(output).resolve().parent.is_dir():
        raise ValueError(f"Cannot write {output}: a model needs a file in a folder that exists.")
    _train(given, output)


@main.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False))
@click.argument("table", type=options.TABLE)
@click.option("-o", "--output", type=click.Path(dir_okay=False), help="[default: standard output]")
@click.option("--proba", is_flag=True, help="Add each class's share of the vote.")
@click.option("--explain", is_flag=True, help="Add the training rows that voted.")
@options.reading
def predict(
    model: str, table: str, output: str | None, proba: bool, explain: bool, **given: Any
) -> None:
    """Write TABLE as delimited text, with MODEL's prediction and its share of the vote."""
    from nearkin.files import replacing
    from nearkin.jobs.model import load_model
    from nearkin.jobs.predicting import Extras, predict_into
    from nearkin.tables.reading import read_slices

    _refuse_overwriting(output, model, table)
    suffix = Path(output or "").suffix.casefold()
    if suffix in (".xlsx", ".xls", ".ods", ".parquet", ".npz", ".arff", ".gz", ".json"):
        raise ValueError(f"predict writes delimited text, so name the output .csv, not {suffix}.")
    progress, fitted = Progress(), load_model(model)
    how, conventions = _reading(given, [column.name for column in fitted.encoding.columns])
    is_printed, separator = output in (None, "-"), "\t" if suffix == ".tsv" else None
    with contextlib.nullcontext(sys.stdout.buffer) if is_printed else replacing(str(output)) as out:
        slices, extras = read_slices(table, how), Extras(proba, explain)
        notes = predict_into(out, fitted, slices, conventions, extras, separator, progress)
        out.flush()
    for note in notes:
        say(f"Note: {note}", err=True)


@main.command()
@click.argument("table", type=options.TABLE)
@options.columns
@options.distance
@click.option("--top", type=click.IntRange(1), default=20, show_default=True, help="Rows to print.")
@options.reading
@options.as_json
def audit(top: int, **given: Any) -> None:
    """List the rows of TABLE whose neighbours vote against their label, the worst first."""
    from nearkin.cli import summary
    from nearkin.jobs.auditing import find_suspects

    Progress()
    dataset = _dataset(given)
    suspects = find_suspects(dataset, given["k"], given["p"], given["scale"])
    if given["as_json"]:
        click.echo(json.dumps(summary.audit_as_data(dataset, suspects)))
    else:
        say("\n".join(summary.audit_as_lines(dataset, suspects, top)))
