"""Tiles that this CPU cannot run are compiled for their own CPU, and run here in imitation."""

from functools import partial

import pytest
from llvmlite import binding, ir

from nearkin.kernels import cpu, terms, tiles
from nearkin.kernels.vectors import I8, I32, Vector
from nearkin.search import planner
from tests import awkward
from tests.paths import scans
from tests.search.test_paths import check

TARGETS = {
    cpu.AVX512_VNNI: ("x86_64-unknown-linux-gnu", "icelake-server", "zmm"),
    cpu.AVX_VNNI: ("x86_64-unknown-linux-gnu", "alderlake", "ymm"),
    cpu.AVX2: ("x86_64-unknown-linux-gnu", "haswell", "ymm"),
    cpu.NEON_DOT: ("aarch64-unknown-linux-gnu", "neoverse-n1", ".16b"),
}

# In the order of TARGETS.
INSTRUCTIONS = {
    terms.SQUARES: ["vpdpbusd", "vpdpbusd", "vpmaddubsw", "sdot"],
    terms.ABSOLUTES: ["vpsadbw", "vpsadbw", "vpsadbw", "udot"],
    terms.LARGEST: ["vpmaxsb", "vpmaxsb", "vpmaxsb", "smax"],
}


def target_for(triple):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        return binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this build of LLVM cannot compile for {triple}")


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("znver5", "+avx2,+avx512bw,+avx512vnni,+avxvnni", cpu.AVX512_VNNI),
        ("skylake-avx512", "+avx2,+avx512bw,-avx512vnni", cpu.AVX2),
        ("alderlake", "+avx2,+avxvnni,-avx512bw", cpu.AVX_VNNI),
        ("haswell", "+avx2,+avx512bw,+avx512vnni", cpu.AVX2),
        ("haswell", "+sse2,-avx2", cpu.PORTABLE),
        ("generic", "", cpu.PORTABLE),
    ],
)
def test_the_instructions_follow_the_features(name, flags, expected):
    assert cpu.choose("x86_64-unknown-linux-gnu", name, flags)[0] == expected


@pytest.mark.parametrize(
    ("triple", "name", "flags", "expected"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon,+crc,+lse", cpu.NEON_DOT),
        ("aarch64-unknown-linux-gnu", "cortex-a76", "+neon,+crc", cpu.NEON_DOT),
        ("aarch64-unknown-linux-gnu", "cortex-a72", "+neon,+crc", cpu.PORTABLE),
        ("aarch64-unknown-linux-gnu", "generic", "+neon", cpu.PORTABLE),
        ("arm64-apple-darwin", "apple-m1", "", cpu.NEON_DOT),
    ],
)
def test_arms_dot_product_is_known_from_the_name(triple, name, flags, expected):
    target_for(triple)
    assert cpu.choose(triple, name, flags)[0] == expected


@pytest.mark.parametrize("isa", TARGETS, ids=lambda isa: isa.name)
@pytest.mark.parametrize("family", INSTRUCTIONS)
def test_a_step_compiles_to_its_instruction(isa, family):
    triple, cpu_name, register = TARGETS[isa]
    instruction, tile = INSTRUCTIONS[family][list(TARGETS).index(isa)], tiles.byte_tile(isa, family)
    kind = ir.VectorType(ir.IntType(8 * tile.word_bytes), tile.lanes)
    function = ir.Function(ir.Module(), ir.FunctionType(kind, [kind] * 4), "step")
    builder = ir.IRBuilder(function.append_basic_block())
    arguments = [Vector(builder, argument) for argument in function.args]
    builder.ret(tile.step(*arguments).value)

    target = target_for(triple)
    module = binding.parse_assembly(str(function.module))
    module.verify()
    assembly = target.create_target_machine(cpu=cpu_name).emit_assembly(module)
    assert any(instruction in line and register in line for line in assembly.splitlines())


def imitated_dot(unsigned_rows):
    def step(total, rows, query, _):
        products = rows.view(I8).convert(I32, signed=not unsigned_rows) * query.view(I8).convert(
            I32
        )
        return total + products.merge_pairs(Vector.__add__, total.lanes)

    return step


@pytest.mark.parametrize(
    ("isa", "unsigned_rows"), [(cpu.AVX512_VNNI, True), (cpu.AVX_VNNI, True), (cpu.NEON_DOT, False)]
)
def test_the_layout_for_another_cpu(monkeypatch, isa, unsigned_rows):
    real = tiles.byte_tile(isa, terms.SQUARES)
    imitation = real._replace(name=f"imitated_{real.name}", step=imitated_dot(unsigned_rows))
    monkeypatch.setattr(tiles, "byte_tile", lambda *_: imitation)
    for kind in awkward.KINDS:
        for seed in range(4):
            check(
                *awkward.draw(kind, seed),
                partial(scans, plans=[planner.byte_scan, planner.float_scan], isa=isa),
            )
