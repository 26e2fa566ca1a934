import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tantivy

from memstore.search import documents, engine, index
from memstore.search.documents import Heads
from tests.support.messages import user, work


def events(store, query, **options):
    return [hit.ref for hit in store.search(query, **options) if hit.ref[0] == "e"]


@pytest.fixture
def wanted(store, session):
    ref = session.log_many([user("the albatross flew"), *work(5)])[0]
    store.compact(force=True)
    return ref


@pytest.fixture
def added(monkeypatch):
    """The refs of the records that are put into any index."""
    refs, add = [], documents.add
    monkeypatch.setattr(documents, "add", lambda writer, one, group: (refs.append(one.ref), add(writer, one, group)))
    return refs


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 3] ^= 0xFF
    path.write_bytes(content)


def empty(path):
    path.write_bytes(b"")


@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("*.idx", flip),
        ("*.fast", empty),
        ("*.term", os.remove),
        ("meta.json", flip),
        ("meta.json", os.remove),
        (".managed.json", flip),
    ],
)
def test_a_damaged_index_is_rebuilt(store, open_store, wanted, added, pattern, harm):
    store.close()
    harm(next((store.path / "search/words").glob(pattern)))
    assert events(open_store(read_only=True), "albatross") == [wanted]
    open_store().compact()
    added.clear()
    assert events(open_store(), "albatross") == [wanted] and not added


def test_a_missing_index_is_rebuilt_while_the_store_is_open(store, wanted):
    assert events(store, "albatross") == [wanted]
    shutil.rmtree(store.path / "search")
    assert events(store, "albatross") == [wanted]
    store.compact()
    assert (store.path / "search/words/meta.json").exists()


def test_an_index_with_fewer_fields_is_rebuilt(store, open_store, wanted, added):
    store.close()
    shutil.rmtree(folder := store.path / "search/words")
    folder.mkdir()
    writer = tantivy.Index(tantivy.SchemaBuilder().add_text_field("words").build(), str(folder)).writer()
    writer.add_document(tantivy.Document(words="albatross"))
    writer.commit()
    writer.wait_merging_threads()
    assert events(open_store(read_only=True), "albatross") == [wanted]
    open_store().compact()
    added.clear()
    assert events(open_store(), "albatross") == [wanted] and not added


def test_another_stores_index_is_not_trusted(store, open_store, wanted):
    other = open_store("other")
    ref = other.session("work").log_many([user("a petrel"), *work(20)])[0]
    shutil.copytree(store.path / "search", other.path / "search")
    assert (events(other, "albatross"), events(other, "petrel")) == ([], [ref])


def test_a_record_is_indexed_once_in_files_that_only_the_owner_reads(store, session, wanted, added):
    ref = session.log("a tern")
    store.compact()
    store.compact()
    assert events(store, "tern") == added == [ref]
    assert not [path for path in (store.path / "search").rglob("*") if path.stat().st_mode & 0o077]


