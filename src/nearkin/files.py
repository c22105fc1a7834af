"""Writes files so that a failure leaves the old one whole."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A draft beside `path`, which takes its place if the block ends without an error."""
    if Path(path).exists() and not Path(path).is_file():  # A device or a pipe cannot be replaced.
        with open(path, "wb") as stream:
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
