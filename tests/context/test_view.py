"""What a process keeps between contexts, counted in work and not in time."""

import gc
import itertools

import pytest

from memstore import BudgetTooSmall
from memstore.context import view
from memstore.context.assemble import _Build
from memstore.context.renderer import Renderer
from memstore.context.request import ContextRequest
from memstore.storage.reader import Reader
from tests.support.messages import user, work
from tests.support.promises import checked_context


def kept(store):
    parts = (part for part, _ in store._services.views._kept.values())
    return sorted(part.settings.session for part in parts if isinstance(part, Renderer))


def test_a_context_reads_nothing_again_among_many_live_sessions(store, monkeypatch):
    sessions = [store.session(f"agent {n}") for n in range(100)]
    for session in sessions:
        session.log(user("Start."))
        session.context(600)
    monkeypatch.setattr(Reader, "last_events", None)  # how a session that is not held begins
    assert all(session.context(600).receipt.shown for session in sessions)


def test_the_sessions_that_were_used_last_are_kept_within_the_memory_allowed(store, monkeypatch):
    monkeypatch.setattr(view, "MOST_BYTES", 125_000)
    for name in "abc":
        store.session(name).log(user("word " * 1500))
    for name in "abac":  # each takes about 50,000 bytes
        store.session(name).context(8000)
    assert kept(store) == ["a", "c"]
    store.session("huge").log(user("word " * 20_000))
    store.session("huge").context(50_000)
    assert store._services.views._kept.currsize <= 125_000 and not {"a", "c"} & {*kept(store)}


def test_a_fold_is_the_same_after_its_reading_was_dropped(open_store, monkeypatch):
    def contexts(store):
        for round in range(4):
            for name in "ab":
                store.session(name).log_many(work(8, 8 * round))
                yield checked_context(store.session(name), 900).text

    expected = list(contexts(open_store("kept")))
    monkeypatch.setattr(view, "MOST_BYTES", 1)
    assert list(contexts(open_store("dropped"))) == expected


def test_pasts_with_a_bound_of_their_own_push_out_only_each_other(store):
    views = store._services.views
    views.keep_pasts_within(1)
    for name in "abc":
        store.session(name).log_many(work(30))
        assert checked_context(store.session(name), 900).receipt.fold
    assert kept(store) == ["a", "b", "c"] and len(views._pasts) == 1
    assert not any(isinstance(part, view.PastReader) for part, _ in views._kept.values())
    views.note_generation(1)  # as after a forget
    assert not views._pasts


