"""Opens a file or standard input, detects its format from its content, and reads it.

`read_slices` yields a table in parts. `read_table` joins them, and drops empty rows, repeated
headers and final rows of totals. The end of the file decodes text, and cuts it into blocks of whole
rows for the readers in `tables.delimited` and `tables.formats`.
"""

import contextlib
import io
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

import charset_normalizer
import numpy as np
import polars as pl

from nearkin.tables import formats
from nearkin.tables.delimited import read_delimited
from nearkin.tables.formats import Parquet, files_of
from nearkin.tables.layout import ReadOptions
from nearkin.tables.table import Table, counted

STANDARD_INPUT = "-"
TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}
GZIP, ZIP, OLD_EXCEL, PARQUET = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
GZIP_LAYERS = 2  # A web server may compress a file that is compressed already.


def read_slices(source: str | Path, options: ReadOptions) -> Iterator[Table]:
    """Yields a table in parts. Text and Parquet are streamed, so they need not fit in memory."""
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
    """Returns the content as a seekable file without gzip, and the size before unpacking.

    It must be seekable because several formats are read from the end.
    """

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
            stream = spooled(partial(formats.gunzip, packed_size=size))
    return stream, size


def _is_npz(stream: IO[bytes], packed_size: int) -> bool:
    names = formats.zip_members(stream, packed_size)
    stream.seek(0)
    if "manifest.json" in names:
        raise ValueError("This is a model file, where a table is expected.")
    return all(name.endswith(".npy") for name in names)


def _text_slices(blocks: Iterator[str], options: ReadOptions) -> Iterator[Table]:
    first = next(blocks, "")
    head, blocks = first[: 2**20], itertools.chain([first], blocks)
    if formats.is_arff(head):
        return formats.read_arff(blocks)
    if formats.is_libsvm(head, options.known_names):
        return formats.read_libsvm(blocks, options.is_held_whole)
    return read_delimited(blocks, options)


def read_table(source: str | Path, options: ReadOptions) -> Table:
    """Reads a whole table, without empty rows, repeated headers or final rows of totals."""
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
    """Drops rows that repeat the header, as happens where several exports were joined."""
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


BLOCK_BYTES = 2**22
LONGEST_LINE = 2**24
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # What spreadsheets write, the strictest first.

# A cut is moved back by up to this many lines to get it out of a quoted cell.
MOST_LINES_IN_A_CELL = 1000


def _encoding_of(stream: IO[bytes]) -> str:
    """Detects the text encoding from the first block that is not plain ASCII."""
    start, blocks = stream.tell(), iter(partial(stream.read, BLOCK_BYTES), b"")
    block = next((one for one in blocks if not one.isascii() or b"\0" in one), b"")
    stream.seek(start)
    whole_lines = block if len(block) < BLOCK_BYTES else block[: block.rfind(b"\n")]
    matches = charset_normalizer.from_bytes(whole_lines, cp_isolation=ENCODINGS, threshold=1)
    if not matches:
        raise ValueError("This is not a table in a known format, or its text needs --encoding.")
    return min((match.encoding for match in matches), key=ENCODINGS.index)


def text_blocks(stream: IO[bytes], encoding: str | None) -> Iterator[str]:
    """Decodes a stream into blocks of text that each end in a newline.

    A block does not end inside a quoted cell, unless that cell has more than MOST_LINES_IN_A_CELL
    lines.
    """
    try:
        with io.TextIOWrapper(stream, encoding or _encoding_of(stream)) as reader:
            text = reader.read(BLOCK_BYTES).removeprefix("\N{BYTE ORDER MARK}")
            while text:
                if "\0" in text:
                    raise ValueError("This is not a table in a known format: it is not text.")
                following = reader.read(BLOCK_BYTES)
                if cut := _last_row_end(text) if following else len(text):
                    yield text[:cut] if text[cut - 1] == "\n" else text + "\n"
                if len(text) - cut > LONGEST_LINE:
                    raise ValueError(
                        f"A line is longer than the limit of {LONGEST_LINE:,} characters."
                    )
                text = text[cut:] + following
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"The text cannot be decoded ({error}). Give its --encoding.") from None


def _last_row_end(text: str) -> int:
    cut = last = text.rfind("\n") + 1
    quotes = text.count('"', 0, cut) if '"' in text else 0
    for _ in range(MOST_LINES_IN_A_CELL):
        if quotes % 2 == 0 or cut == 0:
            return cut or last
        earlier = text.rfind("\n", 0, cut - 1) + 1
        cut, quotes = earlier, quotes - text.count('"', earlier, cut)
    return last
