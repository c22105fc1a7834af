"""Turns a table's cells into numeric features and labels."""

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.tables.text import Table, looks_numeric

MISSING = {"", "?", "na", "n/a", "nan", "null", "#n/a"}

# A spelling with less than this share of its class's rows is a slip, not a class of its own.
STRAY_SHARE = 0.25

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Dataset(NamedTuple):
    X: Array
    y: Array
    features: list[str]
    label: str
    notes: list[str]


def to_dataset(table: Table, label: str | None) -> Dataset:
    """The label is the named column, or else the last."""
    position = len(table.names) - 1 if label is None else _find_column(table.names, label)
    notes = list(table.notes)
    rows = [row for row in table.rows if row.cells[position].casefold() not in MISSING]
    if len(rows) < len(table.rows):
        notes.append(f"dropped {len(table.rows) - len(rows)} of the rows for having no label")
    if not rows:
        raise ValueError(f"The label column {table.names[position]!r} is empty.")
    lines = [row.line for row in rows]
    y = _labels([row.cells[position] for row in rows], table.names[position], notes)

    features, columns = [], []
    has_decimal_commas = any(
        "," in cell and looks_numeric(cell) for row in rows for cell in row.cells
    )
    for j, name in enumerate(table.names):
        if j == position:
            continue
        cells = [row.cells[j] for row in rows]
        if _identifies_rows(name, j, [row.cells[j] for row in table.rows]):
            notes.append(f"dropped column {j + 1} {name!r}, which only identifies the rows")
        else:
            features.append(name)
            columns.append(_numbers(cells, lines, name))
            for mark in ",." if has_decimal_commas else ",":
                _refuse_ambiguous_mark(mark, cells, lines, name)
    if not columns:
        raise ValueError("The table has no columns beside the label to measure distance by.")
    return Dataset(np.column_stack(columns), y, features, table.names[position], notes)


def _find_column(names: list[str], wanted: str) -> int:
    matches = [j for j, name in enumerate(names) if name == wanted]
    matches = matches or [j for j, name in enumerate(names) if _plain(name) == _plain(wanted)]
    if len(matches) != 1:
        problem = "Several columns are" if matches else "No column is"
        raise ValueError(f"{problem} named {wanted!r}. The columns are {names}.")
    return matches[0]


def _identifies_rows(name: str, position: int, cells: list[str]) -> bool:
    """In a file that is sorted by class, a row number would give the label away."""
    if len(set(cells)) < len(cells):
        return False
    if _plain(name) == "id" or (position == 0 and _plain(name) in ("", "unnamed: 0")):
        return True
    if len(cells) < 20 or not all(cell.isdecimal() for cell in cells):
        return False
    return bool((np.diff(np.array(cells, np.float64)) == 1).all())


def _numbers(cells: list[str], lines: list[int], name: str) -> Array:
    for cell, line in zip(cells, lines, strict=True):
        if cell.casefold() in MISSING:
            raise ValueError(
                f"Line {line} has no value in column {name!r}. Fill it or remove the row."
            )
        if not looks_numeric(cell) or cell.count(".") + cell.count(",") > 1:
            raise ValueError(
                f"Line {line} has {cell!r:.40} in column {name!r}, which is not a plain number."
            )
    return np.array([_to_float(cell) for cell in cells])


def _refuse_ambiguous_mark(mark: str, cells: list[str], lines: list[int], name: str) -> None:
    marked = [(cell, line) for cell, line in zip(cells, lines, strict=True) if mark in cell]
    if marked and all(_THOUSANDS.fullmatch(cell) for cell, _ in marked):
        cell, line = marked[0]
        raise ValueError(
            f"Line {line} has {cell!r} in column {name!r}, where {mark!r} may mark decimals or "
            "thousands. Save the file with decimal points and no thousands separators."
        )


def _to_float(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def _labels(cells: list[str], name: str, notes: list[str]) -> Array:
    counts = Counter(cells)
    if len(cells) >= 20 and 2 * len(counts) > len(cells):
        raise ValueError(
            f"Column {name!r} has {len(counts)} different values in {len(cells)} rows, so it does "
            "not look like classes. Name the label's column with --label."
        )
    if all(
        re.fullmatch(r"[-+]?\d{1,18}([.,]0*)?", cell) and not re.match(r"0\d", cell)
        for cell in counts
    ):
        return np.array([int(re.split("[.,]", cell)[0]) for cell in cells])
    if (
        all(looks_numeric(cell) for cell in counts)
        and len(counts) > 20
        and not all(map(str.isdecimal, counts))
    ):
        raise ValueError(
            f"Column {name!r} holds measurements, not classes. Name the label with --label."
        )
    usual: dict[str, str] = {}
    spelling = {}
    for cell, count in counts.most_common():
        main = usual.setdefault(_plain(cell), cell)
        spelling[cell] = main if count < STRAY_SHARE * (count + counts[main]) else cell
        if spelling[cell] != cell:
            notes.append(f"read the label {cell!r} as {main!r}")
    return np.array([spelling[cell] for cell in cells], object)
