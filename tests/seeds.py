"""Seeds for the random tests. NEARKIN_SEEDS=START:STOP makes a longer run of any of them."""

import os

import pytest


def batches(usual_count, size):
    """Parametrises a test's `seeds` with ranges of them."""
    start, stop = map(int, os.environ.get("NEARKIN_SEEDS", f"0:{usual_count}").split(":"))
    ranges = [range(first, min(first + size, stop)) for first in range(start, stop, size)]
    return pytest.mark.parametrize("seeds", ranges, ids=lambda seeds: f"from {seeds.start}")


def pick(random, options):
    return options[random.integers(len(options))]


def check_each(seeds, check):
    for seed in seeds:
        try:
            check(seed)
        except BaseException as error:
            error.add_note(f"To repeat it: NEARKIN_SEEDS={seed}:{seed + 1}")
            raise
