"""Every use of Numba's private parts. No other module imports `numba.core`.

Numba may change these in any release, so pyproject.toml caps its version, and
tests/kernels/test_numba_internals.py checks that each override still takes effect. Raise the cap
only once those tests pass.
"""

import contextlib
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba.core import caching, codegen, compiler, event, serialize
from numba.core import cgutils as cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from nearkin.kernels.cache import EntryFiles
from nearkin.support.threads import run_on_another_thread


def jit(function: Callable[..., Any], *, is_helper: bool = False, **options: Any) -> Any:
    """Numba's `njit` through our pipeline. A helper can be called only from compiled code."""
    # Without Numba's runtime, arrays are not reference counted and kernels compile much faster.
    private = {"_nrt": False, "no_cfunc_wrapper": True, "no_cpython_wrapper": is_helper}
    return numba.njit(pipeline_class=_Pipeline, **private, **options)(function)


def cache_on_disk(dispatcher: Any) -> None:
    """Gives a compiled function the disk cache of `kernels.cache` in place of Numba's."""
    # Numba raises RuntimeError when no folder is writable; the kernel then compiles on each run.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _KernelCache(dispatcher.py_func)


def compile_on_another_thread(dispatcher: Any) -> None:
    """Moves a function's compilation off the main thread.

    Ctrl-C inside Numba can be lost, or leave it broken for good. The thread is not a daemon, since
    LLVM must not be unloaded under it when Python exits.
    """
    prepare = dispatcher._compile_for_args
    dispatcher._compile_for_args = lambda *given: run_on_another_thread(
        partial(prepare, *given), daemon=False
    )


def target_cpu() -> tuple[str, str, str]:
    """The triple, the CPU's name and the feature flags that Numba compiles for."""
    triple, name, flags = cpu_target.target_context.codegen().magic_tuple()
    return triple, name, flags


def announcing_compilation(announce: Callable[[], None]) -> contextlib.AbstractContextManager[Any]:
    """Calls `announce` once, if and when a kernel is not found in the cache."""
    return event.install_listener("numba:compile", _FirstCompilation(announce))


class _FirstCompilation(event.Listener):
    def __init__(self, announce: Callable[[], None]) -> None:
        self.pending = [announce]

    def on_start(self, _: Any) -> None:
        while self.pending:
            self.pending.pop()()

    def on_end(self, _: Any) -> None:
        pass


class _KernelCache(caching.FunctionCache):
    """Numba's cache, with our files in place of its index."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = EntryFiles(self.cache_path, self._impl.filename_base, serialize.dumps)

    def _index_key(self, signature: Any, codegen: Any) -> str:
        return repr((signature, codegen.magic_tuple(), vars(numba.config)["BOUNDSCHECK"]))

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Numba's first imports all that it can compile, and starts its runtime.

        That takes a third of a second, and our machine code needs neither.
        """
        return self._load_overload(signature, target_context)

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, data)


class _Pipeline(compiler.Compiler):
    """Compiles into the two libraries below, which change only speed."""

    def define_pipelines(self) -> Any:
        state = self.state
        library = _HelperLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().define_pipelines()


class _KernelLibrary(codegen.JITCodeLibrary):
    """Keeps LLVM from unrolling loops.

    The vector loops are already as wide as the registers allow, and would spill. The others are
    mostly short, so copies add mispredicted branches and time spent compiling.
    """

    def add_ir_module(self, module: ir.Module) -> None:
        hint = module.add_metadata(["loop"])
        # LLVM wants a loop's node to name itself first.
        hint.operands = (hint, module.add_metadata(["llvm.loop.unroll.disable"]))
        # Any branch may end up closing a loop. On the others, LLVM ignores the hint.
        for function in module.functions:
            for block in function.blocks:
                if block.terminator.opname == "br":
                    block.terminator.set_metadata("llvm.loop", hint)
        super().add_ir_module(module)


class _HelperLibrary(_KernelLibrary):
    """Optimises a helper and turns it into machine code only as part of the kernels that call it.

    By default Numba also does both for each helper on its own, with all that the helper calls.
    """

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for shared, own in zip(
            self._shared_module.functions, self._final_module.functions, strict=True
        ):
            if not own.is_declaration:
                shared.linkage, own.linkage = "linkonce_odr", "available_externally"


if sys.platform != "win32":
    # A fork waits for another thread's compilation, whose lock would stay held in the child.
    _release = global_compiler_lock.release
    os.register_at_fork(
        before=global_compiler_lock.acquire, after_in_parent=_release, after_in_child=_release
    )
