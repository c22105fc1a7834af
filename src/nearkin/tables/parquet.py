"""Reads Parquet: one file, or the files of a folder or a pattern as one table."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from nearkin.tables.packing import reading_with_library
from nearkin.tables.table import Table, require_size, require_width

# Parquet is read in slices of about this many cells.
SLICE_CELLS = 2**22

# What pandas and Dask call an unnamed index when they write it as a column.
INDEX_COLUMN = r"^__(index_level_\d+|null_dask_index)__$"


def files_of(source: str | Path) -> list[str] | None:
    """In the order of the numbers in their names. None if the source is one ordinary file."""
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
    """Writers leave such files as _SUCCESS and .crc beside the data."""
    return any(name.startswith(("_", ".")) and "=" not in name for name in path.parts)


def is_parquet(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def _natural_order(name: str) -> list[str | int]:
    return [
        int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))
    ]


class Parquet:
    """A folder named like `colour=red` gives its files that column."""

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
        """The slice may have a step."""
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
