"""Detects which vector instructions the compiled code may use."""

import functools
from typing import NamedTuple

from llvmlite import binding

from nearkin.kernels.numba_internals import target_cpu


class InstructionSet(NamedTuple):
    """A family of vector instructions, and the register layout of the tiles that use it."""

    name: str
    features: frozenset[str]  # LLVM's names for what the CPU must have.
    lanes: int  # 32-bit words in a vector register.
    registers: int  # Registers across one panel of rows; six times as many hold the totals.


AVX512_VNNI = InstructionSet("avx512_vnni", frozenset({"avx512bw", "avx512vnni"}), 16, 4)
AVX_VNNI = InstructionSet("avx_vnni", frozenset({"avx2", "avxvnni"}), 8, 2)
AVX2 = InstructionSet("avx2", frozenset({"avx2"}), 8, 2)
NEON_DOT = InstructionSet("neon_dot", frozenset({"dotprod"}), 4, 4)
PORTABLE = InstructionSet("portable", frozenset(), 4, 2)

FASTEST_FIRST = (AVX512_VNNI, AVX_VNNI, AVX2, NEON_DOT, PORTABLE)

# Numba keeps the host's features beside a NUMBA_CPU_NAME, which is meant to limit them.
_FEATURES_BY_NAME = {"haswell": {"avx2"}}

_DOT_PRODUCT = """
define i32 @dot(<16 x i8> %a, <16 x i8> %b) {
  %wide_a = sext <16 x i8> %a to <16 x i32>
  %wide_b = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %wide_a, %wide_b
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
"""


def choose(triple: str, cpu_name: str, feature_flags: str) -> tuple[InstructionSet, ...]:
    """The sets that a CPU can run, fastest first, given LLVM's "+avx2,-avx512f,..." for it."""
    features = {flag[1:] for flag in feature_flags.split(",") if flag.startswith("+")}
    if named := _FEATURES_BY_NAME.get(cpu_name):
        features = named & features if feature_flags else named
    if triple.startswith(("aarch64", "arm64")) and _uses_sdot(triple, cpu_name, feature_flags):
        features.add("dotprod")
    return tuple(found for found in FASTEST_FIRST if found.features <= features)


def _uses_sdot(triple: str, cpu_name: str, feature_flags: str) -> bool:
    """Whether LLVM compiles a dot product of bytes to Arm's `sdot` instruction.

    LLVM leaves this feature out of an Arm host's flags, but knows it from the CPU's name.
    """
    target = binding.Target.from_triple(triple)
    machine = target.create_target_machine(cpu=cpu_name, features=feature_flags)
    return "sdot" in machine.emit_assembly(binding.parse_assembly(_DOT_PRODUCT))


@functools.cache
def available() -> tuple[InstructionSet, ...]:
    return choose(*target_cpu())


def fastest() -> InstructionSet:
    return available()[0]