def test_an_interrupted_update_loses_and_doubles_nothing(store, session, wanted, monkeypatch):
    refs, steps = session.log_many(f"gannet {n}" for n in range(100)), iter(range(80))

    def interrupt():
        if next(steps, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("memstore.background.give_way", interrupt)
        store._services.search.tick()
    assert sorted(events(store, "gannet", limit=500)) == sorted(refs)
    store.compact()
    assert sorted(events(store, "gannet", limit=500)) == sorted(refs)


def test_a_search_writes_a_large_backlog_to_disk_unless_read_only(store, session, open_store, monkeypatch):
    monkeypatch.setattr(engine, "_TAIL_RECORDS", 10)
    refs = session.log_many(f"skua {n}" for n in range(30))
    assert len(events(open_store(read_only=True), "skua", limit=50)) == len(refs)
    assert not (store.path / "search").exists()
    assert len(events(store, "skua", limit=50)) == len(refs)
    assert (store.path / "search/words/meta.json").exists()


def test_an_index_in_a_folder_that_cannot_be_written_is_used(store, open_store, wanted, added, monkeypatch):
    lock = store.path / "search/words/.tantivy-meta.lock"
    lock.unlink()
    monkeypatch.setattr(os, "access", lambda path, mode: "words" not in str(path))  # root may write anywhere
    assert events(open_store(read_only=True), "albatross") == [wanted]
    assert not added and not lock.exists()


def test_an_index_that_cannot_be_written_holds_up_nothing(store, session, cli):
    (store.path / "search").write_text("in the way")
    ref = session.log("a shearwater")
    store.compact()
    assert "index: Unavailable" in cli("status")
    assert store.compact(force=True).sealed
    assert events(store, "shearwater") == [ref]


def test_a_commit_that_shows_late_is_not_missed(store):
    store.session("slow").log("first")
    store.session("quick").log("second")
    heads, change = Heads(store._log), "update sessions set last_event = ? where name = 'slow'"
    with store._log.write() as writer:
        writer._run(change, 0)
    assert heads.read()[0] == {"equick": 2}
    assert heads.read()[0] is heads.read()[0]
    with store._log.write() as writer:
        writer._run(change, 1)
    store.session("quick").log("third")
    assert heads.read()[0] == {"eslow": 1, "equick": 3}


def test_forgotten_words_leave_the_index_and_other_readers(store, session, open_store, wanted):
    secret = session.log(user("zq9marker77 stays private"))
    store.compact(force=True)
    reader = open_store(read_only=True)
    assert events(reader, "zq9marker77") == [secret]
    files = lambda: b"".join(path.read_bytes() for path in (store.path / "search").rglob("*") if path.is_file())  # noqa: E731
    assert files()
    store.forget(refs=[secret])
    assert not files()
    assert reader.search("zq9marker77") == store.search("zq9marker77") == []
    assert events(reader, "albatross") == [wanted]


@pytest.mark.slow
def test_processes_that_log_index_and_search_at_once(store):
    program = """if True:
        import sys, memstore
        with memstore.open(sys.argv[1], schedule=False, sync=False) as store:
            for n in range(25):
                word = f"{sys.argv[2]}x{n}"
                ref = store.session(sys.argv[2]).log(f"puffin {word}")
                if n % 2:
                    store.compact(force=n % 5 == 0)
                assert [hit.ref for hit in store.search(word) if hit.ref[0] == "e"] == [ref]
        """
    with ThreadPoolExecutor() as pool:
        commands = [[sys.executable, "-c", program, store.path, name] for name in "abc"]
        assert list(pool.map(subprocess.call, commands)) == [0, 0, 0]
    assert len(events(store, "puffin", limit=1000)) == 75
    assert store.sql("select * from compactions where outcome = 'failed'").num_rows == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_child_forked_during_a_search_can_search(store, wanted):
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(events(store, "albatross") != [wanted]), daemon=True
    )
    with store._services.search._lock:
        child.start()
    child.join(120)
    assert child.exitcode == 0


def test_a_write_that_adds_nothing_findable_leaves_the_heads_alone(store, session, wanted):
    heads = Heads(store._log)
    before = heads.read()[0]
    session.score("passed", 1)
    assert heads.read()[0] is before
    session.log("news")
    assert heads.read()[0] is not before


def test_a_compaction_indexes_the_events_that_it_has_read_and_no_others_twice(store, session, added, monkeypatch):
    early = session.log_many([user("The heron is early."), *work(40)])
    store._services.search.index()
    late, read = session.log_many([*work(40, start=40), user("The heron is late.")]), []
    pages = index.pages
    monkeypatch.setattr(index, "pages", lambda log, stream, *span: (read.append(stream), pages(log, stream, *span))[1])
    store.compact(force=True)
    assert [ref for ref in added if ref[0] == "e"] == early + late and f"e{session.name}" not in read
    assert {early[0], late[-1]} <= {hit.ref for hit in store.search("heron")}
