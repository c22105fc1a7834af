from nearkin.kernels import cache


def test_entries_are_kept_apart(tmp_path):
    files = cache.EntryFiles(tmp_path, "kernel")
    files.save("float32", "first")
    files.save("float64", "second")
    assert [files.load(key) for key in ("float32", "float64", "int8")] == ["first", "second", None]


def test_a_change_anywhere_in_the_source_makes_an_entry_stale(tmp_path, monkeypatch):
    files = cache.EntryFiles(tmp_path, "kernel")
    files.save("float32", "old code")
    monkeypatch.setattr(cache, "SOURCE_STAMP", b"another release")
    assert files.load("float32") is None


def test_a_damaged_entry_is_not_loaded(tmp_path):
    files = cache.EntryFiles(tmp_path, "kernel")
    files.save("float32", "code")
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-3])
    assert files.load("float32") is None
