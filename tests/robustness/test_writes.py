"""A kill or a full disk in the middle of a write leaves the old file whole."""

import signal

import pytest

from tests.conftest import IRIS
from tests.processes import finished, output_of, started

pytest.importorskip("resource")
pytestmark = pytest.mark.slow

# Past the limit on a file's size, a write fails as it does on a full disk. With the signal's usual
# effect, it kills the process there instead.
FAILING = """
    import resource, signal, sys
    from nearkin.support import files
    from nearkin.cli import main

    replacing = files.replacing

    def with_little_room(path):
        signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[1]))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        return replacing(path)

    files.replacing = with_little_room
    main(sys.argv[2:])
"""
FIXED = [IRIS, "-k", 1, "-p", 2, "--scale", "none"]
COMMANDS = {
    "old.model": ["fit", *FIXED, "-o"],
    "old.csv": ["predict", "{model}", IRIS, "-o"],
    "old.svg": ["plot", "contours", "-p", 2, "-o"],
    "old.html": ["evaluate", *FIXED, "--report"],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("fitted") / "model"
    output_of("from nearkin.cli import main; main()", "fit", *FIXED, "-o", path)
    return path


def attempt(effect, old, model):
    old.write_bytes(b"old")
    arguments = [model if one == "{model}" else one for one in COMMANDS[old.name]]
    return started(FAILING, effect, *arguments, old)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_disk(tmp_path, model, name):
    assert "File too large" in finished(attempt("SIG_IGN", tmp_path / name, model), status=1)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("name", ["old.model", "old.csv"])
def test_a_kill(tmp_path, model, name):
    finished(attempt("SIG_DFL", tmp_path / name, model), status=-signal.SIGXFSZ)
    assert (tmp_path / name).read_bytes() == b"old"
    assert [path.stat().st_size for path in tmp_path.glob(".nearkin-*")] == [2000]
