"""Changes to how Numba compiles our functions. They affect only speed.

Loops are not unrolled. The vector loops are already as wide as the registers allow, and would
spill. The others are mostly short, so copies add mispredicted branches and time spent compiling.

A helper is optimised and turned into machine code only as part of the kernels that call it. Numba
would also do both for each helper on its own, with all that it calls.

The garbage collector waits, since it would walk the compiler's many live objects again and again.
"""

import gc
from typing import Any

from llvmlite import ir
from numba.core import codegen, compiler


class _KernelLibrary(codegen.JITCodeLibrary):
    def add_ir_module(self, module: ir.Module) -> None:
        hint = _never_unroll(module)
        # Any branch may end up closing a loop. On the others, LLVM ignores the hint.
        for function in module.functions:
            for block in function.blocks:
                if block.terminator.opname == "br":
                    block.terminator.set_metadata("llvm.loop", hint)
        super().add_ir_module(module)


def _never_unroll(module: ir.Module) -> ir.MDValue:
    loop = module.add_metadata(["loop"])
    # LLVM wants a loop's node to name itself first.
    loop.operands = (loop, module.add_metadata(["llvm.loop.unroll.disable"]))
    return loop


class _HelperLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for shared, own in zip(
            self._shared_module.functions, self._final_module.functions, strict=True
        ):
            if not own.is_declaration:
                shared.linkage, own.linkage = "linkonce_odr", "available_externally"


class Pipeline(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()

    def define_pipelines(self) -> Any:
        state = self.state
        library = _HelperLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()
