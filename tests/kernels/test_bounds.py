"""With NUMBA_BOUNDSCHECK=1, as `.ci/run` sets it for a second run, no access leaves its array."""

import numpy as np
import pytest
from numba import config, njit, types

from nearkin.kernels import compiling
from nearkin.kernels.vectors import primitive


@primitive(types.none)
def copy_four(builder, source, start, target, place):
    target.at(place).store(source.at(start).load(4))


@pytest.mark.parametrize(("start", "place"), [(7, 0), (0, 7), (-1, 0), (0, -1)])
def test_vector_code_is_checked(start, place):
    copy = njit(boundscheck=True)(lambda a, i, b, j: copy_four(a, i, b, j))
    source, target = np.arange(30.0)[10:20], np.zeros(30)[10:20]
    copy(source, 6, target, 6)
    assert target[6:].tolist() == [16, 17, 18, 19]
    with pytest.raises(IndexError, match="vector code is out of bounds"):
        copy(source, start, target, place)


@pytest.mark.skipif(not config.BOUNDSCHECK, reason="NUMBA_BOUNDSCHECK is not set")
def test_the_setting_reaches_our_kernels_and_their_helpers():
    from nearkin.metrics.transforms import _multiply

    read = compiling.inlined(lambda array: array[3])
    with pytest.raises(IndexError, match="index is out of bounds"):
        compiling._compile(lambda array: read(array))(np.zeros(9)[:3])
    with pytest.raises(IndexError, match="vector code"):
        _multiply(np.ones((1, 16)), np.ones((2, 8)), np.empty((1, 2)))
