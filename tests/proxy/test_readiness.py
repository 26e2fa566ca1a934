"""A request that only brings the results of the last reply's calls has been rehearsed while the tools ran.

The fixture `foreseen` checks that each request which went out early was what `fit` then gave.
"""

import json
from datetime import timedelta

import pytest

import memstore
from memstore.context.recent import Recent
from memstore.model.times import system_clock
from memstore.proxy import wires
from memstore.proxy.keeper import Keeper, Options
from memstore.proxy.rehearsal import Rehearsals
from memstore.services import Services
from memstore.storage.reader import END, Reader
from tests.proxy.agents import output
from tests.support.messages import user, work


class Loop:
    """An agent that calls the keeper itself, so that each rehearsal is over before the next request."""

    def __init__(self, services, headers):
        self.warnings, self.headers, self.history = [], headers, [user("Start."), user("The code is 7351."), *work(3)]
        self.keeper, self.steps = Keeper(services, Options(8000), "secret", self.warnings.append), 3

    def begin(self, **fields):
        body = json.dumps({"model": "m", "messages": self.history} | fields).encode()
        return self.keeper.begin(*wires.route("openai", "/chat/completions"), self.headers, body)

    def step(self, text="done", arguments=None):
        exchange, (call, result) = self.begin(), work(1, self.steps)
        call["tool_calls"][0]["function"]["arguments"] = arguments or json.dumps({"step": self.steps})
        self.keeper.finish(exchange, {"choices": [{"index": 0, "message": call, "finish_reason": "tool_calls"}]})
        self.keeper.release(exchange)
        self.keeper.get_ready(exchange)
        self.history += [call, result | {"content": text}]
        self.steps, self.session = self.steps + 1, exchange.session
        return exchange

    def events(self, store):
        with store._services.log.read() as reader:
            return reader.events(self.session, 0, END, 100)

    def sent(self, **fields):
        exchange = self.begin(**fields)
        content = self.keeper.content(exchange) or json.dumps(self.history).encode()
        self.keeper.release(exchange)
        assert not self.warnings
        return content.decode()


@pytest.fixture
def rehearsed(monkeypatch):
    """For each request, whether it went by a rehearsal."""
    found, take = [], Rehearsals.take

    def noted(*given):
        found.append(bool(taken := take(*given)))
        return taken

    monkeypatch.setattr(Rehearsals, "take", noted)
    return found


@pytest.fixture(params=[{}, {"x-memstore-session": "named"}], ids=["unnamed", "named"])
def loop(request, store):
    loop = Loop(store._services, request.param)
    loop.step()
    return loop


def test_a_rehearsed_request_reads_no_event_and_renders_nothing(loop, store, monkeypatch):
    store.session("another").log(user("This concerns another session."))
    with monkeypatch.context() as patch:
        patch.setattr(Reader, "events", None)
        patch.setattr(Recent, "blocks", None)
        exchange = loop.begin()
    assert exchange.is_ahead and exchange.fitted.messages == loop.history and not loop.warnings
    loop.keeper.release(exchange)
    assert [event.message for event in loop.events(store)] == loop.history


def test_most_steps_of_each_api_are_rehearsed(start, kind, rehearsed, monkeypatch):
    proxy = start(budget=8000)
    agent, send = kind(proxy, "named"), kind.send
    monkeypatch.setattr(kind, "send", lambda one: proxy.wait_until_idle() or send(one))
    agent.work("Go.", 20, words=120)
    assert sum(rehearsed) >= 15 and not proxy.warnings


@pytest.mark.parametrize("how", ["retract", "forget"])
def test_what_another_process_takes_out_after_the_rehearsal_stays_out(loop, store, how):
    with memstore.open(store.path) as other:
        session = other.session(loop.session)
        ref = next(event.ref for event in loop.events(store) if "7351" in event.text)
        session.retract(ref) if how == "retract" else other.forget([ref])
    assert "7351" not in loop.sent()


@pytest.mark.parametrize("how", ["retract", "forget"])
def test_a_result_that_was_taken_out_and_comes_again_is_left_to_fit(loop, store, rehearsed, how):
    loop.step()
    session = store.session(loop.session)
    ref = [event.ref for event in loop.events(store) if event.role == "tool"][-1]
    session.retract(ref) if how == "retract" else store.forget([ref])
    loop.steps -= 2
    loop.step(arguments='{"again": true}')
    loop.sent()
    assert not rehearsed[-1]


def test_a_pin_that_another_process_adds_after_the_rehearsal_is_sent(loop, store):
    with memstore.open(store.path) as other:
        other.pin("Never deploy on a Friday.")
    assert "Friday" in loop.sent()


def test_an_edit_or_other_fields_are_not_taken_for_the_rehearsed_request(loop, rehearsed):
    loop.history[1] = user("The code is 9900.")
    assert "9900" in (sent := loop.sent()) and "7351" not in sent
    loop.step()
    loop.sent(tools=[{"type": "function", "function": {"name": "new"}}])
    assert not any(rehearsed)


@pytest.mark.parametrize("text", [output(0, 1500), " ", "half \ud83d", "[memstore] A page."], ids=range(4))
def test_a_result_that_may_not_go_as_it_is_is_left_to_fit(loop, rehearsed, text):
    loop.step(text)
    loop.sent()
    assert rehearsed[-2:] == [True, False]


def test_rehearsals_go_on_through_folds_and_polls(loop, store, rehearsed):
    for step in range(50):
        loop.step(output(step, 150))
    assert loop.step().fitted.is_folded and sum(rehearsed) > 30
    for step in range(45):  # so that it is a result, and not its call, that makes one poll too many
        loop.step("running" if step > 15 else output(step, 2), arguments="{}")
    assert loop.sent().count("running") < 20


def test_a_rehearsal_is_not_used_once_the_providers_cache_may_have_expired(store, rehearsed):
    later = [timedelta()]
    with Services(store.path, sync=False, clock=lambda: system_clock() + later[0]) as services:
        loop = Loop(services, {})
        loop.step()
        later[0] = timedelta(minutes=1)
        loop.sent()
    assert not any(rehearsed)
