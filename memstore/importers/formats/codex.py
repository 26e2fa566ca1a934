"""Codex rollouts. The response items tell the run. Other records say what was typed, and what a script did."""

import hashlib
import json
import re
from collections.abc import Iterator
from datetime import UTC
from pathlib import Path
from typing import Any

from memstore.importers.formats import codex_scripts
from memstore.importers.formats.host import HostReader
from memstore.importers.formats.messages import time_of, with_plain_role
from memstore.importers.items import Billed, Described, FileRecord, Items, Marked, Reverted, Run, Said, Skipped
from memstore.importers.keys import hash_text, tool_key
from memstore.importers.source import Source
from memstore.model.authorship import AGENT, MACHINE, is_machine_text, without_asides
from memstore.model.messages import Json
from memstore.model.times import SECOND, read_time

_REPLAY_TAKES = 2 * SECOND
_EARLY_HEADER = {"id", "timestamp", "instructions", "git", "cwd", "model_provider"}
_SEQUEL = re.compile(r"_([0-9a-f-]{36})\.jsonl")  # in the name of a file that goes on after a rewind
_BETWEEN_TURNS = 20  # records at most
_TURN_EDGES = ("task_started", "task_complete", "turn_aborted")
# What `settle` adds to a record.
_TYPED, _LEFT_OUT, _SCRIPT, _CALLS = "memstore.typed", "memstore.left_out", "memstore.script", "memstore.calls"
_IMAGE_MARK = re.compile(r"</?image\b[^>]*>")


