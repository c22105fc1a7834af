"""Applies a screen's stages on a GPU, to rows that need never be on the host.

The float stage and the 8-bit stage are done as one, in float64. That rounds less than the CPU does
in float32, so the stages' own gains and errors still hold, and with them `bounds`' proof.
"""

from typing import NamedTuple

import numpy as np
import torch

from nearkin.kernels import gpu
from nearkin.metrics.embeddings import LARGEST_COORDINATE, ColumnScaling, Factoring, UnitNorm
from nearkin.search.bounds import Screen
from nearkin.search.quantize import ByteQuantizer, FloatQuantizer
from nearkin.support import threads
from nearkin.support.arrays import Array, ceil_div

# Weights and forms are applied to this many values at a time, in float64.
MAPPED_VALUES = 2**23


class Encoded(NamedTuple):
    codes: torch.Tensor  # int8, padded with zeros to whole tiles and to COLUMN_MULTIPLE.
    squares: torch.Tensor  # int32: each row's sum of squared codes.
    errors: Array  # For each query, or for training rows only the largest.


class GpuEncoder:
    def __init__(self, screen: Screen, device: torch.device) -> None:
        *embedding, floats, self.bytes = screen.stages
        assert isinstance(floats, FloatQuantizer)
        assert isinstance(self.bytes, ByteQuantizer)
        self.embedding = embedding[0] if embedding else None
        self.device, self.gain = device, floats.gain * self.bytes.gain
        self.width = len(floats.centre)
        self.columns = ceil_div(self.width, gpu.COLUMN_MULTIPLE.value) * gpu.COLUMN_MULTIPLE.value
        self.grid = self._sent(
            np.r_[floats.centre, self.bytes.origin, floats.scale, self.bytes.gain]
        )
        self.factor = None
        if isinstance(self.embedding, ColumnScaling | Factoring):
            self.centre, self.scales = map(
                self._sent, (self.embedding.centre, self.embedding.scales)
            )
        if isinstance(self.embedding, Factoring):
            self.factor = self._sent(self.embedding.factor)

    def _sent(self, numbers: Array | float) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(numbers, np.float64), device=self.device)

    def encode(self, values: torch.Tensor, rows: torch.Tensor, *, as_query: bool) -> Encoded:
        """Encodes `values[rows]`."""
        slots = ceil_div(len(rows), gpu.TILE.value) * gpu.TILE.value
        codes, squares = (
            rows.new_empty((slots, self.columns), dtype=torch.int8),
            rows.new_empty(len(rows)),
        )
        codes[len(rows) :] = 0
        rounding, largest = self.grid.new_empty(len(rows)), self.grid.new_zeros(len(rows))
        if isinstance(self.embedding, ColumnScaling | Factoring):
            # Whole tiles keep every part aligned, and so Triton compiles only once.
            step = ceil_div(MAPPED_VALUES, values.shape[1] * gpu.TILE.value) * gpu.TILE.value
            for part in threads.steps(len(rows), step):
                mapped, largest[part] = self._mapped(values[rows[part]])
                every = torch.arange(len(mapped), dtype=torch.int32, device=self.device)
                self._round(mapped, every, codes[part], squares[part], rounding[part])
        else:
            self._round(values, rows, codes, squares, rounding)
        both = torch.stack([rounding, largest])
        return Encoded(
            codes, squares, self._errors(both if as_query else both.amax(1, True), as_query)
        )

    def _mapped(self, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The rows under the weights or the form's factor, and the largest scaled value of each."""
        scaled = (values.double() - self.centre) * self.scales
        scaled.clamp_(-LARGEST_COORDINATE, LARGEST_COORDINATE)
        return scaled if self.factor is None else scaled.mm(self.factor), scaled.abs().amax(1)

    def _round(self, values: torch.Tensor, rows: torch.Tensor, *out: torch.Tensor) -> None:
        grid = (ceil_div(len(rows), gpu.ENCODED_ROWS.value),)
        shape = {"COLUMNS": self.width, "PADDED": self.columns}
        normalises = isinstance(self.embedding, UnitNorm)
        gpu.launch(
            gpu.encode,
            grid,
            values,
            rows,
            self.grid,
            *out,
            len(rows),
            **shape,
            NORMALISES=normalises,
        )

    def _errors(self, both: torch.Tensor, as_query: bool) -> Array:
        rounding, largest = both.cpu().numpy()
        errors: Array | float = 0.0
        if isinstance(self.embedding, UnitNorm):
            errors = self.embedding.error(self.width)
        elif isinstance(self.embedding, ColumnScaling | Factoring):
            errors = self.embedding.errors(largest, as_query=as_query)
        assert isinstance(self.bytes, ByteQuantizer)
        with np.errstate(over="ignore"):
            return errors * self.gain + self.bytes.errors(rounding)
