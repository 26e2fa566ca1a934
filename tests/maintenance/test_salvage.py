import functools
import json
import random
from contextlib import suppress
from enum import Enum

import pytest

import memstore
from memstore.maintenance.export import export
from memstore.maintenance.repair import salvage
from memstore.storage import parquet
from memstore.storage.tables import EVENTS
from tests.maintenance.test_damage import first_segment, flip
from tests.support.messages import rows, work


@pytest.fixture
def shared(store, monkeypatch):
    """Three sessions in one segment, with two events in each row group."""
    monkeypatch.setattr("memstore.storage.parquet.ROW_GROUP_BYTES", 300)
    for name in "abc":
        store.session(name).log_many(memstore.Entry(f"{name}{n} {'word ' * 10}", key=str(n)) for n in range(4))
    store.compact(force=True)
    return first_segment(store, "events")


def texts(store):
    return [text[:2] for (text,) in rows(store, "select text from events order by position")]


def test_repair_saves_the_sound_row_groups_and_an_import_brings_back_the_rest(store, shared, cli, tmp_path):
    cli("export", tmp_path / "all.jsonl")
    store.forget(["e12"])
    before = texts(store)
    flip(first_segment(store, "events"), 40)
    (store.path / "search" / "words").mkdir(exist_ok=True)
    assert "give up 2 of the 11 events" in cli("repair", fails=True)
    assert (store.path / "search" / "words").exists()
    assert "Discarded 2 of the 11 events" in cli("repair", "--discard-lost")
    assert texts(store) == before[2:]
    assert store.import_file(tmp_path / "all.jsonl").added == 2
    assert sorted(texts(store)) == before


@pytest.mark.parametrize("level", [3, 4])
def test_a_segment_of_an_old_format_is_salvaged_without_digests(store, monkeypatch, level):
    with monkeypatch.context() as patch:
        patch.setattr(parquet, "encode", functools.partial(parquet.encode, level=level))
        patch.setattr(parquet, "digests_of", lambda content: None)
        store.session("a").log_many(work(200))
        store.compact(force=True)
    segment = first_segment(store, "events")
    flip(segment, segment.read_bytes().rindex(b"parquet-cpp"))
    assert store.repair().discarded == () and len(texts(store)) == 400


def test_damage_outside_the_records_is_repaired_with_no_loss(store, shared, cli):
    before = texts(store)
    flip(shared, shared.read_bytes().rindex(b"parquet-cpp"))
    assert json.loads(cli("repair", "--json")) == {"rebuilt": [], "discarded": [], "adopted": 0}
    assert texts(store) == before


def test_no_flipped_byte_is_salvaged_as_wrong_data(store, shared):
    with store._log.read() as reader:
        (segment,) = reader.segments(EVENTS)
        spans, sound = reader.spans(segment), reader.sealed(segment)
    counts = set()
    for at in random.Random(1).sample(range(shared.stat().st_size), 60):
        flip(shared, at)
        saved = salvage(store._log, segment, spans)
        flip(shared, at)
        assert all(record in sound for record in saved)
        counts.add(len(saved))
    assert {10, 12} <= counts


def test_damage_to_a_row_group_spares_the_other_sessions_in_the_file(store, shared):
    flip(shared, 40)
    assert [store.get(f"e{at}").text[:2] for at in (5, 12)] == ["b0", "c3"]
    assert "b3 word" in store.session("b").context(500).text
    for read in (lambda: store.get("e1"), lambda: store.session("a").context(500), lambda: store.sql("from events")):
        with pytest.raises(memstore.Corrupt, match=shared.name):
            read()
    flip(shared, 40)


def test_no_flipped_byte_is_read_as_wrong_data(store, shared):
    sound, spared = {name: store.expand(name) for name in ("e1-e4", "e5-e8", "e9-e12")}, set()
    for at in random.Random(2).sample(range(shared.stat().st_size), 60):
        flip(shared, at)
        store._log.segments._slot_of.cache_clear()
        for name, events in sound.items():
            with suppress(memstore.Corrupt):
                assert store.expand(name) == events
                spared.add(name)
        flip(shared, at)
    assert spared == set(sound)


def test_any_value_that_is_accepted_passes_its_checksum(store):
    name = Enum("Name", {"ONE": "one"}, type=str).ONE
    session = store.session(name)
    refs = [session.log("x", is_error=flag) for flag in (True, False, None)]
    assert [store.get(ref).session for ref in [*refs, session.pin(name)]] == ["one"] * 4


def test_a_lost_segment_spoils_neither_the_export_of_others_nor_the_handle(store, shared, tmp_path):
    refs = [store.session(name, group="g").log(name) for name in "xy"]
    content = shared.read_bytes()
    shared.unlink()
    assert export(store._log, tmp_path / "g.jsonl", group="g") == 2
    with pytest.raises(memstore.Corrupt) as kept:
        export(store._log, tmp_path / "all.jsonl")
    shared.write_bytes(content)
    assert kept.value and store.forget(refs).events == 2


@pytest.mark.parametrize(
    ("sound", "damaged", "named"),
    [
        (b"MARKER", b"M\xc1RKER", "the event e1"),
        (b'MARKER"', b"MARKER2", "the event e1"),
        (b"CHOSEN", b"C\xc8OSEN", "2 in notes"),
        (b"MARKER", b"MARKET", "the event e1"),
        (b"CHOSEN", b"CHOKEN", "2 in notes"),
        (b'"quality"', b'"qualify"', "3 in measures"),
        (b'["e1"]', b'["e1"M', "2 in notes"),
        (b'"quality"', b'2quality"', "3 in measures"),
    ],
)
def test_a_damaged_row_is_named(tmp_path, cli, sound, damaged, named):
    with memstore.open(tmp_path / "store", schedule=False, sync=False) as store:
        session = store.session("work")
        session.decide("CHOSEN", "why", refs=[session.log("MARKER")])
        session.score("quality", 1)
    database = tmp_path / "store" / "log.sqlite"
    database.write_bytes(database.read_bytes().replace(sound, damaged))
    with memstore.open(tmp_path / "store", read_only=True) as store:
        assert [named in problem for problem in store.verify()] == [True]
    assert "restore a backup" in cli("repair", fails=True)
    assert cli("export", tmp_path / "all.jsonl", fails=True)


def test_a_damaged_artifact_name_is_never_listed(tmp_path):
    with memstore.open(tmp_path, schedule=False) as store:
        store.session("work").log("Write the parser.")
        store.session("work").attach("parser.c", "int parse(void);")
        assert "parser.c" in store.session("work").context(600).text
    database = tmp_path / "log.sqlite"
    database.write_bytes(database.read_bytes().replace(b"parser.c", b"parser.b"))
    with memstore.open(tmp_path, read_only=True) as store, pytest.raises(memstore.Corrupt, match="in notes"):
        store.session("work").context(600)
