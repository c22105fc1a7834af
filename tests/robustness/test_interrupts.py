"""Ctrl-C. `python -m benchmarks interrupts` measures how soon it takes effect."""

import _thread
import signal
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from nearkin import NearestNeighbors
from nearkin.search import brute, costs, kdtree, planner, scan, sparse
from nearkin.search.bounds import Screen
from nearkin.search.quantize import ByteQuantizer
from nearkin.support import threads
from tests import oracle
from tests.paths import PATHS, built, nearest_rows
from tests.processes import PATIENCE, finished, output_of, started
from tests.search.test_paths import EUCLIDEAN, check, low_rank

X = np.random.default_rng(0).standard_normal((9000, 12))


@pytest.mark.parametrize("path", PATHS)
def test_searching_in_short_steps_changes_nothing(monkeypatch, path):
    monkeypatch.setattr(costs, "LONGEST_CALL", 20_000)
    check(X, X[:30] + 0.1, 7, path)


@pytest.mark.parametrize(
    ("settings", "rows", "owner", "name"),
    [
        ({"p": 0.01}, X, brute, "measure_all"),
        ({"algorithm": "brute"}, X, scan, "scan_kernel"),
        ({"algorithm": "kd_tree"}, X, kdtree, "shortlist"),
        ({"p": 3}, csr_array(np.tile(X[:600], 700)), sparse, "_measure_all"),
    ],
)
def test_each_thread_stops_at_its_next_step(monkeypatch, settings, rows, owner, name):
    """Ctrl-C arrives while a helper is in its first kernel, of the many in its batch."""
    monkeypatch.setattr(costs, "LONGEST_CALL", 200_000)
    monkeypatch.setattr(costs, "largest_batch", lambda points: 9999)
    (entered, stopping, stopped), helper_calls = (threading.Event() for _ in range(3)), []
    run_helper = threads._help

    def watched(kernel):
        def call(*given):
            if threading.current_thread() is threading.main_thread():
                assert entered.wait(PATIENCE)
                raise KeyboardInterrupt
            helper_calls.append(1)
            entered.set()
            assert stopping.wait(PATIENCE)
            return kernel(*given)

        return call

    model, real = NearestNeighbors(n_jobs=2, **settings).fit(rows), getattr(owner, name)
    model._model.index.build(1)
    if name == "shortlist":
        model._model.index._planner.plans[1:] = []
    with monkeypatch.context() as patch:
        patch.setattr(threads, "_help", lambda *given: (run_helper(*given), stopped.set()))
        is_factory = name == "scan_kernel"
        patch.setattr(
            owner, name, (lambda tile: watched(real(tile))) if is_factory else watched(real)
        )
        with pytest.raises(KeyboardInterrupt):
            model.kneighbors(rows)
        stopping.set()
        assert stopped.wait(PATIENCE)
    assert len(helper_calls) == 1
    assert model.kneighbors(rows[:3])[1][:, 0].tolist() == [0, 1, 2]


def test_a_helpers_error_reaches_the_caller():
    both = threading.Barrier(2, timeout=PATIENCE)

    def work(task):
        both.wait()
        if threading.current_thread() is not threading.main_thread():
            raise MemoryError("no room")

    with pytest.raises(MemoryError, match="no room"):
        threads.run_each(work, [0, 1], 2)


def test_a_long_library_call_is_not_waited_for(request):
    # A shell's background job starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    released, ended = threading.Event(), []

    @threads.interruptible
    def sort(array):
        _thread.interrupt_main()
        ended.append(released.wait(PATIENCE))

    with pytest.raises(KeyboardInterrupt):
        sort(np.empty(threads.MANY_VALUES))
    assert not ended
    released.set()
    with pytest.raises(np.linalg.LinAlgError):
        threads.interruptible(np.linalg.eigh)(np.empty(threads.MANY_VALUES))


def test_a_build_that_was_interrupted_starts_afresh(monkeypatch):
    rows = low_rank(lambda random, shape: random.standard_normal(shape), 9000, 64)
    index = built(rows, EUCLIDEAN, planner.scan)

    add = Screen.add

    def add_and_interrupt(screen, stage):
        add(screen, stage)
        if isinstance(stage, ByteQuantizer):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Screen, "add", add_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            nearest_rows(index, rows, 3, 1)
    expected = oracle.nearest(oracle.euclidean(rows[:20], rows), 3)
    assert_array_equal(np.array(nearest_rows(index, rows, 3, 1))[:, :20], expected)


def test_ctrl_c_while_the_compiler_starts_up(tmp_path):
    """Numba registers its types as it imports its modules, and cannot do that twice."""
    code = """
    import _thread, signal, sys, threading
    import numpy as np
    from nearkin.metrics.moments import moments

    def interrupt_in_an_import(frame, event, argument):
        is_half_done = hasattr(sys.modules.get("numba.cpython.unicode"), "unbox_unicode_str")
        if is_half_done and not interrupted:
            interrupted.append(True)
            _thread.interrupt_main()

    interrupted, given = [], (np.arange(3.0)[:, None], np.empty(0))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.setprofile(interrupt_in_an_import)
    sys.setprofile(interrupt_in_an_import)
    try:
        moments(*given)
    except KeyboardInterrupt:
        print("stopped", moments(*given).means[0])
    """
    assert output_of(code, NUMBA_CACHE_DIR=tmp_path) == "stopped 1.0\n"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send one process Ctrl-C")
def test_the_command_stops_and_leaves_the_old_model(tmp_path):
    """Left alone, this job would take hours."""
    rows = np.random.default_rng(0).random((150_000, 30))
    np.savez(tmp_path / "rows.npz", X=rows, y=rows[:, 0] > 0.5)
    (tmp_path / "model").write_bytes(b"old")
    code = """
    import signal, sys
    from nearkin.cli import main
    from nearkin.search import brute

    signal.signal(signal.SIGINT, signal.default_int_handler)
    measure = brute.measure_all
    brute.measure_all = lambda *given: (measure(*given), print("searching", flush=True))
    main(sys.argv[1:])
    """
    process = started(code, "fit", tmp_path / "rows.npz", "-p", 0.01, "-o", tmp_path / "model")
    assert "searching" in process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert "Aborted!" in finished(process, status=-signal.SIGINT)
    assert (tmp_path / "model").read_bytes() == b"old"
