"""Each override of Numba's private parts takes effect. A renamed one would do nothing."""

import re
import threading
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from numba.core import codegen
from packaging.requirements import Requirement

import nearkin
from nearkin.kernels import cache, compiling, numba_internals
from tests.conftest import IRIS
from tests.processes import finished, started

PROJECT = Path(__file__).parents[2]


def total(values):
    result = 0
    for value in values:
        result += value
    return result


def test_no_other_module_imports_them():
    sources = Path(nearkin.__file__).parent.rglob("*.py")
    users = [one.name for one in sources if "numba.core" in one.read_text(encoding="utf-8")]
    assert users == ["numba_internals.py"]


def test_loops_are_not_unrolled_and_nothing_is_reference_counted():
    compiled = compiling._compile(total)
    assert compiled(np.arange(5)) == 10
    (code,) = compiled.inspect_llvm().values()
    assert "llvm.loop.unroll.disable" in code
    assert "NRT_" not in code
    assert "@cfunc." not in code


def test_a_helper_is_optimised_only_inside_its_caller(monkeypatch):
    optimised, optimise = [], codegen.JITCodeLibrary._optimize_final_module
    monkeypatch.setattr(
        codegen.JITCodeLibrary,
        "_optimize_final_module",
        lambda library: (optimised.append(library.name), optimise(library)),
    )
    helper = compiling.routine(total)
    assert compiling._compile(lambda values: helper(values))(np.arange(5)) == 10
    assert any("lambda" in name for name in optimised)
    assert "total" not in optimised
    (compiled,) = helper.overloads.values()
    assert isinstance(compiled.library, numba_internals._HelperLibrary)
    assert not any("cpython" in one.name for one in compiled.library._final_module.functions)


def test_kernels_use_our_cache_and_compile_off_the_main_thread(monkeypatch):
    keys, compilers = [], []
    monkeypatch.setattr(cache.EntryFiles, "load", lambda _, key: keys.append(key))
    monkeypatch.setattr(cache.EntryFiles, "save", lambda _, key, data: keys.append(key))
    with numba_internals.announcing_compilation(lambda: compilers.append(threading.get_ident())):
        assert compiling.kernel(total)(np.arange(5)) == 10
    loaded, saved = keys
    assert loaded == saved
    assert numba_internals.target_cpu()[0] in saved
    assert len(compilers) == 1
    assert compilers != [threading.main_thread().ident]


def numba_for(system, machine):
    needs = [Requirement(one) for one in metadata.requires("nearkin") if one.startswith("numba")]
    environment = {"sys_platform": system, "platform_machine": machine}
    (need,) = (one for one in needs if not one.marker or one.marker.evaluate(environment))
    return need.specifier


@pytest.mark.parametrize("platform", [("linux", "x86_64"), ("darwin", "arm64"), ("win32", "AMD64")])
def test_the_cap_is_the_newest_numba_that_is_tested(platform):
    locked = tomllib.loads((PROJECT / "uv.lock").read_text(encoding="utf-8"))["package"]
    versions = [re.findall(r"\d+", one["version"]) for one in locked if one["name"] == "numba"]
    major, minor = max((int(one[0]), int(one[1])) for one in versions)
    assert f"{major}.{minor}.9" in numba_for(*platform)
    assert f"{major}.{minor + 1}.0" not in numba_for(*platform)


def test_an_intel_mac_gets_the_last_numba_with_wheels_for_it():
    assert list(numba_for("darwin", "x86_64").filter(["0.62.1", "0.63.0"])) == ["0.62.1"]


def test_without_the_compiler_it_says_why_it_cannot_run():
    code = "from nearkin import KNeighborsClassifier; from nearkin.cli import main; main()"
    printed = finished(started(code, "evaluate", IRIS, NUMBA_DISABLE_JIT=1), status=1)
    assert printed.startswith("Error: nearkin cannot run with NUMBA_DISABLE_JIT set")


def test_reading_the_cache_does_not_load_the_compilers_library():
    code = """
    import sys, nearkin
    print(nearkin.leave_one_out([[0], [1], [5], [6]], list("aabb")).accuracy)
    print("numba.np.linalg" in sys.modules)
    """
    finished(started(code))  # This fills the cache.
    assert finished(started(code)) == "1.0\nFalse\n"
