"""Reads Weka's ARFF and LIBSVM's format."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from nearkin.tables.delimited import table_from_rows
from nearkin.tables.layout import Layout, Row
from nearkin.tables.table import Table, require_size, require_width

# LIBSVM rows are made dense this many cells at a time.
SLICE_CELLS = 2**22

_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(\S.*)""", re.IGNORECASE)
_LIBSVM_LINE = re.compile(r"[^\s:,;]+(\s+qid:\d+)?(\s+\d+:[^\s:,;]+)*")


def _numbered_lines(blocks: Iterator[str], comment: str) -> Iterator[list[tuple[int, str]]]:
    """For each block, the lines that are neither empty nor comments."""
    start = 1
    for block in blocks:
        lines = list(enumerate(map(str.strip, block.split("\n")[:-1]), start))
        start += len(lines)
        yield [(number, line) for number, line in lines if line and line[0] != comment]


def is_arff(head: str) -> bool:
    return re.match(r"(\s*%.*\n)*\s*@relation\b", head, re.IGNORECASE) is not None


def read_arff(blocks: Iterator[str]) -> Iterator[Table]:
    kinds: list[tuple[str, str]] = []
    is_data = False
    for lines in _numbered_lines(blocks, "%"):
        rows = []
        for number, line in lines:
            if is_data:
                rows.append(Row(number, _arff_cells(number, line)))
            elif match := _ATTRIBUTE.fullmatch(line):
                kinds.append((match[1].strip("'\""), match[2]))
            is_data |= line.casefold().startswith("@data")
        if not (is_data and kinds):
            raise ValueError("The ARFF file has no @attribute lines followed by @data.")
        table = table_from_rows(rows, Layout(len(kinds), [name for name, _ in kinds], 0, []))
        named = zip(table.frame.columns, kinds, strict=True)
        yield replace(table, categorical=[name for name, (_, kind) in named if kind[0] == "{"])


def _arff_cells(number: int, line: str) -> list[str]:
    if line.startswith("{"):
        raise ValueError(f"Line {number} is sparse ARFF. Save the file as plain ARFF or LIBSVM.")
    if "%" in line:  # Outside quotes it starts a comment, unless it ends a word such as 50%.
        line = re.sub(r"""('(?:\\.|[^'])*'|"[^"]*")|\s+%.*""", r"\1", line)
    quote = '"' if re.search(r'(^|,)\s*"', line) else "'"
    return next(csv.reader([line], quotechar=quote, escapechar="\\", skipinitialspace=True))


def is_libsvm(head: str, known_names: Collection[str]) -> bool:
    lines = [line.partition("#")[0].strip() for line in head.split("\n")[:-1][:50]]
    if known_names and all(re.fullmatch(r"x\d+", name) for name in known_names):
        return any(re.search(r"(^|\s)\d+:", line) for line in lines[:2]) and "," not in lines[0]
    # With one pair on each line, they might be times of day.
    has_pairs = any(line.count(":") > 1 or re.search(r"\s1:(?!\d\d$)", line) for line in lines)
    return has_pairs and all(_LIBSVM_LINE.fullmatch(line) for line in lines[:2] if line)


def read_libsvm(blocks: Iterator[str], is_held_whole: bool) -> Iterator[Table]:
    """Each slice has the columns up to the highest that it uses."""
    row_count = widest = 0
    for lines in _numbered_lines(blocks, "#"):
        parsed = [_libsvm_row(*line) for line in lines]
        used = [column for _, cells in parsed for column in cells]
        first, width = min(min(used, default=1), 1), max(used, default=1) + 1
        require_width(width)
        row_count, widest = row_count + len(lines), max(widest, width)
        if is_held_whole:
            require_size(row_count, widest)
        step = SLICE_CELLS // width
        for start in range(0, len(parsed), step):
            part = parsed[start : start + step]
            X = np.zeros((len(part), width))
            for row, (_, cells) in zip(X, part, strict=True):
                row[list(cells)] = list(cells.values())
            frame = pl.from_numpy(
                X[:, first:], [f"x{j}" for j in range(first, width)], orient="row"
            )
            frame.insert_column(0, pl.Series("label", [label for label, _ in part]))
            numbers = np.array([number for number, _ in lines[start : start + step]])
            yield Table(frame, numbers, header=frame.columns, label="label", absent_is_zero=True)


def _libsvm_row(number: int, line: str) -> tuple[str, dict[int, float]]:
    label, *pairs = line.partition("#")[0].split()
    try:
        split = [pair.split(":") for pair in pairs if not pair.startswith("qid:")]
        cells = {int(column): float(value) for column, value in split}
        if ":" not in label and len(cells) == len(split) and min(cells, default=0) >= 0:
            return label, cells
    except ValueError:
        pass
    raise ValueError(f"Line {number} is not a label and then column:value pairs: {line!r:.70}")