def test_many_pins_are_counted_again_only_when_one_changes(open_store):
    counted = []
    store = open_store(tokenizer=lambda text: counted.append(text) or len(text) // 4 + 1)
    session = store.session("work")
    refs = [session.pin(f"Rule {n}: " + "keep it " * 1000) for n in range(8)]
    session.context(30_000)
    counted.clear()
    session.log(user("Go on."))
    assert "Rule 3" in session.context(30_000).text and not any("Rule" in text for text in counted)
    store.unpin(refs[3])
    session.pin("A new rule")
    context = session.context(30_000)
    assert "Rule 3" not in context.text and "A new rule" in context.text and refs[3] not in context.receipt.pins


def test_a_context_repeats_though_another_reader_was_served_while_it_was_made(open_store, session, monkeypatch):
    session.log(user("Fix the uploader."))
    session.note("finding", "It hangs on empty files.")
    slow = open_store()
    render, overtaking = _Build._render, []

    def overtaken(build):
        found = render(build)
        monkeypatch.undo()
        session.log(user("And the downloader."))
        overtaking.append(session.context(2000))
        return found

    monkeypatch.setattr(_Build, "_render", overtaken)
    for context in (slow.session(session.name).context(2000), *overtaking):
        assert session.context(2000, as_of=context.position) == context


def test_a_conversation_with_no_name_gets_nothing_of_its_sessions_own(store):
    session = store.session("chat", group="team")
    store.pin("STORE pin")
    session.pin("GROUP pin", shared=True)
    session.note("finding", "GROUP note", shared=True)
    instruction = session.log({"role": "system", "content": "OWN instruction"})
    session.log({"role": "system", "content": "OWN reminder", "clear_at": "next_user_message"})
    session.pin("OWN pin")
    session.note("finding", "OWN note")
    session.attach("OWN artifact", "text")
    session.retract(session.log(user("OWN retracted")))
    assert "OWN pin" in session.context(1500).text
    session = store.session("chat", meta={"unnamed": True})
    for steps, format in itertools.product((1, 40), ("openai", "anthropic")):
        session.log_many([user("Go on."), *work(steps, steps)])
        context = session.context(1500, format=format)
        assert "OWN" not in f"{context.text} {context.messages} {context.system}"
        assert instruction not in context.receipt.shown
        assert all(text in context.text for text in ("STORE pin", "GROUP pin", "GROUP note"))
    assert context.receipt.fold


@pytest.mark.parametrize("change", [lambda one, ref: one.log(user("Another list.")), lambda one, ref: one.retract(ref)])
def test_a_context_for_a_position_fails_once_another_process_has_changed_the_session(open_store, session, change):
    session.log(user("First."))
    ref, assembler = session.log(user("Mine.")), open_store()._services.assembler
    request = ContextRequest(session=session.name, budget=1000, unchanged_since=int(ref[1:]))
    session.pin("A pin is no other list.")
    assert "A pin" in assembler.serve(request).text
    change(session, ref)
    with pytest.raises(view.SessionMoved):
        assembler.serve(request)


class Follower(list):
    def estimate_bytes(self):
        return 100


def follow(store, name):
    with store._services.views.hold(name) as held, held.read(store._services.log) as reader:
        seen = held.part(Follower, Follower)
        new = [record.position for record in held.records(reader, seen[-1] if seen else 0)]
        seen += new
        return new


def test_a_part_gets_each_record_once_until_a_forget(store, session):
    refs = session.log_many([user(f"Step {n}.") for n in range(200)])
    assert follow(store, session.name) == [int(ref[1:]) for ref in refs]
    session.retract(refs[3])
    last = int(session.log(user("More."))[1:])
    assert follow(store, session.name) == [last - 1, last] and follow(store, session.name) == []
    store.forget(refs=[refs[0]])
    assert follow(store, session.name)[:199] == [int(ref[1:]) for ref in refs[1:]]


def test_a_failure_drops_the_parts_that_were_in_use(store, session):
    session.log(user("Start."))
    first = follow(store, session.name)
    with pytest.raises(KeyboardInterrupt), store._services.views.hold(session.name) as held:
        held.part(Follower, Follower).append(99)
        raise KeyboardInterrupt
    assert follow(store, session.name) == first


def test_a_name_that_was_read_before_it_became_a_fork_inherits(store, session):
    session.log(user("Inherited."))
    store.session("later").context(1000)
    assert "Inherited." in session.fork("later").context(1000).text


def test_a_fold_does_not_read_again_the_events_that_it_has_met(session, monkeypatch):
    scanned, folds, scan = [], set(), Reader.scan
    monkeypatch.setattr(Reader, "scan", lambda *given: (scanned.append(one) or one for one in scan(*given)))
    for number in range(30):
        session.log_many(work(1, number))
        folds.add(checked_context(session, 900).receipt.fold)
    assert len(folds) > 3 and not scanned


@pytest.mark.parametrize("was_on", [True, False])
def test_a_fold_leaves_the_garbage_collector_as_it_was(session, was_on):
    session.log_many(work(30))
    try:
        (gc.enable if was_on else gc.disable)()
        assert session.context(900).receipt.fold and gc.isenabled() == was_on
        with pytest.raises(BudgetTooSmall):
            session.context(20)
        assert gc.isenabled() == was_on
    finally:
        gc.enable()
