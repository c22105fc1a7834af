"""Joins a file of labels to a table that has none, such as an array of embeddings."""

import re
from collections.abc import Sequence
from dataclasses import replace

from nearkin.tables.label import CLASS_NAMES
from nearkin.tables.layout import ReadOptions, looks_numeric
from nearkin.tables.read import read_table
from nearkin.tables.table import Table, matching_names, plain_name, unique_names

USUAL_HEADINGS = CLASS_NAMES | {"target", "y"}
SNIFFED_LABELS = 100_000


def with_labels(
    table: Table, path: str, how: ReadOptions, label: str | None, others: Sequence[str]
) -> Table:
    """Adds the file's column `label`, or else its last, and those of `others` that it has.

    The rows are matched by their order, so their numbers must agree.
    """
    try:
        found = _read(path, table.frame.height, ReadOptions(encoding=how.encoding), label)
    except ValueError as error:
        raise ValueError(f"In the file of labels: {error}") from None
    names = found.frame.columns
    is_named = label and (
        matching_names(label, names) or label.isdecimal() or (found.header and names[1:])
    )
    own = found.find(label) if label and is_named else names[-1]
    name = label if label and not label.isdecimal() else own if found.header else "y"
    if name in table.frame.columns:
        raise ValueError(f"The table has a column {name!r} already, so it needs no file of labels.")
    wanted = {match for one in others for match in matching_names(one, names)} - {
        own,
        *table.frame.columns,
    }
    added = [*found.frame.select(sorted(wanted)), found.frame[own].alias(unique_names([name])[0])]
    frame = table.frame.with_columns(added)
    header = table.header and [*table.header, *(one.name for one in added)]
    return replace(table, frame=frame, header=header, label=added[-1].name)


def _read(path: str, count: int, how: ReadOptions, label: str | None) -> Table:
    """One more line than there are rows is a header. Without one, a whole line is a label."""
    separator = None if label and label.isdecimal() else "\t"
    found = read_table(path, replace(how, has_header=False, separator=separator))
    first, *rest = map(str, found.frame[:, -1].head(SNIFFED_LABELS))
    label_count = found.frame.height
    if found.header is None and label_count == count + 1 and not _is_a_label(first, rest):
        separator = next((mark for mark in ";,|" if mark in first), separator)
        found = read_table(path, replace(how, header_line=int(found.lines[0]), separator=separator))
        label_count = found.frame.height
    elif found.header is None and _is_a_heading(first, rest):
        label_count -= 1
    if label_count != count:
        raise ValueError(f"It has {label_count:,} labels, but the table has {count:,} rows.")
    return found


def _is_a_label(first: str, rest: list[str]) -> bool:
    """Pandas heads a column that has no name with 0."""
    return first != "0" and (looks_numeric(first) or first in rest)


def _is_a_heading(first: str, rest: list[str]) -> bool:
    is_odd = bool(rest) and not looks_numeric(first) and all(map(looks_numeric, rest))
    last_word = re.split(r"[ ,;|]", plain_name(first))[-1]
    return first not in rest and (is_odd or last_word in USUAL_HEADINGS)
