"""Detects a file's format from its content, and reads one file or several as a table.

`read_slices` yields a table in parts. `read_table` joins them, and drops empty rows, repeated
headers and final rows of totals. The end of the file decodes text, and cuts it into blocks of whole
rows for the readers of the text formats.
"""

import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import charset_normalizer
import numpy as np
import polars as pl

from nearkin.tables import arff, formats, parquet, unpack
from nearkin.tables.delimited import read_delimited
from nearkin.tables.layout import ReadOptions
from nearkin.tables.parquet import File, Parquet, Sources, files_of
from nearkin.tables.sheets import read_sheet
from nearkin.tables.table import Table, counted, plain_name

TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}
OLD_EXCEL = b"\xd0\xcf\x11\xe0"
STATISTICAL = {"SPSS": rb"\$FL[23]", "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01"}

# Formats that people may take for tables, by their first bytes.
UNREADABLE = {
    "an Arrow or Feather": rb"ARROW1|FEA1",
    "an HDF5": rb"\x89HDF",
    "a SQLite": rb"SQLite format 3\x00",
    "a pickle": rb"\x80[\x02-\x05]",
    "a MATLAB": rb"MATLAB \d\.\d MAT",
    "an R": rb"RD[AX][23]\n|X\n\x00\x00",
    "a SAS": rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "a Zstandard": rb"\x28\xb5\x2f\xfd",
    "a 7z or RAR": rb"7z\xbc\xaf|Rar!\x1a",
    "a PDF": rb"%PDF-\d",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "an HTML or XML": rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype |html[ >]|\?xml |table[ >])",
}


def read_slices(sources: Sources, options: ReadOptions) -> Iterator[Table]:
    """Yields a table in parts. Text and Parquet are streamed, so they need not fit in memory."""
    files = files_of(sources)
    if all(map(parquet.is_parquet, files)):
        slices = Parquet(files).slices(options.is_held_whole)
        yield from (_without_skipped(table, options) for table in slices)
    elif len(files) == 1 and not files[0].partition:
        yield from _file_slices(files[0], options)
    else:
        yield from _joined_slices(files, replace(options, keeps_text=True))


def _joined_slices(files: list[File], options: ReadOptions) -> Iterator[Table]:
    """The slices of several files, with the first file's columns and rows numbered throughout."""
    note = f"read {counted(len(files), 'file')} as one table, and numbered its rows through them"
    first, count = None, 0
    for file in files:
        try:
            for table in _file_slices(file, options):
                added = {name: pl.lit(value, pl.String) for name, value in file.partition.items()}
                header = table.header and [*table.header, *added]
                table = replace(table, frame=table.frame.with_columns(**added), header=header)
                first = first or table
                lines, count = np.arange(len(table.lines)) + count + 1, count + len(table.lines)
                table = _with_columns_of(first, table, files[0], file)
                yield replace(table, lines=lines, line_word="Row", notes=[note, *first.notes])
        except ValueError as error:
            is_named = str(file.path) in str(error)
            raise ValueError(error if is_named else f"In {file.path}: {error}") from None


def _with_columns_of(first: Table, table: Table, first_file: File, file: File) -> Table:
    names, own = first.frame.columns, table.frame.columns
    if table.absent_is_zero or names == own:
        return table
    by_plain_name = {plain_name(name): name for name in names}
    own = [name if name in names else by_plain_name.get(plain_name(name), name) for name in own]
    parquet.require_same_columns(names, own, first_file.path, file.path)
    frame = table.renamed(own).frame.select(names)
    return replace(table, frame=frame, header=first.header)


def _file_slices(file: File, options: ReadOptions) -> Iterator[Table]:
    with unpack.unpacked(str(file.path)) as stream:
        if not options.is_held_whole or options.keeps_text:
            yield from _slices(stream, options)
            return
        slices = list(_slices(stream, options))
        # Numbers that were parsed early may have been in a notation that only later rows show.
        if len({tuple(one.frame.dtypes) for one in slices}) > 1 and not slices[0].absent_is_zero:
            stream.seek(0)
            slices = list(_slices(stream, replace(options, keeps_text=True)))
        yield from slices


def _slices(stream: IO[bytes], options: ReadOptions) -> Iterator[Table]:
    magic = b"" if options.format else unpack.first_bytes(stream)
    is_npz = magic.startswith(unpack.ZIP) and unpack.is_npz(unpack.zip_members(stream))
    if magic.startswith((unpack.ZIP, OLD_EXCEL)) and not is_npz:
        return iter([read_sheet(stream, options)])
    if options.sheet is not None and options.needs_sheet:
        raise ValueError("--sheet is for spreadsheets, and this file is not one.")
    for name, pattern in UNREADABLE.items():
        if re.match(pattern, magic):
            raise ValueError(
                f"This is {name} file, which nearkin cannot read. Save the table as CSV or Parquet."
            )
    programs = [name for name, pattern in STATISTICAL.items() if re.match(pattern, magic)]
    if is_npz:
        slices = iter([formats.read_npz(stream, options)])
    elif magic.startswith(formats.NPY):
        slices = iter([formats.read_npy(stream, options)])
    elif programs:
        slices = iter([formats.read_statistical(stream, programs[0])])
    elif magic.startswith(parquet.MAGIC):
        slices = Parquet([File(stream)]).slices(options.is_held_whole)
    else:
        return _text_slices(text_blocks(stream, options.encoding), options)
    return (_without_skipped(table, options) for table in slices)


def _without_skipped(table: Table, options: ReadOptions) -> Table:
    if not options.skipped:
        return table
    return table.where(np.array([not options.skips(line) for line in table.lines.tolist()], bool))


