"""Compiles the kernels for GPUs that need not be there, and prints what came of it as JSON."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from nearkin.kernels import gpu
from nearkin.metrics import formulas, gpu_formulas


def variants():
    """Each kernel with the types of its arguments, and its constants."""
    for columns in (64, 128, 768):
        shape = gpu.shape_constants(columns)
        yield gpu.span_minima, "*i8 *i8 *i32 *i32 i32 i32 i32 i32", shape
        yield gpu.list_survivors, "*i8 *i8 *i32 *i32 *i32 *i64 *i64 *i32 *i32 i32 i32", shape
    for values, columns, normalises in [("fp32", 128, False), ("bf16", 765, True)]:
        constants = {"COLUMNS": columns, "PADDED": -(-columns // 64) * 64, "NORMALISES": normalises}
        yield gpu.encode, f"*{values} *i32 *fp64 *i8 *i32 *fp64 i32", constants
    for kind, values, columns in [
        (formulas.EUCLIDEAN, "fp32", 768),
        (formulas.SQUARED, "fp64", 5),
        (formulas.MINKOWSKI, "bf16", 100),
        (formulas.COSINE, "fp16", 383),
        (formulas.QUADRATIC, "fp32", 68),
    ]:
        types = f"*{values} *i32 *fp32 *i64 *fp64 *fp64 i32"
        yield gpu_formulas.measure, types, {"COLUMNS": columns, "KIND": kind}


def build(capability, kernel, types, constants):
    types = [*types.split(), *["constexpr"] * len(constants)]
    aligned = {(j,): [["tt.divisibility", 16]] for j, kind in enumerate(types) if kind[0] == "*"}
    source = ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), constants, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), gpu.LAUNCH_OPTIONS)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path]
        usage = dict(
            re.findall(r"(REG|STACK|LOCAL):(\d+)", subprocess.check_output(command, text=True))
        )
    return {
        "kernel": kernel.__name__,
        "instructions": sorted(set(re.findall(r"\b[a-z]+(?:\.[\w:]+)+", compiled.asm["ptx"]))),
        "registers": int(usage["REG"]),
        "spilled_bytes": int(usage["STACK"]) + int(usage["LOCAL"]),
        "shared_bytes": compiled.metadata.shared,
    }


if __name__ == "__main__":
    print(json.dumps([build(int(sys.argv[1]), *variant) for variant in variants()]))
