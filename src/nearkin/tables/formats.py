"""Reads the formats other than delimited text: spreadsheets, npz, Parquet, ARFF and LIBSVM.

It also unpacks gzip, limits the size to which gzip and zip files may unpack, and lists the files of
a Parquet folder or glob. `tables.read` detects the format and calls the right reader.
"""

import contextlib
import csv
import datetime
import glob
import gzip
import re
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from nearkin.support.arrays import Array
from nearkin.tables.delimited import SNIFFED_ROWS, table_from_rows
from nearkin.tables.layout import Layout, ReadOptions, Row, find_layout
from nearkin.tables.table import Table, listed, matching_names, require_size, require_width

# A file may unpack to ALLOWED_BYTES or to ALLOWED_RATIO times its own size, whichever is larger.
ALLOWED_BYTES, ALLOWED_RATIO = 2**30, 200
BLOCK_BYTES = 2**22


@contextlib.contextmanager
def reading_with_library(kind: str) -> Iterator[None]:
    """Turns a library's failure to read a file into a ValueError.

    A damaged file can raise an error of any type, and a panic in Rust is not even an Exception.
    """
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:
        raise ValueError(
            f"The {kind} file cannot be read, and may be damaged or cut short: {error}"
        ) from None


def _require_allowed(size: int, packed_size: int) -> None:
    if size > max(ALLOWED_BYTES, ALLOWED_RATIO * packed_size):
        raise ValueError(
            f"The file unpacks to more than the limit of 1 GiB and {ALLOWED_RATIO} times its size. "
            "If it is what you expect, unpack it yourself, or save it without compression."
        )


def gunzip(stream: IO[bytes], out: IO[bytes], packed_size: int) -> None:
    with gzip.open(stream) as unpacked:
        while True:
            with reading_with_library("gzip"):
                block = unpacked.read(BLOCK_BYTES)
            if not block:
                return
            _require_allowed(out.tell() + len(block), packed_size)
            out.write(block)


def zip_members(stream: IO[bytes], packed_size: int) -> list[str]:
    """The names in a zip file. Raises if the file would unpack to more than is allowed."""
    with reading_with_library("zip"), zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
    _require_allowed(sum(member.file_size for member in members), packed_size)
    return [member.filename for member in members]


def read_sheet(stream: IO[bytes], options: ReadOptions) -> Table:
    """Reads the chosen sheet of a spreadsheet, or else the first one that is not empty."""
    from python_calamine import CalamineWorkbook

    with reading_with_library("spreadsheet"):
        book = CalamineWorkbook.from_filelike(stream)
    names = book.sheet_names
    for name in names if options.sheet is None else [_find_sheet(options.sheet, names)]:
        with reading_with_library("spreadsheet"):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            cells = sheet.to_python(skip_empty_area=False)
        rows = [Row(line, [*map(_as_text, row)]) for line, row in enumerate(cells, 1)]
        if filled := [row for row in rows if row.filled]:
            break
    else:
        raise ValueError("The sheet is empty.")
    layout = find_layout(filled[:SNIFFED_ROWS], options, titles_may_be_wide=False)
    table = table_from_rows([row for row in rows if row.line > layout.last_line_above], layout)
    notes = [f"read sheet {name!r} of {listed(names)} (--sheet)"] * (len(names) > 1)
    return replace(table, line_word="Row", notes=notes + table.notes)


