import pytest

from memstore.storage.reader import Reader
from memstore.storage.tables import EVENTS
from tests.support.messages import rows, work


def segments(store):
    return list((store.path / "segments" / "events").glob("*.parquet"))


def test_only_finished_days_are_sealed(store, session, clock):
    session.log("monday")
    clock.advance(hours=2)
    store.compact()
    assert not segments(store)
    clock.advance(days=1)
    session.log("tuesday")
    store.compact()
    assert len(segments(store)) == 1
    assert rows(store, "select text from events order by position") == [("monday",), ("tuesday",)]


def test_a_backlog_is_sealed_into_bounded_segments_that_do_not_merge(store, session):
    texts = [f"{n} " + "word " * 2000 for n in range(60)]
    store._log.segments.full_bytes = 50_000
    refs = session.log_many(texts)
    store.compact(force=True)
    assert len(segments(store)) == 12 and not store.compact(force=True).merged
    assert [event.message for event in store.expand(f"{refs[0]}-{refs[-1]}")] == texts


def test_small_segments_merge_and_their_files_go_after_a_grace_period(store, clock):
    logged = {}
    for day in range(8):
        logged |= {store.session(name).log(f"{name} {day}"): f"{name} {day}" for name in "ba"}
        clock.advance(days=1)
        done = store.compact()
    assert done.merged and len(segments(store)) == 9
    clock.advance(hours=2)
    store.compact()
    assert len(segments(store)) == 1
    assert (
        {ref: store.get(ref).message for ref in logged} == logged == dict(rows(store, "select ref, text from events"))
    )


@pytest.mark.parametrize("kept_chars", [0, 48_000_000])
def test_sealing_reads_only_the_events_that_chunking_did_not_keep(store, session, monkeypatch, kept_chars):
    monkeypatch.setattr("memstore.compactors.runner._CHARS_KEPT_FOR_SEALING", kept_chars)
    session.log_many(work(20))
    store.compact(force=True)
    session.log_many(work(20, 100))
    before, records, reread = rows(store, "from events order by position"), Reader.records, []

    def noting(reader, table, positions, *more):
        reread.extend(positions if table is EVENTS else ())
        return records(reader, table, positions, *more)

    monkeypatch.setattr(Reader, "records", noting)
    assert store.compact(force=True).sealed >= 40
    assert len(reread) == (0 if kept_chars else 40) and rows(store, "from events order by position") == before
