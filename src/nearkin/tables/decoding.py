"""Turns a stream of bytes into blocks of whole lines."""

import io
from collections.abc import Iterator
from functools import partial
from typing import IO

import charset_normalizer

BLOCK_BYTES = 2**22
LONGEST_LINE = 2**24
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # What spreadsheets write, the strictest first.

# A cut is moved back by up to this many lines to get it out of a quoted cell.
MOST_LINES_IN_A_CELL = 1000


def _encoding_of(stream: IO[bytes]) -> str:
    """By the first block that has more than ASCII in it."""
    start, blocks = stream.tell(), iter(partial(stream.read, BLOCK_BYTES), b"")
    block = next((one for one in blocks if not one.isascii() or b"\0" in one), b"")
    stream.seek(start)
    whole_lines = block if len(block) < BLOCK_BYTES else block[: block.rfind(b"\n")]
    matches = charset_normalizer.from_bytes(whole_lines, cp_isolation=ENCODINGS, threshold=1)
    if not matches:
        raise ValueError("This is not a table in a known format, or its text needs --encoding.")
    return min((match.encoding for match in matches), key=ENCODINGS.index)


def text_blocks(stream: IO[bytes], encoding: str | None) -> Iterator[str]:
    """Each ends in a newline, which is never inside quotes that are closed soon after."""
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
