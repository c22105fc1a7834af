"""The commands. They import the library when they run, so that --help does not wait for it."""

import contextlib
import gc
import json
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from nearkin.cli import options, plots
from nearkin.cli.shared import (
    Progress,
    connect,
    device_of,
    read_dataset,
    reading_options,
    refuse_overwriting,
    say,
)
from nearkin.cli.training import train_and_show


@contextlib.contextmanager
def _own_process() -> Iterator[None]:
    """Settings that only the owner of a process may change. They are put back for other callers."""
    # Figures go to files, but Matplotlib refuses to load if this names a backend that it lacks.
    backend, thresholds = os.environ.pop("MPLBACKEND", None), gc.get_threshold()
    gc.set_threshold(200_000)  # Importing and compiling make many objects that all stay alive.
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        if backend is not None:
            os.environ["MPLBACKEND"] = backend


class Commands(click.Group):
    command_class = options.Command

    def main(self, *arguments: Any, **settings: Any) -> Any:
        # On Windows, Click would expand even a quoted pattern of files into many arguments.
        settings.setdefault("windows_expand_args", False)
        with _own_process():
            return super().main(*arguments, **settings)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except KeyboardInterrupt:
            # Dying of the signal tells a shell to stop too, and waits for no other thread.
            say("Aborted!", err=True)
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        except (ValueError, OSError, MemoryError) as error:
            say(f"Error: {str(error) or 'There is not enough memory.'}", err=True)
            ctx.exit(1)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nearkin")
def main() -> None:
    """Exact nearest-neighbour classification.

    A TABLE is delimited text, a spreadsheet, Parquet, ARFF, LIBSVM or npz, gzipped or not, or -
    for standard input. It may also be a folder of Parquet files, or a pattern for them in quotes.
    """


@main.command()
@click.argument("table", type=options.TABLE)
@options.training
def evaluate(**given: Any) -> None:
    """Classify each row of TABLE by all the others, and say how well that works.

    Settings that are not given are chosen by that same test.
    """
    train_and_show(given, None)


@main.command()
@click.argument("table", type=options.TABLE)
@click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False), help="The model file."
)
@options.training
def fit(output: str, **given: Any) -> None:
    """Do what evaluate does, and save the model. The file holds the training rows."""
    refuse_overwriting(output, given["table"], given["test"])
    train_and_show(given, output)


@main.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False))
@click.argument("table", type=options.TABLE)
@click.option("-o", "--output", type=click.Path(dir_okay=False), help="[default: standard output]")
@click.option("--proba", is_flag=True, help="Add each class's share of the vote.")
@click.option("--explain", is_flag=True, help="Add the training rows that voted.")
@options.reading
@options.running
def predict(
    model: str, table: str, output: str | None, proba: bool, explain: bool, **given: Any
) -> None:
    """Write TABLE as delimited text, with MODEL's prediction and its share of the vote."""
    from nearkin.jobs.model import load_model
    from nearkin.jobs.predicting import Extras, predict_into
    from nearkin.support.files import replacing
    from nearkin.tables.read import read_slices

    refuse_overwriting(output, model, table)
    suffix = Path(output or "").suffix.casefold()
    if suffix in (".xlsx", ".xls", ".ods", ".parquet", ".npz", ".arff", ".gz", ".json"):
        raise ValueError(f"predict writes delimited text, so name the output .csv, not {suffix}.")
    progress, device, fitted = Progress(), device_of(given), load_model(model)
    fitted.index.device = device
    if given["scheduler"]:
        connect(given["scheduler"])
        from nearkin.jobs.spreading import on_workers

        fitted = on_workers(fitted)
    how, conventions = reading_options(given, [column.name for column in fitted.schema.columns])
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
@options.running
@options.as_json
def audit(top: int, **given: Any) -> None:
    """List the rows of TABLE whose neighbours vote against their label, the worst first."""
    from nearkin.cli import summary
    from nearkin.jobs.auditing import find_suspects

    Progress()
    dataset = read_dataset(given)
    suspects = find_suspects(dataset, given["k"], given["p"], given["scale"])
    if given["as_json"]:
        click.echo(json.dumps(summary.audit_as_data(dataset, suspects)))
    else:
        say("\n".join(summary.audit_as_lines(dataset, suspects, top)))


main.add_command(plots.plot)
