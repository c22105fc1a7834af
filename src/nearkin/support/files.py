"""Writes files so that a failure leaves the old one whole."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether a path is a device, a pipe or an open descriptor, none of which can be replaced."""
    path = Path(path)
    return path.exists() and (not path.is_file() or _descriptor(path) is not None)


def _descriptor(path: Path) -> int | None:
    """The descriptor that an existing path such as /dev/stdout or /dev/fd/3 names, or None."""
    while not (path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve()):
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens a temporary file that replaces `path` if the block ends without an error.

    A device, a pipe or a descriptor is written to directly.
    """
    if is_stream(path):
        descriptor = _descriptor(Path(path))
        # Opening a descriptor's name again would empty its file, even after the shell's >>.
        with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    draft = target.with_name(f".nearkin-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x+b") as stream:
            if target.exists():
                shutil.copymode(target, draft)  # A private file stays private.
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
