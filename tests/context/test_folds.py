import json
import os
import subprocess
import sys

import pytest

from memstore.context.request import ContextRequest
from memstore.context.settings import round_budget
from tests.support.messages import assistant, rows, step, system, user, work
from tests.support.promises import FORMATS, checked_context

FETCH = """
import json, sys, memstore
session = memstore.open(sys.argv[1], read_only=True).session("work")
print(json.dumps([session.context(budget).messages for budget in (2000, 1500)]))
"""


def first_recent(context):
    return min(context.receipt.shown + context.receipt.extracted, key=lambda ref: int(ref[1:]))


@pytest.mark.parametrize("format", FORMATS)
def test_between_folds_a_context_only_grows(store, session, clock, format):
    session.log(user("Read every part."))
    before, folds = checked_context(session, 2000, format=format), 0
    for n in range(60):
        session.log_many(work(1, n))
        if n % 7 == 0:
            session.note("finding", f"Part {n} is sound.")
        clock.advance(minutes=50)
        store.compact()
        after = checked_context(session, 2000, format=format)
        if after.receipt.fold == before.receipt.fold:
            assert after.messages[: len(before.messages)] == before.messages and after.text.startswith(before.text)
        folds += after.receipt.fold != before.receipt.fold
        before = after
    sizes = rows(store, "select tokens_before, tokens_after from folds")
    most = 12 if format == "anthropic" else 10  # each pause outlasts Claude's cache, so its folds come early
    assert 2 <= folds == len(sizes) <= most and all(larger > smaller for larger, smaller in sizes)


def test_another_process_gets_the_same_bytes(store, session, clock):
    for n in range(6):
        session.log_many([user(f"Now do batch {n}."), *work(15, n * 15)])
        clock.advance(hours=5)
        session.context(2000)
    command = [sys.executable, "-c", FETCH, store.path]
    printed = {subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}, text=True) for seed in "12"}
    assert len(printed) == 1 and json.loads(printed.pop())[0] == session.context(2000).messages
    assert session.context(2000).receipt.fold


def test_close_budgets_share_a_fold_and_reading_the_past_records_none(open_store, store, session):
    refs = session.log_many(work(60))
    assert session.context(2010).receipt.fold == session.context(2019).receipt.fold
    checked_context(session, 1000, as_of=int(refs[80][1:]))
    checked_context(open_store(read_only=True).session("work"), 1000)
    assert rows(store, "select budget from folds") == [(2000,)]


@pytest.mark.parametrize("seam", ["explicit", "task", "green"])
def test_a_fold_falls_at_a_seam(session, seam):
    session.log_many([*step("pytest", "1 failed in 1s"), *work(300)])
    if seam == "explicit":
        session.seam("next")
    if seam == "green":
        session.log_many(step("pytest", "1 passed in 1s"))
    refs = session.log_many([user("Now the docs.")] * (seam == "task") + work(8, 300))
    assert first_recent(checked_context(session, 4000)) == refs[0]


def test_a_seam_can_ask_for_a_fold(session):
    session.log_many(work(10))
    session.seam("review", fold=True)
    ref = session.log(user("Review it."))
    assert checked_context(session, 8000).receipt.shown == (ref,)


def test_a_new_system_message_takes_over_at_once(session):
    session.log_many([system("Old orders."), *work(40)])
    assert checked_context(session, 1500).messages[0] == system("Old orders.")
    session.log(system("New orders."))
    context = checked_context(session, 1500)
    assert context.messages[0] == system("New orders.") and "Old orders." not in context.text


def test_the_named_summaries_are_coarse_for_the_old_and_fine_for_the_recent(store, session, clock):
    for hour in range(0, 52, 2):
        session.log_many([user(f"Task of hour {hour}."), *work(12, hour * 12), assistant(f"I fixed part {hour}.")])
        clock.advance(hours=2)
    store.compact()
    context = checked_context(session, 8000)
    tiers = "".join(cover.ref[0] for cover in context.receipt.covered)
    assert tiers[0] in "sd" and tiers[-1] in "hce" and list(tiers) == sorted(tiers, key="sdhce".index)
    assert f"All earlier events are under: {' '.join(context.receipt.history)}" in context.text


@pytest.mark.parametrize("budget", [99, 101, 1019, 5199, 519_999, 2499, 2549, 4999, 5099, 128_000, 131_072, 1_047_576])
def test_a_budget_is_rounded_down_by_two_percent_at_most(budget):
    assert 0.98 * budget <= round_budget(budget) <= budget <= round_budget(budget, up=True)
    assert round_budget(round_budget(budget, up=True)) >= budget


