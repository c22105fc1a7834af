"""The interval holds where holding rows out misleads the most."""

from functools import partial

import numpy as np
import pytest

from benchmarks.honesty import few_groups, tiny_classes
from nearkin import KNeighborsClassifierCV


@pytest.mark.parametrize("case", [tiny_classes, partial(few_groups, 2), partial(few_groups, 3)])
def test_tiny_classes_and_few_groups(case):
    random, holds = np.random.default_rng(0), []
    for _ in range(40):
        training, test = case(random)
        model = KNeighborsClassifierCV(p=2, scale=None).fit(*training)
        holds.append(model.expected_interval_[0] < model.score(*test) < model.expected_interval_[1])
    assert np.mean(holds) >= 0.85
