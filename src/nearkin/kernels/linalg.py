"""Matrix products, orthogonalisation, eigenvectors and pseudo-inverses, without BLAS.

BLAS keeps threads of its own. They compete with ours, their number changes the rounding, and a fork
while they work can hang. They can be limited only for the whole process, which a library should not
do. So this package has no `@` outside `threads.fork_lock`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from nearkin.kernels import cpu
from nearkin.kernels.compiling import kernel_variant, screening_kernel, unsigned
from nearkin.kernels.vectors import I64, Memory, Vector, constant, fold, primitive
from nearkin.support import threads
from nearkin.support.arrays import Array, aligned_empty, ceil_div

# A tile of the product is this many rows by two vectors, which fits in 16 registers.
TILE_ROWS = 6
# One call of the kernel does about this many multiplications, so that Ctrl-C need not wait long.
MOST_MULTIPLICATIONS = 2**28
# Rows are made orthogonal to the earlier ones this many at a time, by a product.
ORTHONORMAL_BLOCK = 128


class RightFactor:
    """A matrix that is packed once, to multiply many others from the right."""

    def __init__(self, matrix: Array) -> None:
        inner, self.columns = matrix.shape
        self.lanes = cpu.fastest().lanes * 4 // matrix.itemsize
        width = 2 * self.lanes
        padded = np.zeros((inner, ceil_div(self.columns, width), width), matrix.dtype)
        padded.reshape(inner, -1)[:, : self.columns] = matrix
        self.panels = aligned_empty((padded.shape[1], inner, width), matrix.dtype)
        self.panels[:] = padded.transpose(1, 0, 2)

    def left_multiply(self, left: Array) -> Array:
        """Returns `left @ matrix`. Each entry is summed left to right, whatever the batch."""
        count, inner, width = self.panels.shape
        if left.shape[1] != inner:
            raise ValueError(f"Cannot multiply {left.shape[1]} columns by {inner} rows.")
        left = np.require(left, self.panels.dtype, ["A", "W"])
        # A transposed view is read in place, without a copy.
        is_transposed = left.flags.f_contiguous
        values, strides = (
            (left.T.ravel(), (1, len(left))) if is_transposed else (left.ravel(), (inner, 1))
        )
        out, multiply = np.empty((len(left), count * width), left.dtype), _multiplier(self.lanes)
        for rows in threads.steps(len(left), MOST_MULTIPLICATIONS // self.panels.size):
            multiply(values[rows.start * strides[0] :], *strides, self.panels, out[rows])
        return np.ascontiguousarray(out[:, : self.columns])


def product(left: Array, right: Array) -> Array:
    """`left @ right` for two matrices, in float32 if both are and otherwise in float64."""
    return RightFactor(
        right.astype(np.result_type(left, right, np.float32), copy=False)
    ).left_multiply(left)


@functools.cache
def _multiplier(lanes: int) -> Callable[..., None]:
    multiply_tile = _tile_multiplier(lanes)

    @kernel_variant(str(lanes))
    def multiply(left: Array, row_stride: int, stride: int, panels: Array, out: Array) -> None:
        for panel in range(len(panels)):
            for row in range(0, len(out), TILE_ROWS):
                multiply_tile(left, row_stride, stride, row, panels, panel, out)

    return multiply


def _tile_multiplier(lanes: int) -> Any:
    @primitive(types.none)
    def multiply_tile(
        builder: ir.IRBuilder,
        left: Memory,
        row_stride: ir.Value,
        stride: ir.Value,
        first_row: ir.Value,
        panels: Memory,
        panel: ir.Value,
        out: Memory,
    ) -> None:
        # A tile that reaches past the last row computes that row again.
        last = builder.sub(out.shape[0], I64(1))
        rows = [builder.add(first_row, I64(offset)) for offset in range(TILE_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        right = panels.at(panel, builder.mul(panels.shape[1], I64(2 * lanes)))

        def step(inner: ir.Value, totals: list[Vector]) -> list[Vector]:
            halves = [right.at(inner, 2 * lanes).at(half, lanes).load(lanes) for half in (0, 1)]
            factors = [left.at(row, row_stride).at(inner, stride).broadcast(lanes) for row in rows]
            return [factors[j // 2].times_plus(halves[j % 2], one) for j, one in enumerate(totals)]

        zeros = [constant(builder, out.element, lanes, 0)] * (2 * TILE_ROWS)
        for j, total in enumerate(fold(I64(0), panels.shape[1], zeros, step)):
            out.at(rows[j // 2], out.shape[1]).at(panel, 2 * lanes).at(j % 2, lanes).store(total)

    return multiply_tile


def orthonormal_rows(rows: Array, columns: int | None = None) -> Array:
    """Orthonormalises rows in order, by block Gram-Schmidt.

    A row that depends on the earlier ones becomes zero. Only the first `columns` count towards
    inner products. The other columns undergo the same row operations.
    """
    result = np.array(rows, np.float64, order="C")
    columns = columns or result.shape[1]
    for some in threads.steps(len(result), ORTHONORMAL_BLOCK):
        block, done = result[some], result[: some.start]
        for _ in range(2 if len(done) else 0):  # The second pass removes the first one's rounding.
            block -= product(product(done[:, :columns], block[:, :columns].T).T, done)
        _orthonormalise(block, columns)
    return result.astype(rows.dtype, copy=False)


@screening_kernel
def _orthonormalise(rows: Array, columns: int) -> None:
    for position in range(len(rows)):
        row, removed = rows[position], 0.0
        for earlier in range(position + 1):
            other, overlap = rows[earlier], 0.0
            for j in range(columns):
                overlap += row[unsigned(j)] * other[unsigned(j)]
            if earlier < position:
                removed += overlap * overlap
                for j in range(len(row)):
                    row[j] -= overlap * other[j]
        # The last overlap was with itself, and so is its squared length.
        factor = 1 / math.sqrt(overlap) if overlap > 1e-24 * removed else 0.0
        for j in range(len(row)):
            row[j] *= factor


def leading_eigenvectors(matrix: Array, count: int, rounds: int) -> Array:
    """Approximates the leading eigenvectors of a positive semidefinite matrix.

    It uses orthogonal iteration, and returns them as rows, with the largest eigenvalue first.
    """
    vectors = matrix[np.argsort(-matrix.diagonal(), kind="stable")[:count]]
    factor = RightFactor(matrix)
    for _ in range(rounds):
        vectors = factor.left_multiply(orthonormal_rows(vectors))
    return orthonormal_rows(vectors)


def pseudo_inverse(matrix: Array, tolerance: float) -> Array:
    """The pseudo-inverse of a positive semidefinite matrix.

    A variance below `tolerance` counts as zero. With matrix = L'L, and T such that Q = TL has
    orthonormal rows, the result is (T'Q)'(T'Q).
    """
    factor, size = _pivoted_cholesky(matrix, tolerance), len(matrix)
    if not len(factor):
        return np.zeros_like(matrix)
    both = orthonormal_rows(np.hstack([factor, np.eye(len(factor))]), size)
    root = product(both[:, size:].T, both[:, :size])
    return product(root.T, root)


def _pivoted_cholesky(matrix: Array, tolerance: float) -> Array:
    """Returns L of shape (rank, columns), with matrix = L'L."""
    factor, remaining = np.empty_like(matrix), matrix.diagonal().copy()
    for rank in range(len(matrix)):
        pivot = remaining.argmax()
        if remaining[pivot] <= tolerance:
            return factor[:rank]
        explained = np.einsum("i,ij->j", factor[:rank, pivot], factor[:rank])
        factor[rank] = (matrix[pivot] - explained) / math.sqrt(remaining[pivot])
        remaining -= factor[rank] ** 2
    return factor