@pytest.mark.parametrize("compacted", [False, True])
def test_retracted_events_leave_contexts_and_stay_in_the_log(store, session, compacted):
    def retract(first, last):
        if compacted:
            store.compact(force=True)
        session.retract(f"{first}-{last}")
        return checked_context(session, 1500).text

    refs = session.log_many([user("The old task."), *work(40), user("A slip of the tongue.")])
    assert "A slip" in checked_context(session, 1500).text
    text = retract(refs[-1], refs[-1])
    assert "A slip" not in text and "The old task." in text and "part_39" in text
    assert retract(refs[0], refs[-1]) == ""
    session.log_many([user("The new task."), *work(40, 100)])
    text = checked_context(session, 1500).text
    assert "The new task." in text and "old task" not in text and "part_39" not in text
    assert store.get(refs[0]).message == user("The old task.")


def test_a_range_in_a_receipt_opens_like_a_summary(store, session, cli):
    refs = []
    for n in range(40):
        refs.append(session.log(f"step {n} " + "word " * 40))
        store.session("other").log("between")
    (cover,) = session.context(600).receipt.covered
    assert cover.ref == f"{refs[0]}-{refs[-1]}"
    assert [event.ref for event in store.expand(cover.ref)] == refs
    assert "step 39" in (shown := cli("show", cover.ref)) and "between" not in shown
    assert "one record" in cli("show", cover.ref, "--grep", "step", fails=True)
    assert "ends before it begins" in cli("show", f"{refs[1]}-{refs[0]}", fails=True)


def sizes_after_pauses(session, clock, minutes, **options):
    """Each context's tokens and fold, in a run where every call takes so many minutes."""
    session.log(user("Read every part."))
    seen = []
    for n in range(80):
        call, result = work(1, n)
        session.log(call)
        clock.advance(minutes=minutes)
        session.log(result)
        context = checked_context(session, 3000, **options)
        assert session.context(3000, **options).messages == context.messages
        seen.append((context.tokens, context.receipt.fold))
    return seen


@pytest.mark.parametrize(("format", "within", "beyond"), [("anthropic", 4, 6), ("openai", 50, 70)])
def test_a_fold_comes_early_once_the_cache_has_expired(store, clock, format, within, beyond):
    warm = sizes_after_pauses(store.session("warm"), clock, within, format=format)
    cold = sizes_after_pauses(store.session("cold"), clock, beyond, format=format)
    assert max(tokens for tokens, fold in warm if fold) > 2880 > max(tokens for tokens, fold in cold if fold)
    # While the whole history fits, no pause folds it.
    assert [bool(fold) for _, fold in warm] == [bool(fold) for _, fold in cold]


def test_a_mark_for_an_hour_keeps_the_cache_through_a_short_pause(store, clock):
    def folds(name, mark):
        session, listed, seen = store.session(name), [user("Read every part.")], set()
        for n in range(80):
            listed += work(1, n)
            clock.advance(minutes=6)
            last = {"role": "user", "content": [{"type": "text", "text": f"Next {n}.", "cache_control": mark}]}
            seen.add(session.fit([*listed, last], 3000).receipt.fold)
            listed.append({"role": "user", "content": [{"type": "text", "text": f"Next {n}."}]})
        return len(seen)

    assert folds("hour", {"type": "ephemeral", "ttl": "1h"}) < folds("minutes", {"type": "ephemeral"})


@pytest.mark.parametrize("is_on_the_request", [False, True])
def test_a_reader_without_the_mark_for_an_hour_does_not_fold_early(store, open_store, clock, is_on_the_request):
    mark, session, listed = {"type": "ephemeral", "ttl": "1h"}, store.session("work"), [user("Read every part.")]
    other, agent = open_store().session("work"), store._services.assembler
    for n in range(60):
        listed += [assistant(f"Part {n}: " + "all is in order. " * 15), user(f"Next {n}.")]
        clock.advance(minutes=6)
        if is_on_the_request:
            session.log_many(listed[-2:])
            sent = agent.serve(ContextRequest(session="work", budget=2000, format="anthropic", cache_control=mark))
        else:
            last = user([{"type": "text", "text": f"Next {n}.", "cache_control": mark}])
            sent = session.fit([*listed[:-1], last], 2000, format="anthropic")
        for as_of in (sent.position, None, None) if sent.receipt.fold else ():
            again = other.context(2000, format="anthropic", as_of=as_of)
            assert (again.text, again.receipt.fold) == (sent.text, sent.receipt.fold)
    assert sent.receipt.fold
