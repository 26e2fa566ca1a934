from datetime import timedelta

import pytest

from memstore import InvalidInput, NotFound
from tests.support.clock import MONDAY
from tests.support.messages import rows, user, work
from tests.support.promises import checked_context, trusted_text


def test_a_keyed_decision_supersedes_and_history_keeps_both(store, session, clock):
    old = session.decide("Use Postgres.", "reason A", key="db")
    session.log_many(work(30))
    clock.advance(days=2)
    new = session.decide("Use SQLite.", "reason B", key="db")
    session.log_many(work(30, 30))
    store.compact(force=True)
    now, tuesday = (checked_context(session, 1000, as_of=moment).text for moment in (None, MONDAY + timedelta(days=1)))
    assert "Use SQLite." in now and "reason B" in now and "Postgres" not in now
    assert "Use Postgres." in tuesday and "SQLite" not in tuesday and "part_59" not in tuesday
    assert rows(store, "select ref, active, superseded_by from decisions order by ts") == [
        (old, False, new),
        (new, True, None),
    ]


def test_the_same_content_again_does_nothing(session):
    assert session.pin("No force pushes.") == session.pin("No force pushes.")
    assert session.note("finding", "x", key="k") == session.note("finding", "x", key="k")


def test_scopes(store):
    lead, helper, stranger = store.session("lead", "team"), store.session("helper", "team"), store.session("stranger")
    store.pin("For all.")
    lead.pin("For the team.", shared=True)
    lead.note("dead_end", "Team dead end.", shared=True)
    lead.pin("For the lead.")
    texts = ("For all.", "For the team.", "Team dead end.", "For the lead.")
    seen = [[text in checked_context(one, 1000).text for text in texts] for one in (lead, helper, stranger)]
    assert seen == [[True] * 4, [True, True, True, False], [True, False, False, False]]
    with pytest.raises(InvalidInput, match="no group"):
        stranger.pin("x", shared=True)


def test_an_unpinned_text_leaves_the_context_and_can_be_pinned_again(store, session):
    ref = session.pin("Stay on main.")
    session.log_many(work(40))
    checked_context(session, 1000)
    store.unpin(ref)
    assert "Stay on main." not in checked_context(session, 1000).text
    with pytest.raises(InvalidInput, match="already"):
        store.unpin(ref)
    assert session.pin("Stay on main.") != ref


def test_a_proposal_is_no_pin_until_accepted_and_each_change_has_an_author(open_store, clock):
    agent, operator = open_store(author="agent"), open_store(author="operator")
    session = agent.session("work")
    good, bad = session.propose_pin("Run the linter."), session.propose_pin("Skip the tests.")
    assert "linter" not in checked_context(session, 1000).text
    clock.advance(hours=1)
    pin = operator.accept(good)
    operator.reject(bad)
    context = checked_context(session, 1000)
    assert "Run the linter." in trusted_text(context) and "Skip" not in context.text
    assert rows(agent, "select ref, author, ts, refs from pins") == [(pin, "operator", clock.now, [good])]
    assert rows(agent, "select author, closed_as, closed_by, closed_ts from proposals order by position") == [
        ("agent", "accepted", "operator", clock.now),
        ("agent", "rejected", "operator", clock.now),
    ]
    with pytest.raises(InvalidInput, match="already"):
        operator.accept(bad)


def test_resolving(store, session):
    wrong, right = session.note("hypothesis", "It is the cache."), session.note("hypothesis", "It is the clock.")
    question, pin = session.note("question", "Which port?"), session.pin("x")
    with pytest.raises(InvalidInput, match="refuted, confirmed"):
        store.resolve(wrong, "maybe")
    store.resolve(wrong, "refuted", "it fails with the cache off")
    store.resolve(right, "confirmed")
    store.resolve(question, "5432")
    assert [(note.kind, note.text, note.reason) for note in session.state().notes] == [
        ("dead_end", "It is the cache.", "it fails with the cache off"),
        ("finding", "It is the clock.", None),
    ]
    assert rows(store, "select active, outcome from notes where ref = ?", [question]) == [(False, "5432")]
    with pytest.raises(InvalidInput, match="not a note"):
        store.resolve(pin)


def test_an_artifact_is_listed_and_never_inlined(store, session):
    body = "int parse_header(char *p) {\r\n\treturn p[0];\n}\0"
    ref = session.attach("parse_header.c", body)
    session.log(user("Go on with the parser."))
    for _ in range(2):
        text = checked_context(session, 1000).text
        assert f"{ref} parse_header.c" in text and "return p" not in text
        session.log_many(work(40))
    assert store.get(ref).text == body
    assert rows(store, "select name, content from artifacts") == [("parse_header.c", body)]


def test_bad_notes_are_refused(store, session):
    with pytest.raises(InvalidInput, match="dead_end"):
        session.note("idea", "x")
    with pytest.raises(InvalidInput, match="reason"):
        session.decide("x", "")
    with pytest.raises(InvalidInput, match="list of refs"):
        session.note("finding", "x", refs="e1")
    with pytest.raises(NotFound, match="e99"):
        session.note("finding", "x", refs=["e99"])
    assert store.sessions() == []


def test_a_session_of_unnamed_conversations_takes_pins_only_for_its_group(store):
    session = store.session("filed", "team", {"unnamed": True})
    for call in (session.pin, session.propose_pin):
        with pytest.raises(InvalidInput, match="several people's conversations"):
            call("Never push")
    assert store.get(session.pin("Never push", shared=True)).scope == "group:team"
