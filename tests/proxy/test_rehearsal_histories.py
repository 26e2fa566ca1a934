"""Random runs on each API, with another process's changes between a rehearsal and the request that it was for.

The fixture `foreseen` checks that each request which went out early was what `fit` then gave.
"""

import json
import random

import pytest

import memstore
from memstore.model.messages import parse
from memstore.proxy import wires
from memstore.proxy.keeper import Keeper, Options
from memstore.proxy.rehearsal import Rehearsals
from memstore.services import Services
from memstore.storage.reader import END
from tests.proxy.agents import SCHEMA, output

STEPS = 45
SHELL = {"name": "shell", "parameters": SCHEMA}


def chat_response(ids, arguments):
    function = {"name": "shell", "arguments": json.dumps(arguments)}
    calls = [{"id": one, "type": "function", "function": function} for one in ids]
    return {"choices": [{"message": {"role": "assistant", "tool_calls": calls}}]}


def responses_response(ids, arguments):
    call = {"type": "function_call", "name": "shell", "arguments": json.dumps(arguments)}
    return {"output": [call | {"id": f"fc_{one}", "call_id": one} for one in ids]}


def anthropic_response(ids, arguments):
    thought = {"type": "thinking", "thinking": "Go on.", "signature": ids[0]}
    return {
        "content": [thought, *({"type": "tool_use", "id": one, "name": "shell", "input": arguments} for one in ids)]
    }


def gemini_response(ids, arguments):
    parts = [{"functionCall": {"id": one, "name": "shell", "args": arguments}} for one in ids]
    return {"candidates": [{"content": {"role": "model", "parts": parts}}]}


APIS = {
    "chat": ("openai", "/chat/completions", {"type": "function", "function": SHELL}, chat_response),
    "responses": ("openai", "/responses", {"type": "function", **SHELL}, responses_response),
    "anthropic": ("anthropic", "/v1/messages", {"name": "shell", "input_schema": SCHEMA}, anthropic_response),
    "gemini": ("gemini", "/v1beta/models/m:generateContent", {"functionDeclarations": [SHELL]}, gemini_response),
}


class Run:
    """Each result, pin and edit has a marker of its own, by which a request shows whether it holds that."""

    def __init__(self, api, headers, seed, operator, keepers):
        provider, path, self.tool, self.respond = APIS[api]
        self.wire, self.kind = wires.route(provider, path)
        self.headers, self.chance, self.operator, self.keepers = headers, random.Random(seed), operator, keepers
        self.history = [{"role": "user"} | ({"parts": [{"text": "Go."}]} if api == "gemini" else {"content": "Go."})]
        self.results, self.pins, self.gone = [], {}, set()

    def body(self):
        return json.dumps({"model": "m", "tools": [self.tool], self.wire.list_field: self.history}).encode()

    def step(self, number):
        keeper, content = self.keepers[0], self.body()
        exchange = keeper.begin(self.wire, self.kind, self.headers, content)
        sent = (keeper.content(exchange) or content).decode()
        assert not [marker for marker in self.gone if marker in sent]
        assert all(marker in sent for marker in {*self.pins, *self.results[-1:]} - self.gone)
        ids = [f"call_{number}_{at}" for at in range(self.chance.choice([1, 1, 3]))]
        keeper.finish(exchange, response := self.respond(ids, {"step": number}))
        keeper.release(exchange)
        keeper.get_ready(exchange)
        self.session, reply = self.operator.session(exchange.session), self.wire.reply_of(response)
        if number > 2 and self.chance.random() < 0.3:
            changes = [self.pin, self.unpin, self.edit, self.forget, self.compact, self.ask_for_fold]
            changes += [self.keepers.reverse, self.ask_the_other_proxy]
            self.chance.choice(changes + [self.retract] * (number > STEPS / 2))()  # which ends a session's rehearsals
        answers = []
        for call in (call for message in reply for call in parse(message).calls):
            self.results.append(f"<{call.id}>")
            answers.append((call, f"{self.results[-1]} {output(number, self.chance.choice([1, 30, 90, 200]))}"))
        self.history += reply + self.wire.results(answers)

    def ask_the_other_proxy(self):
        """The same request again, which gets another reply that the client then does not use."""
        exchange = self.keepers[1].begin(self.wire, self.kind, self.headers, self.body())
        self.keepers[1].finish(exchange, self.respond([marker := f"unused_{len(self.results)}"], {}))
        self.keepers[1].release(exchange)
        self.gone.add(marker)

    def pin(self):
        marker = f"<pin {self.chance.random()}>"
        self.pins[marker] = self.operator.pin(marker)

    def unpin(self):
        if self.pins:
            marker, ref = self.pins.popitem()
            self.chance.choice([self.operator.unpin, lambda one: self.operator.forget([one])])(ref)
            self.gone.add(marker)

    def ask_for_fold(self):
        if "x-memstore-session" in self.headers:
            self.session.seam("Half way.", fold=True)

    def compact(self):
        self.operator.compact(force=True)

    def edit(self):
        if (old := self.chance.choice(self.results[-12:-1])) not in self.gone:
            self.history = json.loads(json.dumps(self.history).replace(old, "<edited>"))
            self.gone.add(old)

    def retract(self):
        self._take_out(self.session.retract)

    def forget(self):
        self._take_out(self.operator.forget)

    def _take_out(self, remove):
        if (marker := self.chance.choice(self.results[-12:])) in self.gone:
            return
        with self.operator._services.log.read(self.session.name) as reader:
            event = [one for one in reader.events(self.session.name, 0, END, 1000) if marker in one.text][-1]
        remove([event.ref])
        self.gone |= {one for one in self.results if one in event.text}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("api", APIS)
def test_no_request_holds_what_was_taken_out_or_lacks_what_was_added(store, monkeypatch, api, seed):
    rehearsed, take, warnings = [], Rehearsals.take, []
    monkeypatch.setattr(Rehearsals, "take", lambda *given: rehearsed.append(take(*given)) or rehearsed[-1])
    headers = {"x-memstore-session": "named"} if seed % 2 else {}
    with Services(store.path, sync=False) as one, Services(store.path, sync=False) as other:
        keepers = [Keeper(services, Options(4000), "secret", warnings.append) for services in (one, other)]
        with memstore.open(store.path, schedule=False) as operator:
            run = Run(api, headers, f"{api}{seed}", operator, keepers)
            for number in range(STEPS):
                run.step(number)
    assert any(rehearsed) and not warnings
