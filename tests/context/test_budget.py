import json
import random

import pytest

from memstore import BudgetTooSmall, InvalidInput
from memstore.storage.queries import records
from memstore.storage.rows import to_record
from tests.support.messages import calls, result, step, system, user, work
from tests.support.promises import FORMATS, assert_accounts_for, checked_context

FILLER = "an ordinary line of build output\n" * 3000
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 250_000}}


def test_a_history_that_fits_is_sent_as_it_was_logged(session):
    messages = [system("Be brief."), user("Hello."), *work(3), calls("a"), result("a", "word " * 450)]
    session.log_many(messages)
    context = checked_context(session, 1000)
    assert context.messages == messages and context.receipt.fold is None


@pytest.mark.parametrize("format", FORMATS)
def test_a_huge_result_keeps_its_start_errors_end_and_ref(session, format):
    _, ref = session.log_many(step("make", f"THE START\n{FILLER}error: missing symbol foo_bar\n{FILLER}THE END"))
    text = checked_context(session, 1000, format=format).text
    assert all(part in text for part in ("THE START", "error: missing symbol foo_bar", "THE END", ref))


def test_a_call_that_is_too_long_becomes_data_and_gets_no_cut_mark(session):
    session.log_many([calls("a", tool="write", path="big.txt", content=FILLER * 2), result("a", "ok")])
    (message,) = checked_context(session, 1000).messages[-1:]
    assert message["role"] == "user" and "big.txt" in message["content"] and "→ ok" in message["content"]


def test_a_signed_call_is_cut_in_place_as_json_with_a_mark_that_is_disowned(session):
    call = calls("a", tool="write", path="big.txt", content=FILLER * 2) | {"reasoning_content": "Write it."}
    session.log_many([call, result("a", "ok")])
    arguments = json.loads(checked_context(session, 1000).messages[-2]["tool_calls"][0]["function"]["arguments"])
    assert arguments["path"] == "big.txt" and "never copy this note" in arguments["content"]


@pytest.mark.parametrize("format", FORMATS)
def test_dense_text_and_images_are_counted_as_rendered(session, format):
    dense = ["记忆存储的上下文预算" * 200, "🧠👩‍👩‍👧" * 300, random.Random(0).randbytes(3000).hex(" ", 16)]
    for content in (*dense, [{"type": "text", "text": "What is this?"}, IMAGE]):
        ref = session.log(user(content))
        context = checked_context(session, 1000, format=format)
        assert ref in context.receipt.extracted and "QUJD" not in json.dumps(context.messages)


def test_an_image_that_fits_is_sent_and_counted_as_an_image(session):
    session.log(user([IMAGE]))
    context = checked_context(session, 4000)
    assert context.messages == [user([IMAGE])] and 1000 < context.tokens < 2000


@pytest.mark.parametrize("format", FORMATS)
def test_too_small_a_budget_names_a_minimum_that_works(session, format):
    pins = [f"Rule {n}: " + "mind this " * 48 for n in range(12)]
    for text in pins:
        session.pin(text)
    session.log_many([system(FILLER), user(FILLER), *work(20)])
    with pytest.raises(BudgetTooSmall) as caught:
        session.context(1000, format=format)
    assert 1200 < caught.value.minimum < 1700
    checked_context(session, caught.value.minimum, pins, format=format)


def test_a_huge_budget_holds_everything(session):
    session.log_many(work(3))
    assert checked_context(session, 10**30).messages == work(3)


@pytest.mark.parametrize("budget", [0, -5, 1000.0, "1000", True, None])
def test_a_budget_is_a_positive_integer(session, budget):
    with pytest.raises(InvalidInput, match="positive integer"):
        session.context(budget)


def test_a_flood_pushes_out_neither_a_pin_nor_the_task_nor_a_dead_end(session):
    session.pin("Never touch production.")
    session.note("dead_end", "Retrying the upload.", "it is a quota")
    refs = session.log_many([user("Migrate the billing tables."), *work(5000)])
    for n in range(10_000):
        session.note("finding", f"Finding number {n}.")
    context = checked_context(session, 2000, ["Never touch production."])
    assert all(
        part in context.text for part in ("Migrate the billing tables.", "Retrying the upload.", "Notes left out")
    )
    assert context.receipt.notes_left_out + len(context.receipt.notes) == 10_001
    assert_accounts_for(context, refs)


def test_a_context_does_not_read_the_whole_session(open_store, store, session, clock, monkeypatch):
    for hour in range(20):
        session.log_many(work(100, hour * 100))
        clock.advance(hours=1)
    store.compact()
    read, convert = [], records.from_hot_row
    monkeypatch.setattr(records, "from_hot_row", lambda table, row: read.append(row) or convert(table, row))
    monkeypatch.setattr(
        "memstore.storage.parquet.to_record", lambda table, row: read.append(row) or to_record(table, row)
    )
    open_store().session("work").context(2000)
    assert 0 < len(read) < 400


def test_max_message_tokens_and_a_custom_tokenizer(open_store):
    session = open_store(tokenizer=len).session("s")
    session.log_many([user("Go."), *work(40)])
    assert len(session.context(3000, format="text").text) <= 3000
    results = [
        message for message in session.context(30_000, max_message_tokens=100).messages if message["role"] == "tool"
    ]
    assert len(results) == 40 and all(len(message["content"]) <= 100 for message in results)
