"""Opens a file or standard input, tells its format by its content, and reads it."""

import contextlib
import gzip
import itertools
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from nearkin.tables import formats, text_formats
from nearkin.tables.decoding import text_blocks
from nearkin.tables.delimited import read_delimited
from nearkin.tables.layout import ReadOptions
from nearkin.tables.parquet import Parquet, files_of
from nearkin.tables.table import Table, counted

STANDARD_INPUT = "-"
TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}
GZIP, ZIP, OLD_EXCEL, PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"


def read_slices(source: str | Path, options: ReadOptions) -> Iterator[Table]:
    """Text and Parquet come a slice at a time, so they need not fit in memory."""
    if files := files_of(source):
        yield from Parquet(files).slices()
        return
    try:
        with contextlib.ExitStack() as stack:
            is_piped = str(source) == STANDARD_INPUT
            stream = sys.stdin.buffer if is_piped else stack.enter_context(Path(source).open("rb"))
            yield from _slices(stream, options, stack)
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise ValueError(f"{source} is damaged or cut short: {error}") from None


def _slices(
    stream: IO[bytes], options: ReadOptions, stack: contextlib.ExitStack
) -> Iterator[Table]:
    if not stream.seekable():
        stream = _spooled(stream, stack)
    start = stream.tell()
    magic = stream.read(4)
    stream.seek(start)
    if magic.startswith(GZIP):
        with gzip.open(stream) as unpacked:
            yield from _slices(_spooled(unpacked, stack), options, stack)
    elif magic == ZIP and _is_npz(stream):
        yield formats.read_npz(stream)
    elif magic in (ZIP, OLD_EXCEL):
        yield formats.read_sheet(stream, options)
    elif options.sheet is not None:
        raise ValueError("--sheet is for spreadsheets, and this file is not one.")
    elif magic == PARQUET:
        yield from Parquet(stream).slices()
    else:
        yield from _text_slices(text_blocks(stream, options.encoding), options)


def _spooled(stream: IO[bytes] | gzip.GzipFile, stack: contextlib.ExitStack) -> IO[bytes]:
    """Several formats are read from the end."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return copy


def _is_npz(stream: IO[bytes]) -> bool:
    with zipfile.ZipFile(stream) as archive:
        names = archive.namelist()
    stream.seek(0)
    if "manifest.json" in names:
        raise ValueError("This is a model file, where a table is expected.")
    return all(name.endswith(".npy") for name in names)


def _text_slices(blocks: Iterator[str], options: ReadOptions) -> Iterator[Table]:
    first = next(blocks, "")
    head, blocks = first[: 2**20], itertools.chain([first], blocks)
    if text_formats.is_arff(head):
        return text_formats.read_arff(blocks)
    if text_formats.is_libsvm(head, options.known_names):
        return text_formats.read_libsvm(blocks)
    return read_delimited(blocks, options)


def read_table(source: str | Path, options: ReadOptions) -> Table:
    """All of it, without its empty rows."""
    slices = list(read_slices(source, options))
    frame = pl.concat([one.frame for one in slices], how="diagonal_relaxed")
    frame = frame.fill_null(0.0) if slices[0].absent_is_zero else frame
    table = replace(slices[0], frame=frame, lines=np.concatenate([one.lines for one in slices]))
    is_blank = table.is_blank()
    if is_blank.all():
        raise ValueError("The table has a header but no rows.")
    notes = [f"dropped {counted(is_blank.sum(), 'empty row')}"] * bool(is_blank.any())
    table = replace(table.where(~is_blank), notes=table.notes + notes)
    return _without_totals(_without_repeated_headers(table))


def _without_repeated_headers(table: Table) -> Table:
    """They are left where exports were joined."""
    if not table.header or set(table.frame.dtypes) != {pl.String}:
        return table
    pairs = zip(table.frame, table.header, strict=True)
    tests = [cells.fill_null("") == name for cells, name in pairs]
    is_header = pl.select(pl.all_horizontal(tests)).to_series().to_numpy()
    if not is_header.any() or is_header.all():
        return table
    note = f"dropped {counted(is_header.sum(), 'repeat')} of the header"
    return replace(table.where(~is_header), notes=[*table.notes, note])


def _without_totals(table: Table) -> Table:
    """Drops last rows that are headed Total or the like, unless that word is a value above too."""
    last = table.frame.height - 1
    heading = next((one for one in table.frame if one[last] not in (None, "")), table.frame[:, 0])
    word = heading[last]
    if not (last and isinstance(word, str) and word.strip(" :").casefold() in TOTALS):
        return table
    if (heading == word).sum() > 1:
        return table
    note = f"dropped {table.place(last).lower()}, which is headed {word.strip()!r}"
    return _without_totals(replace(table.part(slice(last)), notes=[*table.notes, note]))
