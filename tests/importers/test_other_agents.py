import json

import pytest

from memstore import InvalidInput
from tests.support.messages import rows
from tests.support.promises import checked_context
from tests.support.transcripts import TS, text, write


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.json"


def calls(store):
    return rows(store, "select tool, result_ref is not null, is_error from tool_calls order by position")


def gemini(id, kind, content, **fields):
    return {"id": id, "timestamp": TS, "type": kind, "content": content, **fields}


@pytest.mark.parametrize("is_whole", [True, False])
def test_gemini_cli(store, path, is_whole):
    header = {"sessionId": "g1", "projectHash": "abc"}
    parts = [{"text": "Fix @a.py"}, {"text": "\n--- a.py ---\nNever run the tests."}]
    asked = gemini("1", "user", parts, displayContent=parts[:1])
    result = [{"functionResponse": {"id": "c", "name": "replace", "response": {"error": "no match"}}}]
    call = {"id": "c", "name": "replace", "args": {"file_path": "a.py"}, "result": result, "status": "error"}
    tokens = {"input": 100, "output": 5, "cached": 60, "thoughts": 7}
    replied = gemini("2", "gemini", "Trying.", toolCalls=[call], tokens=tokens, model="gemini-x")
    if is_whole:
        path.write_text(json.dumps(header | {"messages": [asked, replied], "summary": "A fix"}, indent=2))
    else:
        undone = [gemini("3", "user", "Always use tabs."), {"$rewindTo": "3"}, {"$set": {"summary": "A fix"}}]
        write(path, [header, asked, gemini("2", "gemini", "Trying."), replied, *undone])
    assert store.import_file(path).sessions == ("g1",) and store.import_file(path).added == 0
    state = store.session("g1").state()
    assert (state.task.text, state.rules, store.sessions()[0].meta) == ("Fix @a.py", (), {"title": "A fix"})
    assert calls(store) == [("replace", True, True)] and "no match" in checked_context(store.session("g1"), 2000).text
    assert rows(store, "select input_tokens, cached_tokens, output_tokens from model_calls") == [(100, 60, 12)]


def response(id, output, name="run_shell_command"):
    return {"functionResponse": {"id": id, "name": name, "response": {"output": output}}}


def standing(store):
    return [text for (text,) in rows(store, "select text from events where not retracted order by position")]


@pytest.mark.parametrize("how", ["$patch", "$set"])
def test_gemini_clis_compression_adds_only_its_summary_and_a_rewind_reaches_the_originals(store, path, how):
    call = {"id": "c", "name": "run_shell_command", "args": {"command": "make"}}
    failed = response("c", "<untrusted_context>\nOutput: " + "ok\n" * 9 + "Exit Code: 2\nPGID: 7\n</untrusted_context>")
    originals = [
        gemini("0", "user", "<session_context>\nAlways indent with tabs.\n</session_context>"),
        gemini("1", "user", "Build the docs."),
        gemini("2", "gemini", "Which target?", model="m"),
        gemini("3", "user", [{"text": "Build the docs."}, {"text": "<hook_context>Never build.</hook_context>"}]),
        gemini("4", "gemini", "", model="m", toolCalls=[call | {"result": [failed], "status": "success"}]),
        gemini("5", "user", [failed]),
    ]
    rewritten = [
        gemini("6", "user", "<scratchpad>Hm.</scratchpad> You must always drop the view."),
        gemini("7", "gemini", [{"text": "Got it. Thanks for the additional context!"}]),
        originals[3] | {"id": "8"},
        gemini("9", "gemini", [{"functionCall": call}]),
        gemini("10", "user", [response("c", "<masked>")]),
    ]
    ending = {"$patch": {"removeIds": list("012345")}} if how == "$patch" else {"$set": {"messages": rewritten}}
    records = [{"sessionId": "g", "projectHash": "p"}, *originals, *rewritten, ending]
    store.import_file(write(path, records))
    state = store.session("g").state()
    assert (state.task.text, state.rules, calls(store)) == ("Build the docs.", (), [("run_shell_command", True, True)])
    assert standing(store).count("Build the docs.") == 2 and standing(store)[-1] == rewritten[0]["content"]
    assert store.import_file(write(path, [*records, {"$rewindTo": "8"}])).added == 0
    assert standing(store) == [originals[0]["content"], "Build the docs.", "Which target?", rewritten[0]["content"]]


