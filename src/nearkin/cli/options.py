"""The options that several commands share. Like `commands`, this loads without the library."""

import csv
import glob
import itertools
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import click

GENERAL = "Options"


def say(text: str, *, err: bool = False) -> None:
    """Prints text with any control characters escaped, as they may come from a user's cells."""
    shown = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    encoding = (sys.stderr if err else sys.stdout).encoding or "ascii"
    click.echo(shown.encode(encoding, "backslashreplace").decode(encoding), err=err)


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click would keep the last value of an option that is given twice, and say nothing."""
        ctx.meta["arguments"], args = list(args), _with_learning_value(args)
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not (option.multiple or is_switch):
                names = "/".join(option.opts + option.secondary_opts)
                raise click.UsageError(f"{names} is given {count} times, but takes one value.", ctx)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Lists the options under a heading for each subject."""
        sections: dict[str, list[tuple[str, str]]] = {GENERAL: []}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                sections.setdefault(getattr(option, "subject", GENERAL), []).append(record)
        for subject, records in sections.items():
            with formatter.section(subject):
                formatter.write_dl(records, col_max=26)


def _with_learning_value(args: list[str]) -> list[str]:
    """Gives a bare --learn-metric its value. Click would take a table's name for that."""
    pairs = itertools.pairwise([*args, ""])
    return [
        f"{word}=true" if word == "--learn-metric" and after.casefold() not in LEARNING else word
        for word, after in pairs
    ]


class _Table(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        """A pattern is checked when it is read."""
        return value if glob.has_magic(value) else super().convert(value, param, ctx)


TABLE = _Table(exists=True, allow_dash=True)
tables = click.argument("tables", nargs=-1, required=True, type=TABLE, metavar="TABLE...")
WEIGHTS = ["uniform", "distance", "inverse_square", "gaussian", "epanechnikov", "cubic", "softmax"]
SCORES = ["accuracy", "balanced_accuracy", "f1", "f1_macro", "matthews_corrcoef", "roc_auc"]
SCORES += ["average_precision", "neg_brier_score", "neg_log_loss", "r2"]
SCORES += ["neg_mean_absolute_error", "neg_mean_squared_error", "neg_root_mean_squared_error"]
SCALES = ["none", "standard", "nonbinary", "robust", "rank"]
FORMATS = ["delimited", "json", "arff", "libsvm"]
LEARNING = {kind: kind for kind in ("auto", "stretched", "diagonal", "full")} | {
    "true": True,
    "false": False,
}


def _choice(names: list[str]) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


def parse_p(text: str) -> Any:
    try:
        p = json.loads(text) if text.lstrip().startswith("[") else float(text)
        return int(p) if isinstance(p, float) and p.is_integer() else p
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a number, inf, or a matrix such as [[2,1],[1,2]]."
        ) from None


def _several(one: Any) -> Callable[[str], Any]:
    """Parses one value, or a list from values with commas between them."""

    def parse(text: str) -> Any:
        values = [one.convert(item.strip(), None, None) for item in text.split(",")]
        return values if values[1:] else values[0]

    return parse


def _named_numbers(text: str) -> list[tuple[str, float]]:
    """Such as yes=3,no=1. The list is empty if a number cannot be read."""
    pairs = (item.rpartition("=") for item in text.split(","))
    try:
        return [(name, float(number)) for name, _, number in pairs]
    except ValueError:
        return []


def _parse_cost(text: str) -> dict[str, float]:
    costs = dict(pairs := _named_numbers(text))
    if not costs or "" in costs or not all(map(math.isfinite, costs.values())):
        raise click.BadParameter(f"{text!r} is not costs such as bad:good=2.5,good:bad=1.")
    if len(costs) < len(pairs):
        raise click.BadParameter(f"{text!r} gives one mistake two costs.")
    return costs


