"""Contexts in Gemini's format, and of its contents in the others."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import memstore
from tests.support.gemini import GeminiApi, check_gemini
from tests.support.rules import check_anthropic, check_chat, check_responses

IMAGE = {"inline_data": {"mime_type": "image/png", "data": "iVBO-w0_" * 100}}


def user(*parts):
    return {"role": "user", "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


def model(*parts):
    return user(*parts) | {"role": "model"}


def call(city, **fields):
    return {"functionCall": {"name": "weather", "args": {"city": city}, **fields}}


def answer(response, **fields):
    return {"functionResponse": {"name": "weather", "response": response, **fields}}


PARALLEL = [
    user("Compare them.", IMAGE),
    model({"text": "Both at once.", "thought": True}, call("Oslo") | {"thoughtSignature": "c2ln"}, call("Rome")),
    user(answer({"output": "snow"}), answer({"error": "no such city"}), "Be brief."),
    model("It snows in Oslo."),
]


def test_its_own_contents_go_back_as_they_were_with_the_pins_beside_them(store):
    store.pin("Use Celsius.")
    context = store.session("s").fit(PARALLEL, 8000, format="gemini", system="You forecast.")
    assert context.messages == PARALLEL
    assert context.system.startswith("You forecast.\n\n") and "Use Celsius." in context.system


def test_calls_with_no_ids_are_answered_in_order_in_every_format_and_in_sql(store):
    session = store.session("s")
    session.log_many(PARALLEL)
    chat = session.context(8000).messages
    cities = {one["id"]: one["function"]["arguments"] for message in chat for one in message.get("tool_calls", ())}
    told = {json.loads(cities[one["tool_call_id"]])["city"]: one["content"] for one in chat if one["role"] == "tool"}
    assert told == {"Oslo": "snow", "Rome": "no such city"} and "data:image/png;base64,iVBO+w0/" in str(chat)
    check_chat(chat)
    check_anthropic(session.context(8000, format="anthropic").messages)
    check_responses(session.context(8000, format="responses").messages)
    (failed,) = store.sql("select arguments from tool_calls where is_error").to_pylist()
    assert "Rome" in failed["arguments"]


def test_responses_with_ids_may_come_in_any_order(store):
    session = store.session("s")
    responses = [answer({"output": "sun"}, id="b"), answer({"output": "snow"}, id="a")]
    session.log_many([user("Go."), model(call("Oslo", id="a"), call("Rome", id="b")), user(*responses)])
    assert session.context(8000, format="gemini").messages[-1]["parts"] == responses[::-1]


def test_another_models_history_is_one_that_gemini_3_takes(store):
    session = store.session("s")
    calls = [{"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}} for name in "abc"]
    session.log({"role": "system", "content": "Be kind."})
    session.log({"role": "assistant", "content": None, "tool_calls": calls})
    session.log_many([{"role": "tool", "tool_call_id": name, "content": name * 3} for name in "ba"])
    context = session.context(8000, format="gemini")
    check_gemini(context.messages, signed=())
    outputs = [part["functionResponse"]["response"]["output"] for part in context.messages[-1]["parts"]]
    assert outputs == ["aaa", "bbb", "no result recorded"] and context.system == "Be kind."
    check_gemini(store.context(8000, format="gemini").messages)


def test_an_edit_is_seen_and_a_clients_way_of_keeping_a_reply_is_none(store):
    session = store.session("s")
    session.fit([user("Go."), model("Look", "ing.", call(1.0) | {"thoughtSignature": "ab+/"})], 8000, format="gemini")
    kept = {"function_call": call(1, id="made-up")["functionCall"], "thought_signature": "ab-_", "text": None}
    history = [user("Go."), model("Looking.", kept), user(answer({"output": "snow"}, id="made-up"))]
    session.fit(history, 8000, format="gemini")
    sent = session.context(8000, format="gemini")
    check_gemini(sent.messages)
    assert not sent.receipt.retracted and "snow" in str(sent.messages[-1]["parts"][0]["functionResponse"])
    assert store.sql("select result_ref from tool_calls").to_pylist() == [{"result_ref": "e3"}]
    assert session.fit([user("Stop."), *history[1:]], 8000, format="gemini").receipt.retracted


@pytest.mark.parametrize("key", ["functionCall", "function_call"])
def test_a_reply_that_comes_back_without_its_thoughts_and_with_a_made_up_id_still_has_its_answer(store, key):
    store.pin("Use Celsius.")
    session, signed = store.session("s"), {"thoughtSignature": "c2ln"}
    session.log_many([user("Is it cold?"), model({"text": "Look it up.", "thought": True}, call("Oslo") | signed)])
    echoed = model({key: call("Oslo", id="made-up")["functionCall"]} | signed)
    history = [user("Is it cold?"), echoed, user(answer({"output": "snow"}, id="made-up"))]
    sent = session.fit(history, 8000, format="gemini").messages
    check_gemini(sent)
    assert sent[1] == model(call("Oslo") | signed) and "snow" in str(sent[2])


def test_redaction_leaves_a_signature_alone(tmp_path):
    part = {"text": "Hi.", "thoughtSignature": "Eq/AIza" + "Sy3kQ9x" * 5 + "/w=="}
    with memstore.open(tmp_path / "store", redact=True) as store:
        store.session("s").log_many([user("Hi."), model(part)])
        assert store.session("s").context(8000, format="gemini").messages[-1]["parts"] == [part]


_STEPS = st.tuples(
    st.sampled_from(["prompt", "image", "reply", "call", "calls", "structured", "long call", "unanswered", "note"]),
    st.sampled_from([3, 200, 4000]),
)


@settings(max_examples=25)
@given(st.lists(_STEPS, min_size=4, max_size=16), st.booleans())
def test_any_history_is_valid_and_within_the_budget(tmp_path_factory, steps, gives_ids):
    api, history = GeminiApi(), [user("Start.")]
    api.gives_ids = gives_ids
    with memstore.open(tmp_path_factory.mktemp("store"), sync=False) as store:
        session = store.session("s")
        for number, (kind, words) in enumerate(steps):
            text = f"Step {number}: " + "check the ledger " * words
            if kind == "note":
                session.note("finding", f"Fact {number}.")
            elif kind in ("prompt", "image", "reply"):
                history += [model(*api.said(text))] * (kind == "reply") + [user(text, *[IMAGE] * (kind == "image"))]
            else:
                parts = api.calling(
                    *[("weather", {"q": text if kind == "long call" else "x"})] * (1 + (kind == "calls"))
                )
                response = {"rows": [text], "count": 1} if kind == "structured" else {"output": text}
                answers = [answer(response, id=part["functionCall"].get("id")) for part in parts]
                history += [model({"text": "Hm.", "thought": True}, *parts)]
                history += [user("Never mind.") if kind == "unanswered" else user(*answers)]
            context = session.fit(history, 2000, format="gemini")
            check_gemini(context.messages, api._signed)
            assert context.tokens <= 2000 and len(json.dumps(context.messages)) < 2000 * 7


def test_the_tools_are_declared_in_its_form(store):
    definitions = store.session("s").tools("gemini").definitions
    assert GeminiApi()._checked({"contents": [user("Hi.")], "tools": definitions})
    with pytest.raises(memstore.InvalidInput, match="has no role"):
        store.session("s").fit([{"type": "reasoning", "id": "rs_1"}], 2000, format="gemini")
