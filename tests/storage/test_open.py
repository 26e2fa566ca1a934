import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import memstore
from tests.support.messages import rows

WRITER = """
import sys, memstore
with memstore.open(sys.argv[1], timezone="UTC", schedule=False, sync=False) as store:
    for n in range(60):
        store.session("shared").log(f"{sys.argv[2]} {n}")
        if n % 20 == 0:
            store.compact(force=True)
"""


def test_a_path_that_is_not_a_store_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(memstore.InvalidInput, match="not a store"):
            memstore.open(path)
    with pytest.raises(memstore.NotFound, match="no store"):
        memstore.open(tmp_path / "missing", read_only=True)
    with pytest.raises(memstore.InvalidInput, match="time zone"):
        memstore.open(tmp_path / "new", timezone="Mars/Olympus")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_newer_format_is_refused(tmp_path):
    memstore.open(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as connection:
        connection.execute("pragma user_version = 999")
    with pytest.raises(memstore.Incompatible, match="999"):
        memstore.open(tmp_path)


def test_an_event_that_no_longer_decodes_is_named(tmp_path):
    with memstore.open(tmp_path, schedule=False) as store:
        store.session("s").log("x")
        with closing(sqlite3.connect(tmp_path / "log.sqlite")) as connection, connection:
            connection.execute("update events set message = '{'")
        with pytest.raises(memstore.Corrupt, match="e1"):
            store.session("s").context(1000)
        assert "e1" in store.verify()[0]


def test_the_zone_is_fixed(open_store):
    open_store(timezone="Europe/Berlin")
    with pytest.raises(memstore.InvalidInput, match="Europe/Berlin"):
        open_store(timezone="UTC")


def test_read_only_and_closed_stores_refuse_writes(open_store, store):
    with pytest.raises(memstore.InvalidInput, match="read-only"):
        open_store(read_only=True).session("s").log("x")
    store.close()
    with pytest.raises(memstore.InvalidInput, match="closed"):
        store.session("s").log("x")


def test_threads_share_a_store(store, session):
    def run(name):
        for n in range(40):
            session.log(f"{name} {n} " + "word " * 30)
            assert session.context(600).tokens <= 600
        store.compact(force=True)
        return store.sql("select 1").num_rows

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, "abcd")) == [1] * 4
    assert rows(store, "select count(*), count(distinct text) from events") == [(160, 160)]


def test_processes_create_and_share_a_store(tmp_path, open_store):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "store", name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert rows(open_store(), "select count(*), count(distinct text) from events") == [(180, 180)]


def test_logging_loads_no_heavy_library(tmp_path):
    script = (
        "import sys, memstore; memstore.open(sys.argv[1], schedule=False).session('s').log('x'); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True).stdout
    assert not {"duckdb", "pyarrow", "tiktoken", "typer", "apscheduler", "openai", "tantivy"} & set(loaded.split())
