import pytest

from nearkin.selection.tables import ColumnOptions, dataset_of_table
from nearkin.tables.layout import ReadOptions
from nearkin.tables.read import read_table


@pytest.fixture(params=[True, False], ids=["as text", "typed"])
def read(tmp_path, request):
    def read(content, how=None, **options):
        path = tmp_path / "table"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return dataset_of_table(
            read_table(path, how or ReadOptions(keeps_text=request.param)), ColumnOptions(**options)
        )

    return read
