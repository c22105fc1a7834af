"""Joins a file of labels to a table that has none, such as an array of embeddings."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from nearkin.tables.label import CLASS_NAMES
from nearkin.tables.layout import ReadOptions, looks_numeric
from nearkin.tables.read import read_table
from nearkin.tables.table import Table, counted, matching_names, plain_name, safe_name, unique_names
from nearkin.tables.vectors import POSITIONAL_NAME, is_vector_type

USUAL_HEADINGS = CLASS_NAMES | {"target", "y"}
SNIFFED_LABELS = 100_000


def with_labels(
    table: Table, path: str, how: ReadOptions, label: str | None, others: Sequence[str]
) -> Table:
    """Adds the file's column of labels, and those of `others` that it has.

    The rows are matched by their order, so their numbers must agree.
    """
    try:
        found = _read(path, table.frame.height, ReadOptions(encoding=how.encoding), label)
        own = _label_column(found, label)
    except ValueError as error:
        raise ValueError(f"In the file of labels: {error}") from None
    is_named = found.header and not POSITIONAL_NAME.fullmatch(own)
    name = label if label and not label.isdecimal() else own if is_named else "y"
    if name in table.frame.columns:
        raise ValueError(f"The table has a column {name!r} already, so it needs no file of labels.")
    wanted = {match for one in others for match in matching_names(one, found.frame.columns)}
    added = [
        *found.frame.select(sorted(wanted - {own, *table.frame.columns})),
        found.frame[own].alias(safe_name(name)),
    ]
    header = table.header and [*table.header, *(one.name for one in added)]
    return replace(
        table, frame=table.frame.with_columns(added), header=header, label=added[-1].name
    )


def _label_column(found: Table, label: str | None) -> str:
    """The one that is asked for, or else one with a name such as "label", or else the last."""
    names = found.frame.columns
    if label and (matching_names(label, names) or label.isdecimal()):
        return found.find(label)
    if names[-1] == f"x{len(names)}" or is_vector_type(found.frame.dtypes[-1]):
        raise ValueError("It has several numbers for each row. Of one-hot labels, take the argmax.")
    if usual := [name for name in names if plain_name(name) in USUAL_HEADINGS]:
        return usual[-1]
    if label and label not in USUAL_HEADINGS and found.header and len(names) > 1:
        return found.find(label)
    return names[-1]


def _read(path: str, count: int, how: ReadOptions, label: str | None) -> Table:
    """More lines than there are rows must hold a header. Without one, a whole line is a label."""
    separator = None if label and label.isdecimal() else "\t"
    found = read_table(path, replace(how, has_header=False, separator=separator))
    first, *rest = map(str, found.frame[:, -1].head(SNIFFED_LABELS))
    label_count = found.frame.height
    if found.header is None and label_count > count and not _is_a_label(first, rest):
        if table := _with_several_columns(path, count, how):
            return _without_exponents(table)
        if label_count == count + 1:
            # The header was read as a row, or else labels that equal it would pass for its repeats.
            header = [str(cell or "") for cell in found.frame.row(0)]
            found = replace(found.part(slice(1, None)).renamed(unique_names(header)), header=header)
            label_count = count
    elif found.header is None and _is_a_heading(first, rest):
        label_count -= 1
    if label_count != count:
        advice = " Give each label a line of its own." * (label_count == 1)
        raise ValueError(
            f"It has {counted(label_count, 'label')}, but the table has {count:,} rows.{advice}"
        )
    return _without_exponents(found)


def _with_several_columns(path: str, count: int, how: ReadOptions) -> Table | None:
    """The file as an ordinary table with a header, if it is one with `count` rows."""
    # The first line is tried first, as a header from pandas such as ",0" would pass for a title.
    for header_line in (1, None):
        with contextlib.suppress(ValueError):
            found = read_table(path, replace(how, header_line=header_line))
            found = found.where(~found.is_blank()) if found.frame.height > count else found
            if found.header and found.frame.width > 1 and found.frame.height == count:
                return found
    return None


def _without_exponents(found: Table) -> Table:
    """`numpy.savetxt` writes the class 1 as 1.000000000000000000e+00."""
    cells = found.frame[:, -1]
    if cells.dtype != pl.String or not cells.str.contains(r"^-?\d\.\d{18}e[-+]\d\d$").all():
        return found
    return replace(found, frame=found.frame.with_columns(cells.cast(pl.Float64)))


def _is_a_label(first: str, rest: list[str]) -> bool:
    """Pandas heads a column that has no name with 0."""
    return first not in ("0", ",0") and (looks_numeric(first) or first in rest)


def _is_a_heading(first: str, rest: list[str]) -> bool:
    is_odd = bool(rest) and not looks_numeric(first) and all(map(looks_numeric, rest))
    last_word = re.split(r"[ ,;|]", plain_name(first))[-1]
    return first not in rest and (is_odd or last_word in USUAL_HEADINGS)
