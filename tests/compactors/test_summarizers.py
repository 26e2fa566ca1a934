"""The contract that every summariser meets, the built-in one and those in the root compactors/ alike."""

import pytest

from compactors.binary_ledger import BinaryLedger
from compactors.run_outcomes import RunOutcomes
from memstore import Draft, InvalidInput
from tests.support.messages import assistant, calls, events_under, result, rows, step, user, work
from tests.support.promises import checked_context
from tests.support.tiers import assert_linked

DECOMPILED = "undefined8 FUN_00401a20(char *param_1,int param_2)\n\n{\n  if (param_2) {\n  return check(param_1);\n}"
HOURS = [
    [user("ok")],
    step(
        "pytest",
        "FAILED tests/a.py::test_one - KeyError\nFAILED tests/a.py::test_two\n=== 2 failed, 3 passed in 0.1s ===",
    ),
    [*step("decompile 401a20", DECOMPILED), assistant("So far:\nstruct header { int magic; };"), "\ud83d \0"],
    [calls("r", tool="rename_function", old_name="FUN_00401a20", new_name="parse_header"), result("r", "done")],
    [assistant("It is longer:\nstruct header {\n  int magic;\n  short flags;\n};")],
    step("pytest -v", "tests/a.py::test_one PASSED\ntests/a.py::test_two FAILED\n=== 1 failed, 4 passed in 0.1s ==="),
]


class Wordy:
    name = "wordy"

    def summarize(self, job):
        return Draft("word " * 5000)


class Broken:
    name, calls = "broken", 0

    def summarize(self, job):
        self.calls += 1
        raise RuntimeError("no model today")


def play(store, clock):
    logged = []
    for index, messages in enumerate(HOURS):
        logged += [*messages, *work(4, index * 4)]
        store.session("s").log_many(logged[-len(messages) - 8 :])
        clock.advance(hours=7)
        store.compact()
    store.compact(force=True)
    return logged, store.get(rows(store, "select ref from session_summaries")[0][0])


@pytest.mark.parametrize(
    "summarizer", [None, RunOutcomes(), BinaryLedger(), Wordy()], ids=lambda one: type(one).__name__
)
def test_contract(open_store, clock, summarizer):
    start, texts = clock.now, []
    for name in ("first", "second"):
        clock.now, store = start, open_store(name, summarizer=summarizer)
        logged, summary = play(store, clock)
        texts.append(summary.text)
    assert texts[0] == texts[1]
    assert_linked(store)
    events = events_under(store, summary.ref)
    assert [event.message for event in events] == logged
    assert summary.summarizer == getattr(summarizer, "name", "extractive")
    assert {ref for claim in summary.claims for ref in claim.refs} <= {event.ref for event in events}
    assert not store.compact(force=True)
    checked_context(store.session("s"), 1000)


def test_run_outcomes(open_store, clock):
    lines = play(open_store(summarizer=RunOutcomes()), clock)[1].text.splitlines()
    assert [line.rpartition(" (")[0] for line in lines[:3]] == [
        "Last test run: 1 failed, 4 passed",
        "Last seen failing: tests/a.py::test_two",
        "Fixed: tests/a.py::test_one",
    ]


def test_binary_ledger(open_store, clock):
    assert {claim.text for claim in play(open_store(summarizer=BinaryLedger()), clock)[1].claims} == {
        "struct header { int magic; short flags; }",
        "FUN_00401a20 → parse_header",
        "undefined8 FUN_00401a20(char *param_1,int param_2)",
    }


def test_a_failing_summariser_leaves_the_extractive_summary_and_is_tried_three_times(open_store):
    store = open_store(summarizer=(broken := Broken()))
    store.session("s").log_many(work(5))
    assert [store.compact(force=True).failed for _ in range(4)] == [1, 1, 1, 0] and broken.calls == 3
    assert rows(store, "select summarizer from chunks") == [("extractive",)]
    assert rows(store, "select distinct error from compactions where outcome = 'failed'") == [
        ("RuntimeError: no model today",)
    ]


def test_what_is_not_a_summariser_is_refused(open_store):
    with pytest.raises(InvalidInput, match="summarize method"):
        open_store(summarizer=print)
