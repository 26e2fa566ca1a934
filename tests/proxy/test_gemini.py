"""Gemini's own API through the proxy. tests/proxy/test_clients.py runs its real clients."""

import itertools
import json

import httpx2
import pytest

from memstore.model.identity import digest_of
from tests.proxy.agents import INSTRUCTIONS, SCHEMA, Agent
from tests.proxy.checks import PIN, rows, texts, tokens_in
from tests.proxy.test_failures import unreadable
from tests.proxy.test_lookups import BUDGET, SHELL, VALUE, folded

KEY = "AIza" + "k3Yq" * 9
METHODS = {"whole": "generateContent", "events": "streamGenerateContent?alt=sse", "array": "streamGenerateContent"}
HELLO = [{"role": "user", "parts": [{"text": "Hello"}]}]


def post(proxy, method="generateContent", headers=None, **body):
    headers = {"x-goog-api-key": "test"} if headers is None else headers
    return proxy.http.post(f"{proxy.urls['gemini']}/v1beta/models/g-3:{method}", json=body, headers=headers)


class Gemini(Agent):
    """It keeps each piece of a stream as a content, as the SDK's chats do."""

    def connect(self, proxy):
        self.proxy = proxy

    @property
    def api(self):
        return self.upstream.gemini

    def send(self):
        answer = post(
            self.proxy,
            METHODS[self.stream or "whole"],
            self.options["default_headers"] | {"x-goog-api-key": "test"},
            contents=[one if "parts" in one else {"parts": [{"text": one["content"]}]} for one in self.history],
            system_instruction={"parts": [{"text": INSTRUCTIONS}]},
            tools=[{"function_declarations": [{"name": "shell", "parametersJsonSchema": SCHEMA}]}],
        )
        if self.stream == "events" and answer.is_success:
            events = [json.loads(line.removeprefix("data: ")) for line in answer.text.splitlines() if line]
        else:
            events = answer.json() if self.stream and answer.is_success else [answer.json()]
        if error := events[-1].get("error"):
            raise RuntimeError(error["message"])
        reasons = [event["candidates"][0].get("finishReason") for event in events]
        assert reasons == [*[None] * (len(events) - 1), "STOP"]
        return [event["candidates"][0]["content"] for event in events]

    def text(self, text):
        return self.api.said(text)

    def call(self):
        return self.api.calling(SHELL)

    def result(self, text):
        parts = (part for content in self.history[::-1] for part in content.get("parts", ()))
        call = next(part["functionCall"] for part in parts if "functionCall" in part)
        named = {key: call[key] for key in call.keys() - {"args"}}
        return {"role": "user", "parts": [{"functionResponse": named | {"response": {"output": text}}}]}


@pytest.mark.parametrize(("stream", "session"), [(False, "work"), ("events", None), ("array", None)])
@pytest.mark.parametrize("gives_ids", [True, False])
def test_a_value_is_fetched_alone_and_beside_a_call_across_a_restart(
    start, upstream, store, stream, session, gives_ids
):
    store.pin(PIN)
    upstream.gemini.gives_ids = gives_ids
    agent = Gemini(proxy := start(budget=BUDGET), session, stream=stream)
    read, api = folded(agent, store), agent.api
    api.script += [[{"text": "Let me look. "}, *api.calling(read)], api.said("It is a heron.")]
    agent.say("Which bird was it?")
    agent.say("Thanks.")
    alone = upstream.requests[-3:]
    while VALUE in upstream.requests[-1].text:
        agent.work("And on.", 1)
    api.script.append(api.calling(read, SHELL))
    agent.say("Check again.")
    proxy.stop()
    agent.connect(start(budget=BUDGET))
    agent.history.append(agent.result("a.py"))
    agent.ask()

    assert "memory_" not in json.dumps(agent.history) and upstream.refusals == proxy.warnings == []
    assert "thoughtSignature" in next(one for one in agent.history[::-1] if "functionCall" in str(one))["parts"][0]
    for before, after in [*itertools.pairwise(alone), upstream.requests[-2:]]:
        old, new = ([*map(digest_of, request.body["contents"])] for request in (before, after))
        assert new[: len(old)] == old and before.body["tools"] == after.body["tools"] and VALUE in after.text
    assert all(PIN in str(one.body["systemInstruction"]) and tokens_in(one.body) <= BUDGET for one in upstream.requests)
    assert rows(store, "select count(*), min(model) from model_calls") == [(len(upstream.requests), "g-3")]
    assert rows(store, "select count(*) from events where retracted or text = 'It is a heron.'") == [(1,)]
    assert len(store.sessions()) == 1


