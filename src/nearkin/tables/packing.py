"""Guards the libraries that unpack files against damage, and against a small file growing huge."""

import contextlib
import gzip
import zipfile
from collections.abc import Iterator
from typing import IO

# A file may unpack to the larger of these: a size, and a multiple of its own.
ALLOWED_BYTES, ALLOWED_RATIO = 2**30, 200
BLOCK_BYTES = 2**22


@contextlib.contextmanager
def reading_with_library(kind: str) -> Iterator[None]:
    """Libraries meet a damaged file with errors of any type. A panic in Rust is no Exception."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:
        raise ValueError(
            f"The {kind} file cannot be read, and may be damaged or cut short: {error}"
        ) from None


def _require_allowed(size: int, packed_size: int) -> None:
    if size > max(ALLOWED_BYTES, ALLOWED_RATIO * packed_size):
        raise ValueError(
            f"The file unpacks to more than the limit of 1 GiB and {ALLOWED_RATIO} times its size. "
            "If it is what you expect, unpack it yourself, or save it without compression."
        )


def gunzip(stream: IO[bytes], out: IO[bytes], packed_size: int) -> None:
    with gzip.open(stream) as unpacked:
        while True:
            with reading_with_library("gzip"):
                block = unpacked.read(BLOCK_BYTES)
            if not block:
                return
            _require_allowed(out.tell() + len(block), packed_size)
            out.write(block)


def zip_members(stream: IO[bytes], packed_size: int) -> list[str]:
    with reading_with_library("zip"), zipfile.ZipFile(stream) as archive:
        members = archive.infolist()
    _require_allowed(sum(member.file_size for member in members), packed_size)
    return [member.filename for member in members]
