"""Claude's thinking is sent if and only if what came before it is unchanged. The mock refuses any other."""

import pytest

from memstore.context.assemble import _Build
from tests.support.agents import TOOLS, AnthropicAgent
from tests.support.messages import assistant, rows, system, user
from tests.support.promises import checked_context
from tests.support.rules import blocks_of


class Loop:
    def __init__(self, session):
        self.session, self.agent, self.options = session, AnthropicAgent(), {"budget": 100_000, "tools": []}
        session.log_many([system("Audit the shards."), user("Go.")])

    def step(self, count=1):
        """Return how many thinking blocks the last request had."""
        for _ in range(count):
            context = checked_context(self.session, format="anthropic", **self.options)
            reply, ids = self.agent.ask(context, self.options["tools"], "ls", 1)
            self.last = self.session.log_many([*reply, *self.agent.results(dict.fromkeys(ids, "a line\n" * 40))])
        return sum(block["type"] == "thinking" for one in context.messages for block in blocks_of(one["content"]))


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (lambda loop: None, 8),
        (lambda loop: loop.session.note("finding", "Shard 2 is slow."), 8),
        (lambda loop: loop.session.log(system("Audit the shards.")), 8),
        (lambda loop: loop.options.update(budget=50_000), 8),
        (lambda loop: loop.session.context(700), 8),
        (lambda loop: loop.session.retract(loop.last), 7),
        (lambda loop: loop.session.retract("e7-e8"), 2),
        (lambda loop: loop.session.pin("Never touch production."), 0),
        (lambda loop: loop.session.log(system("Audit the shards again.")), 0),
        (lambda loop: loop.options.update(tools=[TOOLS["anthropic"]]), 0),
        (lambda loop: loop.options.update(budget=1100), 0),
    ],
    ids="nothing note same-system budget other-format rewind gap pin system tools fold".split(),
)
def test_thinking_outlasts_only_a_change_that_comes_after_it(session, change, kept):
    loop = Loop(session)
    loop.step(8)
    change(loop)
    assert [loop.step(), loop.step()] == [kept, kept + 1]


def test_thinking_is_valid_again_when_its_prefix_returns(store, session):
    loop = Loop(session)
    loop.step(3)
    pin = session.pin("Never touch production.")
    loop.step(2)
    store.unpin(pin)
    assert [loop.step(), loop.step()] == [3, 4]


def test_a_fork_keeps_the_thinking_that_it_can(session):
    loop = Loop(session)
    loop.step(3)
    session.pin("Never touch production.")
    loop.step(2)
    loop.session = session.fork("other")
    assert [loop.step(), loop.step()] == [2, 3]


def test_a_fork_knows_what_its_parent_was_served(session):
    loop = Loop(session)
    loop.options["budget"] = 700
    loop.step(8)
    loop.session, loop.options["budget"] = session.fork("other"), 100_000
    assert 0 < loop.step() < 8


def test_a_reply_to_the_parents_context_can_be_logged_in_a_fork(session):
    loop = Loop(session)
    session.pin("Never touch production.")
    reply, _ = loop.agent.ask(session.context(100_000, format="anthropic"), [], "Done.", 0)
    loop.session = session.fork("other")
    loop.session.log_many([*reply, user("Go on.")])
    assert loop.step() == 1


def test_what_the_parent_is_served_later_moves_no_note_in_a_fork(open_store, session, monkeypatch):
    """The parent's context is made at the position where they part, and is recorded after the fork's."""
    session.log(user("Go."))
    session.note("finding", "Shard 2 is slow.")
    child, render, served = session.fork("other"), _Build._render, []

    def overtaken(build):
        found = render(build)
        monkeypatch.undo()
        child.log_many([assistant("Done."), user("Go on.")])
        served.append(child.context(1000))
        return found

    monkeypatch.setattr(_Build, "_render", overtaken)
    session.context(1000)
    (before,) = served
    assert open_store().session("other").context(1000) == before


def test_forgetting_ends_the_thinking_after_the_gap(store, session):
    loop = Loop(session)
    loop.step(4)
    store.forget(["e7", "e8"])
    assert loop.step() <= 2 and loop.step() >= 1


def test_thinking_that_fills_the_budget_goes_before_any_message(store, session):
    loop = Loop(session)
    loop.options["budget"] = 4000
    short = loop.agent.api.thought_and_calls
    loop.agent.api.thought_and_calls = lambda count: [
        block | {"thinking": "Hm. " * 400} if "thinking" in block else block for block in short(count)
    ]
    assert [loop.step() for _ in range(8)] == [0, 1, 2, 0, 1, 2, 0, 1]
    assert rows(store, "select count(*) from folds") == [(2,)]
    assert not session.context(4000, format="anthropic").receipt.covered
