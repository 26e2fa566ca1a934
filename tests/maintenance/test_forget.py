import json
from datetime import timedelta

import pytest

import memstore
from memstore.maintenance import forget as forgetting
from tests.support.messages import assistant, events_under, rows, step, user, work
from tests.support.promises import assert_accounts_for, checked_context
from tests.support.tiers import assert_linked
from tests.support.traces import files_holding_now

MARKER = "zqxjmarkerkv"


class Echo:
    """A summariser that quotes its sources, and whose errors do too."""

    name = "echo"

    def summarize(self, job):
        texts = [source.text for source in (*job.events, *job.summaries)]
        if job.tier == "hourly":
            raise ValueError(" ".join(texts))
        return memstore.Draft(" ".join(sorted(texts, key=lambda text: MARKER not in text))[:200])


def three_days(store, session, clock):
    """Return the refs of the events, of which the fourth holds the marker."""
    refs = session.log_many([user("Fix the build"), *work(1), user(f"Never use the {MARKER}_service again")])
    for day in range(3):
        for hour in range(2):
            refs += session.log_many(work(6, 100 * day + 10 * hour + 1))
            session.seam(f"part {day} {hour}")
            refs += session.log_many(step("pytest", "3 passed"))
            store.session("other").log(f"other {day} {hour}")
            session.context(900)
            clock.advance(hours=1)
        clock.advance(days=1)
        store.compact()
    return refs


@pytest.mark.parametrize(
    "summarizer", [None, pytest.param(Echo(), marks=pytest.mark.slow)], ids=["extractive", "custom"]
)
def test_no_file_holds_a_forgotten_event(open_store, clock, summarizer):
    store = open_store(summarizer=summarizer)
    session, elsewhere = store.session("work"), open_store()
    refs = three_days(store, session, clock)
    store.compact(force=True)
    for handle in (store, elsewhere):  # each now has a context, SQL and the index in memory
        assert MARKER in handle.session("work").context(900).text
        assert handle.search(f"{MARKER}_service") and rows(handle, f"from chunks where text like '%{MARKER}%'")
    assert {"events", "summaries"} <= {name.split("/")[1] for name in files_holding_now(store, MARKER) if "/" in name}

    done = store.forget([refs.pop(3)])

    assert files_holding_now(store, MARKER) == []
    assert done.events == 1 and done.summaries >= 4 and done.folds
    assert_linked(store)
    ((top,),) = rows(store, "select ref from session_summaries where session = 'work'")
    assert [event.ref for event in events_under(store, top)] == refs
    for handle in (store, elsewhere):
        context = checked_context(handle.session("work"), 900)
        assert_accounts_for(context, refs)
        assert MARKER not in context.text + str(handle.session("work").state())
        assert not any(MARKER in hit.snippet for hit in handle.search(f"{MARKER}_service"))
        assert rows(handle, "select count(*) from events where session = 'work'") == [(len(refs),)]
    store.compact(force=True)
    assert files_holding_now(store, MARKER) == []


def test_the_past_has_no_hole_and_no_trace(store, session, clock):
    refs = three_days(store, session, clock)
    store.forget([refs.pop(3)])
    for count in range(1, len(refs), 9):
        context = checked_context(session, 900, as_of=int(refs[count - 1][1:]))
        assert_accounts_for(context, refs[:count])
        assert MARKER not in context.text and not set(refs[count:]) & set(context.receipt.shown)
        for cover in context.receipt.covered:
            assert "-" in cover.ref or store.get(cover.ref)


def test_a_gap_does_not_make_every_context_fold(store, session):
    refs = session.log_many(f"line {n}" for n in range(400))
    store.forget(refs[1:-1])
    last = session.log("after")
    first = checked_context(session, 400)
    assert first.receipt.shown == (refs[0], refs[-1], last) and session.context(400).position == first.position
    assert store.get(last).number == 401 and store.sessions()[0].events == 3


def test_a_record_says_that_something_was_forgotten(store, session, clock):
    ref = session.log(MARKER, key="first")
    done = store.forget([ref])
    expected = (done.ref, clock.now, "refs", "events: 1", "api", [ref])
    assert rows(store, "select ref, ts, kind, text, author, refs from forgettings") == [expected]
    with pytest.raises(memstore.NotFound):
        store.get(ref)
    assert session.log(MARKER, key="first") == ref  # the key outlasts it, so a second import brings nothing back
    assert files_holding_now(store, MARKER) == []


