"""Turns a stream of bytes into blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator
from typing import IO

import charset_normalizer

BLOCK_BYTES = 2**22
LONGEST_LINE = 2**24
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # What spreadsheets write, the strictest first.

# A cut is moved back by up to this many lines to get it out of a quoted cell.
MOST_LINES_IN_A_CELL = 1000


def _encoding_of(block: bytes) -> str:
    whole_lines = block if len(block) < BLOCK_BYTES else block[: block.rfind(b"\n")]
    matches = charset_normalizer.from_bytes(whole_lines, cp_isolation=ENCODINGS, threshold=1)
    if not matches:
        raise ValueError("This is not a table in a known format, or its text needs --encoding.")
    return min((match.encoding for match in matches), key=ENCODINGS.index)


def _decoded(stream: IO[bytes], encoding: str | None) -> Iterator[str]:
    """Until a block has more than ASCII in it, there is nothing to tell its encoding by."""
    decoder = None
    while block := stream.read(BLOCK_BYTES):
        if decoder is None and (encoding or not block.isascii() or b"\0" in block):
            decoder = codecs.getincrementaldecoder(encoding or _encoding_of(block))()
        yield decoder.decode(block, len(block) < BLOCK_BYTES) if decoder else block.decode()


def text_blocks(stream: IO[bytes], encoding: str | None) -> Iterator[str]:
    """Each ends in a newline, which is never inside quotes that are closed soon after."""
    newlines, rest = io.IncrementalNewlineDecoder(None, translate=True), ""
    try:
        blocks = _decoded(stream, encoding)
        block: str | None = next(blocks, "").removeprefix("\N{BYTE ORDER MARK}")
        while block is not None:
            following = next(blocks, None)
            text = rest + newlines.decode(block, following is None)
            if "\0" in text:
                raise ValueError("This is not a table in a known format: it is not text.")
            cut = len(text) if following is None else _last_row_end(text)
            if cut:
                yield text[:cut] if text[cut - 1] == "\n" else text + "\n"
            block, rest = following, text[cut:]
            if len(rest) > LONGEST_LINE:
                raise ValueError(f"A line is longer than the limit of {LONGEST_LINE:,} characters.")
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