class CodexReader(HostReader):
    NAME = "Codex"

    def __init__(self, path: Path, state: Json) -> None:
        super().__init__(path, state)
        # Version 0.1 keyed a message by a hash of all items up to it, which only a reader of the whole file knows.
        self._former = None if "thread" in state else hashlib.blake2b(digest_size=16)

    @staticmethod
    def recognises(record: Any) -> bool:
        if not isinstance(record, dict):
            return False
        return (record.get("type") == "session_meta" and "payload" in record) or _is_early_header(record)

    def settle(self, lines: Iterator[FileRecord], is_growing: bool) -> Iterator[FileRecord]:
        """A user message waits for the record of what was typed, and a script for its output."""
        held: list[FileRecord] = []
        asked: list[Json] = []
        scripts: dict[str, tuple[Json, list[codex_scripts.ScriptCall]]] = {}
        unmatched = None
        for line in lines:
            held.append(line)
            record = line.record if isinstance(line.record, dict) else {}
            payload = with_plain_role(record["payload"]) if isinstance(record.get("payload"), dict) else {}
            kind, call_id = payload.get("type"), str(payload.get("call_id"))
            if (typed := _typed_in(payload)) is not None:
                self.state["records_typing"] = True
                if asked:
                    holding = (one for one in reversed(asked) if typed in _text_of(one["payload"]))
                    next(holding, asked[-1])[_TYPED] = typed
                asked, unmatched = [], None if asked else typed
            elif kind in _TURN_EDGES:
                asked, scripts = [], {}
            elif step := codex_scripts.step_in(payload):
                for script_id, (_, steps) in scripts.items():
                    record[_SCRIPT] = script_id
                    steps.append(step)
            elif payload.get("role") == "user" and unmatched and unmatched in _text_of(payload):
                record[_TYPED], unmatched = unmatched, None
            elif payload.get("role") == "user":
                asked.append(record)
            elif record.get("type") == "response_item" and payload.get("role") != "developer":
                asked, unmatched = [], None
                if codex_scripts.is_script(payload):
                    scripts[call_id] = record, []
                elif call_id in scripts:
                    script, steps = scripts.pop(call_id)
                    calls = record[_CALLS] = codex_scripts.unrecorded(steps, script["payload"], payload)
                    tools = [*(step.tool for step in steps), *(call["name"] for call, _ in calls)]
                    if codex_scripts.is_told_by(tools, script["payload"], payload):
                        script[_LEFT_OUT] = record[_LEFT_OUT] = "scripts whose every call is logged by itself"
            if not (asked or scripts):
                yield from held
                held = []
        if not is_growing:
            for script, _ in scripts.values():
                script[_LEFT_OUT] = "scripts that are still running; import again later"
            yield from held

    def read(self, record: Json) -> Items:
        state = self.state
        if "thread" not in state:
            self._begin(record)
            yield from self._sequel(record)
            return
        record = _wrap(record) if state["is_early"] else record
        run, payload = Run(state["thread"], root=state["root"]), record.get("payload") or {}
        if state["is_replaying"] and not self._is_own(record, payload):
            yield Skipped("records that a fork copied from its parent")
            return
        ts = state["ts"] = time_of(record) or state["ts"]
        if record["type"] == "response_item":
            for call, result in record.get(_CALLS, ()):
                yield from self._step(run, payload["call_id"], call, result, None)
            yield from self._item(run, record, with_plain_role(payload))
        elif record["type"] == "compacted" and payload.get("message"):
            yield from self._keyed(self._said(run, {"role": "user", "content": payload["message"]}, MACHINE))
        elif step := codex_scripts.step_in(payload):
            yield from self._step(run, record.get(_SCRIPT), *step.items(state["folder"] or ""))
        elif payload.get("type") == "token_count" and (info := payload.get("info")):
            # The count is written again when only the rate limits change, with the same running total.
            key = f"{run.name}:{json.dumps(info['total_token_usage'], sort_keys=True)}"
            yield Billed(run, key, state["model"], info["last_token_usage"], ts)
        elif payload.get("type") == "thread_rolled_back":
            earlier = self.turns.leading_to(self.turns.current)[payload["num_turns"] :]
            yield from self.go_back(run, f"{state['events']}:{self.turns.current}", earlier[0] if earlier else -1)
        elif payload.get("type") == "thread_name_updated" and payload.get("thread_name"):
            yield Described(run, {"title": payload["thread_name"]})
        else:
            if payload.get("type") == "task_started" and "ordinal" in record:
                state.setdefault("marks", []).append(f"{state.get('file')}:{record['ordinal']}")
            elif record["type"] == "turn_context":
                state["model"] = payload.get("model", state["model"])
                state["folder"] = payload.get("cwd", state["folder"])
            yield Skipped(f"Codex's own {record['type']} records")

    def finish(self, is_growing: bool) -> Items:
        """Titles are in a file of their own, beside the folder of the sessions."""
        folder = next((one for one in self.path.parents if one.name in ("sessions", "archived_sessions")), None)
        if folder and (index := folder.with_name("session_index.jsonl")).is_file() and "thread" in self.state:
            for _, entry in Source(index).tail(0):
                if isinstance(entry, dict) and entry.get("id") == self.state["thread"] and entry.get("thread_name"):
                    yield Described(Run(entry["id"], root=self.state["root"]), {"title": entry["thread_name"]})

    def _begin(self, first: Json) -> None:
        meta = first if _is_early_header(first) else first["payload"]
        source = meta["source"].get("subagent") if isinstance(meta.get("source"), dict) else None
        spawn = source.get("thread_spawn", {}) if isinstance(source, dict) else {}
        base = meta.get("base_instructions")
        self.state.update(
            thread=meta["id"],
            root=meta.get("parent_thread_id") or spawn.get("parent_thread_id"),
            is_early=meta is first,
            is_subagent=bool(source),
            is_replaying=bool(meta.get("forked_from_id")),
            ts=time_of(first),
            model="unknown",
            folder=meta.get("cwd"),
            branch=(meta.get("git") or {}).get("branch"),
            base_prompt=hash_text("", str(base.get("text") if isinstance(base, dict) else base)),
            events=0,
        )

    def _sequel(self, first: Json) -> Items:
        """A rewind starts another file, which names the file and the number of the record that it goes on from."""
        thread, named = self.state["thread"], _SEQUEL.search(self.path.name)
        self.state["file"] = named[1] if named else thread
        base = first.get("payload", {}).get("history_base") or {}
        if (base or named) and self.state["ts"]:
            start = base.get("end_ordinal_exclusive", 0)
            marks = [f"{base.get('thread_id', thread)}:{start + step}" for step in range(_BETWEEN_TURNS)]
            yield Reverted(Run(thread, root=self.state["root"]), marks, self.state["ts"])

    def _is_own(self, record: Json, payload: Json) -> bool:
        """A fork may open with its parent's records under new times. This is true of the first after those."""
        state, ts = self.state, time_of(record)
        turn = state["turn"] = payload.get("turn_id") or state.get("turn")
        if _sorts_by_time(state["thread"]) and _sorts_by_time(turn):
            is_own = bool(turn >= state["thread"])
        else:
            is_own = not (ts and state["ts"]) or read_time(ts, UTC) - read_time(state["ts"], UTC) > _REPLAY_TAKES
        state["is_replaying"] = not is_own
        return is_own

    def _step(self, run: Run, script: str | None, call: Json, result: Json, is_error: bool | None) -> Items:
        ts, former = self.state["ts"], script and tool_key("result", script)
        yield from self._keyed(Said(run, call, ts, tool_key("call", call["call_id"]), former_key=former))
        said = Said(run, result, ts, tool_key("result", call["call_id"]), is_error=is_error, former_key=former)
        yield from self._keyed(said)

    def _item(self, run: Run, record: Json, given: Json) -> Items:
        if (item := _as_logged(given)) is None:
            yield Skipped(f"{given['type']} items with no text")
            return
        said, kind = self._said(run, item), given["type"]
        if "call_id" in item:
            key = self.next_tool_key(run, "result" if kind.endswith("_output") else "call", item["call_id"])
            is_error = kind == "custom_tool_call_output" and codex_scripts.has_failed(item)
            said = said._replace(key=key, former_key=None, is_error=is_error or None)
        if _LEFT_OUT in record:
            yield Skipped(record[_LEFT_OUT])
        elif _TYPED not in record and _is_hosts_own(record, self.state["base_prompt"]):
            yield Skipped("Codex's own instructions, and memstore's briefings")
        elif kind == "agent_message":
            text = _text_of(item)
            origin = AGENT if self.state["is_subagent"] and "FINAL_ANSWER" not in text[:40] else MACHINE
            yield from self._keyed(said._replace(message={"role": "user", "content": text}, origin=origin))
        elif kind == "message":
            yield from self._message(said, record.get(_TYPED))
        else:
            yield from self._keyed(said._replace(origin=MACHINE if kind == "image_generation_call" else None))

    def _message(self, said: Said, typed: str | None) -> Items:
        role, text = said.message["role"], _text_of(said.message)
        if role == "assistant":  # a hook sees only the reply that ends a turn
            is_last = said.message.get("phase") != "commentary"
            yield from self._keyed(said._replace(text_hash=hash_text(role, text) if is_last else None))
            return
        text_hash = hash_text(role, typed or text)
        if typed and (words := without_asides(typed)) and (parts := _split_prompt(said.message, words)):
            yield from self._keyed(said._replace(message=parts[0], origin=MACHINE))
            said, text = said._replace(message=parts[1]), words
        was_typed = role == "user" and (typed is not None or not self.state.get("records_typing"))
        sender = AGENT if self.state["is_subagent"] else None
        origin = sender if was_typed and not is_machine_text(text) else MACHINE
        is_prompt = typed is not None or origin != MACHINE
        yield from self._keyed(said._replace(origin=origin, text_hash=text_hash), is_prompt)

    def _said(self, run: Run, message: Json, origin: str | None = None) -> Said:
        ts = self.state["ts"]
        if self._former:
            self._former.update(json.dumps([ts is not None and read_time(ts, UTC), message], sort_keys=True).encode())
        return Said(run, message, ts, origin=origin, former_key=self._former.hexdigest() if self._former else None)

    def _keyed(self, said: Said, is_prompt: bool = False) -> Items:
        """Ids of items repeat or are missing, so one with no call is known by its place and its content."""
        self.state["events"] += 1
        key = said.key or hash_text(str(self.state["events"]), json.dumps([said.ts, said.message], sort_keys=True))
        (self.turns.begin if is_prompt else self.turns.extend)(key)
        yield from self.placed(said._replace(key=key), self.state["folder"], self.state["branch"])
        yield from (Marked(said.run, mark, key) for mark in self.state.pop("marks", ()))