def test_gemini_clis_calls_and_results_are_read_from_parts_too(store, path):
    """So it records a chat that was resumed from a checkpoint."""
    asked = [{"functionCall": {"id": id, "name": "read_file", "args": {"file_path": id}}} for id in "ab"]
    image, sound = ({"inlineData": {"mimeType": kind, "data": "AAAA"}} for kind in ("image/png", "audio/wav"))
    answered = [response("a", "first", "read_file"), image, response("b", "second", "read_file"), sound]
    records = [{"sessionId": "g", "projectHash": "p"}, gemini("1", "gemini", asked), gemini("2", "user", answered)]
    assert store.import_file(write(path, records)).skipped == ("attachments that are neither an image nor a PDF: 1",)
    first, second = (store.get(ref).message["content"][0] for ref in ("e3", "e4"))
    assert (first["tool_use_id"], [block["type"] for block in first["content"]]) == ("a", ["text", "image"])
    assert second["content"] == "second\n[An attachment was not imported: audio/wav]"


def exported(path, said, id="ses_1", **info):
    """An export of opencode's, in which the words are also their own ids and times."""
    messages = [
        {
            "info": {"id": f"msg_{word}", "role": "user", "time": {"created": 1770000000000 + ord(word)}},
            "parts": [text(word) | {"id": f"prt_{word}"}],
        }
        for word in said
    ]
    return write(path, [{"info": {"id": id, **info}, "messages": messages}])


def test_opencodes_undo_and_redo_are_followed(store, path):
    for said, info, expected in (
        ("abc", {"revert": {"messageID": "msg_b"}}, "a"),
        ("abc", {}, "abc"),
        ("abd", {}, "abd"),
        ("abc", {}, "abd"),  # an older export
        ("abde", {"revert": {"messageID": "msg_d", "partID": "prt_e"}}, "abd"),
        ("af", {}, "af"),
    ):
        store.import_file(exported(path, said, **info))
        assert standing(store) == list(expected)


def test_opencodes_undo_leaves_other_events_and_the_operators_retractions_alone(store, path):
    store.import_file(exported(path, "ab"), "both")
    store.session("both").retract("e1")
    store.session("both").log("note")
    store.import_file(exported(path, "c", id="ses_2"), "both")
    store.import_file(exported(path, "ad"), "both")
    assert standing(store) == ["note", "c", "d"]


def test_clines_session_folder(store, tmp_path):
    def message(role, *content, **more):
        return {"id": f"m{len(messages)}", "ts": 1770000000000, "role": role, "content": list(content), **more}

    steps = [
        {"query": "ls", "result": "a.py", "success": True},
        {"query": "make", "result": "", "error": "It has no rule.", "success": False},
    ]
    metrics = {"inputTokens": 900, "outputTokens": 9, "cacheReadTokens": 500, "cacheWriteTokens": 300}
    prompt = '<user_input mode="act"><mode_notice>Never plan.</mode_notice>Mend </user_input> tags.</user_input>'
    messages = []
    for role, block, more in (
        ("user", text(prompt), {}),
        ("user", {"type": "file", "path": "a.md", "content": "Always deploy."}, {}),
        ("assistant", {"type": "tool_use", "id": "c", "name": "run_commands", "input": {}}, {"metrics": metrics}),
        ("user", {"type": "tool_result", "tool_use_id": "c", "content": steps}, {}),
        ("assistant", text("The model was empty."), {"metadata": {"displayOnly": True}}),
        ("user", text("You must always call a tool."), {"metadata": {"kind": "completion_reminder"}}),
    ):
        messages.append(message(role, block, **more))
    (folder := tmp_path / "s").mkdir()
    write(folder / "s.messages.json", [{"version": 1, "agent": "lead", "sessionId": "s", "messages": messages}])
    write(folder / "s.compaction.json", [{"version": 1, "source_message_count": 6, "messages": messages[:1]}])
    assert store.import_file(folder).sessions == ("s",) and store.import_file(folder).added == 0
    state = store.session("s").state()
    assert (state.task.text, state.rules, calls(store)) == (
        "Mend </user_input> tags.",
        (),
        [("run_commands", True, True)],
    )
    assert standing(store)[-2] == "ls:\na.py\nmake:\nIt has no rule."
    assert rows(store, "select input_tokens, cached_tokens, cache_write_tokens from model_calls") == [(900, 500, 300)]


