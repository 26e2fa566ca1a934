"""Several proxies, each a process with a machine's folder of its own, on one shared store."""

# ruff: noqa: F401
import itertools
import os
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.maintenance.test_retention import test_it_runs_once_a_day_across_processes_and_waits_for_no_lease
from tests.proxy.agents import Chat, Messages, Responses
from tests.proxy.checks import rows, tokens_in
from tests.proxy.test_commands import started
from tests.proxy.test_lookups import BUDGET, VALUE, assert_each_extends_the_last, calling, folded
from tests.support.upstream import Upstream

pytestmark = pytest.mark.slow


def in_turn(agent, proxies):
    """Send each of the agent's requests to the next proxy."""
    following, send = itertools.cycle(proxies), agent.send
    agent.send = lambda: agent.connect(next(following)) or send()
    return agent


@pytest.mark.parametrize(("kind", "session"), [(Chat, None), (Responses, "work"), (Messages, None)])
def test_they_serve_one_conversation_in_turn(store, place, cli, tmp_path, kind, session):
    token = cli("token", "create", "a", "--role", "agent", "--group", "acme").strip()
    with ExitStack() as stack:
        upstream, proxies = stack.enter_context(Upstream().served()), []
        options = ["--host", "127.0.0.1", "--port", 0, "--budget", BUDGET, "--gemini", upstream.url]
        options += ["--store", place().url, "--openai", f"{upstream.url}/v1", "--anthropic", upstream.url]
        for machine in "ab":
            environment = os.environ | {"MEMSTORE_LOCAL": str(tmp_path / machine)}
            process = stack.enter_context(started("proxy", *options, env=environment, text=True))
            printed = [process.stdout.readline().strip().partition("=")[2].replace("TOKEN", token) for _ in range(2)]
            proxies.append(SimpleNamespace(upstream=upstream, urls={url.rpartition("/")[2]: url for url in printed}))
        agent = in_turn(kind(proxies[0], session), proxies)
        agent.api.script.append(calling(agent, folded(agent, store)))
        agent.say("Look it up.")
        since = len(upstream.requests) - 1
        agent.say("Thanks.")
        agent.say("Goodbye.")
    assert_each_extends_the_last(kind, upstream.requests[since:])
    assert upstream.refusals == [] and max(tokens_in(one.body) for one in upstream.requests) <= BUDGET
    assert [info.group for info in store.sessions()] == ["acme"]
    assert rows(store, "select count(*) from events where retracted") == [(0,)]
    assert rows(store, "select count(*) from events where text like 'output %'") == [(agent.steps,)]