def test_later_provider_compactions_go_too(store, session):
    earlier = session.log({"type": "compaction", "encrypted_content": "before"})
    ref = session.log(user(MARKER))
    session.log({"type": "compaction", "encrypted_content": MARKER})
    session.log({"role": "assistant", "content": [{"type": "compaction", "content": f"They said {MARKER}"}]})
    talk = session.log(assistant("compaction is a word"))
    own = session.note("finding", "The user named a service", refs=[ref])
    store.forget([ref])
    assert files_holding_now(store, MARKER) == []
    assert rows(store, "select ref from events order by position") == [(earlier,), (talk,)]
    assert [note.ref for note in session.state().notes] == [own]


def test_a_forgotten_pin_leaves_every_context_and_the_one_before_it_stays_replaced(store):
    lead, helper = store.session("lead", group="team"), store.session("helper", group="team")
    lead.pin("Use Postgres", key="db", shared=True)
    pin = store.accept(lead.propose_pin(f"Use {MARKER}", key="db", shared=True))
    helper.log_many(work(20))
    assert MARKER in helper.context(600).text
    store.compact(force=True)
    assert store.forget([pin]).notes == 3  # the pin, its proposal and the acceptance
    assert files_holding_now(store, MARKER) == []
    assert not helper.state().pins and "Postgres" not in checked_context(helper, 600).text
    lead.pin("Use SQLite", key="db", shared=True)
    assert rows(store, "select text, active from pins order by position") == [
        ("Use Postgres", False),
        ("Use SQLite", True),
    ]


@pytest.mark.parametrize("selector", [{"session": MARKER}, {"group": f"{MARKER} team"}], ids=["session", "group"])
def test_a_session_or_group_goes_with_its_name(store, clock, selector):
    group = selector.get("group", "team")
    session = store.session(MARKER, group=group, meta={"user": MARKER})
    three_days(store, session, clock)
    store.forget([session.pin("first", key="k")])
    store.unpin(session.pin(MARKER, key="k"))
    session.note("finding", MARKER, shared=True)
    session.attach("dump", MARKER)
    session.log_usage("model", {"input_tokens": 5, "output_tokens": 1})
    session.score("solved", 1)
    store.session("sibling", group=group).log("hello")
    kept = store.pin("For everyone")
    store.compact(force=True)
    session.log("still hot")
    planned = store.forget(**selector, dry_run=True)
    assert files_holding_now(store, MARKER)
    done = store.forget(**selector)
    assert vars(planned) == vars(done) | {"ref": None}
    assert files_holding_now(store, MARKER) == []
    assert [info.name for info in store.sessions()] == ["other", "sibling"][: 1 + ("session" in selector)]
    assert rows(store, "select ref from pins") == [(kept,)]
    assert not store.compact(force=True).chunks
    assert_linked(store)
    assert checked_context(store.session(MARKER), 500).receipt.shown == ()


def test_retention_keeps_pins_decisions_and_what_is_later(store, session, clock, cli):
    old = session.log(user(MARKER))
    store.session("finished").log(MARKER)
    session.note("finding", MARKER)
    session.attach("dump", MARKER)
    session.score(MARKER, 1)
    kept = [session.pin("Be brief"), session.decide("Use SQLite", "small", refs=[old])]
    kept.append(session.note("decision", "Skip the cache"))
    store.unpin(session.pin("No longer"))
    clock.advance(days=2)
    later = session.log_many(work(3))
    session.log(MARKER, ts=clock.now - timedelta(days=5))  # it arrived late
    store.compact(force=True)
    assert cli("forget", "--before", "2026-03-03", "--dry-run").startswith("Would forget events: 3, notes: 2,")
    assert store.get(old)
    assert json.loads(cli("forget", "--before", "2026-03-03", "--json"))["sessions"] == 1
    assert files_holding_now(store, MARKER) == []
    state = session.state()
    assert [note.ref for note in (*state.pins, *state.notes)] == kept
    (info,) = store.sessions()
    assert (info.events, info.start_ts) == (len(later), clock.now)
    assert_linked(store)
    assert cli("forget", "--before", "2026-03-03") == "Forgot nothing\n"


