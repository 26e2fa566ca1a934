import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import memstore
from tests.storage.released import RELEASES, written_by_the_release
from tests.storage.sample import SAMPLES, views
from tests.support.messages import rows
from tests.support.promises import checked_context
from tests.support.tiers import assert_linked


def schema(store):
    with closing(sqlite3.connect(store.path / "log.sqlite")) as connection:
        return {
            name: connection.execute(f"pragma {type}_xinfo({name})").fetchall()
            for type, name in connection.execute("select type, name from sqlite_schema").fetchall()
        }


def assert_holds_the_sample(store, version):
    return assert_holds(store, json.loads((SAMPLES / f"v{version}" / "contents.json").read_text(encoding="utf-8")))


def assert_holds(store, expected):
    assert store.verify() == []
    for view, found in views(store).items():
        old = expected["views"][view]
        assert old and [{name: row[name] for name in old[0]} for row in found] == old, view
    assert store.get(expected["keyed"]).message == expected["message"]
    assert "Use SQLite" in store.session("lead").context(600, as_of=int(expected["views"]["seams"][0]["position"])).text
    assert store.search("test_parse.py")
    return expected


def assert_work_goes_on(store, expected):
    assert store.session("helper").log("again", key="odd") == expected["keyed"]
    assert "Use SQLite" in checked_context(store.session("lead"), 600).text
    store.session("lead").log("The work goes on.")
    store.compact(force=True)
    assert_linked(store)
    assert all(store.expand(chunk["ref"]) for chunk in expected["views"]["chunks"])


def assert_takes_over_from_the_release(open_store, expected):
    """`expected` is from `written_by_the_release`."""
    for read_only in (True, False):
        store = open_store(timezone=None, read_only=read_only)
        assert_holds(store, expected)
        for name in ("long", "lead"):
            assert checked_context(store.session(name), 900).receipt.pins
        assert expected["found"] in [hit.ref for hit in store.search("zanzibar", session="long")]
    assert_work_goes_on(store, expected)
    assert store.forget([expected["found"]]).events == 1 and not store.search("zanzibar")


def outdated(store):
    with store._log.read() as reader:
        return {listing.ref for listing in reader.outdated_chunks(100)}


@pytest.fixture(params=RELEASES)
def old_version(request):
    return request.param


@pytest.fixture
def old(tmp_path, clock, old_version):
    clock.advance(days=5)
    return shutil.copytree(SAMPLES / f"v{old_version}" / "store", tmp_path / "old")


@pytest.mark.parametrize("version", RELEASES)
def test_a_store_of_every_format_opens_whole(open_store, clock, tmp_path, version):
    shutil.copytree(SAMPLES / f"v{version}" / "store", tmp_path / "old")
    clock.advance(days=5)
    store = open_store("old", timezone=None)
    assert schema(store) == schema(open_store("new"))
    assert_work_goes_on(store, assert_holds_the_sample(store, version))


@pytest.mark.slow
@pytest.mark.parametrize("version", RELEASES)
def test_a_store_that_a_release_was_killed_in_opens_whole(open_store, clock, tmp_path, version):
    expected = written_by_the_release(version, tmp_path, tmp_path / "store")
    assert (tmp_path / "store" / "log.sqlite-wal").stat().st_size and (tmp_path / "store" / "search").exists()
    clock.advance(days=30)
    assert_takes_over_from_the_release(open_store, expected)


def test_reading_an_old_store_leaves_it_as_it_is(open_store, old, old_version, tmp_path):
    before = (old / "log.sqlite").read_bytes()
    with open_store("old", timezone=None, read_only=True) as store:
        assert_holds_the_sample(store, old_version)
        assert store.session("lead").context(700).tokens and store.status()["format_version"] == old_version
        store.backup(tmp_path / "copy")
        chunks = outdated(store)
    assert (old / "log.sqlite").read_bytes() == before
    copy = open_store("copy", timezone=None)
    assert_holds_the_sample(copy, old_version)
    assert chunks and outdated(copy) == chunks


def test_a_reader_follows_an_upgrade(open_store, old):
    reader = open_store("old", timezone=None, read_only=True)
    assert len(reader.sessions()) == 2
    writer = open_store("old", timezone=None)
    with writer._log.write() as writing:
        writing.set_parent("helper", "lead", 1)
    with reader._log.read() as reading:
        assert reading.session("helper").parent == "lead"


def test_an_upgrade_lists_the_old_chunks_until_they_are_replaced(open_store, old):
    store = open_store("old", timezone=None)
    assert outdated(store) == {ref for (ref,) in rows(store, "select ref from chunks")}
    store.repair(everything=True)
    assert outdated(store) == set()


def test_a_reader_of_an_old_store_sees_what_its_release_goes_on_writing(open_store, old):
    reader = open_store("old", timezone=None, read_only=True)
    assert len(reader.sessions()) == 2
    with closing(sqlite3.connect(old / "log.sqlite")) as connection, connection:
        connection.execute("insert into sessions (name) values ('later')")
        connection.execute("update counters set value = value + 1 where name = 'position'")
    assert len(reader.sessions()) == 3


def flip(folder, was, now):
    content = (folder / "log.sqlite").read_bytes()
    assert was in content
    (folder / "log.sqlite").write_bytes(content.replace(was, now))


@pytest.mark.parametrize("text", [b"Be brief", b"This one is not", b"parser.c"], ids=["pin", "event", "artifact"])
def test_an_upgrade_gives_every_old_row_a_checksum(old, text):
    memstore.open(old, schedule=False).close()
    flip(old, text, text.upper())
    with memstore.open(old, read_only=True) as store, pytest.raises(memstore.Corrupt, match="is damaged"):
        store.session("lead").context(600)


@pytest.mark.parametrize("read_only", [True, False])
@pytest.mark.parametrize("damage", [b'This one is no"', b"This one is no\xff"])
def test_an_upgrade_does_not_vouch_for_a_damaged_row(old, read_only, damage):
    flip(old, b"This one is not", damage)
    with memstore.open(old, schedule=False, read_only=read_only) as store:
        (problem,) = store.verify()
        assert "is damaged in the database" in problem and store.session("helper").context(600).tokens
