import re
from datetime import timedelta

import pytest

import memstore
from memstore.model.tokens import count_tokens
from tests.support.clock import MONDAY
from tests.support.messages import step, user, work
from tests.support.promises import FORMATS, VALIDATORS, least_tokens, trusted_text

JOBS = ("billing", "parser", "gateway", "mailer")


@pytest.fixture(params=["compacted", "not compacted"])
def store(request, open_store, clock):
    """Ann did one job a day in two sessions, each evening in UTC, which is the next morning in the store's zone."""
    store = open_store(timezone="Asia/Shanghai")
    for day, job in enumerate(JOBS):
        clock.now = MONDAY + timedelta(days=day, hours=8)
        session = store.session(f"run-{day // 3}", group="ann")
        session.log_many([user(f"Please repair the {job} module."), *work(6), *step("id", f"{job} token is T{day}")])
    store.session("run-b", group="bo").log(user("Please repair the secret module."))
    store.session("run-b").pin("Bo's own rule.", shared=True)
    session.pin("Answer in French.", shared=True)
    session.note("dead_end", "Retrying does not help.")
    store.pin("Never delete data.")
    if request.param == "compacted":
        store.compact(force=True)
    return store


@pytest.mark.parametrize("format", FORMATS)
def test_a_group_within_any_budget(store, format):
    with pytest.raises(memstore.BudgetTooSmall) as refusal:
        store.context(20, group="ann")
    for budget in (refusal.value.minimum, 300, 3000):
        for query in (None, "gateway token"):
            context = store.context(budget, query, group="ann", format=format)
            least = count_tokens(context.text) if format == "text" else least_tokens(context.messages, context.system)
            assert least <= context.tokens <= budget
            VALIDATORS[format](context.messages)
            assert all(pin in trusted_text(context, format) for pin in ("Answer in French.", "Never delete data."))
            assert "secret" not in context.text and "Bo's" not in context.text
    assert "gateway token is T2" in context.text and "session run-0" in context.text


def test_with_no_query_it_tells_what_each_session_did(store):
    text = store.context(3000, all_groups=True).text
    assert all(f"repair the {job} module" in text for job in (*JOBS, "secret"))
    binding, _, data = text.partition("[memstore]")
    assert "Retrying does not help." in data and "French" in data and "French" not in binding


@pytest.mark.parametrize(
    ("options", "jobs"),
    [
        ({"query": "What did we do yesterday?"}, ["gateway"]),
        ({"query": "What did we do on 4 March?"}, ["parser"]),
        ({"query": "What did we do before yesterday?"}, ["billing", "parser"]),
        ({"query": "What did we do after 4 March?"}, ["gateway", "mailer"]),
        ({"query": "after 3 March and until yesterday"}, ["parser", "gateway"]),
        ({"query": "Which repair was done in 2000 ms?"}, list(JOBS)),
        ({"query": "today"}, ["mailer"]),
        ({"query": "what happened last week?"}, []),
        ({"since": "2026-03-04", "until": "2026-03-06"}, ["parser", "gateway"]),
    ],
)
def test_the_window(store, options, jobs):
    text = store.context(2000, group="ann", **options).text
    assert [job for job in JOBS if job in text] == jobs
    assert ("No events were logged" in text) == (not jobs)


def test_a_time_in_the_query_bounds_the_history_and_ranks_the_evidence(store):
    context = store.context(2000, "What did we repair on 4 March?", group="ann")
    history, _, evidence = context.text.partition("Recalled for the query")
    assert [job for job in JOBS if job in history] == ["parser"] and "billing" in evidence
    assert "parser" in store.get(context.receipt.recalled[0]).text


def test_a_larger_budget_holds_more_of_each_session(store):
    small, large = (store.context(budget, group="ann").text for budget in (300, 4000))
    quoted = re.compile(r"^e\d+ .*", re.MULTILINE)
    assert set() < set(quoted.findall(small)) < set(quoted.findall(large))


def test_notes_do_not_depend_on_their_sessions_events(store):
    store.session("planner", group="ann").note("next_step", "Order lamps.")
    store.session("run-0").note("finding", "The port is open.")  # today, when it logged nothing
    store.session("planner-b", group="bo").note("finding", "Bo likes tea.", shared=True)
    for query in (None, "today"):
        text = store.context(3000, query, group="ann").text
        assert "Order lamps." in text and "The port is open." in text and "tea" not in text
    assert "Bo likes tea." in store.context(3000, all_groups=True).text
    assert "Order lamps." not in store.context(3000, "yesterday", group="ann").text


def test_retracted_events_are_left_out(store):
    session = store.session("run-0")
    session.retract(store.search("repair the parser module", session="run-0")[0].ref)
    for query in (None, "parser module"):
        assert "repair the parser" not in store.context(3000, query, group="ann").text


def test_an_empty_store(open_store):
    assert "No events were logged" in open_store("empty").context(500, "anything").text


def test_a_note_that_is_evidence_is_not_in_the_notebook_too(store):
    note = store.session("extra", group="ann").note("finding", "The amber relay hums.")
    context = store.context(3000, "amber relay", group="ann")
    assert note in context.receipt.recalled and context.text.count("The amber relay hums.") == 1
