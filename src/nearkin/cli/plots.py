"""The `plot` commands."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nearkin.cli import options
from nearkin.cli.shared import Progress, read_dataset, refuse_overwriting

output = click.option(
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


@click.group()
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


@plot.command()
@several_p
@click.option("--center", nargs=2, type=float, default=(0, 0), metavar="X Y")
@click.option("--level", "levels", multiple=True, type=float, help="A distance. May be repeated.")
@output
def contours(ps: tuple[Any, ...], center: Any, levels: tuple[float, ...], output: str) -> None:
    """Draw curves of equal distance. Without -p, a gallery of unit balls."""
    from nearkin.plot import contours

    look = {"center": center, "levels": levels or None}
    _save(output, lambda figure: contours(list(ps) or None, ax=figure, **look))


@plot.command()
@click.argument("table", type=options.TABLE)
@output
@click.option("--columns", metavar="X,Y", help="The two to draw.  [default: the best two]")
@click.option("-k", "ks", multiple=True, type=click.IntRange(1), help="Repeat it for more panels.")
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
    from nearkin.jobs.training import Wishes
    from nearkin.plot.tables import draw_regions

    refuse_overwriting(output, given["table"])
    Progress()
    dataset, names = read_dataset(given), columns.split(",") if columns else []
    wishes = Wishes(weights=given["weights"], scale=given["scale"])
    look = {name: given[name] for name in ("shade", "step", "margin")}
    _save(output, lambda figure: draw_regions(figure, dataset, names, wishes, ks, ps, **look))
