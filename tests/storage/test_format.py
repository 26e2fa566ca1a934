import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from memstore.storage.tables import FORMAT_VERSION
from tests.storage.sample import SAMPLES, views
from tests.support.promises import checked_context
from tests.support.tiers import assert_linked


def schema(store):
    with closing(sqlite3.connect(store.path / "log.sqlite")) as connection:
        return {
            name: " ".join((sql or "").split())
            for name, sql in connection.execute("select name, sql from sqlite_schema")
        }


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_store_of_every_format_opens_whole(open_store, clock, tmp_path, version):
    shutil.copytree(SAMPLES / f"v{version}" / "store", tmp_path / "old")
    expected = json.loads((SAMPLES / f"v{version}" / "contents.json").read_text(encoding="utf-8"))
    clock.advance(days=5)
    store = open_store("old", timezone=None)
    assert store.verify() == [] and schema(store) == schema(open_store("new"))
    for view, found in views(store).items():
        old = expected["views"][view]
        assert old and [{name: row[name] for name in old[0]} for row in found] == old, view
    assert store.get(expected["keyed"]).message == expected["message"]
    assert store.session("helper").log("again", key="odd") == expected["keyed"]
    assert "Use SQLite" in checked_context(store.session("lead"), 600).text
    assert store.search("test_parse.py")
    store.session("lead").log("The work goes on.")
    store.compact(force=True)
    assert_linked(store)
