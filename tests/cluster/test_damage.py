"""Objects that are damaged or lost in the bucket, and rows that are damaged in the database."""

import pytest

import memstore
from memstore.maintenance import repair
from tests.cluster.test_segments import keys_in
from tests.support.messages import rows

pytestmark = pytest.mark.slow


@pytest.fixture
def key(store, s3, place, monkeypatch):
    """One segment of twelve events, with two in each row group."""
    monkeypatch.setattr("memstore.storage.parquet.ROW_GROUP_BYTES", 300)
    for name in "abc":
        store.session(name).log_many(memstore.Entry(f"{name}{n} {'word ' * 10}", key=str(n)) for n in range(4))
    store.compact(force=True)
    return keys_in(s3, f"{place().prefix}/events")[0]


def spoil(s3, key):
    content = bytearray(s3.read(key))
    content[40] ^= 0xFF
    s3.write(key, bytes(content))


def texts(store):
    return sorted(rows(store, "select text from events"))


@pytest.mark.parametrize("is_lost", [True, False])
def test_repair_restores_an_object_from_this_machines_sound_copy(store, key, s3, cli, other_machine, is_lost):
    before = texts(store)
    s3.system.delete_file(key) if is_lost else spoil(s3, key)
    assert f"s3://{key} is {'missing' if is_lost else 'damaged'}" in store.verify()[0]
    cli("repair")
    assert texts(other_machine()) == before


def test_repair_saves_the_sound_row_groups_though_the_copy_is_evicted(store, key, s3, cli, tmp_path, monkeypatch):
    cli("export", tmp_path / "all.jsonl")
    before, pages = texts(store), repair._pages
    spoil(s3, key)
    store._log.files.evict_all_but([])
    # Any other process on the machine that reads the damaged segment evicts it.
    monkeypatch.setattr(repair, "_pages", lambda *given: store._log.files.evict_all_but([]) or pages(*given))
    assert "give up 2 of the 12 events" in cli("repair", fails=True)
    assert "Discarded 2 of the 12 events" in cli("repair", "--discard-lost")
    assert store.import_file(tmp_path / "all.jsonl").added == 2
    assert texts(store) == before


def test_a_row_that_cannot_be_decoded_is_named(store, session, postgres, place, cli, tmp_path):
    session.log("precious")
    postgres.run("update memstore.events set message = '{' || message", place().url)
    assert store.verify() == ["the event e1 is damaged in the database"]
    assert "restore a backup" in cli("repair", fails=True)
    assert "damaged" in cli("export", tmp_path / "all.jsonl", fails=True)
    postgres.run("update memstore.events set message = substr(message, 2)", place().url)