def _parse_class_weight(text: str) -> str | dict[str, float]:
    if text.casefold() == "balanced":
        return "balanced"
    weights = dict(pairs := _named_numbers(text))
    if not weights:
        raise click.BadParameter(f"{text!r} is not 'balanced', or weights such as yes=3,no=1.")
    if len(weights) < len(pairs):
        raise click.BadParameter(f"{text!r} gives one class two weights.")
    return weights


def _parse_lines(text: str) -> list[range]:
    """Such as 2,5-7."""
    if not re.fullmatch(r"[0-9]+(-[0-9]+)?(, ?[0-9]+(-[0-9]+)?)*", text):
        raise click.BadParameter(f"{text!r} is not line numbers such as 2 or 1-3,10.")
    ends = ([*map(int, item.split("-"))] for item in text.split(","))
    return [range(min(pair), max(pair) + 1) for pair in ends]


def _parse_separator(text: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.casefold(), text)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise click.BadParameter(f"{text!r} is not one ASCII character, 'tab' or 'space'.")
    return separator


def _parse_ordinal(text: str) -> tuple[str, list[str]]:
    columns, _, levels = text.partition("=")
    if not (columns and levels):
        raise click.BadParameter(f"{text!r} is not a column and its levels, such as size=S,M,L.")
    return columns, next(csv.reader([levels], skipinitialspace=True))


def _group(subject: str, *options: Any) -> Callable[[Any], Any]:
    """One decorator for several options. Those that have no subject yet get this one."""

    def decorate(command: Any) -> Any:
        for one in reversed(options):
            known = len(getattr(command, "__click_params__", []))
            command = one(command)
            for added in command.__click_params__[known:]:
                vars(added).setdefault("subject", subject)
        return command

    return decorate


def _columns(name: str, text: str) -> Any:
    return click.option(name, multiple=True, metavar="COLUMNS", help=text)


def _names(choices: list[str]) -> str:
    return f"{', '.join(choices[:-1])} or {choices[-1]}."


COLUMNS, SETTINGS = "The columns", "Settings (chosen for you unless you give them)"
JUDGING, RUNNING = "Judging the model", "Where to run"
FILE = click.Path(dir_okay=False)

