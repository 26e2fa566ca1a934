"""Bringing the log up to date in a hook, from the session's transcript.

For a session with none, the hook's own input is logged as the events that a transcript would give.
"""

import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from memstore.errors import Unavailable
from memstore.importers.following import Follower, catch_up_all
from memstore.importers.formats import building
from memstore.importers.formats.claude_code import long_output
from memstore.importers.keys import (
    describe,
    hand_to_proxy,
    hash_text,
    host_target,
    is_proxied,
    next_key,
    position_of,
    take_from_proxy,
    tool_key,
)
from memstore.integrations.hooks.options import CAPTURED
from memstore.integrations.hooks.project import HOSTS_FOLDER
from memstore.model.authorship import AGENT, MACHINE, is_machine_text
from memstore.model.checks import check_name
from memstore.model.messages import Json
from memstore.model.records import Entry
from memstore.recording.events import append, check_entry
from memstore.recording.recorder import Recorder, Target
from memstore.services import Services
from memstore.storage.disk import publish
from memstore.storage.writer import fingerprint

_WAITING = ".hooks"  # a folder in the store, for input that the next hook logs
_REDACT = "memstore.redact"
_LAG_SECONDS = 0.5  # how long a host may take to write what it has told a hook

# The role of each event that carries a text, and the field that holds it.
_TEXTS = {
    "UserPromptSubmit": ("user", "prompt"),
    "Stop": ("assistant", "last_assistant_message"),
    "SubagentStop": ("assistant", "last_assistant_message"),
}


def capture(store: Path, payload: Json, redact: bool) -> None:
    """Log what has been waiting, then what is new. If the store is locked, that waits for the next hook too."""
    now, waiting = time.time(), sorted((store / _WAITING).glob("*.json"))
    is_wrapped = os.environ.get("MEMSTORE_PROXIED") in ("1", "shadow")
    try:
        with Services(store, sync=False, redact=redact, author="hook") as services:
            recorder, bookmarks = services.recorder, store / HOSTS_FOLDER
            for file in waiting:
                _catch_up(recorder, bookmarks, file)
            if is_wrapped and payload["hook_event_name"] in CAPTURED:
                with recorder.log.read() as reader:
                    usual = os.environ.get("MEMSTORE_PROXIED_GROUP")
                    target = host_target(reader, session_of(payload), payload["session_id"], usual=usual)
                hand_to_proxy(recorder, target)
            elif payload.get("source") == "resume" and not is_wrapped:
                take_from_proxy(recorder, session_of(payload))
            if payload["hook_event_name"] == "UserPromptSubmit" and _is_to_come(payload):
                _put_off(store, payload, now, redact)
            else:
                _log(recorder, bookmarks, payload, now)
            if payload["hook_event_name"] in ("SessionStart", "SessionEnd"):
                catch_up_all(recorder, bookmarks)
    except Unavailable:
        if payload["hook_event_name"] in CAPTURED and not is_wrapped:
            _put_off(store, payload, now, redact)


def _log(recorder: Recorder, bookmarks: Path, payload: Json, ts: float) -> None:
    event, (*others, own) = payload["hook_event_name"], _transcripts(payload)
    if event == "SessionStart" and payload.get("source") in ("startup", "clear", "fork"):
        return  # a session in which nothing is ever asked stays out of the log
    for path in filter(None, others):
        _follow(Follower(recorder, bookmarks, path))
    is_followed = own and _await(Follower(recorder, bookmarks, own), payload, ts)
    if is_followed or event not in CAPTURED:
        return
    with recorder.log.read() as reader:
        if is_proxied(reader, session_of(payload)):
            return
    log_payload(recorder, payload, ts)


def _await(follower: Follower, payload: Json, ts: float) -> bool:
    """Follow a transcript until it has the reply that the hook was told of. False if there is none to follow."""
    reply, is_due = reply_hash(payload), payload["hook_event_name"] in CAPTURED
    while True:
        is_to_come = is_due and _is_to_come(payload)
        is_followed = _follow(follower)
        is_behind = reply not in (None, follower.last_text) if is_followed else is_to_come
        if not is_behind or time.time() > ts + _LAG_SECONDS:
            return is_followed
        time.sleep(0.02)


def _follow(follower: Follower) -> bool:
    is_followed = follower.catch_up()
    while follower.problems:
        print(f"memstore: {follower.problems.pop(0)}", file=sys.stderr)
    return is_followed


def _transcripts(payload: Json) -> list[Path | None]:
    """Those that the event concerns. The last is that of the session or sub-agent which it comes from."""
    given, agent = payload.get("transcript_path"), payload.get("agent_id")
    if not given or not isinstance(given, str):
        return [None]
    path = Path(given)
    if isinstance(own := payload.get("agent_transcript_path"), str):
        return [path, Path(own)]
    if agent and not is_codex(payload):
        return [path, path.with_suffix("") / "subagents" / f"agent-{agent}.jsonl"]
    is_ending = payload["hook_event_name"] in ("Stop", "SessionEnd")
    return [path, *sorted(path.with_suffix("").glob("subagents/**/agent-*.jsonl")), path] if is_ending else [path]


def _is_to_come(payload: Json) -> bool:
    """Claude Code makes a transcript only after the first prompt, and never if it keeps no sessions."""
    paths = _transcripts(payload)
    first, own = paths[0], paths[-1]
    if not first or not own:
        return False
    return first.stem == payload["session_id"] and first.parent.parent.name == "projects" and not own.exists()


