"""The commands. They import the library when they run, so that --help does not wait for it."""

import contextlib
import csv
import gc
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from nearkin.cli import options
from nearkin.cli.options import say


@contextlib.contextmanager
def _own_process() -> Iterator[None]:
    """Settings that only the owner of a process may change. They are put back for other callers."""
    # Figures go to files, but Matplotlib refuses to load if this names a backend that it lacks.
    backend, thresholds = os.environ.pop("MPLBACKEND", None), gc.get_threshold()
    gc.set_threshold(200_000)  # Importing and compiling make many objects that all stay alive.
    cell_limit = csv.field_size_limit(2**31 - 1)  # The limit on a line's length applies instead.
    try:
        yield
    finally:
        csv.field_size_limit(cell_limit)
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

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In the order of use, not of the alphabet.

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
    """Exact nearest-neighbour classification and regression.

    Start with: nearkin evaluate TABLE

    A TABLE is delimited text, a spreadsheet, Parquet, JSON Lines, SPSS, Stata, ARFF, LIBSVM, npy or
    npz, compressed or not, or - for standard input. Several files, a folder or a pattern in quotes
    are read as one table.
    """


@main.command(short_help="Say how well a table's label can be predicted.")
@options.tables
@options.training
def evaluate(**given: Any) -> None:
    """Predict each row of TABLE from all the others, and say how well that works.

    Settings that are not given are chosen by that same test.
    """
    from nearkin.cli import training

    training.tune_and_report(given, model_path=None)


@main.command(short_help="Do the same, and save the model.")
@options.tables
@click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False), help="The model file."
)
@options.training
def fit(output: str, **given: Any) -> None:
    """Do what evaluate does, and save the model. The file holds the training rows."""
    from nearkin.cli import training

    training.tune_and_report(given, model_path=output)


@main.command(short_help="Add a model's predictions to a table.")
@options.model
@options.tables
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False),
    help="Delimited text, or a .parquet or .xlsx file.  [default: standard output]",
)
@click.option("--raw", is_flag=True, help="For programs: put no apostrophe before text like -ve.")
@click.option("--test-set", is_flag=True, help="Of an npz file, predict X_test and not X.")
@click.option("--proba", is_flag=True, help="Add each class's share of the vote.")
@click.option("--explain", is_flag=True, help="Add the training rows that voted.")
@click.option(
    "--reasons",
    type=click.Path(dir_okay=False),
    help="Also write a table of each row's ten nearest voters, with their cells.",
)
@click.option(
    "--coverage",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="SHARE",
    help="Add a set or an interval that holds the true label this often: 0.9, say.",
)
@options.reading
@options.running
def predict(**given: Any) -> None:
    """Write TABLE back with MODEL's prediction, and how sure and how strange each row is."""
    from nearkin.cli.predict import predict

    predict(given)


@main.command(short_help="Score a model on a labelled table.")
@options.model
@options.tables
@options.several_k
@options.model_label
@options.scoring
@options.reading
@options.device
@options.as_json
def score(**given: Any) -> None:
    """Say how well MODEL predicts the labelled rows of TABLE."""
    from nearkin.cli import models

    models.score(given)


@main.command(short_help="Describe a saved model.")
@options.model
@options.as_json
def info(**given: Any) -> None:
    """Say what MODEL holds, and what to expect of it."""
    from nearkin.cli import models

    models.info(given)


@main.command(short_help="Add rows to a model, or remove some.")
@options.model
@click.option("--add", type=options.TABLE, multiple=True, metavar="TABLE", help="Labelled rows.")
@click.option(
    "--remove", multiple=True, metavar="ID", help="An id, or else a line. May be repeated."
)
@click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False), help="It may be MODEL itself."
)
@options.model_label
@options.reading
def update(**given: Any) -> None:
    """Add rows to MODEL or remove some. Its settings and its encoding stay."""
    from nearkin.cli import models

    models.update(given)


@main.command(short_help="List the rows whose label looks wrong.")
@options.tables
@options.columns
@click.option(
    "-k", "--n-neighbors", type=click.IntRange(1), metavar="K", help="How many neighbours vote."
)
@options.distance
@click.option(
    "--top",
    type=click.IntRange(1),
    default=20,
    metavar="N",
    show_default=True,
    help="Rows to print.",
)
@options.reading
@options.running
@options.as_json
def audit(**given: Any) -> None:
    """List the rows of TABLE whose neighbours vote against their label, the worst first."""
    from nearkin.cli import training

    training.audit(given)


figure_output = click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False),
    help="A .png, .svg or .pdf file.",
)
several_p = click.option(
    "-p",
    "ps",
    multiple=True,
    type=options.parse_p,
    metavar="P",
    help="Above 0, inf, or a 2 x 2 W. Repeat it for more panels.",
)


@main.group()
def plot() -> None:
    """Draw distances or decision regions."""


plot.command_class = options.Command


def _save(path: str, draw: Callable[[Any], Any]) -> None:
    from nearkin.plot import canvas
    from nearkin.support.files import replacing

    kind = Path(path).suffix.casefold().removeprefix(".")
    if kind not in canvas.FORMATS:
        raise ValueError(f"The name of the output must end in .png, .svg or .pdf, unlike {path}.")
    with replacing(path) as stream:
        stream.write(canvas.render(draw, kind))


@plot.command(short_help="Draw curves of equal distance.")
@several_p
@click.option(
    "--center",
    nargs=2,
    type=float,
    default=(0, 0),
    metavar="X Y",
    help="The point to measure from.",
)
@click.option("--level", "levels", multiple=True, type=float, help="A distance. May be repeated.")
@figure_output
def contours(ps: tuple[Any, ...], center: Any, levels: tuple[float, ...], output: str) -> None:
    """Draw curves of equal distance. Without -p, a gallery of unit balls."""
    from nearkin.plot import contours

    look = {"center": center, "levels": levels or None}
    _save(output, lambda figure: contours(list(ps) or None, ax=figure, **look))


@plot.command(short_help="Draw where each class is predicted.")
@options.tables
@figure_output
@click.option("--columns", metavar="X,Y", help="The two to draw.  [default: the best two]")
@click.option(
    "-k",
    "--n-neighbors",
    "ks",
    multiple=True,
    type=click.IntRange(1),
    metavar="K",
    help="How many neighbours vote. Repeat it for more panels.",
)
@several_p
@options.weights
@options.scale
@click.option("--shade", is_flag=True, help="Paler where the vote is closer.")
@click.option("--step", type=float, help="The mesh's spacing.")
@click.option("--margin", type=float, help="The room around the rows.")
@options.columns
@options.reading
def regions(output: str, columns: str | None, ks: Any, ps: Any, **given: Any) -> None:
    """Draw where each class is predicted, by a model of two columns of TABLE.

    Settings that are not given are chosen by leave-one-out on those columns.
    """
    from nearkin.cli import terminal, training
    from nearkin.plot.tables import draw_regions

    terminal.refuse_overwriting(output, *given["tables"], given["labels"])
    terminal.start_progress()
    data, names = (
        training.read_dataset(given, spreads_arrays=True),
        columns.split(",") if columns else [],
    )
    tuning = training.tuning_options(given, data)
    look = {name: given[name] for name in ("shade", "step", "margin")}
    _save(output, lambda figure: draw_regions(figure, data, names, tuning, ks, ps, **look))
