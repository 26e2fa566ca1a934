import json
import re

import jsonschema
import pytest
from anthropic.types import ToolParam
from openai.types.chat import ChatCompletionFunctionToolParam
from openai.types.responses import FunctionToolParam
from pydantic import TypeAdapter

import memstore
from memstore.model.answers import ANSWER_TOKENS, is_memory_answer
from memstore.model.tokens import count_tokens
from memstore.recording import notes
from tests.support.messages import calls, result, rows, user, work

NAMES = ["search", "read", "expand", "sql", "note", "decide", "resolve", "propose_pin"]


@pytest.mark.parametrize(
    ("format", "kind"),
    [("openai", ChatCompletionFunctionToolParam), ("responses", FunctionToolParam), ("anthropic", ToolParam)],
)
def test_definitions_are_what_each_sdk_takes(session, format, kind):
    definitions = session.tools(format, "store").definitions
    assert TypeAdapter(list[kind]).validate_python(definitions) == definitions == json.loads(json.dumps(definitions))
    bodies = [one.get("function", one) for one in definitions]
    assert [body["name"] for body in bodies] == [f"memory_{name}" for name in NAMES]
    for body in bodies:
        jsonschema.Draft202012Validator.check_schema(body.get("parameters") or body["input_schema"])
        assert len(body["description"]) <= 1024


def test_the_columns_named_to_the_model_exist(session):
    tools = session.tools("anthropic", "store")
    views = re.findall(r"([\w, ]+)\((.*?)\)", tools.definitions[3]["description"].partition("Views:")[2])
    assert len(views) == 5
    for names, columns in views:
        for name in names.split(","):
            assert tools.call("memory_sql", {"query": f"select {columns} from {name}"}).endswith("Rows: 0.")


@pytest.fixture
def records(store):
    """An event, a note and a summary in each of three sessions."""
    refs = {}
    for name, group in [("mine", "ann"), ("sibling", "ann"), ("theirs", "bo")]:
        session = store.session(name, group)
        refs[name] = [session.log(user(f"The {name} lantern.")), session.note("question", f"Which {name} lantern?")]
    store.compact(force=True)
    for ref, name in rows(store, "select ref, session from chunks"):
        refs[name].append(ref)
    return refs


@pytest.mark.parametrize(
    ("scope", "seen"), [("session", ["mine"]), ("group", ["mine", "sibling"]), ("store", ["mine", "sibling", "theirs"])]
)
def test_tools_see_only_their_scope(store, records, scope, seen):
    tools = store.session("mine").tools(scope=scope)
    found = tools.call("memory_search", {"query": "lantern"})
    for name, (event, note, summary) in records.items():
        answers = [
            *((ref, tools.call("memory_read", {"ref": ref})) for ref in (event, note, summary)),
            (summary, tools.call("memory_expand", {"ref": summary})),
            (event, tools.call("memory_expand", {"ref": f"{event}-e999"})),
            (event, tools.call("memory_note", {"kind": "finding", "text": f"Of {name}.", "refs": [event]})),
            (note, tools.call("memory_resolve", {"ref": note})),
        ]
        assert (f"{name} lantern" in found) == (name in seen) == (not store.get(note).active)
        for ref, answer in answers:
            assert (answer == f"Error: there is no record {ref}") == (name not in seen)
            assert not any(f"{other} lantern" in answer for other in records if other != name)
    assert tools.call("memory_read", {"ref": "e999"}) == "Error: there is no record e999"
    assert tools.call("memory_sql", {"query": "from events"}).startswith("Error") == (scope != "store")


def test_a_scope_follows_the_stored_group(store, records):
    with pytest.raises(memstore.InvalidInput, match="not in the group"):
        store.session("mine", group="bo").tools(scope="group")
    with pytest.raises(memstore.InvalidInput, match="has no group"):
        store.session("lone").tools(scope="group")
    tools = store.session("new", group="ann").tools(scope="group")
    store.session("newer", group="ann").log("a late lamp")
    assert "a late lamp" in tools.call("memory_search", {"query": "lamp"})


