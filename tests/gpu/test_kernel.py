"""The Triton kernels by themselves."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch

from nearkin.kernels import devices, gpu
from nearkin.kernels.tiles import MAX_BYTE_COLUMNS, PRODUCT_START
from nearkin.metrics import definitions
from nearkin.metrics.gpu_formulas import GpuFormula
from nearkin.search.gpu_scan import _measure_pairs
from tests import awkward

NEVER = gpu.NEVER.value


def sent(*arrays):
    return [torch.tensor(array).to(devices.opened("cuda")[0]) for array in arrays]


def screened(queries, codes, bias, band, capacity):
    """The minima, each query's survivors, and whether it has too many."""
    numbers = np.arange(len(codes), dtype=np.int32) + 1000
    queries, band, *block = sent(queries, np.array(band, np.int32), codes, bias, numbers)
    minima = gpu.minima_of(queries, band.shape[1], gpu.Block(*block))
    found = gpu.survivors_of(queries, gpu.Block(*block), minima, band, capacity)
    owners, rows, is_overfull = (part.cpu().numpy() for part in found)
    lists = [sorted(rows[owners == query] - 1000) for query in range(band.shape[1])]
    return minima.cpu().numpy(), lists, is_overfull


@pytest.mark.parametrize("columns", [64, 128, 192, 768])
@pytest.mark.parametrize(("capacity", "spans"), [(2, 7), (40, 3)])
def test_exactly_the_pairs_within_the_bands_are_listed(monkeypatch, columns, capacity, spans):
    monkeypatch.setattr(gpu, "MOST_SPANS", spans)
    monkeypatch.setattr(gpu, "PROGRAM_TILES", 4)
    random, every = np.random.default_rng(columns), np.arange(250)
    queries, codes = (random.integers(-127, 128, (n, columns), np.int8) for n in (256, 7 * 128))
    bias = random.integers(PRODUCT_START, PRODUCT_START + 999, len(codes), np.int32)
    codes[200:204], bias[200:204] = codes[5], bias[5]
    estimates = queries[:250].astype(int) @ codes.astype(int).T + bias
    ranked = np.sort(estimates)
    band = ranked[:, 0] - every % 3 // 2, ranked[every, every % 16] - every % 2
    minima, lists, is_overfull = screened(queries, codes, bias, band, capacity)
    edges = range(0, len(codes), -(-7 // spans) * 128)
    assert_array_equal(minima.T, np.minimum.reduceat(estimates, edges, axis=1))
    for line, low, high, listed, overfull in zip(estimates, *band, lists, is_overfull, strict=True):
        expected = np.flatnonzero((line > low) & (line <= high)).tolist()
        assert listed == ([] if overfull else expected)
        assert len(expected) <= capacity or overfull
        assert np.count_nonzero(line <= high) > capacity or not overfull


def test_the_widest_rows_do_not_overflow_and_padding_never_passes():
    queries, codes = np.zeros((2, 128, MAX_BYTE_COLUMNS), np.int8)
    queries[:2], codes[0], codes[1] = 127, 127, -127
    product, bias = 127**2 * MAX_BYTE_COLUMNS, np.full(128, NEVER, np.int32)
    bias[:2] = start = PRODUCT_START + product // 2
    band = [-1, -1], [NEVER - 1, start + product - 1]
    minima, lists, _ = screened(queries, codes, bias, band, 4)
    assert (minima.tolist(), lists) == ([[start - product] * 2], [[0, 1], [1]])


def metrics(columns):
    factor = np.random.default_rng(1).standard_normal((columns, columns + 1))
    yield from (definitions.minkowski(2.0), definitions.minkowski(2.0, abs(factor[0, 1:])))
    yield from (definitions.cosine(columns), definitions.squared_euclidean(columns))
    yield definitions.quadratic_form(factor @ factor.T)


@pytest.mark.parametrize("kind", awkward.KINDS)
@pytest.mark.parametrize("columns", [3, 8, 21])
def test_a_measure_is_the_cpus_or_is_left_to_it(kind, columns):
    X = np.ascontiguousarray(kind(np.random.default_rng(0), (30, columns)))
    X[3], rows, owners = 0, np.arange(30, dtype=np.int32), np.arange(30) // 2
    for metric in metrics(columns):
        expected, (values, *pairs) = np.empty(30), sent(X, rows, owners)
        _measure_pairs(metric.formula, X, rows, X.astype(float), owners, expected)
        formula = GpuFormula(metric.formula, values.device)
        found = formula.measure_pairs(values, pairs[0], values, pairs[1]).cpu().numpy()
        assert_array_equal(np.where(found < 0, expected, found), expected)
        assert found[0] == expected[0] or metric.formula.kind == definitions.formulas.COSINE
        assert kind is not awkward.gaussian or found.min() >= 0


@pytest.mark.parametrize(("capability", "product"), [(80, "mma.sync"), (90, "wgmma.mma_async")])
def test_they_compile_for_ampere_and_hopper(tmp_path, capability, product):
    settings = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("ahead_of_time.py")
    command = [sys.executable, "-W", "error", script, str(capability)]
    builds = json.loads(subprocess.check_output(command, env=settings))
    assert len({build["kernel"] for build in builds}) == 4
    for build in builds:
        assert build["spilled_bytes"] == 0
        assert build["shared_bytes"] <= 99 * 1024  # What the smallest of those GPUs allow.
        if build["kernel"] in ("span_minima", "list_survivors"):
            assert any(product in one and ".s8.s8" in one for one in build["instructions"])
        if build["kernel"] == "measure":
            # With `.rn`, an operation is correctly rounded, and the assembler may not fuse it.
            arithmetic = {"add", "sub", "mul", "div", "sqrt", "fma", "mad", "rcp", "rsqrt"}
            used = {
                one
                for one in build["instructions"]
                if one.endswith(".f64") and one.split(".")[0] in arithmetic
            }
            assert "add.rn.f64" in used
            assert used <= {f"{name}.rn.f64" for name in ("add", "sub", "mul", "div", "sqrt")}
