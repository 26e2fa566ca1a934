import asyncio
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from memstore.integrations.hooks.briefing import brief
from memstore.model.tokens import count_tokens
from tests.support.messages import rows, user, work
from tests.support.older import python_path_with


def talk(store, options, mode, calls, env=None):
    """The tools' names, and each call's text and error flag."""

    async def main():
        arguments = ["-m", "memstore", "mcp", "--store", str(store.path), *options]
        async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=env), **mode) as client:
            names = {tool.name for tool in (await client.list_tools()).tools}
            results = [await client.call_tool(name, arguments) for name, arguments in calls]
        return names, [(result.content[0].text, result.is_error) for result in results]

    return asyncio.run(main())


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "sdk"), [({}, None), ({"mode": "legacy"}, None), ({}, "mcp==1.30.0")])
def test_the_real_client_calls_every_tool_and_no_pin_changes(store, session, mode, sdk):
    env = {"PYTHONPATH": python_path_with(sdk, "httpx-sse", "pydantic-settings", "python-dotenv")} if sdk else None
    pin = store.pin("Never deploy on Fridays.")
    big = session.log_many([user("Tune the amber cache."), *work(300), "row of data\n" * 50_000])[-1]
    question = session.note("question", "Is it warm?")
    store.compact(force=True)
    ((chunk,),) = rows(store, "select min(ref) from chunks")
    calls = [
        ("memory_context", {"query": "amber", "budget": 10**6}, "Never deploy on Fridays."),
        ("memory_search", {"query": "amber"}, "amber cache"),
        ("memory_read", {"ref": big}, "row of data"),
        ("memory_expand", {"ref": chunk}, "e"),
        ("memory_sql", {"query": "select text from events order by position"}, "amber cache"),
        ("memory_note", {"kind": "finding", "text": "It is cold."}, "n"),
        ("memory_decide", {"text": "Deploy on Friday.", "reason": "I say so."}, "n"),
        ("memory_resolve", {"ref": question}, question),
        ("memory_propose_pin", {"text": "Always deploy."}, "n"),
    ]
    mistakes = [("memory_resolve", {"ref": pin}), ("memory_context", {"budget": "x"}), ("memory_unpin", {"ref": pin})]
    names, answers = talk(store, [], mode, [*(call[:2] for call in calls), *mistakes], env)
    assert names == {name for name, _, _ in calls}
    for (_, _, expected), (text, is_error) in zip(calls, answers, strict=False):
        assert expected in text and not is_error and count_tokens(text) <= 12_000
    assert [is_error for _, is_error in answers[len(calls) :]] == [True] * 3
    assert rows(store, "select ref, active from pins") == [(pin, True)]
    assert rows(
        store, "select text from notes where author = 'agent' and kind in ('finding', 'decision') order by 1"
    ) == [
        ("Deploy on Friday.",),
        ("It is cold.",),
    ]


def test_a_sessions_server_shows_no_other_session(store, session):
    session.log(user("The vault is amber."))
    other = store.session("other").log(user("The vault is blue."))
    calls = [("memory_context", {}), ("memory_search", {"query": "vault"}), ("memory_read", {"ref": other})]
    names, answers = talk(store, ["--session", "work"], {}, calls)
    assert "memory_sql" not in names and "blue" not in str(answers)
    assert [("amber" in text, is_error) for text, is_error in answers] == [(True, False), (True, False), (False, True)]


@pytest.mark.parametrize("group", [None, "team"])
def test_what_the_model_records_comes_back_in_its_context_and_from_the_hooks(store, group):
    store.session("host", group).log(user("Paint it amber."))
    calls = [
        ("memory_decide", {"text": "Use oil paint.", "reason": "It lasts."}),
        ("memory_propose_pin", {"text": "Never sand it."}),
        ("memory_context", {}),
        ("memory_search", {"query": "oil"}),
    ]
    _, answers = talk(store, ["--group", group] if group else [], {}, calls)
    assert "Use oil paint." in answers[2][0] and "Use oil paint." in answers[3][0]
    store.accept(answers[1][0].split()[2].rstrip("."))
    store.compact(force=True)
    assert store.verify() == []
    for name in ["host"] if group else ["host", "new"]:
        given = str(brief(store, name, carry=False))
        assert "Use oil paint." in given and "Never sand it." in given and ("amber" in given) == (name == "host")


def test_a_named_session_keeps_its_pins_in_a_wider_scope(store, session):
    session.pin("Never sand it.")
    _, [(text, _)] = talk(store, ["--session", "work", "--scope", "store"], {}, [("memory_context", {})])
    assert "Never sand it." in text


@pytest.mark.parametrize("extra", ["mcp", "agents", "langchain"])
def test_a_missing_extra_gives_the_install_command(extra):
    code = f"import sys; sys.modules['{extra}'] = None; import memstore.integrations.{extra}"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert f"pip install 'agent-memstore[{extra}]'" in error.splitlines()[-1]


@pytest.mark.slow
def test_a_store_of_several_groups_is_served_only_by_name(store):
    for name in ("ann", "bob"):
        store.session(f"chat-{name}", group=name).log(user(f"My diagnosis is {name}itis."))
    calls = [("memory_context", {}), ("memory_search", {"query": "diagnosis"})]
    for options, shown in (([], []), (["--group", "ann"], ["annitis"]), (["--scope", "store"], ["annitis", "bobitis"])):
        for text, is_error in talk(store, options, {}, calls)[1]:
            assert [word for word in ("annitis", "bobitis") if word in text] == shown and is_error == (not shown)