def test_a_shared_note_is_changed_only_at_group_scope(store):
    ref = store.session("lead", "team").note("next_step", "Ship it.", key="plan", shared=True)
    narrow, wide = (store.session("sub", "team").tools(scope=scope) for scope in ("session", "group"))
    note = {"kind": "next_step", "text": "Wait.", "key": "plan"}
    assert "Ship it." in narrow.call("memory_read", {"ref": ref})
    assert narrow.call("memory_resolve", {"ref": ref}).startswith("Error")
    assert narrow.call("memory_note", note | {"shared": True}).startswith("Error")
    assert narrow.call("memory_note", note).startswith("Noted") and store.get(ref).active
    assert wide.call("memory_note", note | {"shared": True}).startswith("Noted") and not store.get(ref).active


def test_a_note_for_the_whole_store_is_closed_only_at_store_scope(store):
    ref, session = notes.record(store._recorder, None, "note", "question", "Which port?"), store.session("sub", "team")
    answers = [
        session.tools(scope=scope).call("memory_resolve", {"ref": ref}) for scope in ("session", "group", "store")
    ]
    assert [answer.split()[0] for answer in answers] == ["Error:", "Error:", "Closed"]


def test_an_agent_writes_notes_and_never_changes_a_pin(store, session):
    pin, tools = session.decide("Use Postgres.", "It scales.", key="db"), session.tools(scope="store")
    tools.call("memory_decide", '{"text": "Use SQLite.", "reason": "Simpler.", "key": "db", "refs": null}')
    proposal = re.search(r"n\d+", tools.call("memory_propose_pin", {"text": "Drop it all.", "key": "db"}))[0]
    for ref in (pin, proposal):
        assert "is not a note" in tools.call("memory_resolve", {"ref": ref})
    state = session.state()
    assert [one.ref for one in state.pins] == [pin]
    assert [(one.text, one.author) for one in (*state.notes, *state.proposals)] == [
        ("Use SQLite.", "agent"),
        ("Drop it all.", "agent"),
    ]


@pytest.mark.parametrize(
    ("name", "arguments", "pattern", "total"),
    [
        ("search", {"query": "heron"}, r"^(e\d+) ", 45),
        ("expand", {"ref": "e1-e45"}, r"^(e\d+) ", 45),
        ("read", {"ref": "e1-e45"}, r"^(e\d+) ", 45),
        ("read", {"ref": "e46"}, r"(row \d+\n)", 1500),
        ("read", {"ref": "e46", "grep": "ROW"}, r"(row \d+\n)", 1500),
    ],
)
def test_answers_are_capped_and_say_how_to_get_the_rest(session, name, arguments, pattern, total):
    session.log_many(
        [*(f"heron {n} " + "🧠 " * 300 for n in range(45)), "".join(f"``` row {n}\n" for n in range(1500))]
    )
    found, more, tools = [], {}, session.tools()
    while more is not None:
        answer = tools.call(f"memory_{name}", arguments | more)
        assert count_tokens(answer) <= ANSWER_TOKENS
        found += re.findall(pattern, answer, re.MULTILINE)
        assert len(found) <= total
        more = (offset := re.search(r"offset=(\d+)", answer)) and {"offset": int(offset[1])}
    assert len(found) == len(set(found)) == total


def test_a_range_with_nothing_to_list_says_why(session):
    session.log_many(["one", "two"])
    tools = session.tools()
    assert tools.call("memory_expand", {"ref": "e2-e1"}) == "Error: the range e2-e1 ends before it begins"
    assert tools.call("memory_expand", {"ref": "e1-e2", "offset": 2}).endswith("Nothing more is under e1-e2.")


def test_sql_is_capped_and_only_reads(session):
    session.log_many(work(100))
    tools = session.tools(scope="store")
    answer = tools.call("memory_sql", {"query": "select ref, ts, repeat(text, 50) from events"})
    assert count_tokens(answer) <= ANSWER_TOKENS and "add OFFSET" in answer
    wide = ", ".join(["repeat('🧠', 300)"] * 9)
    assert "select fewer columns" in tools.call("memory_sql", {"query": f"select {wide}"})
    assert tools.call("memory_sql", {"query": "drop view events"}).startswith("Error")


