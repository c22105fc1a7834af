"""The command line. It parses, calls the library and prints."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from nearkin.selection.evaluation import Evaluation
    from nearkin.selection.leave_one_out import LeaveOneOutResult
    from nearkin.tables.columns import Dataset

# A confusion matrix with more classes than this is unreadable in a terminal.
MOST_CLASSES_SHOWN = 40


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nearkin")
def main() -> None:
    """Exact nearest-neighbour classification."""


def _parse_p(text: str) -> Any:
    try:
        p = json.loads(text) if text.lstrip().startswith("[") else float(text)
        return int(p) if isinstance(p, float) and p.is_integer() else p
    except ValueError:
        raise ValueError(
            f"{text!r} is not a number, inf, or a matrix such as [[2,1],[1,2]]."
        ) from None


@main.command()
@click.argument("table", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--label", metavar="COLUMN", help="The column of classes.  [default: the last]")
@click.option("-k", type=click.IntRange(1), help="How many neighbours vote.")
@click.option(
    "-p",
    type=_parse_p,
    metavar="P",
    help="A number above 0, inf, or a matrix such as '[[2,1],[1,2]]'.",
)
@click.option("--weights", type=click.Choice(["uniform", "distance"], case_sensitive=False))
@click.option(
    "--scale",
    type=click.Choice(["none", "standard"], case_sensitive=False),
    help="'standard' divides each column by its standard deviation.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
def evaluate(
    table: Path,
    label: str | None,
    k: int | None,
    p: Any,
    weights: str | None,
    scale: str | None,
    as_json: bool,
) -> None:
    """Classify each row of TABLE by all the others, and print how often that is right.

    Settings that are not given are chosen by that same test.
    """
    # Imported here so that --help does not wait for Numba.
    from nearkin.kernels.compiling import announcing_compilation
    from nearkin.selection.evaluation import evaluate_table
    from nearkin.tables.columns import to_dataset
    from nearkin.tables.text import read_table

    data = to_dataset(read_table(table), label)
    given = {"n_neighbors": k, "p": p, "weights": weights, "scale": scale}
    fixed = {
        name: [None if one == "none" else one] for name, one in given.items() if one is not None
    }
    with announcing_compilation(lambda: click.echo("Compiling for this CPU, once...", err=True)):
        found = evaluate_table(data.X, data.y, **fixed)
    click.echo(_as_json(data, found) if as_json else _as_text(data, found))


def _params(found: "Evaluation") -> dict[str, Any]:
    space, weights, k = found.setting
    p = "inf" if space.p == math.inf else space.p
    return {"n_neighbors": k, "p": p, "weights": weights, "scale": space.scale or "none"}


def _as_json(data: "Dataset", found: "Evaluation") -> str:
    report = {
        "rows": len(data.y),
        "label": data.label,
        "features": data.features,
        "classes": [str(name) for name in found.result.classes],
        "params": _params(found),
        "accuracy": found.result.accuracy,
        "expected_accuracy": found.expected.score,
        "expected_interval": found.expected.interval,
        "confusion": found.result.confusion.tolist(),
        "notes": data.notes,
    }
    return json.dumps(report, allow_nan=False)


def _as_text(data: "Dataset", found: "Evaluation") -> str:
    result, (expected, (low, high)) = found.result, found.expected
    rows, classes = len(data.y), len(result.classes)
    correct = round(result.accuracy * rows)
    chosen = f" (the best of {found.tried} settings)" if found.tried > 1 else ""
    lines = [
        f"{rows} rows, {len(data.features)} features, {classes} classes in column {data.label!r}",
        *(f"Note: {note}" for note in data.notes),
        "k = {n_neighbors}, p = {p}, weights = {weights}, scale = {scale}".format(**_params(found))
        + chosen,
        "",
        f"Leave-one-out accuracy: {result.accuracy:.4f} ({correct} of {rows})",
        f"Expected on new rows:   {expected:.4f} (95% interval {low:.3f} to {high:.3f})",
        "",
    ]
    if classes > MOST_CLASSES_SHOWN:
        return "\n".join([*lines, "The confusion matrix is too large to show; --json has it."])
    return "\n".join(
        [*lines, "Confusion matrix (true class down, predicted across)", *_matrix(result)]
    )


def _matrix(result: "LeaveOneOutResult") -> list[str]:
    # Control characters in a label must not reach the terminal.
    names = [name if name.isprintable() else repr(name) for name in map(str, result.classes)]
    counts = [[name, *map(str, row)] for name, row in zip(names, result.confusion, strict=True)]
    table = [["", *names], *counts]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True))
        for row in table
    ]
