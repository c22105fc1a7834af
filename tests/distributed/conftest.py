import os
from unittest import mock

import dask
import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="package")
def cluster():
    """Worker processes on loopback. Starting them changes this process's environment too."""
    settings = {"threads_per_worker": 1, "host": "127.0.0.1"}
    # Even with no dashboard the scheduler serves HTTP, by default on a port that runs would share.
    settings["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with mock.patch.dict(os.environ), LocalCluster(n_workers=2, **settings) as running:
        yield running


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        connected.wait_for_workers(2)
        yield connected


@pytest.fixture(params=["cluster", "no cluster"])
def scheduler(request):
    if request.param == "cluster":
        yield request.getfixturevalue("client")
    else:
        with dask.config.set(scheduler="threads"):
            yield None
