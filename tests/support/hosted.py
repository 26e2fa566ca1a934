"""Strict stand-ins for the hosted model APIs. They refuse what those are documented or reported to refuse."""

import itertools
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from memstore.model.tokens import count_tokens


class Refused(Exception):
    def __init__(self, message, code=None, status=400):
        self.response = error(status, message, code)


def need(condition, message, code=None):
    if not condition:
        raise Refused(message, code)


def error(status, message="no", code=None):
    return httpx2.Response(
        status, json={"type": "error", "error": {"type": "invalid_request_error", "message": message, "code": code}}
    )


def size(value):
    return count_tokens(json.dumps(value, ensure_ascii=False))


class Api:
    """`script` holds what to do for the next requests: a response to give, an error to raise, or a function."""

    def __init__(self, port=9, window=1_000_000):
        self.url, self.window = f"http://127.0.0.1:{port}", window
        self.requests, self.script, self.refusals = [], [], []
        self._numbers = itertools.count(1)

    def __call__(self, request):
        body = json.loads(request.content)
        self.requests.append(body)
        try:
            return self.route(request, body)
        except Refused as refusal:
            self.refusals.append(refusal.response.json()["error"]["message"])
            return refusal.response

    def next_step(self, default, *arguments):
        step = self.script.pop(0) if self.script else default
        if isinstance(step, Exception):
            raise step
        return step(*arguments) if callable(step) else step

    def new_id(self, prefix):
        return f"{prefix}_{self.url[17:]}x{next(self._numbers)}"

    def options(self):
        return {"api_key": "test", "http_client": httpx2.Client(transport=httpx2.MockTransport(self))}

    @contextmanager
    def served(self):
        """The same over HTTP on loopback, for commands and other processes."""
        api = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                content = self.rfile.read(int(self.headers["content-length"]))
                api.headers = self.headers
                response = api(httpx2.Request("POST", api.url + self.path, headers=dict(self.headers), content=content))
                self.send_response(response.status_code)
                self.send_header("content-type", response.headers["content-type"])
                self.end_headers()
                self.wfile.write(response.content)

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            self.url = f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield self
            finally:
                server.shutdown()


def check_schema(schema):
    if schema["type"] == "object":
        need(schema.get("additionalProperties") is False, "'additionalProperties' is required to be false")
        need(sorted(schema.get("required", ())) == sorted(schema["properties"]), "'required' must list every key")
    for inner in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        check_schema(inner)


def passages_in(text):
    return [json.loads(line) for line in text.split("\n")]


def faithful(text):
    """A summary that copies the first request and the start of the first and last other passages."""
    passages = passages_in(text)
    asked = [passage for passage in passages if passage["from"] == "user"][:1]
    rest = [passage for passage in passages if passage["from"] != "user"]
    claims = [
        {"kind": "asked" if one in asked else "done", "refs": one["refs"], "text": " ".join(one["text"].split()[:6])}
        for one in asked + rest[:1] + rest[1:][-1:]
    ]
    return {"claims": claims}


def chat(content=None, finish_reason="stop", usage=(500, 50), **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **message},
    }
    billed = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    return httpx2.Response(
        200, json={"id": "chat_1", "object": "chat.completion", "choices": [choice], "usage": billed}
    )


def responded(output, status="completed", usage=(500, 50), **fields):
    billed = {"input_tokens": usage[0], "output_tokens": usage[1], "total_tokens": sum(usage)}
    return httpx2.Response(200, json={"id": "resp_1", "status": status, "output": output, "usage": billed, **fields})


