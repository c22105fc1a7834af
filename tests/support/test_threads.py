import joblib
import pytest

from nearkin.support import threads


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def test_n_jobs():
    assert [threads.thread_count(n_jobs) for n_jobs in (None, 3, -1, -3, -99)] == [8, 3, 8, 6, 1]


@pytest.mark.parametrize(("setting", "count"), [("3", 3), ("2,1", 2), ("64", 8), ("", 8)])
def test_openmps_limit(monkeypatch, setting, count):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert threads.thread_count() == count


def test_joblibs_limits():
    with joblib.parallel_config(n_jobs=3):
        assert threads.thread_count() == 3
    in_workers = joblib.Parallel(2, "threading")(
        joblib.delayed(threads.thread_count)() for _ in "ab"
    )
    assert in_workers == [1, 1]
