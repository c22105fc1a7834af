"""Opens a file or standard input as a seekable stream, with its compression undone."""

import bz2
import contextlib
import gzip
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

from nearkin.tables.table import listed

STANDARD_INPUT = "-"
ZIP = b"PK\x03\x04"
COMPRESSIONS: dict[str, tuple[bytes, Callable[[IO[bytes]], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9]1AY&SY", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}
LAYERS = 2  # A web server may compress a file that is compressed already.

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


def first_bytes(stream: IO[bytes]) -> bytes:
    start, magic = stream.tell(), stream.read(64)
    stream.seek(start)
    return magic


@contextlib.contextmanager
def unpacked(source: str | Path) -> Iterator[IO[bytes]]:
    """The content. It is seekable because several formats are read from the end."""
    with contextlib.ExitStack() as stack:

        def spooled(copy: Callable[[IO[bytes]], None]) -> IO[bytes]:
            file = stack.enter_context(tempfile.TemporaryFile())
            copy(file)
            file.seek(0)
            return file

        is_piped = str(source) == STANDARD_INPUT
        stream = sys.stdin.buffer if is_piped else stack.enter_context(Path(source).open("rb"))
        if not stream.seekable() or stream.tell():
            stream = spooled(partial(shutil.copyfileobj, stream))
        allowed = max(ALLOWED_BYTES, ALLOWED_RATIO * stream.seek(0, os.SEEK_END))
        stream.seek(0)
        for layer in range(LAYERS + 1):
            # A spreadsheet or npz file is a zip file, so even the last layer has its size checked.
            if (packing := _packing(stream, allowed)) and layer < LAYERS:
                stream = spooled(partial(_unpack, *packing, allowed))
        yield stream


def _packing(stream: IO[bytes], allowed: int) -> tuple[str, Callable[[], Any]] | None:
    """The name of a stream's compression and a function that opens its content, if it has any."""
    magic = first_bytes(stream)
    for kind, (pattern, opener) in COMPRESSIONS.items():
        if re.match(pattern, magic):
            return kind, partial(opener, stream)
    if not magic.startswith(ZIP):
        return None
    members = zip_members(stream)
    _require_allowed(sum(members.values()), allowed)
    if "manifest.json" in members:
        raise ValueError("This is a model file, where a table is expected.")
    if is_npz(members) or members.keys() & {"[Content_Types].xml", "mimetype"}:
        return None
    names = [one for one in members if not (one.endswith("/") or is_metadata(PurePath(one)))]
    if len(names) != 1:
        raise ValueError(
            f"The zip file holds {listed(names) or 'nothing'}. Unpack it, and name the tables."
        )
    return "zip", lambda: zipfile.ZipFile(stream).open(names[0])


def _unpack(kind: str, opener: Callable[[], Any], allowed: int, out: IO[bytes]) -> None:
    with reading_with_library(kind):
        content = opener()
    with content:
        while True:
            with reading_with_library(kind):
                block = content.read(BLOCK_BYTES)
            if not block:
                return
            _require_allowed(out.tell() + len(block), allowed)
            out.write(block)


def _require_allowed(size: int, allowed: int) -> None:
    if size > allowed:
        raise ValueError(
            f"The file unpacks to more than the limit of 1 GiB and {ALLOWED_RATIO} times its size. "
            "If it is what you expect, unpack it yourself, or save it without compression."
        )


def zip_members(stream: IO[bytes]) -> dict[str, int]:
    """The names in a zip file, and the size of each when it is unpacked."""
    with reading_with_library("zip"), zipfile.ZipFile(stream) as archive:
        members = {member.filename: member.file_size for member in archive.infolist()}
    stream.seek(0)
    return members


def is_npz(members: dict[str, int]) -> bool:
    return all(name.endswith(".npy") for name in members)


def is_metadata(path: PurePath) -> bool:
    """Whether a path is like the _SUCCESS, .crc and __MACOSX that programs put beside the data."""
    return any(name.startswith(("_", ".")) and "=" not in name for name in path.parts)
