"""A table that lives on a GPU. Only code that has one in hand needs PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np

from nearkin.support.arrays import Array


class DeviceRows:
    """Checked rows in a contiguous floating-point tensor of any precision. They never change."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    @property
    def shape(self) -> tuple[int, int]:
        count, columns = self.tensor.shape
        return count, columns

    def __len__(self) -> int:
        return len(self.tensor)

    def __getitem__(self, rows: Array) -> DeviceRows:
        return DeviceRows(self.tensor[rows.astype(np.int64)])

    def fetch(self) -> Array:
        """A copy on the host. Half precision becomes float32, which holds it exactly."""
        rows = self.tensor.cpu()
        return (rows.float() if rows.element_size() < 4 else rows).numpy()


def fetched(rows: Any) -> Any:
    """The rows on the host, whether or not they are there already."""
    return rows.fetch() if isinstance(rows, DeviceRows) else rows
