"""The types of what users pass to the public functions and estimators."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nearkin.support.arrays import Array

T = TypeVar("T")


class SparseMatrix(Protocol):
    """A SciPy sparse matrix or array."""

    def tocsr(self) -> Any: ...


class DistanceMetric(Protocol):
    """Scikit-learn's class of that name."""

    def pairwise(self, X: Array, Y: Array, /) -> Array: ...


class Splitter(Protocol):
    """Such as scikit-learn's `KFold`."""

    def split(self, X: Any, y: Any, groups: Any, /) -> Iterable[tuple[Array, Array]]: ...


class TorchDevice(Protocol):
    @property
    def type(self) -> str: ...


# Data frames, tensors and Dask collections are all array-like, since they have `__array__`.
MatrixLike = ArrayLike | SparseMatrix
TableLike = ArrayLike | Sequence[Sequence[object]] | Sequence[Mapping[str, object]]

PowerOrForm = float | ArrayLike
MetricLike = str | Callable[..., float] | DistanceMetric
ClassWeight = Mapping[Any, float] | Literal["balanced"] | None
Device = str | TorchDevice
Seed = int | np.random.RandomState | None
OneOrMany: TypeAlias = T | Iterable[T]
