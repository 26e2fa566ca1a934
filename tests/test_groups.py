"""No read crosses groups unless it asks to."""

import asyncio

import pytest

import memstore
from memstore.integrations.hooks.briefing import brief
from tests.support.messages import user

READS = {
    "context": lambda session: session.context(2000),
    "query": lambda session: session.context(2000, query="diagnosis"),
    "as_of": lambda session: session.context(2000, as_of=1),
    "recall": lambda session: session.context(2000, recall="session"),
    "fit": lambda session: session.fit([user("Ann's diagnosis is pelican.")], 2000),
    "state": lambda session: session.state(),
    "audit": lambda session: session.audit(2000),
    "fork": lambda session: session.fork("copy"),
    "tools": lambda session: session.tools(),
    "the store's tools": lambda session: session.tools(scope="store"),
    "aio": lambda session: asyncio.run(session.aio.context(2000)),
}


@pytest.fixture
def users(store):
    store.session("ann", group="ann").log(user("Ann's diagnosis is pelican."))
    store.session("bob", group="bob").log(user("Bob's diagnosis is walrus."))
    return store


@pytest.mark.parametrize("read", READS)
def test_a_handle_with_the_wrong_group_is_refused(users, read):
    users.session("loner").log(user("I have no group."))
    READS[read](users.session("ann", group="ann"))  # which also fills every cache
    for name in ("ann", "loner"):
        with pytest.raises(memstore.InvalidInput, match="group"):
            READS[read](users.session(name, group="bob"))


def test_a_handle_is_refused_once_another_group_has_taken_its_name(store):
    early = store.session("chat", group="bob")
    tools = early.tools()
    assert not early.context(2000).messages
    store.session("chat", group="ann").log(user("Ann's diagnosis is pelican."))
    assert tools.call("memory_read", {"ref": "e1"}).startswith("Error:")
    with pytest.raises(memstore.InvalidInput, match="not in the group 'bob'"):
        early.context(2000)


@pytest.mark.parametrize("query", [None, "diagnosis"])
def test_a_context_of_the_store_mixes_groups_only_when_asked_to(users, query):
    with pytest.raises(memstore.InvalidInput, match=r"2 groups.*all_groups"):
        users.context(2000, query)
    with pytest.raises(memstore.InvalidInput, match="not both"):
        users.context(2000, query, "ann", all_groups=True)
    ann, both = users.context(2000, query, "ann").text, users.context(2000, query, all_groups=True).text
    assert "pelican" in ann and "walrus" not in ann
    assert "pelican" in both and "walrus" in both


def test_the_runs_of_a_coding_agent_are_no_groups_of_people(store):
    for name in ("run-1", "run-2"):
        store.session(name, group=name, meta={"folder": "/shop"}).log(user(f"Mend the checkout in {name}."))
    assert all(f"checkout in {name}" in store.context(2000).text for name in ("run-1", "run-2"))


def test_a_briefing_carries_no_group_of_several(users):
    users.session("run-1", group="run-1", meta={"folder": "/shop"}).log(user("The diagnosis is a slow query."))
    prompt = {"hook_event_name": "UserPromptSubmit", "prompt": "What was the diagnosis?"}
    for told in (brief(users, "run-2", True), brief(users, "run-3", True, prompt)):
        text = told["hookSpecificOutput"]["additionalContext"]
        assert "slow query" in text and "pelican" not in text and "walrus" not in text
