"""Reads Weka's ARFF. SciPy's reader lacks strings and sparse rows, and liac-arff lacks dates."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.tables.table import CATEGORY, DATE, NUMBER, Table, counted, series_of, unique_names
from nearkin.tables.values import MISSING_SPELLINGS

# Commas and spaces both separate tokens, and outside quotes % starts a comment.
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[{}'"]|[^\s,{}%'"][^\s,{}%]*""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

# Java's date patterns, which ARFF uses, as Polars spells them.
_DATE_FIELDS = {
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m"},
    **{"dd": "%d", "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M"},
    **{"ss": "%S", "SSS": "%3f", "a": "%p", "Z": "%z", "XXX": "%:z", "EEE": "%a"},
}


class Attribute(NamedTuple):
    name: str
    kind: str | None  # None for a string.
    values: list[str]  # The categories, or a date's format.


def is_arff(head: str) -> bool:
    return re.match(r"(\s*%.*\n)*\s*@relation\b", head, re.IGNORECASE) is not None


def _tokens(number: int, line: str) -> list[str]:
    """A line's tokens, with their quotes."""
    tokens = [token for token in _TOKEN.findall(line) if token[0] != "%"]
    if "'" in tokens or '"' in tokens:
        raise ValueError(f"Line {number} has a quote that is not closed.")
    return tokens


def _unquoted(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _attribute(number: int, tokens: list[str]) -> Attribute:
    kind = tokens[2].casefold() if len(tokens) > 2 else ""
    rest = [_unquoted(token) for token in tokens[3:] if token != "}"]
    if kind in ("numeric", "real", "integer"):
        return Attribute(_unquoted(tokens[1]), NUMBER, [])
    if kind in ("string", "date") or (kind == "{" and rest):
        return Attribute(_unquoted(tokens[1]), {"date": DATE, "{": CATEGORY}.get(kind), rest)
    raise ValueError(
        f"Line {number} is not an @attribute that is numeric, a string, a date or a list of values."
    )


def read_arff(blocks: Iterator[list[tuple[int, str]]]) -> Iterator[Table]:
    """Takes blocks of numbered lines, and yields a table for each."""
    attributes: list[Attribute] = []
    is_data = False
    for lines in blocks:
        rows: dict[int, list[str | None]] = {}
        weighted = 0
        for number, line in lines:
            if not (tokens := _tokens(number, line)):
                continue
            if is_data:
                has_weight = len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}"
                rows[number] = _cells(number, tokens[: -3 if has_weight else None], attributes)
                weighted += has_weight
            elif tokens[0].casefold() == "@attribute":
                attributes.append(_attribute(number, tokens))
            elif tokens[0].casefold() == "@data":
                is_data = bool(attributes)
        if not is_data:
            raise ValueError("The ARFF file has no @attribute lines followed by @data.")
        notes = [f"ignored the instance weights of {counted(weighted, 'row')}"] * bool(weighted)
        yield _table(attributes, rows, notes)


def _cells(number: int, tokens: list[str], attributes: list[Attribute]) -> list[str | None]:
    """A row's values. Only a ? without quotes is missing."""
    values = [None if token == "?" else _unquoted(token) for token in tokens]
    if tokens[0] != "{":
        if len(tokens) != len(attributes):
            raise ValueError(
                f"Line {number} has {len(tokens)} values for {len(attributes)} attributes. ARFF "
                "needs quotes around a value with a space, and ? for a missing one."
            )
        return values
    # A sparse row leaves out zeros, and the first of an attribute's categories counts as zero.
    cells: list[str | None] = [one.values[0] if one.kind == CATEGORY else "0" for one in attributes]
    places = [int(one) if one.isdecimal() else len(cells) for one in tokens[1:-1:2]]
    if tokens[-1] != "}" or len(tokens) % 2 or max(places, default=0) >= len(cells):
        raise ValueError(f"Line {number} is not a sparse row such as {{0 5.3, 2 oak}}.")
    for place, value in zip(places, values[2::2], strict=True):
        cells[place] = value
    return cells


def _table(
    attributes: list[Attribute], rows: dict[int, list[str | None]], notes: list[str]
) -> Table:
    header, lines = [one.name for one in attributes], np.array(list(rows), np.int64)
    named = dict(zip(unique_names(header), attributes, strict=True))
    frame = pl.DataFrame(
        {
            name: _typed(series_of([row[j] for row in rows.values()]), attribute, lines.tolist())
            for j, (name, attribute) in enumerate(named.items())
        }
    )
    kinds = {name: one.kind for name, one in named.items() if one.kind}
    declared = {value for one in attributes if one.kind == CATEGORY for value in one.values}
    not_na = sorted(value for value in declared if value.lower() in MISSING_SPELLINGS - {""})
    return Table(frame, lines, notes=notes, header=header, kinds=kinds, not_na=not_na)


def _typed(cells: pl.Series, attribute: Attribute, lines: list[int]) -> pl.Series:
    """Parses declared numbers and dates, so that no other notation or order can be read in."""
    if attribute.kind == NUMBER:
        for kind in (pl.Int64, pl.Float64):
            if (numbers := cells.cast(kind, strict=False)).null_count() == cells.null_count():
                return numbers
    if attribute.kind != DATE or not attribute.values:
        return cells
    pattern = re.sub(
        r"'([^']*)'|([A-Za-z])\2*",
        lambda match: match[1] or _DATE_FIELDS.get(match[0], match[0]),
        attribute.values[0],
    )
    text = cells
    for field, present, filler in [
        ("%d", "%d", "1"),
        ("%m", "%[mbB]", "1"),
        ("%Y", "%[Yy]", "1970"),
    ]:
        if not re.search(present, pattern):  # Polars needs a whole date.
            text, pattern = text + f" {filler}", f"{pattern} {field}"
    try:
        stamps = text.str.to_datetime(pattern, time_unit="us", strict=False)
    except pl.exceptions.PolarsError:
        stamps = pl.Series([None] * len(cells), dtype=pl.Datetime)
    if len(unread := (stamps.is_null() & cells.is_not_null()).arg_true()):
        raise ValueError(
            f"Line {lines[unread[0]]} has {cells[unread[0]]!r:.50} for {attribute.name!r}, which "
            f"cannot be read in the format {attribute.values[0]!r}. Write it as 2024-01-31."
        )
    return stamps