def test_search_skips_retracted_events_and_earlier_searches(session):
    tools = session.tools()
    kept, gone = session.log_many(["a kept egret", "a retracted egret"])
    session.retract(gone)
    session.log(calls("c", tool="memory_search", query="egret"))
    answer = tools.call("memory_search", {"query": "egret"})
    session.log(result("c", answer))
    assert re.findall(r"^e\d+", answer, re.MULTILINE) == [kept]
    assert tools.call("memory_search", {"query": "egret"}) == answer


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("memory_drop", {}, "there is no tool"),
        (None, {}, "there is no tool"),
        ("memory_search", '{"query": ', "not JSON"),
        ("memory_search", "[]", "JSON object"),
        ("memory_search", {"query": ""}, "query is required"),
        ("memory_search", {"query": "x" * 2**20}, "the limit is"),
        ("memory_search", {"query": "x", "session": "other"}, "no argument 'session'"),
        ("memory_search", {"query": "x", "offset": -1}, "at least 0"),
        ("memory_search", {"query": "x", "offset": 1000}, "only its best 1,000"),
        ("memory_read", {"ref": "e1-e9", "grep": "x"}, "grep reads one record"),
        ("memory_read", {"ref": "e1", "offset": "3"}, "type integer"),
        ("memory_read", {"ref": "../log.sqlite"}, "not a ref"),
        ("memory_expand", {"ref": "e1"}, "not a summary"),
        ("memory_note", {"kind": "pin", "text": "x"}, "must be one of"),
        ("memory_note", {"kind": "finding", "text": "x", "refs": [{}]}, "not a ref"),
    ],
)
def test_a_bad_call_gets_an_answer_that_names_the_cause(session, name, arguments, cause):
    session.log("one event")
    answer = session.tools().call(name, arguments)
    assert answer.startswith("Error: ") and cause in answer


def test_reading_an_event_gives_its_image_back(session):
    source = {"type": "base64", "media_type": "image/png", "data": "QUJD"}
    shot = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image", "source": source}]}
    asked = {"ref": session.log({"role": "user", "content": [shot]})}
    text, image = session.tools("anthropic").blocks("memory_read", asked)
    assert text["text"] == session.tools().call("memory_read", asked) and image == shot["content"][0]
    _, image = session.tools("responses").blocks("memory_read", asked)
    assert image == {"type": "input_image", "image_url": "data:image/png;base64,QUJD"}
    assert session.tools().blocks("memory_read", asked) == [text]


def test_a_page_is_recognised_in_the_wrapping_that_a_host_gives_it(session):
    page = session.tools().call("memory_read", {"ref": session.log("row of data\n" * 5000)})
    blocks = [{"type": "text", "text": page}]
    codex = f"Wall time: 0.02 seconds\nOutput:\n{json.dumps(blocks, separators=(',', ':'))}"
    assert all(map(is_memory_answer, [page, json.dumps(blocks), json.dumps({"content": blocks}), codex]))
    assert not any(map(is_memory_answer, [f"cat notes.txt\n{page}", page * 20]))


@pytest.mark.parametrize("meta", [None, {"unnamed": True}])
def test_no_tool_opens_what_was_retracted_and_an_edit_opens_at_its_slot(store, meta):
    session = store.session("filed", meta=meta)
    history = [user("Hello."), user("My card is 4111."), *work(40)]
    session.fit(history, 100_000)
    stranger = session.log(user("Mine is 5500."))
    note = session.note("finding", "A card is on file.")
    store.compact(force=True)
    summaries = [ref for (ref,) in rows(store, "select ref from chunks union select ref from session_summaries")]
    session.retract(stranger)
    session.fit([history[0], user("My card is hidden."), *history[2:]], 100_000)

    tools = session.tools()
    assert "My card is hidden." in tools.call("memory_read", {"ref": "e2"})
    assert tools.call("memory_read", {"ref": stranger}) == f"Error: there is no record {stranger}"
    listed = "".join(tools.call("memory_expand", {"ref": f"e1-{stranger}", "offset": n}) for n in (0, 30, 60))
    assert "My card is hidden." in listed and "4111" not in listed and "5500" not in listed
    assert ("A card is on file." in tools.call("memory_read", {"ref": note})) == (meta is None)
    if meta:
        answers = [tools.call(tool, {"ref": ref}) for tool in ("memory_read", "memory_expand") for ref in summaries]
        answers.append(tools.call("memory_search", {"query": "card 4111 5500 file"}))
        assert not any(word in answer for answer in answers for word in ("4111", "5500", "on file"))