class OpenAIApi(Api):
    """Its compaction forgets everything, as the worst real one could."""

    def __init__(self, port=9, window=1_000_000, compaction="yes"):
        super().__init__(port, window)
        self.compaction = compaction  # or "ignored", or "refused"
        self.answer = faithful
        self._sealed, self._reasoning_before = set(), {}

    def client(self):
        import openai

        return openai.OpenAI(base_url=f"{self.url}/v1", **self.options()).with_options(max_retries=0)

    def route(self, request, body):
        routes = {"/v1/chat/completions": self._chat, "/v1/responses": self._respond}
        routes |= {"/v1/responses/compact": self._compact} if self.compaction == "yes" else {}
        need(body.get("model"), "you must provide a model parameter")
        return routes.get(request.url.path, lambda _: error(404, "Not found"))(body)

    def message(self, text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {
            "type": "message",
            "id": self.new_id("msg"),
            "role": "assistant",
            "status": "completed",
            "content": content,
        }

    def thought_and_calls(self, count=1):
        reasoning = {"type": "reasoning", "id": self.new_id("rs"), "summary": [], "encrypted_content": self._seal()}
        call = {"type": "function_call", "name": "shell", "arguments": '{"command": "ls"}', "status": "completed"}
        calls = [call | {"id": self.new_id("fc"), "call_id": self.new_id("call")} for _ in range(count)]
        self._reasoning_before[calls[0]["id"]] = reasoning["id"]
        return [reasoning, *calls]

    def _seal(self):
        self._sealed.add(secret := self.new_id("gAAAA"))
        return secret

    def _compaction_item(self):
        return {"type": "compaction", "id": self.new_id("cmp"), "encrypted_content": self._seal(), "created_by": "api"}

    def _fits(self, tokens):
        need(tokens <= self.window, "Your input exceeds the context window of this model.", "context_length_exceeded")

    def _chat(self, body):
        need("max_tokens" not in body and "temperature" not in body, "Unsupported parameter with this model")
        if form := body.get("response_format"):
            check_schema(form["json_schema"]["schema"])
        sent = sum(count_tokens(message["content"] or "") + 4 for message in body["messages"])
        self._fits(sent + body.get("max_completion_tokens", 0))
        step = self.next_step(self.answer, body["messages"][-1]["content"])
        return step if isinstance(step, httpx2.Response) else chat(json.dumps(step), usage=(sent, size(step)))

    def _respond(self, body):
        items = self._checked(body)
        if form := body.get("text", {}).get("format"):
            check_schema(form["schema"])
            step = self.next_step(self.answer, items[-1]["content"])
            return step if isinstance(step, httpx2.Response) else responded([self.message(json.dumps(step))])
        tokens, output = size([body.get("instructions"), items]), []
        for setting in body.get("context_management", ()):
            need(self.compaction != "refused", "Unknown parameter: 'context_management'.")
            need(setting["type"] == "compaction" and setting["compact_threshold"] >= 1000, "Invalid value")
            if tokens > setting["compact_threshold"] and self.compaction == "yes":
                output.append(self._compaction_item())
        step = self.next_step(lambda: [self.message("Done.")])
        return step if isinstance(step, httpx2.Response) else responded(output + step, usage=(tokens, 20))

    def _compact(self, body):
        need(not body.keys() & {"store", "context_management"}, "Unknown parameter")
        kept = [item for item in self._checked(body) if item.get("role") == "user"][-2:]
        kept = [{"type": "message", "id": self.new_id("msg"), **item} for item in kept]
        step = self.next_step(lambda: [*kept, self._compaction_item()])
        self.compacted = step
        return step if isinstance(step, httpx2.Response) else responded(step, object="response.compaction")

    def _checked(self, body):
        items, waiting, used = body["input"], [], set()
        ids = [item["id"] for item in items if "id" in item]
        need(len(set(ids)) == len(ids), "Duplicate item found")
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            kind = item.get("type", "message")
            need(not item.keys() & {"created_by", "async_", "tool_calls"}, "Unknown parameter in the input")
            need(None not in item.values() or kind == "reasoning", "Invalid type: got null")
            if kind in ("compaction", "reasoning"):
                need(item["encrypted_content"] in self._sealed, "The encrypted content could not be verified.")
            if kind == "reasoning":
                need("id" in after, "Item of type 'reasoning' was provided without its required following item.")
            if wanted := self._reasoning_before.get(item.get("id")):
                need(before.get("id") == wanted, "Item was provided without its required 'reasoning' item.")
            if kind == "function_call":
                need(item["call_id"] not in used and isinstance(item["arguments"], str), "Invalid function call")
                used.add(item["call_id"])
                waiting.append(item["call_id"])
            if kind == "function_call_output":
                need(item["call_id"] in waiting, "No tool call found for function call output")
                waiting.remove(item["call_id"])
        need(items and not waiting, "No tool output found for function call")
        self._fits(size(items))
        return items


class AnthropicApi(Api):
    def __init__(self, port=9, window=10_000_000, compaction="yes"):
        super().__init__(port, window)
        self.compaction = compaction  # or "failed", or "refused"
        self.token_weight = 1  # so that a test reaches the least threshold with little text

    def client(self):
        import anthropic

        return anthropic.Anthropic(base_url=self.url, max_retries=0, **self.options())

    def thought_and_calls(self, count=1):
        calls = [{"type": "tool_use", "id": self.new_id("toolu"), "name": "shell", "input": {}} for _ in range(count)]
        return [{"type": "thinking", "thinking": "Look first.", "signature": self.new_id("sig")}, *calls]

    def route(self, request, body):
        need(request.url.path == "/v1/messages" and body.get("max_tokens"), "max_tokens: Field required")
        messages, content = self._checked(body["messages"]), []
        tokens = size([body.get("system"), messages]) * self.token_weight
        need(tokens <= self.window, "prompt is too long")
        usage = {"input_tokens": tokens, "output_tokens": 20}
        for edit in body.get("context_management", {}).get("edits", ()):
            has_beta = "compact-2026-01-12" in request.headers.get("anthropic-beta", "")
            need(has_beta and self.compaction != "refused", "context_management: Extra inputs are not permitted")
            if edit["type"] == "compact_20260112":
                need(edit["trigger"]["value"] >= 50_000, "trigger: must be at least 50000")
                if tokens > edit["trigger"]["value"]:
                    summary = "Some work was done." if self.compaction == "yes" else None
                    content.append({"type": "compaction", "content": summary, "encrypted_content": self.new_id("enc")})
                    usage = {"input_tokens": 100, "output_tokens": 20, "iterations": [{"type": "compaction", **usage}]}
        step = self.next_step([{"type": "text", "text": "Done."}])
        if isinstance(step, httpx2.Response):
            return step
        reply = {"id": self.new_id("msg"), "type": "message", "role": "assistant", "content": content + step}
        return httpx2.Response(200, json=reply | {"usage": usage})

    def _checked(self, messages):
        waiting, start = [], 0
        for index, message in enumerate(messages):
            content = message["content"]
            need(message.keys() == {"role", "content"} and content, "messages: content must not be empty")
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            kinds = [block["type"] for block in blocks]
            need(index or message["role"] == "user" or kinds[0] == "compaction", "the first message must be the user's")
            need({*kinds} <= {"text", "thinking", "compaction", "tool_use", "tool_result"}, "unknown block")
            need(all(block.get("text", "x").strip() for block in blocks), "text content blocks must be non-empty")
            answers = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            need(sorted(answers) == sorted(waiting), "tool_use ids need tool_result blocks immediately after")
            need({*kinds[: len(answers)]} <= {"tool_result"}, "tool_result blocks must come first")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            start = index if any(block["type"] == "compaction" and block["content"] for block in blocks) else start
        need(not waiting, "tool_use ids need tool_result blocks immediately after")
        return messages[start:]
