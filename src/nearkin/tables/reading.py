"""Opens a file or standard input, tells its format by its content, and reads it."""

import contextlib
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from nearkin.tables import formats, packing, text_formats
from nearkin.tables.decoding import text_blocks
from nearkin.tables.delimited import read_delimited
from nearkin.tables.layout import ReadOptions
from nearkin.tables.parquet import Parquet, files_of
from nearkin.tables.table import Table, counted

STANDARD_INPUT = "-"
TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}
GZIP, ZIP, OLD_EXCEL, PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
GZIP_LAYERS = 2  # A web server may pack a file that is packed already.


def read_slices(source: str | Path, options: ReadOptions) -> Iterator[Table]:
    """Text and Parquet come a slice at a time, so they need not fit in memory."""
    if files := files_of(source):
        yield from Parquet(files).slices(options.is_held_whole)
        return
    with contextlib.ExitStack() as stack:
        is_piped = str(source) == STANDARD_INPUT
        stream = sys.stdin.buffer if is_piped else stack.enter_context(Path(source).open("rb"))
        yield from _slices(stream, options, stack)


def _slices(
    stream: IO[bytes], options: ReadOptions, stack: contextlib.ExitStack
) -> Iterator[Table]:
    stream, packed_size = _unpacked(stream, stack)
    magic = _magic(stream)
    if magic == ZIP and _is_npz(stream, packed_size):
        yield formats.read_npz(stream)
    elif magic in (ZIP, OLD_EXCEL):
        yield formats.read_sheet(stream, options)
    elif options.sheet is not None:
        raise ValueError("--sheet is for spreadsheets, and this file is not one.")
    elif magic == PARQUET:
        yield from Parquet(stream).slices(options.is_held_whole)
    else:
        yield from _text_slices(text_blocks(stream, options.encoding), options)


def _magic(stream: IO[bytes]) -> bytes:
    start, magic = stream.tell(), stream.read(4)
    stream.seek(start)
    return magic


def _unpacked(stream: IO[bytes], stack: contextlib.ExitStack) -> tuple[IO[bytes], int]:
    """As a file, since several formats are read from the end. Also the size that it came in."""

    def spooled(copy: Callable[[IO[bytes], IO[bytes]], None]) -> IO[bytes]:
        file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy(stream, file)
        file.seek(0)
        return file

    if not stream.seekable():
        stream = spooled(shutil.copyfileobj)
    start, size = stream.tell(), stream.seek(0, os.SEEK_END)
    stream.seek(start)
    for _ in range(GZIP_LAYERS):
        if _magic(stream).startswith(GZIP):
            stream = spooled(partial(packing.gunzip, packed_size=size))
    return stream, size


def _is_npz(stream: IO[bytes], packed_size: int) -> bool:
    names = packing.zip_members(stream, packed_size)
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
        return text_formats.read_libsvm(blocks, options.is_held_whole)
    return read_delimited(blocks, options)


def read_table(source: str | Path, options: ReadOptions) -> Table:
    """All of it, without its empty rows."""
    slices = list(read_slices(source, replace(options, is_held_whole=True)))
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