def _find_sheet(wanted: str, names: list[str]) -> str:
    if matches := matching_names(wanted, names):
        return matches[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise ValueError(f"No sheet is named {wanted!r}. The sheets are {listed(names)}.")


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def _npz_member(arrays: Any, name: str) -> Array:
    try:
        with reading_with_library("npz"):
            return np.asarray(arrays[name])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise ValueError(
            f"{name} in the npz file holds Python objects. Save text labels as y.astype(str)."
        ) from None


def read_npz(stream: IO[bytes]) -> Table:
    with np.load(stream, allow_pickle=False) as arrays:
        names = {name.casefold(): name for name in arrays.files}
        pairs = [("x", "y"), ("x_train", "y_train"), ("data", "target"), ("arr_0", "arr_1")]
        found = next((pair for pair in pairs if pair[0] in names), None)
        if found is None:
            raise ValueError(
                f"An npz file needs the arrays X and y, but has {listed(arrays.files)}."
            )
        X, y = (_npz_member(arrays, names[name]) if name in names else None for name in found)
    if X is None or X.ndim < 2 or X.dtype.kind not in "fiub" or not X.size:
        raise ValueError(f"{names[found[0]]} in the npz file must be a table of numbers.")
    X = X.reshape(len(X), -1)
    require_width(X.shape[1])
    X = X.astype(np.result_type(X.dtype, np.float32))
    frame = pl.from_numpy(X, [f"x{j}" for j in range(1, X.shape[1] + 1)], orient="row")
    if y is not None:
        if y.shape not in ((len(X),), (len(X), 1)):
            raise ValueError(f"The npz file has {len(X)} rows, but labels of shape {y.shape}.")
        frame = frame.with_columns(y=pl.Series(y.ravel().astype(str)))
    unused = [name for key, name in names.items() if key not in found]
    notes = [f"did not use the arrays {listed(unused)}"] * bool(unused)
    return Table(frame, np.arange(len(X)), "Row", notes, frame.columns)


# Parquet is read in slices of about this many cells.
SLICE_CELLS = 2**22

# What pandas and Dask call an unnamed index when they write it as a column.
INDEX_COLUMN = r"^__(index_level_\d+|null_dask_index)__$"


def files_of(source: str | Path) -> list[str] | None:
    """The Parquet files of a folder or glob in natural order, or None for one ordinary file."""
    path = Path(source)
    if path.is_dir():
        found = [one for one in path.rglob("*") if not _is_hidden(one.relative_to(path))]
    elif path.exists() or not glob.has_magic(str(source)):
        return None
    else:
        found = [Path(one) for one in glob.glob(str(source), recursive=True)]
    files = [one for one in found if one.is_file() and not _is_hidden(Path(one.name))]
    if others := [one for one in files if not is_parquet(one)]:
        raise ValueError(
            f"Several files are read as one table only if all are Parquet, and {others[0]} is not."
        )
    if not files:
        raise ValueError(f"There is no Parquet file in {source}.")
    return sorted((str(one.absolute()) for one in files), key=_natural_order)


def _is_hidden(path: Path) -> bool:
    """Whether a path is metadata, such as the _SUCCESS and .crc files beside the data."""
    return any(name.startswith(("_", ".")) and "=" not in name for name in path.parts)


def is_parquet(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def _natural_order(name: str) -> list[str | int]:
    return [
        int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))
    ]


class Parquet:
    """A lazy reader of one Parquet stream or of several files.

    Files are Hive-partitioned: a folder named like `colour=red` gives its files that column.
    """

    def __init__(self, source: IO[bytes] | list[str]) -> None:
        self.source = source
        with reading_with_library("Parquet"):
            self.names = self._scan().collect_schema().names()
            self.row_count: int = self._scan().select(pl.len()).collect().item()
        require_width(len(self.names))

    def _scan(self) -> pl.LazyFrame:
        is_many = isinstance(self.source, list)
        return pl.scan_parquet(self.source, glob=False, hive_partitioning=is_many).select(
            pl.exclude(INDEX_COLUMN)
        )

    def rows(self, rows: slice, columns: list[str] | None = None) -> Table:
        """Reads a slice of the rows, which may have a step."""
        with reading_with_library("Parquet"):
            scan = self._scan().slice(rows.start, rows.stop - rows.start)
            if columns is not None:
                scan = scan.select(pl.nth([*map(self.names.index, columns)]))
            frame = scan.gather_every(rows.step or 1).collect()
        lines = np.arange(frame.height) * (rows.step or 1) + rows.start + 1
        return Table(frame, lines, "Row", header=frame.columns)

    def slices(self, is_held_whole: bool) -> Iterator[Table]:
        if is_held_whole:
            require_size(self.row_count, len(self.names))
        step = max(SLICE_CELLS // max(len(self.names), 1), 1)
        for start in range(0, max(self.row_count, 1), step):
            yield self.rows(slice(start, start + step))


# LIBSVM rows are made dense this many cells at a time.
TEXT_SLICE_CELLS = 2**22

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
    """Whether text starts like LIBSVM. The test is looser if a model's columns are x1, x2, ..."""
    lines = [line.partition("#")[0].strip() for line in head.split("\n")[:-1][:50]]
    if known_names and all(re.fullmatch(r"x\d+", name) for name in known_names):
        return any(re.search(r"(^|\s)\d+:", line) for line in lines[:2]) and "," not in lines[0]
    # With one pair on each line, they might be times of day.
    has_pairs = any(line.count(":") > 1 or re.search(r"\s1:(?!\d\d$)", line) for line in lines)
    return has_pairs and all(_LIBSVM_LINE.fullmatch(line) for line in lines[:2] if line)


def read_libsvm(blocks: Iterator[str], is_held_whole: bool) -> Iterator[Table]:
    """Yields LIBSVM rows as dense tables, with the columns up to the highest that a block uses."""
    row_count = widest = 0
    for lines in _numbered_lines(blocks, "#"):
        parsed = [_libsvm_row(*line) for line in lines]
        used = [column for _, cells in parsed for column in cells]
        first, width = min(min(used, default=1), 1), max(used, default=1) + 1
        require_width(width)
        row_count, widest = row_count + len(lines), max(widest, width)
        if is_held_whole:
            require_size(row_count, widest)
        step = TEXT_SLICE_CELLS // width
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
