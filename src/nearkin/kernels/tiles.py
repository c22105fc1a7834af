"""The register tiles of the scan: what one step does, for each norm and instruction set.

A *tile* is the innermost loop, as in a matrix product: it compares TILE_QUERIES queries with a few
rows, and keeps all their totals in registers. A row is a sequence of *words*: one float32, or four
or eight 8-bit codes. A *panel* holds a tile's rows word by word, so that one load fetches the same
word of several rows:

    panel:   word 0 of rows 0 1 2 ... | word 1 of rows 0 1 2 ... | ...
    step:    total[query][rows] = step(total[query][rows], word of the rows, word of the query)

Every tile ends in an *estimate* for each pair: a low-precision int32 that grows with the distance,
and is used only to reject rows. A float32 total is not negative, so its bits serve as that int32.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir

from nearkin.kernels import cpu, terms
from nearkin.kernels.cpu import InstructionSet
from nearkin.kernels.vectors import F32, I8, I16, I32, Vector, call

TILE_QUERIES = 6

# Totals of 8-bit products start from PRODUCT_START, so that they stay in the range of an estimate:
# 24,576 * (255 * 127 + 127^2 / 2) < 2^30 - 2^22.
MAX_BYTE_COLUMNS = 24_576
PRODUCT_START = 2**30

# AVX2 reaches its 8-bit peak only with a *narrow* tile, which adds in 16-bit lanes. A lane takes
# two of the four codes of each word, for a *run* of up to NARROW_RUN words, and is then widened.
NARROW_RUN = 32


def narrow_norm(run: int) -> float:
    """The largest norm that the codes in one 16-bit lane may have before they are rounded.

    By Cauchy-Schwarz a lane's sum fits if that norm is at most 181 in both row and query. Rounding
    2 * run codes adds at most sqrt(2 * run) / 2 to it.
    """
    return 180.9 - math.sqrt(2 * run) / 2


Step = Callable[[Vector, Vector, Vector, Vector], Vector]  # (total, rows, query, p) -> total


class Tile(NamedTuple):
    """The step for one norm and instruction set, and the form of the codes that it reads."""

    name: str
    isa: InstructionSet
    step: Step
    finish: Callable[[Vector], Vector] = lambda total: total
    word_bytes: int = 4
    code_limit: int = 0  # Codes lie in [-limit, limit]. Zero for a float32 tile.
    row_shift: int = 0  # Added to the rows' codes, for instructions that want them unsigned.
    query_shift: int = 0
    is_product: bool = False  # Gives bias + row . query, where the others work on differences.
    is_narrow: bool = False  # Sums wrap in 16 bits, and start from a seed that undoes row_shift.

    @property
    def lanes(self) -> int:
        return self.isa.lanes * 4 // self.word_bytes

    @property
    def panel_rows(self) -> int:
        return self.lanes * self.isa.registers

    @property
    def shorter_runs(self) -> tuple[int, ...]:
        """Run lengths that allow finer codes than the longest does, but take more time."""
        return (NARROW_RUN // 2, NARROW_RUN // 4) if self.is_narrow else ()

    def time_per_row(self, columns: int, run: int) -> float:
        """Nanoseconds to estimate one query's distance to one row, as fitted on an AVX2 machine."""
        per_column = 0.06 if self.code_limit else 0.21
        if self.is_narrow:
            per_column *= 1 + 1.5 / run
        return (0.8 + columns * per_column) / self.isa.lanes

    def in_float32(self) -> "Tile":
        """The Euclidean float32 tile for the same CPU."""
        return float_tile(self.isa, terms.SQUARES)


class TileSet(NamedTuple):
    """The tiles of one instruction set."""

    isa: InstructionSet

    def for_floats(self, p: float) -> Tile:
        return float_tile(self.isa, terms.family_of(p))

    def for_bytes(self, p: float, columns: int) -> Tile | None:
        """The 8-bit tile for this norm, or None if there is none or its sums would overflow."""
        return byte_tile(self.isa, terms.family_of(p)) if columns <= MAX_BYTE_COLUMNS else None


# Its codes are plain signed bytes, which is also what a GPU multiplies.
PORTABLE_TILES = TileSet(cpu.PORTABLE)


def fastest_tiles() -> TileSet:
    return TileSet(cpu.fastest())


@functools.cache
def float_tile(isa: InstructionSet, family: int) -> Tile:
    def step(total: Vector, rows: Vector, query: Vector, p: Vector) -> Vector:
        difference = rows.view(F32) - query.view(F32)
        return terms.ADD_TERM[family](total.view(F32), difference, p).view(I32)

    return Tile(f"float{family}_{isa.name}", isa, step)


