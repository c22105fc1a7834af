"""Measures the shares of a job that more cores cannot speed up. It needs only two cores."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

from benchmarks import cases, peers
from benchmarks.timing import seconds
from nearkin.support import threads

NAMES = (
    "letter",
    "cover_286k",
    "gaussian_3",
    "gaussian_32",
    "gaussian_128",
    "debian_minilm",
    "mnist",
)
THREADS = 16
SECONDS, RATE = 4, 997


def share_outside_the_pool(job):
    """The job is cut up for many threads, and the parts are run and timed on one."""
    pooled = []

    def in_turn(work, tasks, thread_count):
        start = time.perf_counter()
        results = [work(task) for task in tasks]
        if thread_count > 1 and len(tasks) > 1:
            pooled.append(time.perf_counter() - start)
        return results

    def share():
        pooled.clear()
        total = seconds(job)
        return 1 - sum(pooled) / total

    with mock.patch.object(threads, "run_each", in_turn):
        return min(share() for _ in range(5))


def samples(job, *options):
    """How often py-spy finds each stack of this process, while the job runs again and again."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "stacks")
        command = [Path(sys.executable).with_name("py-spy"), "record", "--nonblocking", *options]
        command += f"-f raw -r {RATE} -d {SECONDS} -p {os.getpid()} -o".split()
        with subprocess.Popen([*command, out], stdout=subprocess.DEVNULL) as spy:
            while spy.poll() is None:
                job()
        pairs = (line.rpartition(" ") for line in out.read_text(encoding="utf-8").splitlines())
        return Counter({stack: int(count) for stack, _, count in pairs if "nearkin" in stack})


def job_for(case, data, thread_count):
    case = replace(case, params={"n_jobs": thread_count})
    return lambda: peers.nearkin(case, data).answer(data.queries)


def lines(folder):
    yield "| case | seconds on one thread | holds the GIL | outside the pool |"
    yield "|---|---|---|---|"
    for case in cases.SUITES["euclidean"]:
        if case.name in NAMES and (data := case.load(folder)):
            job = job_for(case, data, 1)
            alone = min(seconds(job) for _ in range(4))
            held = samples(job, "--gil").total() / samples(job).total()
            outside = share_outside_the_pool(job_for(case, data, THREADS))
            yield f"| {case.name} | {alone:.3g} | {held:.1%} | {outside:.1%} |"