def test_what_is_written_during_a_forget_goes_too(open_store, store, session, monkeypatch):
    ref = session.log(user(f"Never touch {MARKER}"))
    store.compact(force=True)
    other, prepare = open_store().session("work"), forgetting.Removal.prepare

    def write_meanwhile(*arguments):
        monkeypatch.undo()
        other.log_many([*work(20), {"type": "compaction", "encrypted_content": MARKER}])
        assert MARKER in other.context(600).text
        return prepare(*arguments)

    monkeypatch.setattr(forgetting.Removal, "prepare", write_meanwhile)
    assert store.forget([ref]).events == 2
    assert files_holding_now(store, MARKER) == []


def test_a_forget_that_a_reader_held_up_is_finished_later(open_store, store, session, monkeypatch):
    ref = session.log(MARKER)
    store.compact(force=True)
    monkeypatch.setattr("memstore.storage.folder.sqlite.BUSY_SECONDS", 0.01)
    with open_store()._log.read() as reader:
        assert reader.get(ref)
        with pytest.raises(memstore.Unavailable, match="next compaction"):
            store.forget([ref])
        assert reader.get(ref).text == MARKER
    assert rows(store, "from events") == []
    store.compact()
    assert files_holding_now(store, MARKER) == []


@pytest.mark.parametrize(
    ("selector", "error", "cause"),
    [
        ({}, memstore.InvalidInput, "say what"),
        ({"refs": []}, memstore.InvalidInput, "say what"),
        ({"refs": "e1"}, memstore.InvalidInput, "list of refs"),
        ({"refs": [], "session": "work"}, memstore.InvalidInput, "one of"),
        ({"refs": ["e1"], "before": "2030-01-01"}, memstore.InvalidInput, "one of"),
        ({"session": ""}, memstore.InvalidInput, "non-empty"),
        ({"before": "soon"}, memstore.InvalidInput, "not a time"),
        ({"refs": ["c2"]}, memstore.InvalidInput, "forget its events, in e1"),
        ({"refs": ["e1", "e999"]}, memstore.NotFound, "e999"),
        ({"session": "wrok"}, memstore.NotFound, "wrok"),
        ({"group": "none"}, memstore.NotFound, "none"),
    ],
)
def test_a_bad_selector_forgets_nothing(store, session, selector, error, cause):
    session.log("kept")
    store.compact(force=True)
    with pytest.raises(error, match=cause):
        store.forget(**selector)
    assert store.get("e1").text == "kept"


@pytest.mark.parametrize("meanwhile", ["nothing", "retention", "export"])
def test_a_shared_pin_stays_until_every_session_that_made_it_is_forgotten(store, open_store, cli, tmp_path, meanwhile):
    first = open_store(author=MARKER).session(MARKER, "team")
    pin = first.decide("Never push", "it deploys", refs=[first.log("evidence")], shared=True)
    second = store.session("second", "team")
    second.log("hello")
    assert [second.decide("Never push", "it deploys", shared=True) for _ in range(2)] == [pin, pin]
    first.pin("Only mine", shared=True)
    if meanwhile == "retention":
        store.forget(before="2100-01-01")
    elif meanwhile == "export":
        cli("export", tmp_path / "all.jsonl")
        (store := open_store("copy")).import_file(tmp_path / "all.jsonl")
    assert store.forget(session=MARKER, dry_run=True).notes == store.forget(session=MARKER).notes == 1
    assert rows(store, "select session, text, refs from pins where active") == [("second", "Never push", [])]
    assert not files_holding_now(store, MARKER)
    store.forget(session="second")
    assert rows(store, "from pins") == []


def test_a_claim_goes_with_its_session_and_with_its_pin(store):
    first, second = store.session("first", "team"), store.session("second", "team")
    pin, *_ = [session.pin(text, shared=True) for text in (MARKER, "Never push") for session in (first, second)]
    store.forget([pin])
    assert not files_holding_now(store, MARKER)
    store.forget(session="second")
    second.log("a new session with the old name")
    store.forget(session="first")
    assert rows(store, "from pins") == []


def test_a_late_retry_does_not_bring_back_a_forgotten_name(store):
    session = store.session(MARKER, "team", {"name": MARKER})
    ref = session.log("hello", key="1")
    session.log_usage("model", usage := {"input_tokens": 5, "output_tokens": 1}, key="1")
    with pytest.raises(memstore.InvalidInput, match="is in the group 'team'"):
        store.session(MARKER, "other").log("hello", key="1")
    store.forget(group="team")
    assert session.log("hello", key="1") == ref
    session.log_usage("model", usage, key="1")
    assert store.sessions() == []
