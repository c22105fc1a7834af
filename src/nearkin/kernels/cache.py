"""The disk cache of compiled kernels.

Numba's own cache watches only the file that defines a kernel, although kernels inline code from
other files, and it numbers its entries in a shared index, on which two processes can race. Here
an entry is one file, named by what it was compiled for and stamped with the package's source.
"""

import hashlib
import os
import pickle
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba


def _source_stamp() -> bytes:
    """A digest of everything that the machine code depends on, apart from the CPU."""
    digest = hashlib.sha256(f"{numba.__version__} {llvmlite.__version__}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


# Taken at import, since a running program still compiles the old code after an upgrade.
SOURCE_STAMP = _source_stamp()


class EntryFiles:
    """Replaces Numba's index file. A failure to read or write only costs a compilation."""

    def __init__(
        self, folder: str, prefix: str, dumps: Callable[[Any], bytes] = pickle.dumps
    ) -> None:
        self.folder = Path(folder)
        self.prefix = prefix
        self.dumps = dumps

    def _path(self, key: str) -> Path:
        return self.folder / f"{self.prefix}.{hashlib.sha256(key.encode()).hexdigest()[:16]}.nbc"

    @staticmethod
    def _seal(payload: bytes) -> bytes:
        return hashlib.sha256(SOURCE_STAMP + payload).digest()

    def load(self, key: str) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        seal, payload = content[:32], content[32:]
        return pickle.loads(payload) if seal == self._seal(payload) else None

    def save(self, key: str, data: Any) -> None:
        payload = self.dumps(data)
        draft = self.folder / f"{uuid.uuid4().hex}.tmp"
        try:
            draft.write_bytes(self._seal(payload) + payload)
            os.replace(draft, self._path(key))
        finally:
            draft.unlink(missing_ok=True)
