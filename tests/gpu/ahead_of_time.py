"""Compiles the kernel for GPUs that need not be there, and prints what came of it as JSON."""

import json

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from nearkin.kernels import gpu

TYPES = ["*i8", "*i32", "*i8", "*i32", "*i32", "*i32", "i32", "i32", *["constexpr"] * 4]


def build(capability, columns):
    kernel = gpu.list_survivors
    signature = dict(zip(kernel.arg_names, TYPES, strict=True))
    aligned = {(j,): [["tt.divisibility", 16]] for j, kind in enumerate(TYPES) if kind[0] == "*"}
    source = ASTSource(kernel, signature, gpu.constants_for(columns), aligned)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), gpu.LAUNCH_OPTIONS)
    return {
        "capability": capability,
        "ptx": compiled.asm["ptx"],
        "machine_code_bytes": len(compiled.asm["cubin"]),
        "shared_bytes": compiled.metadata.shared,
    }


if __name__ == "__main__":
    print(json.dumps([build(gpu, columns) for gpu in (80, 90) for columns in (64, 128, 768)]))
