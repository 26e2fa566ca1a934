import re
from datetime import timedelta

import pytest

from memstore import Entry
from memstore.compactors.drafts import draft_chunk
from tests.support.clock import MONDAY
from tests.support.data import DATA, needs_data, read_run
from tests.support.messages import assistant, calls, events_under, result, rows, step, user, work
from tests.support.tiers import assert_linked


def test_a_daily_summary_says_what_was_asked_done_changed_and_failed(store, session, clock):
    session.log(user("Fix the rounding bug in the invoice totals."))
    for hour in range(3):
        session.log_many(work(30, hour * 30))
        clock.advance(hours=1)
    session.log_many(step("pytest tests/test_totals.py", "E   AssertionError: 9.99 != 10\n1 failed in 0.1s"))
    session.log_many(step("sed -i 's/float/Decimal/' billing/totals.py", ""))
    session.log_many(step("pytest tests/test_totals.py", "1 passed in 0.1s"))
    session.log(assistant("I fixed the totals by adding in Decimal."))
    store.compact(force=True)
    assert_linked(store)
    text = rows(store, "select text from daily")[0][0]
    assert re.match(r"e1 asked: Fix the rounding bug.* → answered at e\d+: I fixed the totals", text)
    assert text.endswith("Changed: billing/totals.py")
    assert text.index("failed: E AssertionError: 9.99 != 10") < text.index("output: 1 passed")


def test_summaries_come_when_due_and_a_second_compaction_says_it_did_nothing(store, session, clock):
    session.log_many(work(3))
    assert not store.compact()
    clock.advance(minutes=15)
    assert (store.compact().chunks, len(store.sql("from hourly"))) == (1, 0)
    clock.advance(hours=1)
    assert (store.compact().hourly, len(store.sql("from daily"))) == (1, 0)
    clock.advance(days=30)
    assert (store.compact().daily, len(store.sql("from session_summaries"))) == (1, 1)
    assert str(store.compact()) == "nothing to do"
    session.log("more")
    assert store.compact(force=True) and not store.compact(force=True)


def test_tiny_hours_and_repeats(store, session, clock):
    session.log(user("ok"))
    clock.advance(hours=1)
    session.log_many(["heartbeat: worker 3 alive"] * 500)
    store.compact(force=True)
    assert_linked(store)
    (first,), (second,) = rows(store, "select text from hourly order by start_ts")
    assert first == "ok"
    assert second.count("heartbeat") == 1 and "×500" in second


@pytest.mark.parametrize(
    ("zone", "times", "hours", "days"),
    [
        ("Asia/Shanghai", ["2026-01-05T15:30Z", "2026-01-05T16:30Z"], 2, ["2026-01-05", "2026-01-06"]),
        ("Asia/Kolkata", ["2026-01-05T04:35Z", "2026-01-05T05:25Z", "2026-01-05T05:35Z"], 2, ["2026-01-05"]),
        (
            "America/New_York",
            ["2026-11-01T04:00Z", "2026-11-01T05:30Z", "2026-11-01T06:30Z", "2026-11-02T04:59Z"],
            4,
            ["2026-11-01"],
        ),
        (
            "America/New_York",
            ["2026-03-08T05:00Z", "2026-03-09T03:59Z", "2026-03-09T04:00Z"],
            3,
            ["2026-03-08", "2026-03-09"],
        ),
    ],
)
def test_hours_and_days_follow_the_stores_zone(open_store, clock, zone, times, hours, days):
    store = open_store(timezone=zone)
    store.session("s").log_many(Entry(f"at {ts}", ts) for ts in times)
    clock.advance(days=365)
    store.compact()
    assert_linked(store)
    assert len(store.sql("from hourly")) == hours
    assert rows(store, "select period::date::text from daily order by 1") == [(day,) for day in days]


def test_a_late_event_rebuilds_only_its_own_windows(store, session, clock):
    for _ in range(6):
        session.log(f"seen at {clock.now}")
        clock.advance(hours=12)
    store.compact()
    listing = "select ref from hourly union all select ref from daily union all select ref from session_summaries"
    before = set(rows(store, listing))
    late = session.log("late", ts=MONDAY + timedelta(days=1, minutes=5))
    store.compact()
    assert_linked(store)
    new = [ref for (ref,) in set(rows(store, listing)) - before]
    assert sorted(ref[0] for ref in new) == ["d", "h", "s"]
    assert all(late in [event.ref for event in events_under(store, ref)] for ref in new)
    assert all(events_under(store, ref) for (ref,) in before)


def test_a_chunk_waits_for_results_across_the_hour_and_a_very_late_result_names_its_call(store, session, clock):
    times = ("10:59:58", "10:59:59", "11:00:01", "11:00:02")
    messages = (calls("a", "b"), result("a", "x"), result("b", "y"), calls("slow"))
    session.log_many(Entry(message, f"2026-03-01T{ts}Z") for message, ts in zip(messages, times, strict=True))
    store.compact(force=True)
    session.log(result("slow", "the build is finished\n" * 30))
    store.compact(force=True)
    chunks = rows(store, "select events, text from chunks order by start_ts")
    assert [size for size, _ in chunks] == [3, 1, 1] and "output of call slow:" in chunks[-1][1]


def test_a_seam_ends_a_chunk(store, session):
    session.log_many(work(2))
    session.seam("second part")
    session.log_many(work(1, 2))
    store.compact(force=True)
    assert rows(store, "select events from chunks order by events") == [(2,), (4,)]


def test_base64_is_never_summarised(store, session):
    blob = "iVBORw0KGgoAAAANSUhEUg" * 5000
    session.log(
        user(
            [
                {"type": "text", "text": "Look."},
                {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{blob}"}},
            ]
        )
    )
    session.log_many([f"data: {blob}", *step("base64 logo.png", blob)])
    store.compact(force=True)
    assert rows(store, "select distinct text || digest like '%iVBOR%' from chunks") == [(False,)]


@needs_data
@pytest.mark.slow
def test_the_real_runs_import_compact_and_come_back_whole(store, clock):
    clock.advance(days=3650)
    paths = sorted((DATA / "runs").glob("*.jsonl"))
    for path in paths:
        store.import_file(path)
    store.compact()
    assert_linked(store)
    for path in paths:
        (summary,) = rows(store, "select ref from session_summaries where session = ?", [path.stem])[0]
        events = sorted(events_under(store, summary), key=lambda event: event.position)
        assert [event.message for event in events] == [row["message"] for row in read_run(path)]


def test_a_fault_in_one_session_holds_up_no_other(store, monkeypatch):
    def failing(position, events, *rest):
        if events[0].session == "a":
            raise ZeroDivisionError
        return draft_chunk(position, events, *rest)

    for name in "ab":
        store.session(name).log_many(work(5))
    monkeypatch.setattr("memstore.compactors.tiers.draft_chunk", failing)
    with pytest.raises(ZeroDivisionError):
        store.compact(force=True)
    assert rows(store, "select session from session_summaries") == [("b",)]
