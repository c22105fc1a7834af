"""Which vector instructions the compiled code may use."""

import functools
from typing import NamedTuple

from numba.core.registry import cpu_target


class InstructionSet(NamedTuple):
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

# What NUMBA_CPU_NAME promises by itself. Numba keeps the host's features beside such a name, and
# macOS reports a name but no features.
_FEATURES_BY_NAME = {"haswell": {"avx2"}, "apple": {"dotprod"}}


def choose(cpu_name: str, feature_flags: str) -> tuple[InstructionSet, ...]:
    """The sets that a CPU can run, fastest first, given LLVM's "+avx2,-avx512f,..." for it."""
    features = {flag[1:] for flag in feature_flags.split(",") if flag.startswith("+")}
    named = _FEATURES_BY_NAME.get(cpu_name.partition("-")[0])
    if named is not None:
        features = named & features if feature_flags else named
    return tuple(found for found in FASTEST_FIRST if found.features <= features)


@functools.cache
def available() -> tuple[InstructionSet, ...]:
    _, cpu_name, feature_flags = cpu_target.target_context.codegen().magic_tuple()
    return choose(cpu_name, feature_flags)


def fastest() -> InstructionSet:
    return available()[0]
