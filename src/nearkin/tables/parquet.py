"""Lists the files that a folder or a pattern names, and reads Parquet files as one table."""

import glob
import itertools
import os
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl

from nearkin.tables.table import (
    CATEGORY,
    Table,
    listed,
    require_size,
    require_width,
    safe_name,
)
from nearkin.tables.unpack import is_metadata, reading_with_library
from nearkin.tables.vectors import is_vector_type, usual_length

MAGIC = b"PAR1"

# Parquet is read in slices of about this many cells.
SLICE_CELLS = 2**22
VECTOR_SLICE_ROWS, SMALL_BYTES = 2**16, 2**27

# What pandas and Dask call an unnamed index when they write it as a column.
INDEX_COLUMN = r"^__(index_level_\d+|null_dask_index)__$"

Sources = str | Path | Sequence[str | Path]


class File(NamedTuple):
    path: str | IO[bytes]
    partition: dict[str, str | None] = {}  # noqa: RUF012  # From folders such as `colour=red`.


def files_of(sources: Sources) -> list[File]:
    """The files that some paths, folders or patterns name, each source's in natural order."""
    if not isinstance(sources, str | Path):
        return [file for source in sources for file in files_of(source)]
    root = Path(sources)
    if root.is_dir():
        found = [one for one in root.rglob("*") if not is_metadata(one.relative_to(root))]
    elif root.exists() or not glob.has_magic(str(sources)):
        return [File(str(sources))]
    else:
        root = Path(*itertools.takewhile(lambda part: not glob.has_magic(part), root.parts))
        found = [Path(one) for one in glob.glob(str(sources), recursive=True)]
    files = [one for one in found if one.is_file() and not is_metadata(Path(one.name))]
    if not files:
        raise ValueError(f"There is no file in {sources}.")
    return [
        File(str(one.absolute()), _partition(one.relative_to(root).parent))
        for one in sorted(files, key=_natural_order)
    ]


def _partition(folders: Path) -> dict[str, str | None]:
    """The columns that Hive's folder names give. Their values stay text, so that 007 is kept."""
    pairs = (map(urllib.parse.unquote, name.split("=", 1)) for name in folders.parts if "=" in name)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def _natural_order(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def is_parquet(file: File) -> bool:
    """It looks only at ordinary files, since reading from a pipe would use its content up."""
    if not (isinstance(file.path, str) and Path(file.path).is_file()):
        return False
    with open(file.path, "rb") as stream:
        return stream.read(4) == MAGIC


class Parquet:
    """A lazy reader of Parquet files. A column's type may differ from one file to the next."""

    def __init__(self, files: list[File]) -> None:
        self.files = files
        with reading_with_library("Parquet"):
            scans = [_scan(file) for file in files]
            schemas = [scan.collect_schema() for scan in scans]
            counts = [scan.select(pl.len()).collect().item() for scan in scans]
        names = [schema.names() for schema in schemas]
        self.vectors = [name for name, dtype in schemas[0].items() if is_vector_type(dtype)]
        for file, own in zip(files, names, strict=True):
            require_same_columns(names[0], own, files[0].path, file.path)
        self.names, self.starts = names[0], np.cumsum([0, *counts])
        self.row_count = int(self.starts[-1])
        require_width(len(self.names))

    def rows(self, rows: slice, columns: list[str] | None = None) -> Table:
        """Reads a slice of the rows, which may have a step."""
        starts, stops = self.starts[:-1], self.starts[1:]
        (touched,) = ((starts < rows.stop) & (stops > rows.start)).nonzero()
        with reading_with_library("Parquet"):
            parts = []
            for j in touched.tolist() or [0]:
                first, last = max(rows.start, starts[j]), min(rows.stop, stops[j])
                scan = _scan(self.files[j]).slice(int(first - starts[j]), max(int(last - first), 0))
                parts.append(scan.select(columns or self.names))
            joined = pl.concat(parts, how="vertical_relaxed")
            frame = joined.gather_every(rows.step or 1).collect()
        lines = np.arange(frame.height) * (rows.step or 1) + rows.start + 1
        kinds = {one.name: CATEGORY for one in frame if one.dtype in (pl.Categorical, pl.Enum)}
        return Table(frame, lines, "Row", header=frame.columns, kinds=kinds)

    @cached_property
    def row_cells(self) -> int:
        """The number of values in a row, with those of its vectors."""
        first: Any = self.rows(slice(0, 1), self.vectors).frame if self.vectors else []
        return len(self.names) + sum(max(usual_length(one) - 1, 0) for one in first)

    def slices(self, is_held_whole: bool) -> Iterator[Table]:
        if is_held_whole:
            # Measuring a vector reads a whole row group. Only a small file hides a table's size.
            size = sum(os.path.getsize(one.path) for one in self.files if isinstance(one.path, str))
            require_size(self.row_count, self.row_cells if size < SMALL_BYTES else len(self.names))
        step = max(SLICE_CELLS // max(len(self.names), 1), 1)
        if self.vectors:  # Polars takes much of a row group's time for each slice of it.
            step = max(self.row_count, 1) if is_held_whole else min(step, VECTOR_SLICE_ROWS)
        for start in range(0, max(self.row_count, 1), step):
            yield self.rows(slice(start, start + step))


def _scan(file: File) -> pl.LazyFrame:
    # Polars would panic at a time zone such as +05:30. Only commands and their workers get here.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    if not isinstance(file.path, str):
        file.path.seek(0)
    scan = pl.scan_parquet(file.path, glob=False, hive_partitioning=False)
    scan = scan.select(pl.exclude(INDEX_COLUMN)).rename(safe_name)
    schema = scan.collect_schema()
    in_utc = [
        pl.col(name).to_physical().cast(pl.Datetime(kind.time_unit, "UTC"))
        for name, kind in schema.items()
        if isinstance(kind, pl.Datetime) and (kind.time_zone or "").startswith(("+", "-"))
    ]
    added = [
        pl.lit(value, pl.String).alias(name)
        for name, value in file.partition.items()
        if name not in schema
    ]
    return scan.with_columns(*in_utc, *added)


def require_same_columns(
    first: Sequence[str], other: Sequence[str], first_file: object, other_file: object
) -> None:
    if differing := sorted(set(first) ^ set(other)):
        raise ValueError(
            f"{first_file} and {other_file} cannot be one table, as only one has "
            f"{listed(differing)}."
        )