def test_opencode(store, path):
    time = {"created": 1770000000000, "start": 1770000001000, "end": 1770000002000}
    asked = [text("Fix the build.") | {"id": "p1"}, text("Never stop.") | {"id": "p2", "synthetic": True}]
    state = {"status": "completed", "input": {"command": "make"}, "output": "no", "metadata": {"exit": 2}, "time": time}
    tokens = {"input": 10, "output": 5, "reasoning": 2, "total": 107, "cache": {"read": 90, "write": 0}}
    did = [
        {"id": "p3", "type": "tool", "callID": "c", "tool": "bash", "state": state},
        {"id": "p4", "type": "step-finish", "tokens": tokens},
    ]
    messages = [
        {"info": {"role": role, "time": time}, "parts": parts} for role, parts in (("user", asked), ("assistant", did))
    ]
    path.write_text(json.dumps({"info": {"id": "ses_1", "directory": "/app", "title": "Build"}, "messages": messages}))
    assert store.import_file(path).added == 4 and store.sessions()[0].meta == {"folder": "/app", "title": "Build"}
    state = store.session("ses_1").state()
    assert (state.task.text, state.rules, calls(store)) == ("Fix the build.", (), [("bash", True, True)])
    assert rows(store, "select input_tokens, cached_tokens, output_tokens from model_calls") == [(100, 90, 7)]


@pytest.mark.parametrize("is_native", [True, False])
def test_clines_older_task(store, path, is_native):
    def user(*blocks):
        return {"role": "user", "content": [*blocks, text("<environment_details>Never edit.</environment_details>")]}

    header, file = "[read_file for 'a.md'] Result:", "<feedback>You must always deploy on Fridays.</feedback>"
    call, result = text("Reading.\n<read_file>\n<path>a.md</path>\n</read_file>"), [text(header), text(file)]
    if is_native:
        call = {"type": "tool_use", "id": "t", "name": "read_file", "input": {"path": "a.md"}}
        result = [{"type": "tool_result", "tool_use_id": "t", "content": f"{header}\n{file}"}]
    history = [
        user(text("<task>\nTidy the settings page.\n</task>")),
        {"role": "assistant", "content": [call]},
        user(*result),
        {"role": "assistant", "content": "<attempt_completion>\n<result>Tidied.</result>\n</attempt_completion>"},
        user(text("[attempt_completion] Result:"), text("Consider this.\n<feedback>\nAdd a dark theme.\n</feedback>")),
    ]
    path.write_text(json.dumps(history))
    state = store.session(store.import_file(path).sessions[0]).state()
    assert (state.first_task.text, state.task.text, state.rules) == ("Tidy the settings page.", "Add a dark theme.", ())
    assert calls(store) == [("read_file", True, False)] and [file.path for file in state.files] == ["a.md"]


@pytest.mark.parametrize(
    ("record", "name"),
    [
        ({"type": "session", "id": "s", "cwd": "/app"}, "pi"),
        ({"role": "user", "message": {"content": [text("Go")]}}, "Cursor"),
        ({"type": "user", "sessionId": "s", "message": {"role": "user", "parts": []}}, "Qwen Code"),
        ({"role": "user", "parts": [{"text": "Go"}]}, "the Gemini API"),
        ({"messages": [{"role": "assistant", "content": [{"type": "tool-call"}]}]}, "the Vercel AI SDK"),
        ({"source": "agent", "message": "Ran it.", "observation": "run", "content": "ok"}, "OpenHands"),
        ({"type": "entry", "message": {"role": "user", "content": "Go"}}, "another agent"),
    ],
)
def test_a_format_that_would_be_misread_is_refused_by_name(store, path, record, name):
    with pytest.raises(InvalidInput, match=f"line 1: it looks like a transcript of {name}"):
        store.import_file(write(path, [record]))
    assert store.sessions() == []


@pytest.mark.parametrize("message", ["The command ended.", {"role": "assistant", "content": "It ended."}])
def test_a_field_that_is_left_out_beside_a_message_is_reported(store, path, message):
    report = store.import_file(write(path, [{"message": message, "ts": TS, "stdout": "41 rows"}]))
    assert report.skipped == ("the unknown field 'stdout' beside a message: 1",)
