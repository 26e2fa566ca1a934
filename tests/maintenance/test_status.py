import os
from pathlib import Path


def test_a_file_that_goes_while_the_store_is_measured_is_left_out(store, session, monkeypatch):
    session.log("One event.")
    before = store.status()["bytes"]
    merged = store.path / "merged.tmp"
    merged.write_bytes(b"x" * 1000)
    assert store.status()["bytes"] == before + 1000

    def stat_after_a_compaction(path, **options):
        if path == merged:
            merged.unlink()
        return os.stat(path, **options)  # noqa: PTH116

    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", stat_after_a_compaction)
        assert store.status()["bytes"] == before