def _put_off(store: Path, payload: Json, ts: float, redact: bool) -> None:
    text = json.dumps(payload | {_REDACT: redact})
    if redact:
        from memstore.recording.redaction import redact_json

        text = redact_json(text)
    publish(store / _WAITING / f"{ts:.6f}.json", text.encode())


def _catch_up(recorder: Recorder, bookmarks: Path, file: Path) -> None:
    taken = file.with_suffix(".taken")
    try:
        file.rename(taken)
    except FileNotFoundError:
        return  # a hook that runs beside this one has it
    try:
        payload = json.loads(taken.read_bytes())
        redact = recorder.redact or bool(payload.get(_REDACT))
        _log(replace(recorder, redact=redact), bookmarks, payload, float(file.stem))
    except Unavailable:
        taken.rename(file)
        raise
    except ValueError as error:
        print(f"memstore: dropped a hook's input: {error}", file=sys.stderr)
    taken.unlink()


def session_of(payload: Json) -> str:
    session, agent = check_name(payload.get("session_id"), "the hook's session_id"), payload.get("agent_id")
    if not agent:
        return session
    return str(agent) if is_codex(payload) else f"{session}/agent-{agent}"


def is_housekeeping(payload: Json) -> bool:
    """Claude Code reports its own requests, such as a compaction, as sub-agents of no type."""
    return bool(payload.get("agent_id")) and payload.get("agent_type") == ""


def reply_hash(payload: Json) -> str | None:
    reply = payload.get("last_assistant_message")
    return hash_text("assistant", reply) if isinstance(reply, str) and reply.strip() else None


def log_payload(recorder: Recorder, payload: Json, ts: float) -> None:
    with recorder.log.read() as reader:
        target = host_target(reader, session_of(payload), payload["session_id"])
        is_new = not reader.session(target.name)
    _log_events(recorder, target, payload, ts)
    if is_new and isinstance(folder := payload.get("cwd"), str):
        with recorder.log.write(target.name) as writer:
            describe(recorder, writer, target.name, {"folder": folder})


def _log_events(recorder: Recorder, target: Target, payload: Json, ts: float) -> None:
    session, now = target.name, recorder.log.now()
    if payload["hook_event_name"] not in _TEXTS:
        append(recorder, target, [check_entry(recorder, entry, now) for entry in _tool_use(payload, ts)], now)
        return
    role, field = _TEXTS[payload["hook_event_name"]]
    text, origin = payload.get(field), None
    if not isinstance(text, str) or not text.strip():
        return
    if role == "user":
        origin = MACHINE if is_machine_text(text) else AGENT if payload.get("agent_id") else None
    event = check_entry(recorder, Entry({"role": role, "content": text}, ts), now, origin)
    text_hash, turn = hash_text(role, text), payload.get("turn_id") or payload.get("prompt_id")
    turn_key = f"{text_hash}:turn:{turn}"
    with recorder.write(target) as (writer, _):
        # Hooks in both the user's and the project's settings are each told of the same turn.
        if turn and position_of(writer, session, turn_key):
            return
        keyed = event._replace(key=next_key(writer, session, text_hash))
        (position,), _ = writer.append_events(session, [keyed], now)
        if turn:
            writer.register_key(fingerprint(session, turn_key), position)


def is_codex(payload: Json) -> bool:
    return "turn_id" in payload


def _tool_use(payload: Json, ts: float) -> list[Entry]:
    call_id, given = payload.get("tool_use_id") or f"call_{ts * 1e6:.0f}", payload.get("tool_input")
    name = check_name(payload.get("tool_name"), "the hook's tool_name")
    failed = payload["hook_event_name"] == "PostToolUseFailure"
    arguments = given if type(given) is dict else {"input": given}
    output = _output(payload.get("error" if failed else "tool_response"))
    # Codex has one event for both outcomes, so there the output must tell.
    is_error = None if is_codex(payload) else failed
    return [
        Entry(building.calls(call_id, name, arguments), ts, tool_key("call", call_id)),
        Entry(building.answers(call_id, output), ts, tool_key("result", call_id), is_error=is_error),
    ]


def _output(response: Any) -> Any:
    """About what the model was shown, from the tool's own record of its result."""
    match response:
        case None:
            return ""
        case str() | [{"type": "text" | "image"}, *_]:
            return response
        case {"persistedOutputPath": str(saved)}:
            return long_output(Path(saved), response)
        case {"stdout": str(out), **rest} if rest.keys().isdisjoint(("exit_code", "exitCode")):
            return "\n".join(str(text) for text in (out, rest.get("stderr")) if text)
        case {"file": {"content": str(content)}} | {"content": str(content), "filenames": _}:
            return content
        case {"type": "image", "file": {"base64": data, "type": media_type}}:
            return [{"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}]
        case {"file": {"base64": _, **rest}}:
            return json.dumps(rest, ensure_ascii=False)
        case {"content": [{"type": "text" | "image"}, *_] as blocks}:
            return blocks
        case {"filePath": path, "structuredPatch": _}:  # also holds the whole file, which the call already implies
            return f"{path} has been written."
    return json.dumps(response, ensure_ascii=False)
