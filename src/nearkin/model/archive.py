"""The container: a zip file of a JSON manifest and NumPy arrays, sealed with a SHA-256 digest.

docs/model-files.md describes the format.
"""

import contextlib
import hashlib
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from nearkin.support.arrays import Array
from nearkin.support.files import is_stream, replacing
from nearkin.support.sparse import SparseRows, from_scipy
from nearkin.voting.weights import Softmax

FORMAT, VERSION = "nearkin model", 2
MANIFEST = "manifest.json"

# The zip's comment, and so the end of the file: this, then the digest of all the bytes before it.
SEAL = f"{FORMAT}, sha256 ".encode()
DIGEST_LENGTH = 64


def _pack(value: Any, arrays: list[Array]) -> Any:
    """Turns a value into JSON, and adds its arrays to the list.

    An object with a "$" key stands for something that JSON lacks.
    """
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$": "float", "value": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_pack(item, arrays) for item in value]
    if isinstance(value, Mapping) and all(type(key) is str and key != "$" for key in value):
        return {key: _pack(item, arrays) for key, item in value.items()}
    kind, content = _special(value, arrays)
    return {"$": kind, "value": _pack(content, arrays)}


def _special(value: Any, arrays: list[Array]) -> tuple[str, Any]:
    if isinstance(value, Mapping):
        return "dict", [list(pair) for pair in value.items()]
    if isinstance(value, tuple):
        return "tuple", list(value)
    if isinstance(value, range):
        return "range", [value.start, value.stop, value.step]
    if isinstance(value, bytes):
        return "bytes", value.hex()
    if isinstance(value, Softmax):
        return "softmax", value.temperature
    if isinstance(value, SparseRows):
        return "sparse", [*value.cells, value.width]
    if not hasattr(value, "__array__"):
        raise ValueError(
            f"{value!r:.80} cannot be saved, because a model file holds only data. Replace it with "
            "set_params, or use pickle."
        )
    array = np.asarray(value)
    if array.dtype.kind in "OT":
        return "objects", array.tolist()
    arrays.append(array)
    return "array", len(arrays) - 1


def _unpack(packed: dict[str, Any], read_array: Callable[[int], Any]) -> Any:
    """The value that a JSON object stands for. Its members are already unpacked."""
    if "$" not in packed:
        return packed
    makers: dict[str, Any] = {
        "float": float,
        "dict": dict,
        "tuple": tuple,
        "range": lambda bounds: range(*bounds),
        "bytes": bytes.fromhex,
        "softmax": Softmax,
        "sparse": lambda parts: _sparse(*parts),
        "objects": lambda items: np.array(items, object),
        "array": read_array,
    }
    return makers[packed["$"]](packed["value"])


def _sparse(starts: Array, columns: Array, values: Array, width: int) -> SparseRows:
    from scipy.sparse import csr_array

    return from_scipy(csr_array((values, columns, starts), shape=(len(starts) - 1, width)))


def _array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as stream:
        array = np.lib.format.read_array(stream, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


class StoredRows:
    """A table that stays in a model file, to be read a few rows at a time."""

    def __init__(self, path: str | os.PathLike[str], member: str) -> None:
        self.path, self.member = path, member
        with self._opened() as stream:
            if np.lib.format.read_magic(stream) != (1, 0):
                raise ValueError("the rows have an unknown header")
            self.shape, is_by_column, self.dtype = np.lib.format.read_array_header_1_0(stream)
            self.start = stream.tell()
        if is_by_column or len(self.shape) != 2 or self.dtype.kind != "f":
            raise ValueError("the rows are not a table of numbers")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as stream:
            yield stream

    def read(self, slices: Iterable[slice]) -> Iterator[Array]:
        """The rows of slices that follow on from each other, starting at the first row."""
        with self._opened() as stream:
            stream.read(self.start)
            for rows in slices:
                size = (rows.stop - rows.start) * self.shape[1] * self.dtype.itemsize
                yield np.frombuffer(stream.read(size), self.dtype).reshape(-1, self.shape[1])


def _digest(stream: IO[bytes]) -> bytes:
    left, digest = stream.seek(-DIGEST_LENGTH, os.SEEK_END), hashlib.sha256()
    stream.seek(0)
    while block := stream.read(min(left, 2**20)):
        digest.update(block)
        left -= len(block)
    return digest.hexdigest().encode()


def write(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    arrays: list[Array] = []
    manifest = {"format": FORMAT, "version": 1, **_pack(content, arrays)}
    if is_stream(path):
        raise ValueError(f"A model must be saved as a file, and {path} is not one.")
    with replacing(path) as stream:
        with zipfile.ZipFile(stream, "w") as archive:
            archive.comment = SEAL + bytes(DIGEST_LENGTH)
            # A ZipInfo has a fixed date, so that one model always makes the same bytes.
            archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))
            for number, array in enumerate(arrays):
                with archive.open(
                    zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True
                ) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
        digest = _digest(stream)
        stream.seek(-DIGEST_LENGTH, os.SEEK_END)
        stream.write(digest)


def read(
    path: str | os.PathLike[str], leave_in_file: Callable[[Any], int | None] | None = None
) -> dict[str, Any]:
    """`leave_in_file` gets the raw manifest, and may name an array to return as `StoredRows`."""

    def read_array(number: int) -> Any:
        member = f"{number}.npy"
        return StoredRows(path, member) if number == left else _array(archive, member)

    with open(path, "rb") as stream:
        if MANIFEST.encode() not in stream.read(64):
            raise ValueError(f"{path} is not a nearkin model file.")
        try:
            with zipfile.ZipFile(stream) as archive:
                # Nothing is compressed, so nothing can unpack to more than the file's size.
                if any(member.compress_type for member in archive.infolist()):
                    raise damaged(path, "it has been packed again")
                text = archive.read(MANIFEST)
                _check_version(path, manifest := json.loads(text))
                if archive.comment != SEAL + _digest(stream):
                    raise damaged(path, "its checksum does not match")
                left = leave_in_file(manifest) if leave_in_file else None
                content: dict[str, Any] = json.loads(
                    text, object_hook=lambda one: _unpack(one, read_array)
                )
        except ModelFileError:
            raise
        except (zipfile.BadZipFile, *MALFORMED, EOFError, OSError, RuntimeError) as error:
            raise damaged(path, f"it is cut short or altered ({error})") from None
    return content


# What content of the wrong shape leads to.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError)


class ModelFileError(ValueError):
    pass


def damaged(path: str | os.PathLike[str], cause: str) -> ModelFileError:
    return ModelFileError(f"The model file {path} is damaged: {cause}. Fit and save it again.")


@contextlib.contextmanager
def checking_parts(path: str | os.PathLike[str]) -> Iterator[None]:
    """Reports the errors that content of the wrong shape leads to as damage to the file."""
    try:
        yield
    except MALFORMED as error:
        raise damaged(path, f"its parts do not fit together ({error})") from None


def _check_version(path: str | os.PathLike[str], manifest: dict[str, Any]) -> None:
    if manifest.get("format") != FORMAT:
        raise ModelFileError(f"{path} is not a nearkin model file.")
    if manifest["version"] > VERSION:
        raise ModelFileError(
            f"{path} has format version {manifest['version']}, which is newer than this nearkin "
            f"can read ({VERSION}). Upgrade nearkin."
        )
