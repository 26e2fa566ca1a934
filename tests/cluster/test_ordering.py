"""Commits that become visible out of the order of their positions."""

import json
import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import pytest

import memstore
from memstore.compactors.group import advance_group
from memstore.compactors.tiers import Tiers
from memstore.storage.writer import NewEvent
from tests.support.messages import rows, user, work
from tests.support.promises import assert_accounts_for, checked_context
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@contextmanager
def uncommitted(store, session, text, group=None):
    """An event that has its position, and commits when the block ends. Another thread writes it."""
    with ThreadPoolExecutor(1) as thread:
        writing = half_written(store, session, text, group)
        try:
            yield thread.submit(writing.__enter__).result()
        finally:
            thread.submit(writing.__exit__, None, None, None).result()


@contextmanager
def half_written(store, session, text, group=None):
    with store._log.write(session) as writer:
        writer.open_session(session, group, None)
        (position,), _ = writer.append_events(session, [NewEvent(None, store._log.now(), json.dumps(text))], 0)
        yield f"e{position}"


def test_every_reader_sees_an_event_that_commits_after_a_later_one(store):
    slow, quick = store.session("slow"), store.session("quick")
    first = slow.log("first")
    with uncommitted(store, "slow", "tortoise") as late:
        later = quick.log("hare")  # this would hang if one session waited for another
        store.resolve(quick.note("finding", "Hares are quick"))
        assert int(later[1:]) > int(late[1:])
        before = checked_context(slow, 1000)
        assert rows(store, "select text from events order by position") == [("first",), ("hare",)]
        assert [hit.ref for hit in store.search("hare tortoise") if hit.ref[0] == "e"] == [later]
    assert_accounts_for(checked_context(slow, 1000), [first, late])
    assert slow.context(1000, as_of=before.position) == before and "tortoise" not in before.text
    assert rows(store, "select text from events order by position") == [("first",), ("tortoise",), ("hare",)]
    assert [hit.ref for hit in store.search("tortoise")] == [late]


def test_a_signal_handlers_write_ends_the_one_that_it_interrupted(store, session):
    with pytest.raises(memstore.Unavailable), half_written(store, "work", "interrupted"):
        session.log("from the handler")  # this would hang if it waited for the session
    assert rows(store, "select text from events") == [("from the handler",)]


def test_sealing_waits_for_no_session_and_keeps_a_late_event(store):
    store.session("quick").log("one")
    with uncommitted(store, "slow", "two"):
        store.session("quick").log("three")
        assert store.compact(force=True).sealed
    store.compact(force=True)
    assert rows(store, "select text from events order by position") == [("one",), ("two",), ("three",)]


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize("scope", ["group", "store"])
def test_a_shared_pin_waits_for_the_writers_that_it_concerns(store, postgres, scope, is_new):
    lead, outsider = store.session("lead", "team"), store.session("outsider", "others")
    if not is_new:
        store.session("member", "team").log("hello")
    with ThreadPoolExecutor(1) as pool:
        with uncommitted(store, "member", "working", "team" if is_new else None) as event:
            outsider.pin("Theirs", shared=True)
            pinning = pool.submit(lambda: lead.pin("Ours", shared=True) if scope == "group" else store.pin("Ours"))
            eventually(lambda: pinning.done() or postgres.run("select 1 from pg_locks where not granted"))
            assert not pinning.done()
        assert int(pinning.result()[1:]) > int(event[1:])


def test_a_forget_takes_an_event_that_commits_while_it_prepares(store, postgres):
    store.session("slow").log("one")
    with ThreadPoolExecutor(1) as pool:
        with uncommitted(store, "slow", "two"):
            store.session("quick").log("three")
            forgetting = pool.submit(store.forget, session="slow")
            eventually(lambda: postgres.run("select 1 from pg_locks where not granted"))
        assert forgetting.result().events == 2
    assert rows(store, "select text from events") == [("three",)]


def test_contexts_repeat_while_many_write(open_store):
    stores = [open_store(), open_store()]

    def run(number):
        store, seen = stores[number % 2], []
        session = store.session(f"s{number % 3}", "team")
        for step in range(12):
            session.log(user(f"Task {number}.{step}"))
            session.log_many(work(1, number * 100 + step))
            session.note("finding", f"Found {number}.{step}", key=str(number), shared=step % 4 == 0)
            seen.append((session, checked_context(session, 1200)))
            if step % 6 == number:
                store.compact(force=True)
        return seen

    with ThreadPoolExecutor(6) as pool:
        seen = [one for some in pool.map(run, range(6)) for one in some]
    for session, context in seen:
        assert session.context(1200, as_of=context.position) == context
    assert rows(stores[0], "select count(*) from events") == [(6 * 12 * 3,)]


def test_a_forked_child_has_connections_of_its_own(store, session):
    session.log("before")
    if (child := os.fork()) == 0:
        try:
            for n in range(50):
                session.log(f"child {n}")
            store.close()
        finally:
            os._exit(0)
    refs = [session.log(f"parent {n}") for n in range(50)]
    os.waitpid(child, 0)
    assert [store.get(ref).message for ref in refs] == [f"parent {n}" for n in range(50)]
    assert store.sessions()[0].events == 101


def test_a_groups_summary_waits_for_an_event_that_commits_after_a_later_one(store):
    store.session("slow", group="maya").log(user("Hello there."))
    with ThreadPoolExecutor(1) as thread:
        with uncommitted(store, "slow", user("I keep a tortoise."), "maya"):
            store.session("quick", group="maya").log(user("I keep a hare."))
            Tiers(store._log, "quick", force=True).advance()
            advancing = thread.submit(advance_group, store._log, "maya")
            assert not wait([advancing], timeout=0.5).done
        advancing.result()
    store.compact(force=True)
    ((text,),) = rows(store, "select text from group_summaries")
    assert "tortoise" in text and "hare" in text