def _is_early_header(record: Json) -> bool:
    return {"id", "timestamp"} <= record.keys() <= _EARLY_HEADER


def _wrap(item: Json) -> Json:
    """Early versions wrote bare response items, with no time, between marks of state."""
    return {"type": "response_item", "payload": item} if "type" in item else {"type": item["record_type"]}


def _sorts_by_time(id: object) -> bool:
    return isinstance(id, str) and len(id) == 36 and id[14] == "7"  # a version 7 UUID


def _text_of(item: Json) -> str:
    content = item.get("content")
    if not isinstance(content, list):
        return str(content or "")
    return "\n".join(str(part["text"]) for part in content if isinstance(part, dict) and "text" in part)


def _typed_in(event: Json) -> str | None:
    """What the user typed, if the event is Codex's record of that."""
    if event.get("type") == "user_message":
        return str(event.get("message") or "").strip()
    item = event.get("item")
    return _text_of(item).strip() if isinstance(item, dict) and item.get("type") == "UserMessage" else None


def _split_prompt(message: Json, typed: str) -> tuple[Json, Json] | None:
    """What Codex put around the typed text and that text, as two messages, if it put anything there."""
    before, found, after = _text_of(message).rpartition(typed)
    if not found or not (added := _IMAGE_MARK.sub("", before + after).strip()):
        return None
    media = [part for part in message["content"] if isinstance(part, dict) and "text" not in part]
    own = message | {"content": [*media, {"type": "input_text", "text": typed}]}
    return {"role": "user", "content": added}, own


