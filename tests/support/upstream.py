"""The strict stand-ins behind one loopback port, with streams, token counts and the state that Responses keeps."""

import json
import re
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

import httpx2

from tests.support.gemini import GeminiApi, chunks_of
from tests.support.hosted import AnthropicApi, OpenAIApi, error, size
from tests.support.hosts.model import Request
from tests.support.loopback import QuietHandler, serving
from tests.support.rules import check_anthropic, check_responses
from tests.support.streams import halves, streamed
from tests.support.summaries import SummaryModel


class Upstream:
    """`deliver(events, connection)` writes a stream, and may stall or break it."""

    def __init__(self):
        self.openai, self.anthropic, self.gemini = OpenAIApi(), AnthropicApi(), GeminiApi()
        self.openai.answer = lambda _: {"role": "assistant", "content": "Done."}
        self.requests, self.contents, self._stored = [], [], {}
        self.summaries = SummaryModel()
        self.deliver = lambda events, connection: [connection.write(event) for event in events]

    @property
    def refusals(self):
        return self.openai.refusals + self.anthropic.refusals + self.gemini.refusals

    def answer(self, request):
        body, path = request.body, request.path.partition("?")[0]
        if re.fullmatch(r"/v1\w*/models/.+:\w+", path):
            url = self.gemini.url + request.path
            response = self.gemini(httpx2.Request("POST", url, headers=request.headers, content=json.dumps(body)))
            is_array = response.is_success and ":stream" in path and "alt=sse" not in url
            return httpx2.Response(200, json=chunks_of(response.json())) if is_array else response
        path = re.sub(r"^/openai(/deployments/[^/]+)?", "/v1", path)  # Azure's
        if path.endswith(("/count_tokens", "/input_tokens")):
            check_anthropic(
                *map(body.get, ("messages", "system", "tools", "cache_control"))
            ) if "messages" in body else check_responses(body["input"])
            return httpx2.Response(200, json={"input_tokens": size(body)})
        if not path.endswith(("/messages", "/completions", "/responses", "/compact")):
            return httpx2.Response(200, json={"path": request.path}, headers={"set-cookie": "seen=1"})
        if not isinstance(body, dict):
            return error(400, "The body is not JSON")
        if "input" in body:
            body = body | {"input": self._whole_input(body)}
        api = self.anthropic if path.endswith("/messages") else self.openai
        response = api(httpx2.Request("POST", api.url + path, headers=request.headers, content=json.dumps(body)))
        if response.status_code != 200 or "input" not in body:
            return response
        answer = response.json() | {"id": api.new_id("resp"), "created_at": 1, "model": body["model"]}
        self._stored |= {item["id"]: item for item in answer["output"] if "id" in item}
        self._stored[answer["id"]] = self._stored[body.get("conversation") or ""] = body["input"] + answer["output"]
        return httpx2.Response(200, json=answer)

    def store(self, item):
        self._stored[item["id"]] = item
        return item["id"]

    def _whole_input(self, body):
        items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        items = [self._stored[item["id"]] if item.get("type") == "item_reference" else item for item in items]
        return self._stored.get(body.get("previous_response_id") or body.get("conversation"), []) + items

    @contextmanager
    def served(self):
        server = _Server(("127.0.0.1", 0), _Handler)
        server.upstream = self
        with serving(server) as self.url:
            yield self


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Tests break connections."""


class _Handler(QuietHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        upstream, content = self.server.upstream, self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            body = json.loads(content)
        except (ValueError, RecursionError):
            body = None
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        if upstream.summaries.is_for(request):
            response = upstream.summaries(request)
        else:
            upstream.requests.append(request)
            upstream.contents.append(content)
            response = upstream.answer(request)
        self.send_response(response.status_code)
        if response.status_code == 200 and isinstance(body, dict) and (body.get("stream") or "alt=sse" in self.path):
            self.send_header("content-type", "text/event-stream")
            self.send_header("transfer-encoding", "chunked")
            self.end_headers()
            upstream.deliver(stream_of(response.json(), body), self)
            self.wfile.write(b"0\r\n\r\n")
        else:
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.content)

    do_GET = do_POST

    def write(self, piece):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))


def stream_of(whole, body):
    if "candidates" in whole:
        return [f"data: {json.dumps(chunk)}\r\n\r\n".encode() for chunk in chunks_of(whole)]
    if "choices" in whole:
        return [f"data: {data}\n\n".encode() for data in [*map(json.dumps, _chunks(whole, body)), "[DONE]"]]
    return [event + b"\n\n" for event in streamed(whole).content.split(b"\n\n")[:-1]]


def _chunks(whole, body):
    head = {"id": whole["id"], "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
    message = whole["choices"][0]["message"]
    deltas = [{"role": "assistant", "content": None if message["content"] is None else ""}]
    deltas += [{"content": half} for half in halves(message["content"] or "") if half]
    for index, call in enumerate(message.get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        pieces = halves(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": half}}]} for half in pieces]
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    if body.get("stream_options", {}).get("include_usage"):
        yield head | {"choices": [], "usage": whole["usage"]}
