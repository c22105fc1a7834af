"""Unpacks gzip and checks zip files, within a limit on what a small file may grow to."""

import gzip
import zipfile
from typing import IO

# A file may unpack to the larger of these: a size, and a multiple of its own.
ALLOWED_BYTES, ALLOWED_RATIO = 2**30, 200
BLOCK_BYTES = 2**22


def _require_allowed(size: int, packed_size: int) -> None:
    if size > max(ALLOWED_BYTES, ALLOWED_RATIO * packed_size):
        raise ValueError(
            f"The file unpacks to more than the limit of 1 GiB and {ALLOWED_RATIO} times its size. "
            "If it is what you expect, unpack it yourself, or save it without compression."
        )


def gunzip(stream: IO[bytes], out: IO[bytes], packed_size: int) -> None:
    with gzip.open(stream) as unpacked:
        while block := unpacked.read(BLOCK_BYTES):
            _require_allowed(out.tell() + len(block), packed_size)
            out.write(block)


def zip_members(stream: IO[bytes], packed_size: int) -> list[str]:
    with zipfile.ZipFile(stream) as archive:
        _require_allowed(sum(member.file_size for member in archive.infolist()), packed_size)
        return archive.namelist()