def _is_hosts_own(record: Json, base_prompt: str) -> bool:
    """Whether an item is no part of the run: set-up that every session repeats, or text that is logged elsewhere."""
    item = record["payload"]
    if item["type"] == "additional_tools" or (record.get("metadata") or {}).get("compaction_output"):
        return True
    if item["type"] != "message" or item["role"] == "assistant":
        return False
    text, about = _text_of(item), item.get("internal_chat_message_metadata_passthrough") or {}
    is_setup = item["role"] == "developer" and bool(about.get("content_item_kinds"))
    return is_setup or text.lstrip().startswith("[memstore") or hash_text("", text) == base_prompt


def _as_logged(given: Json) -> Json | None:
    item = {key: value for key, value in given.items() if not key.startswith("internal_")}
    kind, call_id = item["type"], item.get("call_id")
    if kind == "ghost_snapshot" or (kind == "reasoning" and not (item.get("summary") or item.get("content"))):
        return None
    if kind == "image_generation_call" and item.get("result"):  # as an image, so that its base64 is never text
        caption = {"type": "input_text", "text": f"Generated image: {item.get('revised_prompt') or ''}"}
        image = {"type": "input_image", "image_url": f"data:image/png;base64,{item['result']}"}
        return {"role": "user", "content": [caption, image]}
    # A search for tools and its answer get the form that pairs up in every provider's context.
    if kind == "tool_search_output":
        return {"type": "function_call_output", "call_id": call_id, "output": json.dumps(item.get("tools"))}
    if kind.startswith("tool_search_"):
        arguments = json.dumps(item.get("arguments"))
        return {"type": "function_call", "call_id": call_id, "name": "tool_search", "arguments": arguments}
    return item
