"""What providers count, hold, compact and refuse."""

import json

import pytest

from memstore.proxy.overflow import share_that_fits
from tests.proxy.agents import Chat, Messages, Responses
from tests.proxy.checks import PIN, assert_logged_once, rows, texts, tokens_in
from tests.support.hosted import chat
from tests.support.messages import user

LONG = [text for number in range(30) for text in (f"Step {number}: " + "check the ledger " * 99, "Done.")]


@pytest.mark.parametrize("weight", [1, 1.5])
def test_requests_stay_within_the_budget_as_the_provider_counts(start, upstream, store, weight):
    upstream.openai._replied = lambda body, message, usage: chat(usage=(int(weight * tokens_in(body)), 9), **message)
    first = start(budget=8000)
    agent = Chat(first)
    agent.work("Find the rounding fault.", 40)
    first.stop()
    agent.connect(start(budget=8000))
    agent.work("Now mend it.", 20)
    billed = [tokens for (tokens,) in rows(store, "select input_tokens from model_calls")]
    assert 7000 < max(billed) <= 8000 * 1.03 and len(rows(store, "select distinct budget from folds")) == 1


def test_a_shadow_learns_the_scale_from_the_whole_historys_bills(start, upstream, store):
    upstream.openai._replied = lambda body, message, usage: chat(usage=(int(1.5 * tokens_in(body)), 9), **message)
    proxy = start(budget=8000, is_shadow=True)
    Chat(proxy).work("Find the rounding fault.", 40)
    proxy.stop()
    assert rows(store, "select distinct budget from folds") == [(pytest.approx(8000 / 1.5, rel=0.05),)]


@pytest.mark.parametrize(("model", "most"), [("m", 6000), ("claude-opus-4-5", 5500), ("claude-opus-5", 3900)])
def test_a_first_request_goes_by_the_models_name(start, upstream, store, model, most):
    start(budget=6000).chat(*LONG, "Go on.", model=model)
    assert rows(store, "select budget between ? and ? from folds", most - 150, most) == [(True,)]


@pytest.mark.parametrize(
    ("message", "for_output", "share"),
    [
        ("prompt is too long: 40000 tokens > 20000 maximum", None, 0.5),
        (
            "request (40000 tokens) exceeds the context size (20000 tokens), n_prompt_tokens 40000, n_ctx 20000",
            None,
            0.5,
        ),
        (
            "maximum context length is 28192. You requested 48192 (40000 in the messages, 8192 in the completion)",
            None,
            0.5,
        ),
        ("input length and max_tokens exceed context limit: 40,000 + 30,000 > 50,000", 30_000, 0.5),
        ("Die Eingabe hat 40000 Token, erlaubt sind 10000", None, 0.25),
        ("The context window is 8000 tokens", None, 0.2),
        ("Range of input length should be [1, 10240]", None, 0.256),
        ('{"code": "3051", "message": "Prompt contains 40000 tokens, too large for 20000"}', None, 0.5),
        ("context window exceeds limit (2013)", None, 0.5 / 0.85),
        ("max_tokens is too large: 32000. This model supports at most 16384", 32_000, None),
        ("Rate limit reached for tokens per min: Limit 30000, Requested 40000", None, None),
        ("max_tokens: 128000 > 64000, which is the most for this model", 128_000, None),
        ("tools.3.name: must match the pattern; request 20270102", None, None),
    ],
)
def test_an_error_is_read_by_its_numbers(message, for_output, share):
    assert share_that_fits(400, message, 40_000, for_output) == (share and pytest.approx(0.85 * share))


@pytest.mark.parametrize("kind", [Chat, Responses])
def test_a_refusal_inside_a_stream_is_mended_too(start, upstream, store, kind):
    refusal = {"type": "error", "error": {"code": "context_length_exceeded", "message": "Too much."}}

    def deliver(events, connection):
        is_over = tokens_in(upstream.requests[-1].body) > 3000
        connection.write(b"".join([events[0], f"data: {json.dumps(refusal)}\n\n".encode()] if is_over else events))

    upstream.deliver, agent = deliver, kind(start(budget=50_000), stream=True)
    agent.history = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(LONG)]
    agent.say("Go on.")
    assert "Done." in str(agent.history[-1]) and 1 < len(upstream.requests) < 5
    assert_logged_once(store, agent.history)


def test_a_server_that_truncates_in_silence_gets_less(start, upstream):
    upstream.openai._replied = lambda body, message, usage: chat(usage=(min(usage[0], 2048), 9), **message)
    proxy = start(budget=50_000)
    Chat(proxy).work("Find the rounding fault.", 20)
    assert "may drop the oldest" in proxy.warnings[0] and tokens_in(upstream.requests[-1].body) < 2048


def test_reasoning_that_a_server_drops_is_not_taken_for_truncation(start, upstream):
    upstream.openai.answer = lambda _: {
        "role": "assistant",
        "content": "word " * 400,
        "reasoning_content": "hm " * 2000,
    }
    proxy = start(budget=50_000)
    agent = Chat(proxy)
    for _ in range(8):
        agent.say("Go on.")
    assert proxy.warnings == [] and len(upstream.requests[-1].body["messages"]) == 16


def test_a_bill_over_the_budget_and_a_prompt_that_is_cut_each_get_a_warning(proxy, upstream):
    assert "a part of it is left out" in proxy.chat("Translate: " + "word " * 4000).headers["x-memstore-warning"]
    upstream.openai.script.append(chat("Done.", usage=(4000, 9)))
    assert "over the budget" in proxy.chat("Hello").headers["x-memstore-warning"]