@functools.cache
def byte_tile(isa: InstructionSet, family: int) -> Tile | None:
    makers = {
        terms.SQUARES: _product_tile,
        terms.ABSOLUTES: _absolutes_tile,
        terms.LARGEST: _largest_tile,
    }
    return makers[family](isa) if family in makers else None


def _product_tile(isa: InstructionSet) -> Tile:
    tile = Tile(f"product_{isa.name}", isa, _portable_dot, code_limit=127, is_product=True)
    if isa in (cpu.AVX512_VNNI, cpu.AVX_VNNI):
        return tile._replace(step=_vnni_dot, row_shift=128)
    if isa == cpu.NEON_DOT:
        return tile._replace(step=_neon_dot)
    if isa == cpu.AVX2:
        # vpmaddubsw saturates a pair of products, which 2 * 180 * 90 < 2^15 rules out.
        narrow = tile._replace(step=_avx2_dot, finish=_widen, is_narrow=True)
        return narrow._replace(code_limit=90, row_shift=90)
    return tile


def _portable_dot(total: Vector, rows: Vector, query: Vector, _: Vector) -> Vector:
    products = rows.view(I8).convert(I32) * query.view(I8).convert(I32)
    return total + products.merge_pairs(Vector.__add__, total.lanes)


def _vnni_dot(total: Vector, rows: Vector, query: Vector, _: Vector) -> Vector:
    # Newer LLVMs take bytes here, and upgrade this older spelling when they parse it.
    name = f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}"
    return call(name, total.value.type, total, rows, query)


def _neon_dot(total: Vector, rows: Vector, query: Vector, _: Vector) -> Vector:
    name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
    return call(name, total.value.type, total, rows.view(I8), query.view(I8))


def _avx2_dot(total: Vector, rows: Vector, query: Vector, _: Vector) -> Vector:
    pairs = call("llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(I16, 16), rows.view(I8), query.view(I8))
    return (total.view(I16) + pairs).view(I32)


def _widen(total: Vector) -> Vector:
    halves = total.view(I16)
    return call("llvm.x86.avx2.pmadd.wd", total.value.type, halves, halves.filled(1))


def _absolutes_tile(isa: InstructionSet) -> Tile:
    tile = Tile(f"absolutes_{isa.name}", isa, _portable_absolutes, code_limit=127)
    if "avx2" in isa.features or isa == cpu.AVX512_VNNI:
        tile = tile._replace(step=_x86_absolutes, finish=lambda total: total.convert(I32))
        return tile._replace(word_bytes=8, row_shift=128, query_shift=128)
    return tile._replace(step=_neon_absolutes) if isa == cpu.NEON_DOT else tile


def _byte_differences(rows: Vector, query: Vector) -> Vector:
    """The absolute differences of signed bytes, as unsigned bytes."""
    first, second = rows.view(I8), query.view(I8)
    return first.max(second) - first.min(second)


def _portable_absolutes(total: Vector, rows: Vector, query: Vector, _: Vector) -> Vector:
    differences = _byte_differences(rows, query).convert(I32, signed=False)
    return total + differences.merge_pairs(Vector.__add__, total.lanes)


def _x86_absolutes(total: Vector, rows: Vector, query: Vector, _: Vector) -> Vector:
    name = "llvm.x86.avx512.psad.bw.512" if total.lanes == 8 else "llvm.x86.avx2.psad.bw"
    return total + call(name, total.value.type, rows.view(I8), query.view(I8))


def _neon_absolutes(total: Vector, rows: Vector, query: Vector, _: Vector) -> Vector:
    differences = _byte_differences(rows, query)
    return call(
        "llvm.aarch64.neon.udot.v4i32.v16i8",
        total.value.type,
        total,
        differences,
        differences.filled(1),
    )


def _largest_tile(isa: InstructionSet) -> Tile:
    """The Chebyshev tile. Codes use half of a byte's range, so that differences fit in one too."""
    return Tile(f"largest_{isa.name}", isa, _largest_differences, _largest_byte, code_limit=63)


def _largest_differences(total: Vector, rows: Vector, query: Vector, _: Vector) -> Vector:
    return total.view(I8).max(abs(rows.view(I8) - query.view(I8))).view(I32)


def _largest_byte(total: Vector) -> Vector:
    for bits in (16, 8):
        total = total.view(I8).max((total >> bits).view(I8)).view(I32)
    return total & 0xFF
