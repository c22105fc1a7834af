"""Asking for a GPU without the gpu extra."""

import subprocess
import sys
from importlib import metadata

import pytest
from click.testing import CliRunner

import nearkin
from nearkin.cli import main
from nearkin.kernels import devices
from tests.conftest import IRIS

JOBS = [
    lambda X, y, device: nearkin.KNeighborsClassifier(device=device).fit(X, y),
    lambda X, y, device: (
        nearkin.KNeighborsClassifier().fit(X, y).set_params(device=device).predict(X)
    ),
    lambda X, y, device: nearkin.KNeighborsClassifierCV(device=device).fit(X, y),
    lambda X, y, device: nearkin.leave_one_out(X, y, device=device),
    lambda X, y, device: nearkin.audit(X, y, device=device),
]


@pytest.fixture
def no_triton(monkeypatch):
    monkeypatch.setattr(devices, "find_spec", lambda name: name == "torch")


@pytest.mark.parametrize("job", JOBS)
def test_the_error_says_what_to_install(iris, no_triton, job):
    with pytest.raises(ValueError, match=r"needs Triton, from the gpu extra.*'\.\[gpu\]'"):
        job(*iris, "cuda")


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("device", ["gpu", "cuda:", 0, None])
def test_other_names(iris, job, device):
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda'"):
        job(*iris, device)


def test_the_command_says_so_too(no_triton):
    result = CliRunner().invoke(main, ["evaluate", str(IRIS), "--device", "cuda"])
    assert result.exit_code == 1
    assert "needs Triton" in result.stderr


def test_nothing_else_needs_or_loads_the_extra():
    needs = [one for one in metadata.requires("nearkin") if one.startswith(("torch", "triton"))]
    assert len(needs) == 2
    assert all("extra == 'gpu'" in one for one in needs)
    code = "import sys, nearkin.model.file; assert not {'torch', 'triton'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
