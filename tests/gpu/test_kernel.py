"""The Triton kernel by itself."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch

from nearkin.kernels import (
    devices,
    gpu,
)
from nearkin.kernels.tiles import MAX_BYTE_COLUMNS, PRODUCT_START

GUARD = -7


def swept(queries, thresholds, codes, bias, capacity):
    """With a line of guards on either side of the lists, to show a stray write."""
    device, _ = devices.opened("cuda")
    guarded = np.full((len(queries) + 2, capacity, 2), GUARD, np.int32)
    given = queries, thresholds, codes, bias, guarded, np.zeros(len(queries), np.int32)
    queries, thresholds, codes, bias, guarded, counts = (torch.tensor(a).to(device) for a in given)
    lists = gpu.Survivors(guarded[1:-1], counts)
    gpu.scan_to(queries, thresholds, gpu.Block(codes, bias), 1000, lists)
    assert (guarded[[0, -1]] == GUARD).all()
    return lists.pairs.cpu().numpy(), counts.cpu().numpy()


@pytest.mark.parametrize("columns", [64, 128, 192, 768])
@pytest.mark.parametrize("capacity", [3, 40])
def test_it_lists_exactly_the_pairs_within_the_thresholds(columns, capacity):
    random = np.random.default_rng(columns)
    queries, codes = (random.integers(-127, 128, (n, columns), np.int8) for n in (256, 384))
    codes[200:204] = codes[5]
    bias = random.integers(PRODUCT_START, PRODUCT_START + 999, 384, np.int32)
    bias[200:204] = bias[5]
    estimates = queries.astype(int) @ codes.astype(int).T + bias
    thresholds = np.sort(estimates)[np.arange(256), np.arange(256) % 16] - np.arange(256) % 2
    pairs, counts = swept(queries, thresholds.astype(np.int32), codes, bias, capacity)
    for line, threshold, listed, count in zip(estimates, thresholds, pairs, counts, strict=True):
        expected = {(line[row], 1000 + row) for row in np.flatnonzero(line <= threshold)}
        found = set(map(tuple, listed[:count]))
        assert (count, len(found)) == (len(expected), min(count, capacity))
        assert found <= expected
        assert (listed[count:] == GUARD).all()


def test_the_widest_rows_do_not_overflow_and_padding_never_passes():
    queries, codes = np.zeros((2, 128, MAX_BYTE_COLUMNS), np.int8)
    queries[0], codes[0], codes[1] = 127, 127, -127
    product, bias = 127**2 * MAX_BYTE_COLUMNS, np.full(128, gpu.NEVER, np.int32)
    bias[:2] = start = PRODUCT_START + product // 2
    pairs, counts = swept(queries, np.full(128, 2**31 - 1, np.int32), codes, bias, 4)
    assert (counts == 2).all()
    assert sorted(pairs[0, :2].tolist()) == [[start - product, 1001], [start + product, 1000]]


def test_it_compiles_for_ampere_and_hopper(tmp_path):
    settings = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-W", "error", Path(__file__).with_name("ahead_of_time.py")]
    builds = json.loads(subprocess.check_output(command, env=settings))
    assert [build["capability"] for build in builds] == [80] * 3 + [90] * 3
    for build in builds:
        instruction = {80: "mma.sync", 90: "wgmma.mma_async"}[build["capability"]]
        assert any(instruction in line and ".s8.s8" in line for line in build["ptx"].splitlines())
        assert build["machine_code_bytes"] > 0
        assert build["shared_bytes"] <= 99 * 1024  # What the smallest of those GPUs allow.
