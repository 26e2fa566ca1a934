"""Strict stand-ins for the hosted model APIs. They refuse what those are documented or reported to refuse."""

import itertools
import json
import re
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

import httpx2

from memstore.model.tokens import count_tokens
from tests.support.loopback import QuietHandler, serving
from tests.support.rules import (
    THINKING,
    Refused,
    Signatures,
    blocks_of,
    check_anthropic,
    check_chat,
    check_responses,
    need,
)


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
            self.refusals.append(str(refusal))
            return error(refusal.status, str(refusal), refusal.code)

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

        class Handler(QuietHandler):
            def do_POST(self):
                content = self.rfile.read(int(self.headers["content-length"]))
                api.headers = self.headers
                response = api(httpx2.Request("POST", api.url + self.path, headers=dict(self.headers), content=content))
                self.send_response(response.status_code)
                self.send_header("content-type", response.headers["content-type"])
                self.end_headers()
                self.wfile.write(response.content)

        with serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as self.url:
            yield self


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
    rest = [passage for passage in passages if not passage["from"].startswith("user")]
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
        self._reasoning_before |= {call["id"]: reasoning["id"] for call in calls}
        return [reasoning, *calls]

    def thought_and(self, *items):
        """The items, which have ids, after the reasoning that led to them."""
        reasoning = self.thought_and_calls(0)[0]
        self._reasoning_before |= {item["id"]: reasoning["id"] for item in items}
        return [reasoning, *items]

    def _seal(self):
        self._sealed.add(secret := self.new_id("gAAAA"))
        return secret

    def _compaction_item(self):
        return {"type": "compaction", "id": self.new_id("cmp"), "encrypted_content": self._seal(), "created_by": "api"}

    def _fits(self, tokens):
        need(tokens <= self.window, "Your input exceeds the context window of this model.", "context_length_exceeded")

    def _chat(self, body):
        """A step of the script is a response, an assistant message, or the JSON to answer with."""
        check_chat(body["messages"])
        self._check_options(body)
        if schema := body.get("response_format", {}).get("json_schema"):
            check_schema(schema["schema"])
        texts = (block.get("text", "") for message in body["messages"] for block in blocks_of(message.get("content")))
        sent = sum(map(count_tokens, texts)) + 4 * len(body["messages"])
        self._fits(sent + body.get("max_completion_tokens", body.get("max_tokens", 0)))
        step = self.next_step(self.answer, body["messages"][-1].get("content"))
        if isinstance(step, httpx2.Response):
            return step
        is_message = isinstance(step, dict) and step.get("role") == "assistant"
        return self._replied(body, step if is_message else {"content": json.dumps(step)}, (sent, size(step)))

    def _check_options(self, body):
        need("max_tokens" not in body and "temperature" not in body, "Unsupported parameter with this model")

    def _replied(self, body, message, usage):
        return chat(usage=usage, **message)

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
        items, reasoning = body["input"], None
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        need(items, "Missing required parameter: 'input'")
        check_responses(items)
        for item in items:
            kind = item.get("type", "message")
            need(
                None not in map(item.get, item.keys() & {"id", "status", "content"}) or kind == "reasoning", "Got null"
            )
            if kind in ("compaction", "reasoning"):
                need(item.get("encrypted_content") in self._sealed, "The encrypted content could not be verified.")
            reasoning = item["id"] if kind == "reasoning" else reasoning
            wanted = self._reasoning_before.get(item.get("id"), reasoning)
            need(wanted == reasoning, "Item was provided without its required 'reasoning' item.")
        self._fits(size(items))
        return items


class AnthropicApi(Api):
    def __init__(self, port=9, window=10_000_000, compaction="yes"):
        super().__init__(port, window)
        self.compaction = compaction  # or "failed", or "refused"
        self.token_weight = 1  # so that a test reaches the least threshold with little text
        self.signatures = Signatures()
        self.answer = faithful  # to a request for JSON
        self._given = {}  # the server's own blocks, by id

    def client(self):
        import anthropic

        return anthropic.Anthropic(base_url=self.url, max_retries=0, **self.options())

    def thought_and_calls(self, count=1):
        calls = [{"type": "tool_use", "id": self.new_id("toolu"), "name": "shell", "input": {}} for _ in range(count)]
        return [{"type": "thinking", "thinking": "Look first.", "signature": self.new_id("sig")}, *calls]

    def route(self, request, body):
        need(request.url.path == "/v1/messages" and body.get("max_tokens"), "max_tokens: Field required")
        messages, content = self._checked(request, body), []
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
        if (form := body.get("output_config", {}).get("format")) and form.get("schema"):
            check_schema(form["schema"])
            need(
                not re.search('"(maxLength|maxItems)"', json.dumps(form)), "output_config.format.schema: not supported"
            )
            step = self.next_step(self.answer, messages[-1]["content"])
            step = [{"type": "text", "text": json.dumps(step)}] if isinstance(step, dict) else step
        else:
            step = self.next_step([{"type": "text", "text": "Done."}])
        if isinstance(step, httpx2.Response):
            return step
        self.signatures.sign([*messages, {"role": "assistant", "content": content + step}], *_start(body))
        self._given |= {_server_id(block): block for block in step if _server_id(block)}
        reply = {"id": self.new_id("msg"), "type": "message", "role": "assistant", "content": content + step}
        reason = "tool_use" if any(block["type"] == "tool_use" for block in step) else "end_turn"
        return httpx2.Response(200, json=reply | {"stop_reason": reason, "usage": usage})

    def _checked(self, request, body):
        """The messages from the last compaction on."""
        messages, start = body["messages"], 0
        check_anthropic(messages, *_start(body), body.get("cache_control"))
        for index, message in enumerate(messages):
            for block in blocks_of(message.get("content")):
                start = index if block["type"] == "compaction" and block["content"] else start
                sent = {key: value for key, value in block.items() if key != "cache_control"}
                need(self._given.get(_server_id(block), sent) == sent, "a server tool's block cannot be modified")
        binding = body.get("thinking", {}).get("block_binding", {})
        has_beta = "thinking-binding-controls-2026-08-01" in request.headers.get("anthropic-beta", "")
        need(has_beta or not binding, "thinking.block_binding: Extra inputs are not permitted")
        try:
            self.signatures.check(messages[start:], *_start(body))
        except Refused:
            if binding.get("prefix_mismatch_behavior") != "drop_block":
                raise
            return [
                one | {"content": [block for block in blocks_of(one["content"]) if block["type"] not in THINKING]}
                for one in messages[start:]
            ]
        return messages[start:]


def _start(body):
    return body.get("system"), body.get("tools", ())


def _server_id(block):
    """Of a block that the server wrote, and wants back unchanged."""
    is_servers = block["type"].endswith(("_tool_use", "_tool_result", "mcp_tool_listing", "fallback"))
    names = ("type", "id", "tool_use_id", "mcp_server_name", "from", "to")
    return json.dumps([block.get(name) for name in names]) if is_servers else None
