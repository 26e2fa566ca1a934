"""A store whose files are read, copied, moved or deleted while it is open."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

import memstore
from memstore.storage import disk
from memstore.storage.folder import connection, locks
from memstore.storage.reader import Reader
from memstore.storage.writer import NewEvent, Writer
from tests.support.messages import rows, work

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows neither drops locks nor moves open files")

OTHER = """
import sys, memstore
from memstore.storage.folder import sqlite
sqlite.BUSY_SECONDS = 0.2
with memstore.open(sys.argv[1], schedule=False, sync=False) as store:
    try:
        print({})
    except memstore.Unavailable as error:
        print(error)
"""
LOG = "store.session('other').log('from another process')"


def elsewhere(store, code=LOG):
    command = [sys.executable, "-c", OTHER.format(code), store.path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def read_every_file(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_reading_an_open_store_loses_no_write(store, session):
    refs = [session.log("first")]
    for n in range(2):
        read_every_file(store.path)
        refs += [elsewhere(store), session.log(f"mine {n}")]
    assert refs == ["e1", "e2", "e3", "e4", "e5"]
    assert elsewhere(store, "sum(one.events for one in store.sessions())") == "5"


def test_a_read_in_mid_transaction_lets_no_other_writer_in(store, session):
    with store._log.write("work") as writer:
        writer.append_to("work", None, None, [NewEvent(None, 0, '"mine"')], 0)
        read_every_file(store.path)
        assert "locked" in elsewhere(store)
    assert elsewhere(store) == "e2" and store.get("e1").text == "mine"


def test_a_forked_child_has_a_write_lock_of_its_own(store, session):
    session.log("before")
    (waiting, go), (answer, say) = os.pipe(), os.pipe()
    if not (child := os.fork()):
        try:
            os.read(waiting, 1)
            store._log.database._pool._busy_seconds = 0.1
            session.log("from the child")
        except memstore.Unavailable:
            os.write(say, b"locked")
        finally:
            os._exit(0)
    os.close(say)
    with store._log.write("work"):
        read_every_file(store.path)
        os.write(go, b".")
        assert os.read(answer, 10) == b"locked"
    os.waitpid(child, 0)


def test_a_backup_stays_one_snapshot_while_the_folder_is_read(store, session, tmp_path, monkeypatch):
    session.log_many(work(50))
    store._log.database.reclaim()  # so that the snapshot is in the database file
    before, copy_from = rows(store, "select ref, text from events order by position"), Writer.copy_from

    def disturbed(writer, source):
        read_every_file(store.path)
        assert "sealed" in elsewhere(store, "store.compact(force=True)")
        copy_from(writer, source)

    monkeypatch.setattr(Writer, "copy_from", disturbed)
    store.backup(tmp_path / "copy")
    with memstore.open(tmp_path / "copy", read_only=True) as copy:
        assert copy.verify() == [] and rows(copy, "select ref, text from events order by position") == before


@pytest.mark.parametrize("method", ["last_position", "segments"], ids=["sql", "verify"])
def test_sql_and_verify_stay_one_snapshot_while_the_folder_is_read(store, session, monkeypatch, method):
    session.log_many(f"{number} " * 20_000 for number in range(100))  # more than SQLite caches
    store._log.database.reclaim()
    original = getattr(Reader, method)

    def disturbed(reader, *arguments):
        monkeypatch.setattr(Reader, method, original)
        reader.manifest_version()  # the snapshot has begun
        read_every_file(store.path)
        assert "sealed" in elsewhere(store, "store.compact(force=True)")
        return original(reader, *arguments)

    monkeypatch.setattr(Reader, method, disturbed)
    if method == "segments":
        assert store.verify() == []
    assert rows(store, "select count(*) from events") == [(100,)]
    assert getattr(Reader, method) is original


def test_the_last_to_close_leaves_one_file(open_store, store, session):
    session.log("x")
    open_store().close()
    assert (store.path / "log.sqlite-wal").exists()
    store.close()
    assert [path.name for path in store.path.glob("log.*")] == ["log.sqlite"]


@pytest.mark.parametrize("fate", ["moved", "replaced", "deleted"])
def test_a_store_that_is_gone_refuses_all_work_and_touches_nothing(tmp_path, fate):
    old, new = tmp_path / "old", tmp_path / "new"
    store = memstore.open(old, schedule=False, sync=False)
    session = store.session("work")
    session.log("kept", ts="2026-01-01")
    shutil.rmtree(old) if fate == "deleted" else old.rename(new)
    if fate == "replaced":
        shutil.copytree(new, old)
    before = read_every_file(old)
    for call in (
        *(lambda: session.log("late"), lambda: session.pin("late"), lambda: session.context(500)),
        *(store.compact, store.repair, lambda: store.search("kept"), lambda: store.forget(["e1"])),
    ):
        with pytest.raises(memstore.Unavailable, match="moved, replaced or deleted"):
            call()
    store.close()
    assert read_every_file(old) == before and old.exists() == (fate == "replaced")
    if fate != "deleted":
        with memstore.open(new, schedule=False) as moved:
            assert moved.get("e1").text == "kept" and moved.verify() == []


def test_a_move_in_mid_compaction_leaves_no_stray_folder(tmp_path, monkeypatch):
    from memstore.storage import parquet

    encode = parquet.encode
    with memstore.open(tmp_path / "old", schedule=False, sync=False) as store:
        store.session("work").log("kept")
        monkeypatch.setattr(parquet, "encode", lambda *given: (encode(*given), store.path.rename(tmp_path / "new"))[0])
        with pytest.raises(memstore.Unavailable, match="moved"):
            store.compact(force=True)
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


@pytest.mark.parametrize("name", ["log.sqlite-wal", "log.sqlite-shm"])
@pytest.mark.parametrize("quiet_seconds", [0, 0.1])
def test_a_deleted_write_ahead_log_stops_writes_and_is_saved_on_closing(
    open_store, store, session, name, quiet_seconds
):
    session.pin("the first write makes the lock's file")
    time.sleep(quiet_seconds)
    session.log("kept")
    (store.path / name).unlink()
    with pytest.raises(memstore.Unavailable, match=name):
        session.log("late")
    store.close()
    assert rows(open_store(), "select text from events") == [("kept",)]


def test_no_checkpoint_or_commit_runs_without_the_write_lock(open_store, tmp_path, monkeypatch):
    connect, seen = sqlite3.connect, {}

    def note(statement):
        if kind := next((word for word in ("commit", "checkpoint", "vacuum", "version =") if word in statement), None):
            with closing(locks.WriteLock(tmp_path / "store" / ".writing")) as lock:
                seen.setdefault(kind, set()).add("free" if lock.take() else "held")

    def traced(*arguments, **options):
        (made := connect(*arguments, **options)).set_trace_callback(note if options.get("uri") else None)
        return made

    monkeypatch.setattr(connection.sqlite3, "connect", traced)
    store = open_store()
    refs = store.session("work").log_many(work(50))
    store.compact(force=True)
    store.forget(refs[:1])
    assert seen == {kind: {"held"} for kind in ("commit", "checkpoint", "vacuum", "version =")}


def test_a_file_system_without_our_locks_still_takes_writes(open_store, monkeypatch):
    open_store().close()

    def refuse(*arguments):
        raise OSError(37, "No locks available")

    with monkeypatch.context() as patch:
        patch.setattr(locks, "_lock_file", refuse)
        patch.setattr("fcntl.fcntl", refuse)
        assert open_store().session("work").log("x") == "e1"


def test_on_macos_a_file_is_synced_through_the_drives_cache(tmp_path, monkeypatch):
    asked = []
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "darwin")
        patch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
        patch.setattr("fcntl.fcntl", lambda descriptor, command: asked.append(command))
        disk.publish(tmp_path / "file", b"x")
    assert asked == [51, 51]  # the file, and its folder


def test_a_database_with_a_rollback_journal_is_read_and_written(open_store, store, session):
    """`vacuum into` makes such a copy."""
    session.log("first")
    store.close()
    with closing(sqlite3.connect(store.path / "log.sqlite")) as database:
        assert database.execute("pragma journal_mode = delete").fetchall() == [("delete",)]
    reader = open_store(read_only=True)
    assert reader.get("e1").text == "first"
    writer = open_store()
    assert writer.session("work").log("second") == "e2"
    read_every_file(store.path)
    assert [elsewhere(store), writer.session("work").log("fourth")] == ["e3", "e4"]
    assert reader.get("e4").text == "fourth" and writer.verify() == []


def test_any_read_stays_one_snapshot_while_the_folder_is_read(store, session):
    session.log_many(f"{number} " * 20_000 for number in range(100))  # more than SQLite caches
    store._log.database.reclaim()
    with store._log.read() as reader:
        reader.last_position()  # the snapshot has begun
        read_every_file(store.path)
        assert "sealed" in elsewhere(store, "store.compact(force=True)")
        assert len(list(reader.scan("work"))) == 100


def test_readers_that_always_overlap_do_not_hold_up_a_forget(store, session):
    ref, done = session.log("to go"), threading.Event()

    def read():
        while not done.is_set():
            with store._log.read() as reader:
                reader.last_position()
                time.sleep(0.02)

    readers = [threading.Thread(target=read) for _ in range(8)]
    for thread in readers:
        thread.start()
        time.sleep(0.003)
    try:
        assert store.forget([ref]).events == 1
    finally:
        done.set()
        for thread in readers:
            thread.join()


def test_only_the_write_that_asks_for_it_goes_unsynced(open_store):
    log, levels = open_store(sync=True)._log, []
    for is_durable in (True, False, True):
        with log.write("work", is_durable=is_durable) as writer:
            levels.append(writer._value("pragma synchronous"))
    with log.write("work", is_durable=False):
        pass
    levels.append(log.database.transact("work", lambda sql: sql.execute("pragma synchronous").fetchone()[0]))
    assert levels == [2, 1, 2, 2]