def test_references_to_relayed_items_are_folded_like_the_items(proxy, upstream, store):
    agent, whole = Responses(proxy), []
    send = agent.send

    def referring():
        whole.extend(items := send())
        return [one if one["type"] == "function_call" else {"type": "item_reference", "id": one["id"]} for one in items]

    agent.send = referring
    agent.work("Find the rounding fault.", 20)
    agent.say("Go on.")
    assert all(tokens_in(request.body) <= 3000 for request in upstream.requests)
    assert upstream.refusals == proxy.warnings == [] and len(store.sessions()) == 1
    assert len(texts(store)) == len(agent.history)


@pytest.mark.parametrize("session", ["work", None])
def test_a_thread_is_left_to_the_server_and_logged(proxy, upstream, store, session):
    store.pin(PIN)
    create = Messages(proxy, session).client.messages.create
    first = create(model="m", max_tokens=9, messages=[user("Hello")], extra_body={"thread": {"type": "create"}})
    thread = {"type": "continue", "previous_message_id": first.id}
    create(model="m", max_tokens=9, messages=[user("Go on.")], extra_body={"thread": thread})
    assert PIN in upstream.requests[0].text
    assert upstream.requests[1].body == {"model": "m", "max_tokens": 9, "messages": [user("Go on.")], "thread": thread}
    assert texts(store) == ["Hello", "Done.", "Go on.", "Done."] and len(store.sessions()) == 1


def test_a_resumed_request_goes_on_from_the_paused_one(proxy, upstream):
    agent = Messages(proxy)
    agent.work("Find the rounding fault.", 14)
    agent.history.append(user("word " * 2500))
    agent.client.messages.create(**agent.request(), max_tokens=9, extra_body={"resumption": {"token": "t"}})
    paused, resumed = (request.body for request in upstream.requests[-2:])
    assert resumed["messages"] == [*paused["messages"], *agent.history[-2:]] and resumed["tools"] == paused["tools"]
    assert "over the budget" in proxy.warnings[0]


@pytest.mark.parametrize("session", ["work", None])
def test_the_servers_compaction_is_sent_first_and_is_not_made_again(start, upstream, store, session):
    store.pin(PIN)
    agent = Responses(start(), session)
    request, compacting = agent.request, {"context_management": [{"type": "compaction", "compact_threshold": 1500}]}
    agent.request = lambda: request() | compacting
    agent.say("word " * 2000)
    agent.history = [{key: value for key, value in item.items() if key != "created_by"} for item in agent.history[1:]]
    for _ in range(3):
        agent.say("Go on.")
    assert [item.get("type") for item in agent.history].count("compaction") == 1
    compacting.clear()
    agent.work("Find the rounding fault.", 14)
    for sent in upstream.requests[1:]:
        assert sent.body["input"][0] == agent.history[0] and PIN in sent.text and tokens_in(sent.body) <= 3000
    assert upstream.refusals == []


@pytest.mark.parametrize("path", ["openai/api/chat", "anthropic/model/m/converse"])
def test_a_request_that_is_not_understood_gets_a_warning_if_it_is_over_the_budget(proxy, path):
    for size, is_over in ((100, False), (4000, True)):
        body = {"messages": [user("word " * size)]}
        answer = proxy.http.post(f"{proxy.proxy.origin}/{proxy.proxy.secret}/{path}", json=body)
        assert ("x-memstore-warning" in answer.headers) == bool(proxy.warnings) == is_over


def test_anthropics_path_gets_its_version_once(start, upstream):
    for url in (upstream.url, f"{upstream.url}/v1"):
        proxy = start(url=url)
        for path in ("messages", "v1/messages"):
            body = {"model": "m", "max_tokens": 9, "messages": [user("Hello")]}
            assert proxy.http.post(f"{proxy.urls['anthropic']}/{path}", json=body).is_success
    assert {request.path for request in upstream.requests} == {"/v1/messages"}


def test_content_that_is_streamed_as_strings_and_lists_by_turns_is_logged(proxy, upstream, store):
    thoughts = [[{"type": "thinking", "thinking": [{"type": "text", "text": text}]}] for text in ("Add ", "them.")]
    choices = [*({"delta": {"content": one}} for one in ["", *thoughts, "It is ", "4."]), {"finish_reason": "stop"}]
    events = [f"data: {json.dumps({'choices': [choice]})}\n\n".encode() for choice in choices]
    upstream.deliver = lambda _, connection: connection.write(b"".join(events) + b"data: [DONE]\n\n")
    proxy.chat("2 + 2?", stream=True)
    assert store.get("e2").message["content"] == [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Add them."}]},
        {"type": "text", "text": "It is 4."},
    ]


def test_a_reply_that_another_model_took_over_is_billed_to_that_one(proxy, upstream, store):
    block = {"type": "fallback", "from": {"model": "m"}, "to": {"model": "second"}}
    parts = [
        {"type": "content_block_start", "index": 9, "content_block": block},
        {"type": "content_block_stop", "index": 9},
    ]
    handed = [f"event: {part['type']}\ndata: {json.dumps(part)}\n\n".encode() for part in parts]
    upstream.deliver = lambda events, connection: connection.write(b"".join([events[0], *handed, *events[1:]]))
    body = {"model": "m", "max_tokens": 9, "messages": [user("Hello")], "stream": True}
    proxy.http.post(f"{proxy.urls['anthropic']}/v1/messages", json=body)
    assert rows(store, "select model from model_calls") == [("second",)]
