"""A backup or a plain folder that is copied over a store."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

import memstore
from memstore.storage.folder import connection
from memstore.storage.writer import NewEvent
from tests.storage.test_handling import elsewhere

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows neither drops locks nor moves open files")


def copy_in_place(source, target):
    shutil.copytree(source, target, dirs_exist_ok=True)


def copy_and_rename(source, target):
    """As rsync does."""

    def replace(old, new):
        os.replace(shutil.copy2(old, f"{new}.part"), new)  # noqa: PTH105

    shutil.copytree(source, target, dirs_exist_ok=True, copy_function=replace)


def store_with_a_backup(folder, kind):
    """An open store that has gone on since the copy in `folder / "backup"` was made."""
    store = memstore.open(folder / "store", schedule=False, sync=False)
    store.session("work").log_many(f"old {n} " * 50 for n in range(200))
    if kind == "closed folder":
        store.close()
        shutil.copytree(folder / "store", folder / "backup")
        store = memstore.open(folder / "store", schedule=False, sync=False)
    else:
        store.backup(folder / "backup")
    store.session("work").log_many(f"later {n} " * 50 for n in range(400))
    store._log.database.reclaim()
    if kind == "used backup":
        with memstore.open(folder / "backup", schedule=False) as backup:
            backup.session("work").pin("It was written to.")
    store.session("work").log("only in the write-ahead log")
    return store


def assert_is_the_backup(folder, added=0):
    with memstore.open(folder / "store", read_only=True) as store:
        assert store.verify() == [] and store.sessions()[0].events == 200 + added


@pytest.mark.parametrize("copy", [copy_in_place, copy_and_rename])
@pytest.mark.parametrize("kind", ["backup", "used backup", "closed folder"])
class TestRestoring:
    def test_a_backup_that_is_copied_over_an_open_store_stays_whole(self, tmp_path, kind, copy):
        store = store_with_a_backup(tmp_path, kind)
        copy(tmp_path / "backup", store.path)
        session = store.session("work")
        for call in (lambda: session.log("late"), lambda: session.context(500), store.compact):
            with pytest.raises(memstore.Unavailable, match="open it again"):
                call()
        store.close()
        assert_is_the_backup(tmp_path)

    def test_another_process_goes_on_from_it(self, tmp_path, kind, copy):
        with store_with_a_backup(tmp_path, kind) as store:
            copy(tmp_path / "backup", store.path)
            assert elsewhere(store, "store.session('work').log('new')").startswith("e")
            with pytest.raises(memstore.Unavailable, match="open it again"):
                store.session("work").log("late")
        assert_is_the_backup(tmp_path, added=1)

    @pytest.mark.parametrize("was_read", [False, True])
    def test_a_backup_that_is_copied_over_a_crashed_store_stays_whole(self, tmp_path, kind, copy, was_read):
        with store_with_a_backup(tmp_path / "live", kind) as store:
            shutil.copytree(store.path, tmp_path / "store")  # as a crash would leave it
        if was_read:
            memstore.open(tmp_path / "store", read_only=True).close()
        copy(tmp_path / "live" / "backup", tmp_path / "store")
        assert_is_the_backup(tmp_path)


@pytest.mark.parametrize("is_first_page_ours", [False, True])
def test_a_backup_that_is_copied_in_the_middle_of_a_checkpoint_stays_whole(tmp_path, is_first_page_ours):
    with store_with_a_backup(tmp_path, "backup") as store:
        database, first = store.path / "log.sqlite", 0 if is_first_page_ours else 4096
        pages = database.read_bytes()
        copy_in_place(tmp_path / "backup", store.path)
        with database.open("r+b") as file:  # the rest of the checkpoint, which had checked the file before the copy
            for at in range(first, len(pages), 3 * 4096):
                os.pwrite(file.fileno(), pages[at : at + 4096], at)
        with pytest.raises(memstore.Unavailable, match="open it again"):
            store.session("work").log("late")
    with memstore.open(tmp_path / "store", schedule=False) as store:
        store.session("work").log("new")
    assert_is_the_backup(tmp_path, added=1)


@pytest.mark.parametrize("is_first_page_ours", [False, True])
@pytest.mark.parametrize("writes_again", [False, True])
def test_a_plain_folder_that_a_checkpoint_mixes_with_takes_no_write_until_it_is_copied_again(
    tmp_path, is_first_page_ours, writes_again
):
    with store_with_a_backup(tmp_path, "closed folder") as store:
        database, first = store.path / "log.sqlite", 0 if is_first_page_ours else 4096
        pages = database.read_bytes()
        copy_in_place(tmp_path / "backup", store.path)
        with database.open("r+b") as file:
            for at in range(first, len(pages), 2 * 4096):  # without the first, SQLite's own check finds no fault
                os.pwrite(file.fileno(), pages[at : at + 4096], at)
        if writes_again:
            with pytest.raises(memstore.Unavailable, match="open it again"):
                store.session("work").log("late")
    for read_only in (True, False):
        with pytest.raises(memstore.Corrupt, match="copy again"):
            memstore.open(tmp_path / "store", schedule=False, read_only=read_only)
    copy_in_place(tmp_path / "backup", tmp_path / "store")
    with memstore.open(tmp_path / "store", schedule=False) as store:
        store.session("work").log("new")
    assert_is_the_backup(tmp_path, added=1)
    assert not (tmp_path / "store" / ".overwritten").exists()


def test_a_store_does_not_open_on_half_a_restore(tmp_path):
    store_with_a_backup(tmp_path, "backup").close()
    (tmp_path / "store" / "restored.sqlite").write_bytes((tmp_path / "backup" / "log.sqlite").read_bytes()[:9000])
    with pytest.raises(memstore.Unavailable, match="let the copy of the backup finish"):
        memstore.open(tmp_path / "store")
    copy_in_place(tmp_path / "backup", tmp_path / "store")
    memstore.open(tmp_path / "store").close()
    assert_is_the_backup(tmp_path)


@pytest.mark.parametrize(("kind", "is_closed"), [("backup", True), ("backup", False), ("closed folder", False)])
def test_search_forgets_what_a_restore_took_away(tmp_path, kind, is_closed):
    with store_with_a_backup(tmp_path, kind) as store:
        store.compact(force=True)
        assert store.search("later")
        if is_closed:
            store.close()
        copy_in_place(tmp_path / "backup", store.path)
    with memstore.open(tmp_path / "store", schedule=False, sync=False) as store:
        refs = store.session("work").log_many(["zanzibar", *["filler"] * 1000])
        assert [hit.ref for hit in store.search("zanzibar")] == refs[:1] and not store.search("later")


def test_a_handle_that_has_only_read_notices_a_restore(tmp_path):
    store_with_a_backup(tmp_path, "backup").close()
    with memstore.open(tmp_path / "store", schedule=False) as store:
        assert store.sessions()[0].events == 601
        copy_in_place(tmp_path / "backup", store.path)
        with pytest.raises(memstore.Unavailable, match="copied over"):
            store.session("work").log("late")
    assert_is_the_backup(tmp_path)


def test_a_write_that_a_restore_interrupts_is_refused(tmp_path):
    with store_with_a_backup(tmp_path, "backup") as store, pytest.raises(memstore.Unavailable, match="copied over"):  # noqa: SIM117
        with store._log.write("work") as writer:
            writer.append_to("work", None, None, [NewEvent(None, 0, f'"{"x" * 5_000_000}"')], 0)  # forces a checkpoint
            copy_in_place(tmp_path / "backup", store.path)
    assert_is_the_backup(tmp_path)


def test_a_store_that_cannot_be_stamped_is_not_taken_for_overwritten(open_store, monkeypatch):
    open_store().close()
    connect = sqlite3.connect

    def ignore_stamps(action, name, value, *where):
        return sqlite3.SQLITE_IGNORE if name == "schema_version" and value else sqlite3.SQLITE_OK

    def defensive(*arguments, **options):
        (made := connect(*arguments, **options)).set_authorizer(ignore_stamps)
        return made

    monkeypatch.setattr(connection.sqlite3, "connect", defensive)
    monkeypatch.setattr("memstore.storage.folder.stamp._DRIFT", 2)
    store = open_store()
    for _ in range(3):
        store.forget([store.session("work").log("to go")])  # each vacuum moves the cookie
    assert store.get(store.session("work").log("kept")).text == "kept"


def test_a_change_of_schema_by_another_program_is_not_taken_for_a_restore(store, session):
    with pytest.raises(ZeroDivisionError), store._log.write():
        1 / 0  # noqa: B018 (the first stamp is rolled back)
    with closing(sqlite3.connect(store.path / "log.sqlite")) as other:
        other.executescript("create index mine on events (ts); pragma wal_checkpoint")
    assert session.log("kept") == "e1"


def test_no_write_is_dropped_from_a_crashed_store_that_was_only_moved(tmp_path):
    with store_with_a_backup(tmp_path, "backup") as store:
        store.forget(["e1"])  # the vacuum moves the stamp
        store.session("work").log("after the vacuum")
        (store.path / "log.sqlite").touch()
        store.session("work").log("after a touch")
        shutil.copytree(store.path, tmp_path / "moved")
    with memstore.open(tmp_path / "moved", read_only=True) as moved:
        assert moved.verify() == [] and moved.sessions()[0].events == 602
