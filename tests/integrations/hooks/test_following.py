"""Hooks read the host's transcript as it grows."""

import json
import time
from types import SimpleNamespace

import pytest

from memstore.importers import following
from memstore.importers.following import Follower
from memstore.integrations.hooks import capture, run
from memstore.session import parts_of
from tests.support.data import DATA, needs_data
from tests.support.messages import rows
from tests.support.transcripts import claude, reply, text, tool_result, tool_use, write

EVERYTHING = "select session, role, text, retracted from events order by position"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "_LAG_SECONDS", 0.05)
    return tmp_path / "home/.claude/projects/app/s1.jsonl"


def said(store):
    return [text for (text,) in rows(store, "select text from events where not retracted order by position")]


def test_what_no_hook_is_told_of_is_logged_in_its_place(hook, store, path):
    records = [
        claude("user", "Fix it."),
        reply("m1", text("Looking.")),
        reply("m1", tool_use("t1", "rm -r build")),
        tool_result("t1", "Denied", is_error=True),
        reply("m2", tool_use("t2", "ls")),
        tool_result("t2", "a.py"),
        reply("m3", text("Done.")),
    ]
    hook("UserPromptSubmit", prompt="Fix it.", transcript_path=str(path))
    write(path, records[:4])  # the host's writing lags
    hook("PostToolUse", tool_name="Bash", tool_use_id="t2", tool_response="a.py", transcript_path=str(path))
    write(path, records)
    hook("Stop", last_assistant_message="Done.", transcript_path=str(path))
    expected = ["Fix it.", "Looking.", "rm -r", "Denied", "ls", "a.py", "Done."]
    assert all(part in logged for part, logged in zip(expected, said(store), strict=True))
    assert store.import_file(path).added == 0


def test_one_hook_reads_for_a_burst_of_calls(hook, store, path, monkeypatch):
    records, fields = [claude("user", "One")], {"transcript_path": str(path)}
    write(path, records)
    hook("Stop", **fields)

    def meanwhile(seconds):
        write(path, [*records, claude("user", "Two")])
        hook("PostToolUse", "--background", **fields)
        assert said(store) == ["One"]

    monkeypatch.setattr(run, "time", SimpleNamespace(time=time.time, sleep=meanwhile))
    hook("PostToolUse", "--background", **fields)
    assert said(store) == ["One", "Two"] and not list(store.path.rglob("*.due"))


def test_a_session_that_keeps_no_transcript_is_logged_from_the_hooks(hook, store, path):
    hook("UserPromptSubmit", prompt="Hello", transcript_path=str(path))
    hook("Stop", last_assistant_message="Hi", transcript_path=str(path))
    assert said(store) == ["Hello", "Hi"]


def test_the_next_start_finishes_a_session_that_was_killed_and_masks_as_it_did(hook, store, path):
    records, key = [claude("user", "One")], "ghp_" + "a1B2" * 9
    hook("UserPromptSubmit", "--redact", prompt="Two", transcript_path=str(write(path, records)))
    write(path, [*records, claude("user", f"Two {key}")])
    hook("SessionStart", session_id="s2", source="startup")
    assert [text[:3] for text in said(store)] == ["One", "Two"] and key not in str(said(store))


def test_a_bad_record_or_a_rewritten_file_stops_nothing(store, path, tmp_path):
    recorder = parts_of(store.session("s1"))[0].recorder
    one, long = claude("user", "One"), claude("user", "Taken back. " * 50)
    follower = Follower(recorder, tmp_path / "marks", write(path, [one, claude("user", 7), long]))
    assert follower.catch_up() and len(follower.problems) == 1
    write(path, [one, claude("user", "Two"), claude("user", "Three " * 200)])
    follower.catch_up()
    assert [text.split()[0] for text in said(store)] == ["One", "Taken", "Two", "Three"]


def test_a_bookmark_that_is_ahead_of_the_log_is_dropped(open_store, path, tmp_path):
    write(path, [claude("user", "One")])
    for store in (open_store("first"), open_store("restored")):
        Follower(parts_of(store.session("s1"))[0].recorder, tmp_path / "marks", path).catch_up()
        assert said(store) == ["One"]


def test_a_hook_that_is_first_to_see_a_wrapped_session_gives_it_wraps_group(hook, store, path, monkeypatch):
    monkeypatch.setenv("MEMSTORE_PROXIED", "1")
    monkeypatch.setenv("MEMSTORE_PROXIED_GROUP", "project")
    write(path, [claude("user", "One")])
    hook("SessionStart", source="startup", transcript_path=str(path))
    hook("UserPromptSubmit", prompt="One", transcript_path=str(path))
    assert [info.group for info in store.sessions()] == ["project"]


def test_behind_the_proxy_hooks_log_nothing_until_the_session_is_resumed_without_it(hook, store, path, monkeypatch):
    records, fields = [claude("user", "One")], {"transcript_path": str(path)}
    with monkeypatch.context() as wrapped:
        wrapped.setenv("MEMSTORE_PROXIED", "1")
        hook("UserPromptSubmit", prompt="One", **fields)
        write(path, records)
        hook("Stop", **fields)
    hook("SessionStart", source="resume", **fields)
    write(path, [*records, claude("user", "Two", timestamp="2100-01-01T00:00:00Z")])
    hook("Stop", **fields)
    assert said(store) == ["Two"]


@needs_data
@pytest.mark.parametrize("name", ["claude-code/bc9922db4c84-0", "codex/small", "codex/fbad5717af5f-1"])
def test_following_a_real_transcript_in_pieces_gives_what_importing_it_does(open_store, tmp_path, monkeypatch, name):
    monkeypatch.setattr(following, "_BATCH_BYTES", 9000)
    whole, path = (DATA / f"transcripts/{name}.jsonl").read_bytes(), tmp_path / "growing.jsonl"
    followed, imported = open_store("followed"), open_store("imported")
    for size in (*range(0, len(whole), len(whole) // 37), len(whole)):
        path.write_bytes(whole[:size])
        Follower(parts_of(followed.session("s"))[0].recorder, tmp_path / "marks", path).catch_up()
    imported.import_file(path)
    assert rows(followed, EVERYTHING) == rows(imported, EVERYTHING)
    bills = "select count(*), sum(output_tokens) from model_calls"
    assert rows(followed, bills) == rows(imported, bills) and followed.import_file(path).added == 0
    marks = "".join(file.read_text() for file in (tmp_path / "marks").iterdir())
    assert not any(json.dumps(text[:80])[1:-1] in marks for text in said(followed) if len(text) > 80)
