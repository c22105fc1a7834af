"""Parquet files as chunks, which the workers read themselves."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import dask
import numpy as np
import polars as pl

from nearkin.distributed.chunks import Chunks, constant, task, training_slices
from nearkin.support.arrays import Array
from nearkin.tables.parquet import Parquet, Sources, files_of, is_parquet
from nearkin.tables.schema import Schema
from nearkin.tables.table import Table
from nearkin.tables.values import Conventions


class ParquetChunks:
    def __init__(self, sources: Sources) -> None:
        """The sources are files, folders or patterns, at paths that the workers can read."""
        files = files_of(sources)
        if other := next((one.path for one in files if not is_parquet(one)), None):
            raise ValueError(f"With --scheduler the table must be Parquet, which {other} is not.")
        self.files = Parquet(
            [one._replace(path=str(Path(str(one.path)).absolute())) for one in files]
        )
        self.slices = training_slices(self.files.row_count, len(self.files.names))
        self._shared = constant(self.files)
        if not self.slices:
            raise ValueError("The table has a header but no rows.")

    def fetch(self, step: int = 1, columns: list[str] | None = None) -> Table:
        """Brings every step-th row of each chunk to the client, with some columns or all."""
        slices = (slice(one.start, one.stop, step) for one in self.slices)
        reads = (partial(Parquet.rows, rows=one, columns=columns) for one in slices)
        tables = dask.compute(*(task(read, self._shared) for read in reads))
        frame, lines = (
            pl.concat([one.frame for one in tables], how="vertical_relaxed"),
            [one.lines for one in tables],
        )
        return replace(tables[0], frame=frame, lines=np.concatenate(lines))

    def encoded(self, schema: Schema, conventions: Conventions, is_kept: Array) -> Chunks:
        """The rows that are kept, as numbers."""
        parts = [
            task(partial(_encoded, schema, conventions, one, is_kept[one]), self._shared)
            for one in self.slices
        ]
        sizes = [int(is_kept[one].sum()) for one in self.slices]
        return Chunks(parts, sizes, len(schema.outputs())).without_empty()


def _encoded(
    schema: Schema, conventions: Conventions, rows: slice, is_kept: Array, files: Parquet
) -> Array:
    return schema.encode(files.rows(rows).where(is_kept), conventions).X
