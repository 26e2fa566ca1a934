from datetime import UTC, datetime

import pytest
from anthropic.types import Message
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall

from memstore import Entry, InvalidInput, NotFound
from tests.support.messages import assistant, calls, events_under, result, rows, step, user
from tests.support.promises import FORMATS, checked_context

ODD_TEXTS = [
    "<|endoftext|>",
    "a\0b",
    "half \ud83d pair",
    "\x1b[31mred\x1b[0m",
    " " * 1_000_000,
    "",
    "'; drop table events",
]


def test_a_message_comes_back_as_given_before_and_after_sealing(store, session):
    messages = [
        "plain",
        user("hi") | {"extra": {"n": [1, 2.5, None, 10**30]}},
        {"type": "new_item", "x": 1},
        calls("a"),
    ]
    refs = [session.log(message, meta={"n": 1}) for message in messages]
    for _ in range(2):
        assert [store.get(ref).message for ref in refs] == messages
        assert store.get(refs[0]).meta == {"n": 1}
        store.compact(force=True)
    assert list((store.path / "segments" / "events").glob("*.parquet"))


def test_odd_text_is_logged_compacted_rendered_and_queried(store, session):
    messages = [message for text in ODD_TEXTS for message in (text, user(text), assistant(text), *step(text, text))]
    refs = session.log_many(messages)
    for _ in range(2):
        for format in FORMATS:
            checked_context(session, 1000, format=format)
        assert rows(store, "select count(text), count(message::json) from events") == [(len(refs), len(refs))]
        store.compact(force=True)
    (summary,) = rows(store, "select ref from session_summaries")[0]
    assert [event.message for event in events_under(store, summary)] == messages


def test_a_20_mb_result_is_kept_whole(store, session):
    output = "a row of output, much like the others\n" * 540_000
    _, ref = session.log_many(step("cat big.log", output))
    assert ref in checked_context(session, 2000).receipt.extracted
    store.compact(force=True)
    assert store.get(ref).message["content"] == output
    assert rows(store, "select length(text) from events where ref = ?", [ref]) == [(len(output),)]


def test_sdk_objects_are_stored_as_the_api_sent_them(store, session):
    chat = calls("a")
    item = {"type": "function_call", "call_id": "b", "name": "f", "arguments": "{}", "async": True}
    reply = {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "x",
        "content": [{"type": "text", "text": "hi"}],
    }
    reply["usage"] = {"input_tokens": 1, "output_tokens": 1}
    objects = [ChatCompletionMessage(**chat), ResponseFunctionToolCall(**item), Message(**reply)]
    assert [store.get(ref).message for ref in session.log_many(objects)] == [chat, item, reply]


def test_a_key_is_stored_once_in_a_session_and_equal_text_twice(store, session):
    first = session.log("x", key="k")
    store.compact(force=True)
    assert session.log("other", key="k") == first
    new, again, old = session.log_many([Entry("y", key="j"), Entry("z", key="j"), Entry("x", key="k")])
    assert (again, old) == (new, first)
    assert store.session("other").log("x", key="k") != first
    assert session.log(user("yes")) != session.log(user("yes"))


def test_positions_are_not_reused_after_sealing(store, session):
    first = session.log("a")
    store.compact(force=True)
    assert int(session.log("b")[1:]) > int(first[1:])


@pytest.mark.parametrize(
    "ts",
    ["2026-03-01T08:30:00Z", "2026-03-01 16:30", datetime.fromisoformat("2026-03-01T16:30"), 1772353800, 1772353800000],
)
def test_times_are_read_in_the_stores_zone_unless_they_give_one(open_store, ts):
    store = open_store(timezone="Asia/Shanghai")
    assert store.get(store.session("s").log("x", ts=ts)).ts == datetime(2026, 3, 1, 8, 30, tzinfo=UTC)


def circular():
    message = user("x")
    message["self"] = message
    return message


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (Entry(user(b"bytes")), "type bytes"),
        (Entry(user(float("nan"))), "not JSON data"),
        (Entry({"role": "user", 1: "x"}), "key 1"),
        (Entry(circular()), "nested"),
        (Entry({"content": "no role"}), "role or a type"),
        (Entry(None), "role or a type"),
        (Entry("x", ts="soon"), "not a time"),
        (Entry("x", key=""), "key"),
        (Entry("x", meta=[1]), "meta"),
        (Entry("x", is_error="yes"), "is_error"),
    ],
)
def test_a_bad_item_names_its_cause_and_nothing_is_written(store, session, entry, cause):
    with pytest.raises(InvalidInput, match=f"item 1 .*{cause}"):
        session.log_many([result("a", "fine"), entry])
    assert store.sessions() == []


@pytest.mark.parametrize("name", ["", "  ", None, "a\nb", "x" * 300])
def test_a_bad_session_name_is_refused(store, name):
    with pytest.raises(InvalidInput, match="session name"):
        store.session(name)


def test_one_message_is_not_a_batch(session):
    with pytest.raises(InvalidInput, match="list of messages"):
        session.log_many(user("hi"))


def test_a_ref_must_have_the_right_letter(store, session):
    ref = session.log("x")
    with pytest.raises(NotFound):
        store.get(f"c{ref[1:]}")
    with pytest.raises(InvalidInput, match="not a ref"):
        store.get("42")


def test_a_sessions_group_is_fixed_by_its_first_write(store):
    store.session("a", group="team", meta={"user": 7}).log("x")
    store.session("a").log("y")
    store.session("b").log("z")
    assert [(one.name, one.group, one.meta, one.events) for one in store.sessions("team")] == [
        ("a", "team", {"user": 7}, 2)
    ]
    with pytest.raises(InvalidInput, match="team"):
        store.session("a", group="other").log("x")
