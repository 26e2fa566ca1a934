import json

import pyarrow
import pytest

from tests.support.messages import rows
from tests.support.transcripts import codex, codex_command, codex_runs, codex_says, codex_script, codex_typed, write

HEADER = codex("session_meta", id="s1", cwd="/app", base_instructions={"text": "You are Codex."})


@pytest.fixture
def load(store, tmp_path):
    return lambda *records: store.import_file(write(tmp_path / "rollout.jsonl", [HEADER, *records]))


def asks(text):
    return [codex_says("user", text), codex_typed(text)]


def standing(store):
    return [text for (text,) in rows(store, "select text from events where not retracted order by position")]


def test_a_scripts_commands_and_patches_are_calls_of_their_own(store, load):
    changes = {"/app/tax.py": {"type": "update", "unified_diff": "@@\n-1\n+2"}}
    steps = [{"type": "FileChange", "id": "exec-1", "changes": changes}, codex_command("exec-2", "pytest", "boom", 1)]
    script = codex_script("c1", "await tools.apply_patch(made); await tools.exec_command({cmd: `${made}`})", steps)
    assert "still running" in str(load(*script[:2]).skipped)
    load(*script)
    calls = rows(store, "select tool, is_error from tool_calls order by position")
    assert calls == [("apply_patch", False), ("exec_command", True)]
    state = store.session("s1").state()
    assert ([file.path for file in state.files], [failure.command for failure in state.failures]) == (
        ["tax.py"],
        ["pytest"],
    )


@pytest.mark.parametrize(("more", "outcome"), [("tools.view_image({})", "completed"), ("", "failed")])
def test_a_script_that_failed_or_did_more_is_logged_too(store, load, more, outcome):
    load(*codex_script("c1", f"tools.exec_command({{}}); {more}", [codex_command("exec-1", "ls")], outcome))
    calls = rows(store, "select tool, is_error from tool_calls order by position")
    assert calls == [("exec", outcome == "failed"), ("exec_command", False)]


@pytest.mark.parametrize(
    ("source", "printed", "expected"),
    [
        ("text(await tools.exec_command({cmd: 'echo \\'\\u00e9\\'', tty: true,}))", ["a", "b"], [("echo 'é'", "a\nb")]),
        ("// tools.x\nconst cmd = `ls`; text(await tools.exec_command({cmd}))", ["a"], [("ls", "a")]),
        ("text(await tools.exec_command({cmd: 'cat tools.py'}))", ["a"], [("cat tools.py", "a")]),
        ('tools.exec_command({"cmd": "a"}); tools.exec_command({cmd: "b"})', ["1", "2"], [("a", "1"), ("b", "2")]),
        ('tools.exec_command({cmd: "a"}); tools.exec_command({cmd: "b"})', ["12"], None),
        ('if (x) await tools.exec_command({cmd: "rm a"})', [], None),
        ('const cmd = "rm " + name; tools.exec_command({cmd})', [], None),
        ("tools.exec_command({cmd: `rm ${name}`})", [], None),
    ],
)
def test_calls_that_codex_did_not_record_are_read_from_the_script_if_that_is_sure(
    store, load, source, printed, expected
):
    script = codex_script("c1", source, [])
    script[-1]["payload"]["output"] += [{"type": "input_text", "text": text} for text in printed]
    load(*script)
    query = "select arguments, text from tool_calls c join events e on e.ref = result_ref order by c.position"
    if expected:
        assert [(json.loads(given)["cmd"], output) for given, output in rows(store, query)] == expected
    else:
        assert rows(store, "select tool from tool_calls") == [("exec",)]


@pytest.mark.parametrize("heading", ["# Context from my IDE setup:", "# Files mentioned by the user:"])
@pytest.mark.parametrize("marker", ["## My request for Codex:", "## My request:"])
def test_the_editors_context_is_not_the_request(store, load, heading, marker):
    wrapper = f"{heading}\n\n## Active selection of the file:\nNever run the tests.\n\n{marker}\n"
    load(*asks(f"{wrapper}Sort the table.\n"), *asks(f"{wrapper}continue"))
    state = store.session("s1").state()
    assert (state.task.text, state.rules) == ("Sort the table.", ())


def test_only_what_codex_records_as_typed_is_the_users(store, load):
    notice = "Plugins are available. Never suggest one."
    wrapped = codex_says("user", f"{notice}\nSpeed up the export.")
    load(codex_says("user", notice), wrapped, codex_typed("Speed up the export."), codex_says("user", notice))
    state = store.session("s1").state()
    assert (state.first_task.text, state.task.text, state.rules) == ("Speed up the export.",) * 2 + ((),)
    assert standing(store) == [notice, notice, "Speed up the export.", notice]


def test_codexs_instructions_and_our_briefings_are_left_out(store, load):
    about = {"internal_chat_message_metadata_passthrough": {"content_item_kinds": ["permissions.instructions"]}}
    setup = [
        codex("response_item", type="additional_tools", role="developer"),
        codex_says("developer", "Ask.", **about),
    ]
    load(*setup, codex_says("developer", "You are Codex."), codex_says("developer", "[memstore] A pin."), *asks("Go"))
    assert standing(store) == ["Go"]


def test_turns_that_were_rolled_back_are_retracted(store, load):
    back = codex("event_msg", type="thread_rolled_back", num_turns=2)
    load(*asks("one"), *asks("two"), *codex_runs("c1", "ls", "a.py"), *asks("three"), back, *asks("four"))
    assert standing(store) == ["one", "four"]


def test_what_version_0_1_imported_is_known(store, load):
    for key in ("call:c1", "result:c1"):
        store.session("s1").log("as it was logged then", key=key)
    script = codex_script("c1", "tools.exec_command({})", [codex_command("exec-1", "ls")])
    assert load(*script, *asks("On")).added == 1


def test_a_compressed_rollout_is_read_and_a_broken_one_is_reported(store, tmp_path):
    plain = write(tmp_path / "plain.jsonl", [HEADER, *asks("Go")])
    (tmp_path / "old").mkdir()
    (tmp_path / "old/a.jsonl.zst").write_bytes(pyarrow.compress(plain.read_bytes(), "zstd", asbytes=True))
    (tmp_path / "old/b.jsonl.zst").write_bytes(b"not compressed at all")
    report = store.import_file(tmp_path / "old")
    assert standing(store) == ["Go"] and "b.jsonl.zst cannot be decompressed" in report.skipped[0]
    assert store.import_file(plain).added == 0
