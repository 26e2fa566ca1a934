"""A scripted model that streams its answers, as Anthropic Messages and as OpenAI Responses."""

import itertools
import json
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from typing import NamedTuple

from tests.support.loopback import QuietHandler, serving


class Call(NamedTuple):
    name: str
    given: dict | str  # a string goes to a custom tool
    namespace: str | None = None


class Thought(NamedTuple):
    """Claude's thinking, with its text omitted."""

    signature: str

    @property
    def block(self):
        return {"type": "thinking", "thinking": "", "signature": self.signature}


class Request(NamedTuple):
    path: str
    headers: dict  # with names in lower case
    body: dict

    @property
    def text(self):
        """Every string in the body."""
        return "\n".join(_strings(self.body))

    @property
    def is_subagent(self):
        return bool(self.headers.keys() & {"x-claude-code-agent-id", "x-codex-parent-thread-id"})

    @property
    def is_title(self):
        is_claudes = "messages" in self.body and not self.body.get("tools") and "json_schema" in self.text
        return is_claudes or "thread_title" in self.headers.get("x-codex-turn-metadata", "")


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


class Model:
    """`script` holds the next answers, and `subagent_script` those for sub-agents. After them it says "Done."

    An answer is a text, a `Call`, a list of those, or a function of the request that gives one.
    `check(request)` may refuse a request by returning a status and a body.
    """

    def __init__(self):
        self.script, self.subagent_script = [], []
        self.requests = []  # without those for titles and token counts
        self.input_tokens = lambda request: 1000  # hosts compact when this is high
        self.check = lambda request: None
        self._numbers = itertools.count(1)

    def answer(self, request):
        """The status, and a JSON body or a list of events."""
        if request.path.endswith("/count_tokens"):
            return 200, {"input_tokens": self.input_tokens(request)}
        if not request.path.endswith(("/messages", "/responses")):
            return 404, {"error": {"message": "Not found"}}
        if request.is_title:
            step = json.dumps({"title": "A title"})
        else:
            self.requests.append(request)
            if refusal := self.check(request):
                return refusal
            script = self.subagent_script if request.is_subagent else self.script
            step = script.pop(0) if script else "Done."
            step = step(request) if callable(step) else step
        reply = _message if request.path.endswith("/messages") else _response
        whole, events = reply(step if type(step) is list else [step], request, self.input_tokens(request), self._id)
        return 200, events if request.body.get("stream") else whole

    def _id(self, prefix):
        return f"{prefix}_{next(self._numbers):06}"

    @contextmanager
    def served(self):
        model = self

        class Handler(QuietHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                headers = {name.lower(): value for name, value in self.headers.items()}
                status, answer = model.answer(Request(self.path.partition("?")[0], headers, body))
                kind, text = "application/json", json.dumps(answer)
                if isinstance(answer, list):
                    kind = "text/event-stream"
                    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in answer)
                self.send_response(status)
                self.send_header("content-type", kind)
                self.send_header("content-length", str(len(text)))
                self.end_headers()
                self.wfile.write(text.encode())

        with serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as self.url:
            yield self


def _message(parts, request, tokens, new_id):
    blocks, events = [], []
    for index, part in enumerate(parts):
        if isinstance(part, Call):
            block = {"type": "tool_use", "id": new_id("toolu"), "name": part.name, "input": part.given}
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(part.given)}
        elif isinstance(part, Thought):
            block, empty, delta = (
                part.block,
                {"signature": ""},
                {"type": "signature_delta", "signature": part.signature},
            )
        else:
            block, empty, delta = {"type": "text", "text": part}, {"text": ""}, {"type": "text_delta", "text": part}
        blocks.append(block)
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    usage = {"input_tokens": tokens, "output_tokens": 20}
    end = {"stop_reason": "tool_use" if isinstance(parts[-1], Call) else "end_turn", "stop_sequence": None}
    head = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": request.body["model"]}
    start = head | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage | {"output_tokens": 1}}
    return head | end | {"content": blocks, "usage": usage}, [
        {"type": "message_start", "message": start},
        *events,
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ]


def _response(parts, request, tokens, new_id):
    items = []
    for part in parts:
        if not isinstance(part, Call):
            content = [{"type": "output_text", "text": part, "annotations": []}]
            phase = "commentary" if isinstance(parts[-1], Call) else "final_answer"
            item = {"type": "message", "id": new_id("msg"), "role": "assistant", "phase": phase, "content": content}
        elif isinstance(part.given, str):
            item = {"type": "custom_tool_call", "id": new_id("ctc"), "input": part.given}
        else:
            item = {"type": "function_call", "id": new_id("fc"), "arguments": json.dumps(part.given)}
        if isinstance(part, Call):
            item |= {"call_id": new_id("call"), "name": part.name}
            item |= {"namespace": part.namespace} if part.namespace else {}
        items.append(item | {"status": "completed"})
    head = {"id": new_id("resp"), "object": "response", "created_at": 1, "model": request.body["model"]}
    usage = {"input_tokens": tokens, "output_tokens": 20, "total_tokens": tokens + 20}
    whole = head | {"status": "completed", "output": items, "usage": usage}
    events = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        events += [
            {"type": f"response.output_item.{at}", "output_index": index, "item": item} for at in ("added", "done")
        ]
    events.append({"type": "response.completed", "response": whole})
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]
