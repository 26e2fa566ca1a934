"""Who may call the proxy, where it calls, and what it does with bodies that it cannot use."""

import base64
import gzip
import http.client
import json
import stat

import httpx2
import pytest
import zstandard

from memstore.proxy.access import in_header
from tests.proxy.checks import PIN, texts
from tests.support.hosted import chat

BODY = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
LIMIT = 64 * 2**20


def raw(proxy, method, path, headers=()):
    """With a client that leaves the path alone."""
    connection = http.client.HTTPConnection(proxy.proxy.origin.removeprefix("http://"), timeout=30)
    connection.request(method, path, headers=dict(headers))
    status = connection.getresponse().status
    connection.close()
    return status


@pytest.mark.parametrize("start_of_path", ["", "/v1", "/openai", "/" + "0" * 32 + "/openai"])
def test_a_request_without_the_secret_is_refused(proxy, upstream, store, start_of_path):
    headers = {"x-memstore-secret": in_header("0" * 32)}
    answer = proxy.http.post(f"{proxy.proxy.origin}{start_of_path}/chat/completions", json=BODY, headers=headers)
    assert answer.status_code == 403 and proxy.proxy.secret not in answer.text
    assert upstream.requests == store.sessions() == []


@pytest.mark.parametrize("own", ["", "proj_1"])
def test_the_secret_may_come_in_a_header_and_goes_no_further(proxy, upstream, own):
    headers = {"openai-project": in_header(proxy.proxy.secret, own)}
    assert proxy.http.post(f"{proxy.proxy.origin}/openai/chat/completions", json=BODY, headers=headers).is_success
    assert upstream.requests[0].headers.get("openai-project") == (own or None)


def test_only_the_owner_can_read_the_secret(proxy, store):
    assert stat.S_IMODE((store.path / "proxy.secret").stat().st_mode) == 0o600


@pytest.mark.parametrize("path", ["/other/models", "/openai/../admin", "/openai/%2e%2e/admin", ""])
def test_a_path_outside_the_upstreams_is_refused(proxy, upstream, path):
    assert raw(proxy, "GET", f"/{proxy.proxy.secret}{path}") == 404 and upstream.requests == []


def test_a_websocket_is_declined_in_the_way_that_codex_takes_at_once(proxy):
    headers = {"connection": "Upgrade", "upgrade": "websocket"}
    assert raw(proxy, "GET", f"/{proxy.proxy.secret}/openai/responses", headers) == 426


def test_other_paths_pass_through_and_no_cookie_is_kept(proxy, upstream, store):
    assert proxy.http.get(f"{proxy.urls['openai']}/models?after=a%20b").json() == {"path": "/v1/models?after=a%20b"}
    proxy.http.cookies.clear()
    assert proxy.http.post(f"{proxy.urls['anthropic']}/v1/files", content=b"\xff\0").headers["set-cookie"] == "seen=1"
    assert upstream.contents == [b"", b"\xff\0"] and "cookie" not in upstream.requests[1].headers
    assert store.sessions() == []


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{",
        b"\xff",
        b"[]",
        b'{"messages": 1}',
        b'{"messages": []}',
        b'{"messages": [1]}',
        b"[" * 100_000,
        b'{"messages": [{"role": "user", "content": NaN}]}',
        b'{"messages": [{"type": "x"}], "tools": [1]}',
    ],
    ids=lambda content: repr(content[:40]),
)
@pytest.mark.parametrize("path", ["openai/chat/completions", "anthropic/v1/messages"])
def test_a_body_that_holds_no_conversation_is_left_to_the_upstream(proxy, upstream, store, content, path):
    upstream.answer = lambda request: httpx2.Response(400, content=b"mine")
    headers = {"x-claude-code-session-id": "abc"}
    answer = proxy.http.post(f"{proxy.proxy.origin}/{proxy.proxy.secret}/{path}", content=content, headers=headers)
    assert (answer.status_code, answer.content, upstream.contents) == (400, b"mine", [content])
    assert texts(store) == []


def test_odd_text_is_sent_and_logged_exactly(proxy, upstream, store):
    store.pin(PIN)
    messages = [{"role": "user", "content": "<|endoftext|> \0 \ud800 \u2028 🧠"}]
    upstream.openai._chat = lambda body: chat("Done.")
    proxy.http.post(
        f"{proxy.urls['openai']}/chat/completions", content=json.dumps({"model": "m", "messages": messages})
    )
    assert "<|endoftext|> \0" in upstream.requests[0].text and proxy.warnings == []
    assert store.get("e2").message == messages[0]


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_a_compressed_body_is_fitted_too_and_within_the_same_limit(proxy, upstream, store, encoding, compress):
    store.pin(PIN)
    options = {"url": f"{proxy.urls['openai']}/chat/completions", "headers": {"content-encoding": encoding}}
    assert proxy.http.post(content=compress(json.dumps(BODY).encode()), **options).is_success
    assert PIN in upstream.requests[0].text and "content-encoding" not in upstream.requests[0].headers
    assert proxy.http.post(content=compress(b" " * (LIMIT + 1)), **options).status_code == 413


def test_a_body_over_the_limit_is_refused_before_it_is_read(proxy, upstream):
    path = f"/{proxy.proxy.secret}/openai/chat/completions"
    assert raw(proxy, "POST", path, {"content-length": str(LIMIT + 1)}) == 413
    pieces = (b" " * 2**20 for _ in range(65))
    assert proxy.http.post(proxy.proxy.origin + path, content=pieces).status_code == 413
    assert upstream.requests == []


@pytest.mark.slow
def test_a_body_of_64_mb_works(proxy, upstream, store):
    def body(padding):
        image = {
            "type": "image_url",
            "image_url": {"url": f"data:image/png;base64,{base64.b64encode(bytes(2**20)).decode()}"},
        }
        steps = [
            [{"role": "user", "content": [image]}, {"role": "assistant", "content": f"Seen {n}"}] for n in range(30)
        ]
        last = {"role": "user", "content": ("line of a log\n" * (padding // 15)).ljust(padding - padding // 15)}
        return json.dumps({"model": "m", "messages": [*(one for step in steps for one in step), last]})

    content = body(LIMIT - len(body(0)))
    assert len(content) == LIMIT
    assert proxy.http.post(f"{proxy.urls['openai']}/chat/completions", content=content).is_success
    assert proxy.warnings == ["a prompt is too long for the budget of 3,000, so a part of it is left out"]
    assert store.sessions()[0].events == 62 and len(upstream.contents[0]) < LIMIT // 10