reading = _group(
    "Reading files (detected unless you say)",
    click.option("--header/--no-header", default=None, help="Whether the table has a header."),
    click.option("--header-row", type=click.IntRange(1), metavar="N", help="The header's line."),
    click.option(
        "--skip-rows",
        type=_parse_lines,
        multiple=True,
        metavar="LINES",
        help="Lines to leave out, such as 2-3,10.",
    ),
    click.option(
        "--format", type=_choice(FORMATS), metavar="NAME", help=f"Of a text file: {_names(FORMATS)}"
    ),
    click.option(
        "--separator", type=_parse_separator, metavar="CHAR", help="A character, tab or space."
    ),
    click.option("--sheet", help="A spreadsheet's sheet, by name or number."),
    click.option("--encoding", help="Of a text file, such as cp1251."),
    click.option(
        "--na", multiple=True, metavar="TEXT", help="Another spelling of a missing value."
    ),
    click.option(
        "--not-na", multiple=True, metavar="TEXT", help="A value, such as NA, that is not missing."
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--dates", type=_choice(["dmy", "mdy"]), help="How to read 01/02/2024."),
)

_labels = click.option(
    "--labels", type=TABLE, metavar="FILE", help="A label for each row, if the table has none."
)
columns = _group(
    COLUMNS,
    click.option("--label", metavar="COLUMN", help="The column to predict.  [default: the last]"),
    _labels,
    click.option("--id", metavar="COLUMN", help="Names the rows.  [default: their lines]"),
    click.option("--group", metavar="COLUMN", help="Rows that share it are held out together."),
    _columns("--drop", "Columns to leave out."),
    _columns("--keep", "Columns to use although they look like ids."),
    _columns("--numeric", "Columns whose values are numbers."),
    _columns("--categorical", "Columns whose values are categories."),
    _columns("--datetime", "Columns whose values are dates or times."),
    click.option(
        "--ordinal",
        type=_parse_ordinal,
        multiple=True,
        metavar="COLUMNS=LEVELS",
        help="Ordered categories, such as size=S,M,L.",
    ),
)
model_label = _group(
    COLUMNS,
    click.option("--label", metavar="COLUMN", help="The true labels.  [default: as in training]"),
    _labels,
)

weights = _group(
    SETTINGS,
    click.option(
        "--weights",
        type=_choice(WEIGHTS),
        metavar="NAME",
        help=f"How votes fall off with distance: {_names(WEIGHTS)}",
    ),
)
scale = _group(
    SETTINGS,
    click.option(
        "--scale",
        type=_choice(SCALES),
        metavar="NAME",
        help=f"How columns are put on one scale: {_names(SCALES)}",
    ),
)
several_k = click.option(
    "-k",
    "--n-neighbors",
    type=_several(click.IntRange(1)),
    metavar="K[,K...]",
    help="How many neighbours vote. With a list, the test table gets a score for each.",
)
distance = _group(
    SETTINGS,
    click.option(
        "-p",
        type=parse_p,
        metavar="P",
        help="The Minkowski power: above 0, inf, or W as '[[2,1],[1,2]]'.",
    ),
    click.option(
        "--metric",
        type=_several(click.types.FuncParamType(str.casefold)),
        metavar="NAME[,...]",
        help="Another distance, by scikit-learn's name, such as cosine.",
    ),
    scale,
)
settings = _group(
    SETTINGS,
    several_k,
    distance,
    weights,
    click.option(
        "--temperature",
        type=_several(click.FloatRange(0, min_open=True)),
        metavar="T[,T...]",
        help="Asks for softmax weights, exp(-distance / T).",
    ),
    click.option(
        "--learn-metric",
        type=_choice([*LEARNING]),
        metavar="[KIND]",
        callback=lambda _context, _option, word: LEARNING.get(word),
        help=f"What to learn from the labels: {_names([*LEARNING])} On its own it means true.",
    ),
    click.option(
        "--penalty",
        type=click.FloatRange(0),
        metavar="NUMBER",
        help="How firmly learning is held back.",
    ),
    click.option(
        "--calibrate/--no-calibrate", default=None, help="Whether a prior has a share of each vote."
    ),
)

scoring = _group(
    JUDGING,
    click.option(
        "--scoring", type=_choice(SCORES), metavar="NAME", help=f"The score: {_names(SCORES)}"
    ),
)
judging = _group(
    JUDGING,
    click.option(
        "--test", type=TABLE, metavar="TABLE", help="A labelled table to score the model on."
    ),
    click.option("--test-labels", type=TABLE, metavar="FILE", help="Its labels, as for --labels."),
    click.option("--test-sheet", metavar="SHEET", help="Its sheet.  [default: as --sheet]"),
    click.option("--time", metavar="COLUMN", help="Tests only later rows, each on earlier ones."),
    scoring,
    click.option(
        "--cost",
        type=_parse_cost,
        metavar="TEXT",
        help="TRUE:PREDICTED=COST, such as bad:good=5. Other mistakes cost 1.",
    ),
    click.option(
        "--class-weight",
        type=_parse_class_weight,
        metavar="TEXT",
        help="'balanced', or yes=3,no=1.",
    ),
)

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
model = click.argument("model", type=click.Path(exists=True, dir_okay=False))
device = _group(
    RUNNING, click.option("--device", default="cpu", metavar="NAME", help="cpu, or cuda for a GPU.")
)
running = _group(
    RUNNING,
    device,
    click.option("--scheduler", metavar="ADDRESS", help="Of a Dask cluster to work on."),
)
training = _group(
    GENERAL,
    click.option("--regress", is_flag=True, help="The label is a number to predict, not a class."),
    click.option("--report", type=FILE, help="Also write this HTML page."),
    as_json,
    columns,
    judging,
    settings,
    reading,
    running,
)
