"""The stand-ins for the hosted APIs accept a sound request, and refuse it once one rule is broken."""

import anthropic
import openai
import pytest

from tests.support import chat_servers
from tests.support.hosted import AnthropicApi, OpenAIApi
from tests.support.messages import assistant, calls, result, system, user

MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"type": "ephemeral", "ttl": "1h"}


def without(message, key):
    return {name: value for name, value in message.items() if name != key}


def with_call(reply, change):
    return reply | {"tool_calls": [*map(change, reply["tool_calls"])]}


@pytest.mark.parametrize(
    ("server", "broken"),
    [
        ("ChatServer", lambda ask, reply, answer: {"messages": [ask, answer]}),
        ("ChatServer", lambda ask, reply, answer: {"messages": [ask, reply, ask]}),
        ("ChatServer", lambda ask, reply, answer: {"messages": [ask, reply, answer, answer]}),
        ("Gemini", lambda a, reply, b: {"messages": [a, with_call(reply, lambda c: without(c, "extra_content")), b]}),
        ("OpenRouter", lambda ask, reply, answer: {"messages": [ask, without(reply, "reasoning_details"), answer]}),
        ("DeepSeek", lambda ask, reply, answer: {"messages": [ask, without(reply, "reasoning_content"), answer]}),
        ("DeepSeek", lambda *_: {"response_format": {"type": "json_schema"}}),
        ("Mistral", lambda ask, reply, answer: {"messages": [ask, ask]}),
        ("Mistral", lambda ask, reply, answer: {"messages": [ask, reply, answer, ask]}),
        ("Mistral", lambda ask, reply, answer: {"messages": [ask, calls("a"), result("a", ""), system("Be brief.")]}),
        ("Mistral", lambda *_: {"max_completion_tokens": 10}),
        ("LiteLLM", lambda ask, reply, answer: {"messages": [user("Stop."), reply, answer]}),
    ],
)
def test_chat_servers(server, broken):
    api = getattr(chat_servers, server)()
    create, reply = api.client().chat.completions.create, api.reply(calls=1)
    api.script += [reply, api.reply("Done.")]
    create(model="m", messages=[user("Go.")])
    history = [user("Go."), reply, result(reply["tool_calls"][0]["id"], "ok")]
    create(model="m", messages=history)
    with pytest.raises(openai.APIStatusError):
        create(**{"model": "m", "messages": history} | broken(*history))


@pytest.mark.parametrize(
    "broken",
    [
        lambda reasoning, call, output: [call, output],
        lambda reasoning, call, output: [reasoning],
        lambda reasoning, call, output: [reasoning, call],
        lambda reasoning, call, output: [output],
        lambda reasoning, call, output: [reasoning | {"encrypted_content": "cut"}, call, output],
        lambda reasoning, call, output: [reasoning, call | {"parsed_arguments": {}}, output],
        lambda reasoning, call, output: [reasoning, call, output | {"type": "custom_tool_call_output"}],
        lambda reasoning, call, output: [output | {"type": "program_output"}],
        lambda reasoning, call, output: [call | {"type": "tool_search_call", "id": "ts_1"}, output],
        lambda *_: [{"type": "additional_tools", "role": "developer", "content": "[]"}],
        lambda *_: [{"type": "compaction_trigger"}, user("Go.")],
    ],
)
def test_responses(broken):
    api = OpenAIApi()
    create, (reasoning, call) = api.client().responses.create, api.thought_and_calls()
    items = [reasoning, call, {"type": "function_call_output", "call_id": call["call_id"], "output": "ok"}]
    create(model="m", input=[user("Go."), *items])
    with pytest.raises(openai.BadRequestError):
        create(model="m", input=[user("Go."), *broken(*items)])


@pytest.mark.parametrize(
    "broken",
    [
        lambda *_: {"system": "Another prompt."},
        lambda *_: {"tools": [{"name": "shell", "input_schema": {"type": "object"}}]},
        lambda ask, blocks, answer: {"messages": [user("Stop."), assistant(blocks), answer]},
        lambda ask, blocks, answer: {"messages": [ask, assistant(blocks), ask]},
        lambda ask, blocks, answer: {"messages": [ask, assistant("No call."), answer]},
        lambda ask, blocks, answer: {"messages": [ask, assistant([blocks[0] | {"thinking": ""}, *blocks[1:]]), answer]},
        lambda ask, blocks, answer: {"messages": [ask, assistant([blocks[2], blocks[1], *blocks[3:]]), answer]},
        lambda ask, blocks, answer: {"messages": [ask, assistant([blocks[1], blocks[2] | {"content": "cut"}]), ask]},
        lambda ask, blocks, answer: {"messages": [ask, assistant([blocks[3] | {"tools": ["cut"]}]), ask]},
        lambda *_: {"messages": [user([{"type": "text", "text": "Go."} | MARK] * 5)]},
        lambda *_: {"messages": [user([{"type": "text", "text": "Go."} | MARK])], "cache_control": HOUR},
    ],
)
def test_anthropic(broken):
    api = AnthropicApi()
    create, (thinking, use) = api.client().messages.create, api.thought_and_calls()
    search = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []}
    blocks = [thinking, search, found, {"type": "mcp_tool_listing", "mcp_server_name": "crm", "tools": []}, use]
    api.script.append(blocks)
    request = {"model": "m", "max_tokens": 10, "system": "Be brief.", "messages": [user("Go.")]}
    create(**request)
    answer = user([{"type": "tool_result", "tool_use_id": use["id"], "content": "ok"} | MARK])
    request["messages"] += [assistant(blocks), answer]
    create(**request)
    with pytest.raises(anthropic.BadRequestError):
        create(**request | broken(user("Go."), blocks, answer))
