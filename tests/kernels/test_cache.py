import shutil
from pathlib import Path

import pytest

import nearkin
from nearkin.kernels import cache
from tests.processes import finished, output_of, started


def test_entries_are_kept_apart(tmp_path):
    files = cache.EntryFiles(tmp_path, "kernel")
    files.save("float32", "first")
    files.save("float64", "second")
    assert [files.load(key) for key in ("float32", "float64", "int8")] == ["first", "second", None]


def test_a_change_anywhere_in_the_source_makes_an_entry_stale(tmp_path, monkeypatch):
    files = cache.EntryFiles(tmp_path, "kernel")
    files.save("float32", "old code")
    monkeypatch.setattr(cache, "SOURCE_STAMP", b"another release")
    assert files.load("float32") is None


def test_a_damaged_entry_is_not_loaded(tmp_path):
    files = cache.EntryFiles(tmp_path, "kernel")
    files.save("float32", "code")
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-3])
    assert files.load("float32") is None


# A kernel that compiles quickly, and takes in code from another file.
JOB = """
    import numpy as np
    from nearkin.kernels.numba_internals import announcing_compilation
    from nearkin.kernels.accurate import add_by_key
    {before}
    sums = np.zeros((1, 2))
    with announcing_compilation(lambda: print("compiled", end=" ")):
        add_by_key(np.zeros(3, np.int32), np.full(3, 2.0), np.arange(3.0), sums)
    print(sums.sum(), end="")
"""
PLAIN_JOB = JOB.format(before="")


@pytest.fixture
def installed(tmp_path):
    """A copy of the package with no cache, and the environment that uses it."""
    folder = tmp_path / "site" / "nearkin"
    shutil.copytree(Path(nearkin.__file__).parent, folder, ignore=lambda *_: ["__pycache__"])
    return folder, {"PYTHONPATH": folder.parent, "NUMBA_CACHE_DIR": None}


def upgrade(folder):
    helper = Path(folder) / "kernels" / "vectors.py"
    old = helper.read_text(encoding="utf-8")
    helper.write_text(old.replace("builder.fma(a, b, c)", "builder.fma(a, b, a)"), encoding="utf-8")


def test_eight_processes_on_a_cold_cache(installed):
    _, settings = installed
    processes = [started(PLAIN_JOB, **settings) for _ in range(8)]
    assert [finished(one).removeprefix("compiled ") for one in processes] == ["6.0"] * 8
    assert output_of(PLAIN_JOB, **settings) == "6.0"


def test_an_upgrade_over_an_old_cache(installed):
    folder, settings = installed
    assert output_of(PLAIN_JOB, **settings) == "compiled 6.0"
    upgrade(folder)
    assert output_of(PLAIN_JOB, **settings) == "compiled 18.0"


def test_an_upgrade_under_a_running_program(installed):
    folder, settings = installed
    before = f"from tests.kernels.test_cache import upgrade; upgrade({str(folder)!r})"
    assert output_of(JOB.format(before=before), **settings) == "compiled 6.0"
    assert output_of(PLAIN_JOB, **settings) == "compiled 18.0"


def test_nowhere_to_write(installed, tmp_path):
    """A file stands where each folder would be made, which stops even the superuser."""
    folder, settings = installed
    for place in [tmp_path / "home", *(one.parent / "__pycache__" for one in folder.rglob("*.py"))]:
        place.touch()
    regions = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"], tmp_path / "home")
    assert output_of(PLAIN_JOB, **settings, **regions) == "compiled 6.0"
