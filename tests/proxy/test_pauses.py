"""Folding early after a pause in which the provider's cache has expired."""

import pytest

from tests.proxy.agents import Messages, output
from tests.proxy.checks import assert_logged_once, rows

HOUR = {"type": "ephemeral", "ttl": "1h"}


def steps(proxy, clock, name, seconds, mark=None):
    """Runs an agent that thinks, and yields after each of its requests."""
    agent = Messages(proxy, name)
    request = agent.request
    agent.request = lambda: request() | ({"cache_control": mark} if mark else {})
    agent.history.append({"role": "user", "content": "Do it all."})
    for number in range(36):
        agent.api.script.append(agent.call())
        agent.ask()
        yield agent
        clock.advance(seconds=seconds)
        agent.history.append(agent.result(output(number, 100)))


@pytest.mark.parametrize("seconds", [270, 360])
def test_thinking_and_requests_that_go_first_survive_pauses(start, upstream, store, clock, seconds):
    *_, agent = steps(start(budget=3000, clock=clock), clock, "work", seconds)
    assert upstream.refusals == [] and rows(store, "select count(*) > 1 from folds") == [(True,)]
    assert_logged_once(store, agent.history[:-1])
