"""What memstore does not know goes back untouched and in its place, and a cut shortens only text."""

import json
import sys

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from memstore.storage.writer import NewEvent
from tests.support.hosted import OpenAIApi
from tests.support.messages import assistant, calls, result, rows, system, user, work
from tests.support.promises import FORMATS, checked_context
from tests.support.rules import blocks_of, check_template

LONG = "".join(f"line {n} of the long text\n" for n in range(1500))
NEW = {"added_later": {"mode": "fast"}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "QUJDREVG"}}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def use(id):
    return {"type": "tool_use", "id": id, "name": "shell", "input": {}}


def answer(id, content, **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **fields}


def later_chat(words):
    call = calls("a")["tool_calls"][0] | {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    return [
        user([text(words) | NEW, {"type": "hologram", "url": "h"}]) | NEW,
        assistant(words) | {"tool_calls": [call], "reasoning_content": words} | NEW,
        result("a", words) | NEW,
    ]


def later_responses(words):
    return [
        user([text(words, "input_text") | NEW, {"type": "input_hologram", "url": "h"}]),
        {"type": "weather_report", "id": "wr_1", "sky": "clear"},
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA"} | NEW,
        {"type": "teleport_call", "id": "tc_1", "call_id": "a", "input": words} | NEW,
        {"type": "teleport_call_output", "call_id": "a", "output": words} | NEW,
    ]


def later_anthropic(words):
    own = [{"type": "map_tool_use", "id": "srv_1"}, {"type": "map_tool_result", "tool_use_id": "srv_1"}]
    return [
        user([text(words) | NEW, {"type": "hologram", "url": "h"}]),
        assistant([*own, text(words), use("a") | NEW]) | NEW,
        user([answer("a", [text(words), {"type": "hologram"}], **NEW)]),
    ]


LATER = {"openai": later_chat, "responses": later_responses, "anthropic": later_anthropic}


def normalised(value):
    """With one word for each long or cut text, and no cache mark."""
    if isinstance(value, dict):
        return {key: normalised(item) for key, item in value.items() if key != "cache_control"}
    if isinstance(value, list):
        return [*map(normalised, value)]
    return "words" if isinstance(value, str) and value.startswith("line 0 of") else value


@pytest.mark.parametrize("most", [None, 200], ids=["whole", "cut"])
@pytest.mark.parametrize("format", LATER)
def test_what_a_later_sdk_adds_stays_in_its_place(session, format, most):
    session.log_many(LATER[format](LONG))
    context = checked_context(session, 100_000, format=format, max_message_tokens=most)
    assert normalised(context.messages) == LATER[format]("words")
    assert (context.tokens < 700) == bool(context.receipt.extracted) == bool(most)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("logged", LATER)
def test_the_words_around_it_reach_every_other_format(session, logged, format):
    session.log_many(LATER[logged]("zeppelin"))
    assert checked_context(session, 4000, format=format).text.count("zeppelin") >= 3


@pytest.mark.parametrize(
    "messages",
    [
        [user([text("Hello.") | {"extra": LONG}])],
        [user("Hello.") | {"extra": LONG}],
        [system("Hello.") | {"name": LONG}],
        [calls("9f3k" * 5000), result("9f3k" * 5000, "ok")],
        [assistant(None) | {"reasoning_details": [{"type": "reasoning.encrypted", "data": "9f3k" * 5000}]}],
    ],
)
def test_all_that_is_sent_is_counted(session, messages):
    session.log_many(messages)
    assert len(json.dumps(checked_context(session, 1000).messages)) < 5000


def test_a_group_that_cannot_be_cut_is_data_with_its_newest_result(session):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA" * 5000}
    made = [{"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": "f", "arguments": "{}"} for id in "ab"]
    outputs = [{"type": "function_call_output", "call_id": id, "output": f"start of {id}\n{LONG}"} for id in "ab"]
    session.log_many([reasoning, *made, *outputs])
    (sent,) = checked_context(session, 1000, format="responses").messages
    assert all(part in sent["content"] for part in ("Calls and results (e1-e5)", "start of a", "start of b"))


@pytest.mark.parametrize("format", FORMATS)
def test_a_message_of_calls_needs_no_content(session, format):
    history = [{"role": "assistant", "tool_calls": calls("a", tool="deploy")["tool_calls"]}, result("a", "ok")]
    session.log_many(history)
    context = checked_context(session, 1000, format=format)
    assert format != "openai" or context.messages == history
    assert "deploy" in context.text and "[memstore] Tool result" not in context.text


def test_a_cache_mark_takes_no_attachment_with_it(session):
    mark = {"cache_control": {"type": "ephemeral"}}
    history = [one for id in "abcde" for one in (assistant([use(id)]), user([answer(id, [PDF], **mark), PDF | mark]))]
    session.log_many([user([text("Go.")]), *history])
    assert normalised(checked_context(session, 50_000, format="anthropic").messages[1:]) == normalised(history)


def test_a_running_call_takes_more_results(session):
    history = [
        *(user([text("Build it.")]), assistant([use("a")]), user([answer("a", "started", status="running")])),
        *(assistant([use("wait")]), user([answer("wait", "woke"), answer("a", "half", status="running")])),
        *(assistant([text("Still at it.")]), user([answer("a", "built", status="completed"), text("Thanks.")])),
    ]
    session.log_many(history)
    assert normalised(checked_context(session, 4000, format="anthropic").messages) == history
    for message in work(12):
        session.log(message)
        assert "built" in checked_context(session, 4000).text
        checked_context(session, 700, format="anthropic")


def test_a_request_to_compact_is_sent_only_while_it_is_last(session):
    session.log_many([user("Go."), {"type": "compaction_trigger"}])
    assert checked_context(session, 1000, format="responses").messages[-1] == {"type": "compaction_trigger"}
    session.log(user("And on."))
    assert checked_context(session, 1000, format="responses").messages == [user("Go."), user("And on.")]


def test_an_item_whose_id_is_repeated_goes_without_it(session):
    api = OpenAIApi()
    reasoning, reply = api.thought_and(api.message("Done.") | {"phase": "final_answer"})
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    session.log_many([user("Go."), reasoning, reply, search, user("Again."), reasoning, reply, user("On."), search])
    context = checked_context(session, 1000, format="responses")
    bare = {key: reply[key] for key in reply if key != "id"}
    assert context.messages[:-1] == [user("Go."), reasoning, reply, search, user("Again."), bare]
    assert "web_search_call" in context.messages[-1]["content"]
    assert api.client().responses.create(model="m", input=context.messages)


def test_what_the_sdk_works_out_is_not_sent_back_even_from_an_old_log(session):
    from openai.types.responses import ParsedResponseFunctionToolCall

    call = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
    output, parsed = {"type": "function_call_output", "call_id": "a", "output": "ok"}, {"parsed_arguments": {"q": 1}}
    second = {"call_id": "b"}
    session.log_many(
        [ParsedResponseFunctionToolCall(**call, **parsed), output, call | parsed | second, output | second]
    )
    sent = checked_context(session, 1000, format="responses").messages
    assert sent == [call, output, call | second, output | second]
    assert OpenAIApi().client().responses.create(model="m", input=sent).output_text == "Done."


@pytest.mark.parametrize("budget", [700, 100_000])
def test_roles_alternate_with_notes_evidence_and_placeholders(session, budget):
    session.pin("Be brief.")
    for number in range(12):
        steps = [user(f"Question {number}. " * 20), calls(f"a{number}", f"b{number}"), result(f"a{number}", "ok")]
        for message in [*steps, assistant("An answer. " * 20), user("And this?"), calls(f"lost{number}")]:
            session.log(message)
            session.note("finding", f"Finding {number} of a {message['role']}.")
            check_template(checked_context(session, budget, ["Be brief."]).messages)
        check_template(checked_context(session, budget, query="Question 1").messages)


@pytest.mark.parametrize(
    "message",
    [
        HumanMessage("Rename zeppelin."),
        AIMessage("", tool_calls=[{"id": "a", "name": "rename", "args": {"what": "zeppelin"}}]),
        ToolMessage("Renamed zeppelin.", tool_call_id="a"),
        {"role": "user", "parts": [{"text": "Rename zeppelin."}]},
        {"role": "model", "parts": [{"functionCall": {"name": "rename", "args": {"what": "zeppelin"}}}]},
        {"role": "user", "content": [{"text": "Rename zeppelin."}]},
        {"role": "user", "message": {"content": [text("Rename zeppelin.")]}},
        {"role": "user", "says": "Rename zeppelin."},
        {"role": "user", "content": {"what": "zeppelin"}},
        {"role": "critic", "content": [None, 3, ["zeppelin"]]},
        {"role": "assistant", "tool_calls": ["zeppelin"]},
        {"role": "assistant", "content": "Renamed zeppelin.", "tool_calls": 3},
        {"type": "message", "content": "Rename zeppelin."},
    ],
)
def test_a_message_that_was_accepted_is_read_everywhere(store, session, message):
    session.log(message)
    store.compact(force=True)
    for format in FORMATS:
        context = checked_context(session, 1000, format=format)
        assert "zeppelin" in (context.text if format == "text" else json.dumps(context.messages))
    assert rows(store, "select count(*) from events where text like '%zeppelin%'") == [(1,)]
    assert store.search("zeppelin") and "zeppelin" in store.context(1000, "zeppelin").text


def test_langchains_messages_keep_their_roles(session):
    call = {"id": "a", "name": "rename", "args": {}}
    session.log_many([HumanMessage("Go."), AIMessage("", tool_calls=[call]), ToolMessage("ok", tool_call_id="a")])
    assert [message["role"] for message in checked_context(session, 1000).messages] == ["user", "assistant", "tool"]


def test_arguments_nested_past_the_recursion_limit_stay_text(session):
    deep = '{"x":' + "[" * sys.getrecursionlimit() + "]" * sys.getrecursionlimit() + "}"
    session.log({"type": "function_call", "call_id": "a", "name": "f", "arguments": deep})
    (block,) = blocks_of(checked_context(session, 100_000, format="anthropic").messages[1]["content"])
    assert block["input"] == {"input": deep}


def test_a_store_that_holds_a_message_without_its_role_still_works(store, session):
    """The first release stored a LangChain message like this."""
    stored = NewEvent(None, 0, json.dumps({"content": "Rename zeppelin."}), None, None, None)
    store._services.log.append(session.name, None, None, [stored], 0)
    assert "zeppelin" in checked_context(session, 1000).text and session.state() and store.context(1000).text
    store.compact(force=True)
    assert rows(store, "select role, text from events") == [("observation", "Rename zeppelin.")]