@pytest.mark.parametrize("stream", [False, "events"])
def test_endless_lookups_end_in_an_error_of_geminis_shape(start, upstream, store, stream):
    agent = Gemini(start(budget=BUDGET), stream=stream)
    folded(agent, store)
    agent.api.script += [agent.api.calling(("memory_search", {"query": f"zebra{n}"})) for n in range(20)]
    with pytest.raises(RuntimeError, match="gave no answer"):
        agent.say("Which bird was it?")
    assert upstream.requests[-1].body["toolConfig"] == {"functionCallingConfig": {"mode": "NONE"}}


def test_without_the_store_or_with_a_small_window_the_work_goes_on(start, upstream, store):
    agent = Gemini(proxy := start(budget=BUDGET), stream="events")
    agent.work("Start.", 3)
    with unreadable(store, proxy):
        agent.work("Go on.", 25)
    assert upstream.refusals == [] and all(tokens_in(one.body) <= BUDGET for one in upstream.requests)
    upstream.gemini.window = 3000
    agent.work("And on.", 12)
    assert "too long" in proxy.warnings[-1] and all("exceeds" in refusal for refusal in upstream.refusals)
    assert rows(store, "select count(result_ref) from tool_calls") == [(40,)]


@pytest.mark.parametrize("in_url", [False, True])
def test_the_key_is_forwarded_and_never_kept(proxy, upstream, store, in_url):
    store.pin(PIN)
    method, headers = (f"generateContent?key={KEY}", {}) if in_url else ("generateContent", {"x-goog-api-key": KEY})
    assert post(proxy, method, headers, contents=[{"parts": [{"text": f"KEY={KEY}"}]}]).is_success
    sent = upstream.requests[-1]
    assert KEY in sent.text and KEY in (sent.path if in_url else sent.headers["x-goog-api-key"])
    assert "masked-key" in texts(store)[0]
    assert not any(KEY.encode() in path.read_bytes() for path in store.path.rglob("*") if path.is_file())


def test_a_failed_call_does_not_print_the_key(start):
    proxy = start(url="http://127.0.0.1:9")
    answer = post(proxy, f"generateContent?key={KEY}", {}, contents=HELLO)
    assert answer.status_code == 502 and proxy.warnings and KEY not in f"{answer.text} {proxy.warnings}"


def test_a_request_on_cached_content_is_logged_once_and_goes_as_it_came(start, upstream, store):
    store.pin(PIN)
    proxy, contents = start(budget=900), []
    for number in range(3):
        contents.append({"role": "user", "parts": [{"text": f"Question {number}: " + "ledger " * 400}]})
        body = {"contents": contents, "cachedContent": "cachedContents/abc"}
        answer = post(proxy, **body)
        assert upstream.requests[-1].body == body
        contents.append(answer.json()["candidates"][0]["content"])
    assert len(texts(store)) == 6 and len(store.sessions()) == 1 and "provider holds" in proxy.warnings[-1]


def test_a_count_has_the_pins_and_is_not_logged(proxy, upstream, store):
    store.pin(PIN)
    assert post(proxy, "countTokens", contents=HELLO).json()["totalTokens"]
    assert PIN in upstream.requests[-1].text and texts(store) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"googleSearch": {}}]},
        {"tool_config": {"function_calling_config": {"mode": "ANY"}}},
        {"generationConfig": {"candidateCount": 2}},
        {"generationConfig": {"responseMimeType": "application/json"}},
    ],
)
def test_no_tools_are_added_where_the_model_has_no_free_choice_of_functions(proxy, upstream, fields):
    contents = [
        {"role": ("user", "model")[at % 2], "parts": [{"text": f"{at} " + "ledger " * 200}]} for at in range(41)
    ]
    post(proxy, contents=contents, **{"tools": [{"functionDeclarations": [{"name": "shell"}]}]} | fields)
    sent = upstream.requests[-1].body
    assert len(sent["contents"]) < 41 and "memory_" not in str(sent["tools"]) and upstream.refusals == []


@pytest.mark.parametrize("contents", ["Hello", [{"role": "user", "content": "Hello"}], [{"parts": "Hello"}], [7]])
def test_what_is_not_contents_is_left_to_the_upstream(proxy, upstream, store, contents):
    assert post(proxy, contents=contents).status_code == 400
    assert upstream.requests[-1].body == {"contents": contents} and texts(store) == []


def test_a_blocked_prompt_is_relayed_and_logs_no_reply(proxy, upstream, store):
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}}
    upstream.gemini.script.append(httpx2.Response(200, json=blocked))
    assert post(proxy, contents=HELLO).json() == blocked and texts(store) == ["Hello"] and proxy.warnings == []
