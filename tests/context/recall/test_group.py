"""What a new session knows of the other sessions in its group."""

import pytest

import memstore
from memstore.storage.tables import FOLDS
from tests.support.messages import assistant, calls, result, step, user, work
from tests.support.promises import FORMATS, checked_context, trusted_text

CAUSE = "The root cause is that the pool never releases a connection after a retry."


@pytest.fixture(params=["compacted", "not compacted"])
def today(request, store, clock):
    monday = store.session("monday", group="shop")
    monday.log_many([user("Find out why checkout times out. Never restart the database."), *work(30)])
    todos = calls("t", tool="TodoWrite", todos=[{"content": "Add a test for the pool", "status": "pending"}])
    monday.log_many([assistant(CAUSE), user("Go on."), todos, result("t", "ok")])
    monday.log_many(step("pytest tests/test_pool.py", "Exit code 1\nFAILED test_pool.py::test_release"))
    monday.pin("Work on the branch pool-fix.", "decision")
    monday.pin("Answer in English.", shared=True)
    monday.note("dead_end", "A larger pool only delays it.")
    store.session("elsewhere", group="bank").log(user("The vault code is 9917, and checkout times out."))
    clock.advance(days=1)
    if request.param == "compacted":
        store.compact(force=True)
    session = store.session("tuesday", group="shop")
    session.log(user("Carry on."))
    return session


def recalled(session, budget=3000, **options):
    return checked_context(session, budget, recall="group", **options)


@pytest.mark.parametrize("format", FORMATS)
def test_a_new_session_knows_the_work_what_is_open_and_the_dead_ends(today, format):
    context = recalled(today, format=format, pins=["Answer in English."])
    known = [CAUSE, "Never restart the database.", "Add a test for the pool", "test_release", "only delays it"]
    assert all(text in context.text for text in [*known, "Session monday", "2026-03-02"])
    assert (
        context.text.count("pool-fix") == 1
        and "pool-fix" not in trusted_text(context, format).partition("[memstore]")[0]
    )
    assert "9917" not in context.text and not context.receipt.recalled
    assert today.context(3000, format=format, as_of=context.position, recall="group") == context


def test_only_a_group_is_recalled(today, store):
    alone = store.session("alone")
    alone.log(user("Why does checkout time out?"))
    assert CAUSE not in recalled(alone).text + today.context(3000).text + today.context(3000, recall="session").text
    with pytest.raises(memstore.InvalidInput, match="recall"):
        today.context(3000, recall="store")


def test_a_session_that_has_not_written_yet_recalls_too(today, store):
    assert CAUSE in recalled(store.session("wednesday", group="shop")).text
    assert "wednesday" not in [session.name for session in store.sessions()]


def test_the_start_stays_the_same_while_the_group_goes_on(today, store):
    first = recalled(today)
    store.session("monday").log(assistant("One more remark."))
    today.log_many(work(2))
    assert recalled(today).text.startswith(first.text)


def test_the_group_keeps_a_share_as_the_session_grows(today):
    for n in range(0, 150, 5):
        today.log_many(work(5, 100 + n))
        context = recalled(today)
    assert context.receipt.covered and CAUSE in context.text


def test_the_latest_note_under_a_key_wins(today, store):
    store.session("monday").note("finding", "struct header { u16 size; }", key="header")
    store.session("evening", group="shop").note("finding", "struct header { u32 size; }", key="header")
    for context in (recalled(today), recalled(today, query="struct header"), store.context(3000, "header", "shop")):
        assert "u32 size" in context.text and "u16 size" not in context.text


def test_what_is_forgotten_or_retracted_leaves(today, store):
    monday = store.session("monday")
    assert CAUSE in recalled(today).text
    monday.retract(store.search("root cause pool releases", session="monday")[0].ref)
    assert CAUSE not in recalled(today).text and "Never restart" in recalled(today).text
    store.forget(["e1"])
    assert "Never restart" not in recalled(today).text
    with store._services.log.read() as reader:
        folds = reader.records(FOLDS, reader.folds_after("tuesday"))
    assert folds and not any("Never restart" in fold.body_json for fold in folds)


def test_a_fork_does_not_learn_what_its_sibling_did(today):
    first, second = today.fork("first"), today.fork("second")
    first.log_many([user("Try a semaphore."), assistant("The semaphore deadlocks.")])
    second.log(user("Would a semaphore deadlock?"))
    text = recalled(second).text
    assert CAUSE in text and "The semaphore deadlocks." not in text


def test_sub_agents_rank_below_their_parent(today, store, clock):
    for n in range(30):
        clock.advance(minutes=1)
        found = assistant(f"The root cause in module m{n} is that flag f{n} is never cleared after error {n}.")
        store.session(f"monday/agent-{n}", group="shop").log_many([user(f"Inspect module m{n}."), found])
    assert CAUSE in recalled(store.session("wednesday", group="shop"), 1200).text


def test_a_name_that_another_group_has_recalls_nothing_of_that_group(today, store):
    with pytest.raises(memstore.InvalidInput, match="not in the group 'bank'"):
        recalled(store.session("tuesday", group="bank"))


def test_what_is_unpinned_or_replaced_leaves_at_once(today, store):
    monday = store.session("monday")
    monday.note("finding", "The limit is 10.", key="limit")
    assert "pool-fix" in recalled(today).text and "is 10" in recalled(today).text
    store.unpin(next(pin.ref for pin in monday.state().pins if "pool-fix" in pin.text))
    assert "pool-fix" not in recalled(today).text
    today.note("finding", "The limit is 20.", key="limit")
    assert "is 10" not in recalled(today).text


def test_a_later_note_replaces_a_shared_one_with_its_key(today, store):
    store.session("monday").note("finding", "The limit is 10.", key="limit", shared=True)
    store.session("evening", group="shop").note("finding", "The limit is 20.", key="limit")
    assert "is 20" in recalled(today).text and "is 10" not in recalled(today).text


def test_an_old_sessions_pin_outlasts_many_sessions_notes(today, store):
    for n in range(45):
        store.session(f"later-{n}", group="shop").note("finding", f"Fact {n}.")
    assert "pool-fix" in store.context(8000, group="shop").text


def test_short_chats_are_all_there_while_the_budget_has_room(store, clock):
    for number, text in enumerate(["I am allergic to feathers.", *(f"How big is rug {n}?" for n in range(60))]):
        store.session(f"chat-{number}", group="maya").log_many([user(text), assistant(f"Noted as {number}.")])
        clock.advance(days=1)
    today = store.session("today", group="maya")
    today.log(user("Which pillows would you recommend?"))
    assert "allergic to feathers" in recalled(today, 8000).text
    assert "Sessions left out" in recalled(today, 1000).text


def test_a_past_context_recalls_its_group_however_many_sessions_came_later(store, clock):
    store.session("old", group="maya").log(user("I am allergic to feathers."))
    session = store.session("then", group="maya")
    session.log(user("Hi."))
    position = session.context(2000).position
    for number in range(120):
        clock.advance(hours=1)
        store.session(f"later-{number}", group="maya").log(user("Any rugs?"))
    text = session.context(2000, as_of=position, recall="group").text
    assert "feathers" in text and "rugs" not in text
