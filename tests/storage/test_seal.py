from tests.support.messages import rows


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
