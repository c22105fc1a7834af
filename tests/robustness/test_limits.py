"""Input past a stated limit is refused before it takes much memory."""

import gzip
import json
import sys
import zipfile

import numpy as np
import polars as pl
import pytest

from tests.processes import output_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")

CALLS = {
    "nearkin.NearestNeighbors().fit(np.broadcast_to(0.0, (2**31, 4)))": "limit is 2**31 - 1",
    "nearkin.NearestNeighbors().fit(csr_array((5, 2**31)))": "limit is 2**31 - 1",
    "nearkin.NearestNeighbors().fit([[1e151]])": "beyond the limit of 1e+150",
    "nearkin.NearestNeighbors(p=[[1e101]]).fit([[1]])": "beyond the limit of 1e+100",
    "nearkin.leave_one_out(wide, y, sample_weight=[1e51] * 6)": "beyond the limit of 1e+50",
    "nearkin.NearestNeighbors(metric='mahalanobis').fit(wide)": "up to 8,192 columns",
    "nearkin.MetricLearner().fit(wide, y)": "up to 8,192 columns",
    "nearkin.KNeighborsClassifierCV(learn_metric=True).fit(wide, y)": "up to 8,192 columns",
    "nearkin.KNeighborsClassifierCV(range(1, 10**12)).fit(wide, y)": "limit of 100,000",
    "nearkin.NearestNeighbors().fit(wide).kneighbors(wide, 10**12)": "too few training rows",
    "nearkin.leave_one_out(many[:, None], many).confusion": "limit of 32,768",
    "nearkin.TableEncoder().fit(wide)": "limit is 20,000",
    "nearkin.plot.decision_regions(wide[:, :2], y, step=1e-9)": "limit is 16,000,000",
    "read('wide.csv')": "limit is 20,000",
    "read('wide.svm')": "limit is 20,000",
    "read('long.svm')": "limit is 4,294,967,296",
    "read('parts')": "limit is 4,294,967,296",
    "read('line.csv')": "limit of 16,777,216 characters",
    "read('bomb.gz')": "unpacks to more than the limit",
    "read('bomb.npz')": "unpacks to more than the limit",
}

# The cap is on what is added to the libraries' own address space, most of which is never used.
CAPPED = """
    import json, os, resource, sys
    import numpy as np
    from scipy.sparse import csr_array
    import nearkin
    from nearkin.tables.layout import ReadOptions
    from nearkin.tables.read import read_table

    wide, y, many = np.eye(6, 50_000), [0, 1] * 3, np.arange(40_000)
    read = lambda name: read_table(os.path.join(sys.argv[1], name), ReadOptions())
    nearkin.leave_one_out(many[:, None], many), nearkin.plot, nearkin.save, read("parts/0")
    with open("/proc/self/statm", "rb") as sizes:
        cap = int(sizes.read().split()[0]) * resource.getpagesize() + 2**30
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    messages = {}
    for call in sys.argv[2:]:
        try:
            eval(call)
        except ValueError as error:
            messages[call] = str(error)
    print(json.dumps(messages))
"""


def write_files(folder):
    (folder / "wide.csv").write_bytes((b"1," * 30_000 + b"a\n") * 3)
    (folder / "wide.svm").write_bytes(b"a 1:1 2:1\nb 1:1 999999999999:1\n")
    (folder / "long.svm").write_bytes(b"a 1:1 19000:1\n" * 250_000)
    (folder / "line.csv").write_bytes(b"1," * 2**24)
    (folder / "bomb.gz").write_bytes(gzip.compress(b"1,a\n" * 2**22) * 70)
    with zipfile.ZipFile(folder / "bomb.npz", "w") as archive:
        archive.writestr("X.npy", b"")
        archive.infolist()[0].file_size = 2**40
    (folder / "parts").mkdir()
    pl.DataFrame(np.zeros((100_000, 100), np.int8)).write_parquet(folder / "parts" / "0")
    for number in range(1, 450):
        (folder / "parts" / str(number)).hardlink_to(folder / "parts" / "0")


@pytest.mark.slow
def test_refusals_under_a_cap_on_memory(tmp_path):
    write_files(tmp_path)
    few_threads = {"POLARS_MAX_THREADS": 2, "OMP_NUM_THREADS": 2, "MALLOC_ARENA_MAX": 2}
    messages = json.loads(output_of(CAPPED, tmp_path, *CALLS, **few_threads))
    assert {
        call: messages.get(call) for call in CALLS if CALLS[call] not in messages.get(call, "")
    } == {}
