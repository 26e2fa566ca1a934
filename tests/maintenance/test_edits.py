"""Forgetting and exporting where an edited message stands in the slot of an older one."""

from datetime import timedelta

from memstore.model.refs import EventRange
from memstore.recording.retractions import append_change
from tests.support.messages import rows, user, work
from tests.support.traces import files_holding_now

MARKER = "zqxjmarkerkv"


def edited(store, session, between=lambda: None):
    """The refs of an old text, which is alone in its chunk, and of its stand-in, which was logged much later."""
    old = session.log(user("Always pay 5000 euros."))
    between()
    session.seam("the work")
    session.log_many(work(10))
    session.seam("the edit")
    new = session.log(user(f"Always pay {MARKER} euros."))
    recorder, slot = store._services.recorder, int(old[1:])
    with recorder.log.write(session.name) as writer:
        append_change(recorder, writer, session.name, EventRange(slot, slot), "retraction", stand_in=int(new[1:]))
    store.compact(force=True)
    return old, new


def chunks_quoting(store):
    return [row for row, (text,) in enumerate(rows(store, "select text from chunks order by ref")) if MARKER in text]


def test_a_forgotten_stand_in_leaves_the_summaries_above_its_slot(store, session):
    _, new = edited(store, session)
    assert chunks_quoting(store)
    store.forget([new])
    assert files_holding_now(store, MARKER) == []


def test_the_ref_that_contexts_cite_takes_the_stand_in_too(store, session):
    store.forget([edited(store, session)[0]])
    assert files_holding_now(store, MARKER) == []


def test_a_stand_in_outlasts_a_text_that_goes_by_age(store, session, clock):
    edited(store, session, between=lambda: clock.advance(days=2))
    assert store.forget(before=clock.now - timedelta(days=1)).events == 1
    store.compact(force=True)
    assert chunks_quoting(store) and MARKER in session.context(8000).text


def test_a_stand_in_keeps_its_slot_through_an_export(store, session, open_store, tmp_path):
    edited(store, session)
    store.export(tmp_path / "all.jsonl")
    copy = open_store("copy")
    copy.session("other").log("so that positions differ")
    copy.import_file(tmp_path / "all.jsonl")
    assert MARKER in session.context(8000).messages[0]["content"]
    assert copy.session("work").context(8000).messages == session.context(8000).messages


def test_forget_takes_the_retracted_copies_of_a_message_in_every_branch(store, session):
    secret = user(f"The code is {MARKER}.")
    first, other = session.log_many([secret, user("Something else.")])
    session.retract([first, other])
    fork = session.fork("fork")
    fork.retract(fork.log(secret))
    assert store.forget([session.log(secret)]).events == 3
    assert files_holding_now(store, MARKER) == [] and store.get(other).text == "Something else."
