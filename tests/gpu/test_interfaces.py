"""`device="cuda"` and tensors, through what users call."""

import json
import pickle
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

import nearkin  # noqa: E402
from nearkin import KNeighborsClassifier, KNeighborsClassifierCV  # noqa: E402
from nearkin.kernels import devices  # noqa: E402

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(0, 4, (250, 6)).astype(np.float32), RANDOM.integers(3, size=250)


def tuned(device, **settings):
    model = KNeighborsClassifierCV([1, 4], scale=None, device=device, **settings).fit(X, Y)
    return np.append(model.cv_results_["mean_test_score"], model.predict(X[:9]))


JOBS = {
    "votes": lambda device: (
        KNeighborsClassifier(device=device).fit(X, Y, Y / 2).predict_proba(X[:40] + 0.5)
    ),
    "regression": lambda device: nearkin.KNeighborsRegressor(device=device).fit(X, Y).predict(X),
    "leave-one-out": lambda device: (
        nearkin.leave_one_out(X, Y, 3, groups=np.arange(250) // 2, device=device).probabilities
    ),
    "sweep": tuned,
    "splits": lambda device: tuned(device, cv=2, p=2),
    "audit": lambda device: nearkin.audit(X, Y, scale=None, device=device).suspicion,
}


@pytest.mark.parametrize("job", JOBS)
def test_the_answers_are_the_cpus(launches, job):
    expected = JOBS[job]("cpu")
    assert not launches
    assert_array_equal(JOBS[job]("cuda"), expected)
    assert launches


def test_other_norms_stay_on_the_cpu(launches):
    gpu, cpu = (KNeighborsClassifier(p=1, device=name).fit(X, Y) for name in ("cuda", "cpu"))
    assert_array_equal(gpu.predict(X), cpu.predict(X))
    assert not launches


@pytest.mark.parametrize("model", [KNeighborsClassifier(), KNeighborsClassifierCV(3, p=2)])
def test_a_fitted_model_moves(launches, model):
    expected = model.fit(X, Y).predict(X[:9])
    assert_array_equal(model.set_params(device=torch.device("cuda", 0)).predict(X[:9]), expected)
    assert launches


@pytest.mark.parametrize("model", [KNeighborsClassifier(), KNeighborsClassifierCV(3, p=2)])
def test_a_model_opens_where_there_is_no_gpu(launches, model, monkeypatch, tmp_path):
    expected = model.set_params(device=torch.device("cuda")).fit(X, Y).predict(X[:9])
    nearkin.save(model, tmp_path / "model")
    pickled = pickle.dumps(model.set_params(device="cuda"))
    assert b"torch" not in pickled
    launches.clear()
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    for opened in (nearkin.load(tmp_path / "model"), pickle.loads(pickled)):
        with pytest.warns(UserWarning, match="Searching on the CPU, as 'cuda' needs PyTorch"):
            assert_array_equal(opened.predict(X[:9]), expected)
    assert not launches


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16, torch.uint8])
def test_tensors(dtype):
    device, _ = devices.opened("cuda")
    rows = torch.tensor(X, dtype=dtype, device=device, requires_grad=dtype.is_floating_point)
    y, weights = torch.tensor(Y, device=device), torch.ones(250, dtype=dtype, device=device)
    model, plain = KNeighborsClassifier().fit(rows, y, weights), KNeighborsClassifier().fit(X, Y)
    assert_array_equal(model.predict_proba(rows), plain.predict_proba(X))
    assert model.score(rows, y, weights) == plain.score(X, Y)
    assert_array_equal(
        nearkin.audit(rows, y, groups=y).ranking, nearkin.audit(X, Y, groups=Y).ranking
    )
    chosen = (KNeighborsClassifierCV(cv=3).fit(*data).best_score_ for data in [(rows, y), (X, Y)])
    assert len(set(chosen)) == 1


def test_the_commands(launches, tmp_path, monkeypatch):
    pytest.importorskip("polars")
    from nearkin.cli import main

    monkeypatch.chdir(tmp_path)
    np.savez("rows.npz", X=X[:120], y=Y[:120])
    fit = ["fit", "rows.npz", "-k", "3", "-p", "2", "--scale", "none", "-o", "model", "--json"]
    for command in (fit, ["predict", "model", "rows.npz", "--proba"]):
        launches.clear()
        on_cpu = CliRunner().invoke(main, command, catch_exceptions=False).stdout
        assert not launches
        assert CliRunner().invoke(main, [*command, "--device", "CUDA"]).stdout == on_cpu
        assert launches
        assert command != fit or json.loads(on_cpu)["rows"] == 120


@pytest.mark.parametrize(
    ("cuda", "count", "capability", "name", "message"),
    [
        (None, 0, None, "cuda", "needs a build of PyTorch with CUDA"),
        ("13.0", 0, None, "cuda", "finds no NVIDIA GPU. Check nvidia-smi"),
        ("13.0", 2, (9, 0), "cuda:2", "finds 2 NVIDIA GPUs"),
        ("13.0", 1, (7, 5), "cuda", "is a Tesla T4, which is older than"),
    ],
)
def test_missing_hardware_is_named(monkeypatch, cuda, count, capability, name, message):
    monkeypatch.setattr(devices, "is_interpreted", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda number: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda number: "Tesla T4")
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(device=name).fit(X, Y)


@pytest.mark.parametrize(
    ("missing", "message"), [("compiler", "a C compiler"), ("headers", "Python.h")]
)
def test_missing_build_tools_are_named(monkeypatch, tmp_path, missing, message):
    monkeypatch.setattr(devices, "is_interpreted", lambda: False)
    monkeypatch.setattr(devices, "_hardware_obstacle", lambda number: "")
    monkeypatch.setenv("CC", "no-such-program" if missing == "compiler" else sys.executable)
    monkeypatch.setattr(devices.sysconfig, "get_path", lambda *_: str(tmp_path))
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(device="cuda").fit(X, Y)
