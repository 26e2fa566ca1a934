"""The proxy's own lookups lie among a client's messages, and must not hide how the client has changed those."""

import pytest

from tests.proxy.agents import Chat
from tests.proxy.checks import rows, texts
from tests.proxy.test_lookups import BUDGET, calling, folded

SEARCH = ("memory_search", {"query": "safe code"})


@pytest.fixture
def proxy(start):
    return start(budget=BUDGET)


@pytest.mark.parametrize(
    ("rounds", "summarised"), [(1, "before the lookup"), (2, "before the edit"), (1, "after the edit")]
)
def test_an_edit_of_a_windows_first_prompt_is_seen_past_its_lookups(proxy, upstream, store, kind, rounds, summarised):
    def summarise(moment):
        if moment == summarised:
            proxy.summarise(force=True)

    agent = kind(proxy, "work")
    folded(agent, store)
    agent.history[:] = [{"role": "user", "content": "The safe's code is tangerine."}]
    agent.ask("Kept.")
    del agent.history[1:]
    summarise("before the lookup")
    agent.api.script += [calling(agent, SEARCH) for _ in range(rounds)]
    agent.ask("Noted.")
    summarise("before the edit")
    agent.history[0] = {"role": "user", "content": "The safe's code is [removed]."}
    sent = len(upstream.requests)
    agent.say("Go on.")
    summarise("after the edit")
    agent.api.script.append(calling(agent, SEARCH))
    agent.say("What is the code?")
    assert "tangerine" not in str([request.body for request in upstream.requests[sent:]])
    assert "Matches, best first" in upstream.requests[-1].text and "Find the rounding fault." in str(texts(store))


def test_a_trimmed_turn_with_many_lookups_is_logged_once(proxy, store, kind):
    agent = kind(proxy, "work")
    folded(agent, store)
    start = len(agent.history)
    agent.api.script += [calling(agent, SEARCH, SEARCH) for _ in range(3)]
    agent.say("Go on.", reply="The one in the hall.")
    del agent.history[:start]
    agent.say("Open it.")
    assert rows(store, "select retracted from events where text like '%in the hall%'") == [(False,)]
    assert rows(store, "select count(*) from events where text = 'Go on.'") == [(2,)]


def test_a_lookup_does_not_return_with_what_was_edited_while_it_was_away(proxy, upstream, store):
    agent = Chat(proxy, "work")
    folded(agent, store)
    agent.say("The safe's code is tangerine.", reply="Kept.")
    earlier, agent.history = agent.history[:-2], agent.history[-1:]
    agent.api.script.append(calling(agent, SEARCH))
    agent.say("Which code?", reply="I have it.")
    window, agent.history = agent.history, [*earlier, {"role": "user", "content": "No code."}, *agent.history]
    agent.say("Go on.")
    agent.history = window
    agent.say("And now?")
    assert "tangerine" not in upstream.requests[-1].text
