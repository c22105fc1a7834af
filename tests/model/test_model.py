"""The model by itself."""

import dataclasses

import numpy as np
import pytest

from nearkin.model import updates
from nearkin.model.model import Model
from nearkin.search.index import RunOptions, SearchSettings
from nearkin.voting.rules import VoteSettings
from tests.processes import output_of


def test_a_change_makes_a_new_model_and_leaves_the_old_one():
    model = Model.classifier(
        [[0], [2], [3]], list("abb"), SearchSettings(), VoteSettings(1), RunOptions()
    )
    query = np.array([[0.9]])
    assert model.predict(query) == "a"
    first, second = (updates.extended(model, [[1]], [label]) for label in "cA")
    wider = model.with_settings(VoteSettings(3), RunOptions())
    assert [one.predict(query)[0] for one in (model, first, second, wider)] == list("acAb")
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.vote = None


def test_it_needs_neither_scikit_learn_nor_polars_nor_dask():
    code = """
    import sys, nearkin

    print(nearkin.leave_one_out([[0], [1], [5], [6]], list("aabb")).accuracy)
    print(nearkin.audit([[0], [1], [5], [6]], list("aabb")).suspects.size)
    print({"sklearn", "polars", "dask"} & set(sys.modules))
    """
    assert output_of(code).split() == ["1.0", "0", "set()"]