def _text_slices(blocks: Iterator[str], options: ReadOptions) -> Iterator[Table]:
    blocks = _with_skipped_lines_emptied(blocks, options) if options.skipped else blocks
    first = next(blocks, "")
    head, blocks = first[: 2**20], itertools.chain([first], blocks)
    match options.format or _text_format(head, options):
        case "arff":
            return arff.read_arff(_numbered_lines(blocks, "%"))
        case "json":
            return iter([formats.read_json("".join(blocks))])
        case "libsvm":
            return formats.read_libsvm(_numbered_lines(blocks, "#"), options.is_held_whole)
    return read_delimited(blocks, options)


def _text_format(head: str, options: ReadOptions) -> str:
    if options.separator:
        return "delimited"
    if arff.is_arff(head):
        return "arff"
    if formats.is_json(head):
        return "json"
    return "libsvm" if formats.is_libsvm(head, options.known_names) else "delimited"


def _enumerated(blocks: Iterator[str]) -> Iterator[list[tuple[int, str]]]:
    """For each block, its lines with their numbers in the file."""
    start = 1
    for block in blocks:
        lines = list(enumerate(block.split("\n")[:-1], start))
        start += len(lines)
        yield lines


def _with_skipped_lines_emptied(blocks: Iterator[str], options: ReadOptions) -> Iterator[str]:
    """Blanks the skipped lines, so that the others keep their numbers."""
    for lines in _enumerated(blocks):
        yield "".join("\n" if options.skips(number) else f"{line}\n" for number, line in lines)


def _numbered_lines(blocks: Iterator[str], comment: str) -> Iterator[list[tuple[int, str]]]:
    """For each block, the lines that are neither empty nor comments."""
    for lines in _enumerated(blocks):
        yield [(n, text) for n, line in lines if (text := line.strip()) and text[0] != comment]


def read_table(sources: Sources, options: ReadOptions) -> Table:
    """Reads a whole table, without empty rows, repeated headers or final rows of totals."""
    slices = list(read_slices(sources, replace(options, is_held_whole=True)))
    with unpack.reading_with_library("table"):
        frame = pl.concat([one.frame for one in slices], how="diagonal_relaxed")
    frame = frame.fill_null(0.0) if slices[0].absent_is_zero else frame
    table = replace(slices[0], frame=frame, lines=np.concatenate([one.lines for one in slices]))
    table = table if frame.width == slices[0].frame.width else replace(table, header=frame.columns)
    is_blank = table.is_blank()
    if is_blank.all():
        raise ValueError("The table has a header but no rows.")
    notes = [f"dropped {counted(is_blank.sum(), 'empty row')}"] * bool(is_blank.any())
    table = replace(table.where(~is_blank), notes=table.notes + notes)
    return _without_totals(_without_repeated_headers(table))


def _without_repeated_headers(table: Table) -> Table:
    """Drops rows that repeat the header, as happens where several exports were joined."""
    if not table.header:
        return table
    is_header = table.rows_with([name.strip() for name in table.header])
    if not is_header.any() or is_header.all():
        return table
    note = f"dropped {counted(is_header.sum(), 'repeat')} of the header"
    return replace(table.where(~is_header), notes=[*table.notes, note])


def _without_totals(table: Table) -> Table:
    """Drops last rows that are headed Total or the like, unless that word is a value above too."""
    last = table.frame.height - 1
    filled = (one for one in table.frame if one.dtype.is_nested() or one[last] not in (None, ""))
    heading = next(filled, table.frame[:, 0])
    word = heading[last]
    if not (last and isinstance(word, str) and word.strip(" :").casefold() in TOTALS):
        return table
    if (heading == word).sum() > 1:
        return table
    note = f"dropped {table.place(last).lower()}, which is headed {word.strip()!r}"
    return _without_totals(replace(table.part(slice(last)), notes=[*table.notes, note]))


BLOCK_BYTES = 2**22
LONG_LINE, LONGEST_LINE = 2**13, 2**24
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # What spreadsheets write, the strictest first.

# A cut is moved back by up to this many lines to get it out of a quoted cell.
MOST_LINES_IN_A_CELL = 1000


def _encoding_of(stream: IO[bytes]) -> str:
    """Detects the text encoding from the first block."""
    block = stream.read(BLOCK_BYTES)
    stream.seek(0)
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
        reader = io.TextIOWrapper(stream, encoding or _encoding_of(stream))
        try:
            yield from _whole_rows(reader)
        finally:
            if not stream.closed:
                reader.detach()  # It would close the stream, which may be read again.
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"The text cannot be decoded ({error}). Give its --encoding, such as cp1252."
        ) from None


def _whole_rows(reader: IO[str]) -> Iterator[str]:
    text, size = reader.read(BLOCK_BYTES).removeprefix("\N{BYTE ORDER MARK}"), BLOCK_BYTES
    # Each block costs time for every column, so a table of very long lines gets longer blocks.
    if text.find("\n", 1) > LONG_LINE:
        size *= 8
        text += reader.read(size)
    while text:
        if "\0" in text:
            raise ValueError("This is not a table in a known format: it is not text.")
        following = reader.read(size)
        if cut := _last_row_end(text) if following else len(text):
            yield text[:cut] if text[cut - 1] == "\n" else text + "\n"
        if len(text) - cut > LONGEST_LINE:
            raise ValueError(f"A line is longer than the limit of {LONGEST_LINE:,} characters.")
        text = text[cut:] + following


def _last_row_end(text: str) -> int:
    cut = last = text.rfind("\n") + 1
    quotes = text.count('"', 0, cut) if '"' in text else 0
    for _ in range(MOST_LINES_IN_A_CELL):
        if quotes % 2 == 0 or cut == 0:
            return cut or last
        earlier = text.rfind("\n", 0, cut - 1) + 1
        cut, quotes = earlier, quotes - text.count('"', earlier, cut)
    return last
