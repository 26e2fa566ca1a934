"""Gemini CLI sessions: one object, or a header and then a line for each version of each message.

When it rewrites its history, as in a compression, it records the messages that it keeps again under new ids, and then
removes the old ids. The log keeps the originals, whole, and leaves out the copies and what was cut from them.
"""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from memstore.importers.formats import building
from memstore.importers.items import Billed, Described, Format, Items, Rewound, Run, Said, Skipped
from memstore.model.authorship import AGENT, MACHINE
from memstore.model.messages import Json

_AFTER_SUMMARY = "Got it. Thanks for the additional context!"
_MADE_UP_REPLIES = (_AFTER_SUMMARY, "[The previous response was interrupted before it completed.]")
_HOSTS_TEXT = re.compile(
    r"\s*(?:<(?:session_context|hook_context|state_snapshot)>|\[System: |System: (?:Potential loop|Please continue)"
    r"|Please continue\.$|Here is (?:a summary of changes in )?the user's editor context)"
)
_UNTRUSTED = re.compile(r"<untrusted_context>\n(.*)\n</untrusted_context>", re.DOTALL)
_EXIT_CODE = re.compile(r"^Exit Code: -?[1-9]\d*$", re.MULTILINE)


def recognises(record: Any) -> bool:
    return isinstance(record, dict) and {"sessionId", "projectHash"} <= record.keys()


def read(records: Iterator[Any]) -> Items:
    about, history = Json(), _History()
    for record in records:
        if "$rewindTo" in record:
            history.rewind(record["$rewindTo"])
        elif "$patch" in record:
            history.remove(record["$patch"].get("removeIds") or ())
        elif "id" in record:
            history.put(record)
        elif recognises(record) or "$set" in record:
            about |= (fields := record.get("$set", record))
            if fields.get("messages"):
                history.replace(fields["messages"])
        else:
            yield Skipped("Gemini CLI's own records")
    run, keys = Run(about["sessionId"]), dict[str, list[str]]()
    reader = _MessageReader(run, AGENT if about.get("kind") == "subagent" else None)
    for message, following in itertools.pairwise([*history.originals(), Json()]):
        is_summary = _text(following.get("content")) == _AFTER_SUMMARY
        for item in building.with_omissions(reader.read(message, is_summary)):
            if isinstance(item, Said):
                keys.setdefault(message["id"], []).append(str(item.key))
            yield item
    for ids in history.rewinds:
        if dropped := [key for id in keys if id in ids for key in keys[id]]:
            yield Rewound(run, f"{dropped[0]} {dropped[-1]}", [(dropped[0], dropped[-1])], [])
    if about.get("summary"):
        yield Described(run, {"title": about["summary"]})


class _History:
    """Every message of a session, and which of them Gemini CLI still holds."""

    def __init__(self) -> None:
        self.rewinds: list[set[str]] = []  # the originals that each took back
        self._messages: dict[str, Json] = {}
        self._held: list[str] = []
        self._original_of: dict[str, str] = {}

    def originals(self) -> list[Json]:
        return [message for id, message in self._messages.items() if id not in self._original_of]

    def put(self, message: Json) -> None:
        if message["id"] not in self._messages:
            self._held.append(message["id"])
        self._messages[message["id"]] = message

    def rewind(self, id: str) -> None:
        start = self._held.index(id) if id in self._held else 0
        self.rewinds.append({self._original_of.get(id, id) for id in self._held[start:]})
        del self._held[start:]

    def replace(self, messages: list[Json]) -> None:
        for message in messages:
            if message["id"] not in self._messages:
                self.put(message)
        self.remove({*self._held} - {message["id"] for message in messages})

    def remove(self, ids: Iterable[str]) -> None:
        """The copies are the newest messages, back to one that is removed or that a model wrote."""
        removed = set(ids)
        by_words: dict[object, list[str]] = {}
        for id in self._held:
            if id in removed:
                by_words.setdefault(_words_of(self._messages[id]), []).append(id)
        for id in reversed(self._held):
            if id in removed or self._messages[id].get("model"):
                break
            if same := by_words.get(_words_of(self._messages[id])):
                original = same.pop()
                self._original_of[id] = self._original_of.get(original, original)
        self._held = [id for id in self._held if id not in removed]


class _MessageReader:
    """Calls and results stand in a reply's `toolCalls`, or among the parts of two messages, or in both places."""

    def __init__(self, run: Run, sender: str | None) -> None:
        self._run, self._sender = run, sender
        self._unanswered: dict[str, str] = {}  # the keys of the calls, by their ids

    def read(self, message: Json, is_summary: bool) -> Items:
        if message["type"] == "user":
            yield from self._from_user(message, is_summary)
        elif message["type"] == "gemini":
            yield from self._reply(message)
        else:
            yield Skipped(f"Gemini CLI's own {message['type']} messages")

    def _from_user(self, message: Json, is_summary: bool) -> Items:
        id, ts, parts = message["id"], message["timestamp"], _parts(message["content"])
        if answered := _ids_of(parts, "functionResponse"):
            for call_id in filter(self._unanswered.__contains__, answered):
                yield from self._result(call_id, parts, ts)
            typed = ""
        else:
            # The content also has the files that the user named with @, and the display only what was typed.
            shown = _parts(message.get("displayContent") or parts)
            typed = "" if is_summary else _text([part for part in shown if not _HOSTS_TEXT.match(part.get("text", ""))])
        if added := _text(parts).replace(typed, "", 1).strip():
            yield Said(self._run, building.says("user", added), ts, f"{id}:added", MACHINE)
        for number, part in enumerate([] if answered else parts):
            if "text" not in part:
                yield Said(self._run, {"role": "user", "content": [_block(part)]}, ts, f"{id}:{number}", MACHINE)
        if typed:
            yield Said(self._run, building.says("user", typed), ts, id, self._sender)

    def _reply(self, message: Json) -> Items:
        id, ts, text = message["id"], message["timestamp"], _text(message["content"])
        if text in _MADE_UP_REPLIES:
            yield Skipped("replies that Gemini CLI made up")
        elif text:
            yield Said(self._run, building.says("assistant", text), ts, id)
        for part in _parts(message["content"]):
            if part.keys().isdisjoint(("text", "functionCall")):
                yield Skipped("parts of replies that are neither text nor a call")
        for number, call in enumerate(_calls_in(message)):
            call_id, key = _id_of(call), f"{id}:{number}"
            self._unanswered[call_id] = key
            yield Said(self._run, building.calls(call_id, call["name"], call.get("args")), ts, f"{key}:call")
            if call.get("result") is not None:
                yield from self._result(
                    call_id, _parts(call["result"]), call.get("timestamp") or ts, call.get("status")
                )
        if tokens := message.get("tokens"):
            usage = {"input_tokens": tokens["input"] + tokens.get("tool", 0), "cached_tokens": tokens.get("cached")}
            usage["output_tokens"] = tokens["output"] + tokens.get("thoughts", 0)
            yield Billed(self._run, id, message.get("model") or "unknown", usage, ts)

    def _result(self, call_id: str, parts: list[Json], ts: object, status: str | None = None) -> Items:
        """`parts` may hold the responses to several calls, each followed by its attachments."""
        blocks, has_failed, is_its = [], status in ("error", "cancelled"), True
        is_alone = len(_ids_of(parts, "functionResponse")) == 1
        for part in parts:
            if answer := part.get("functionResponse"):
                if is_its := is_alone or _id_of(answer) == call_id:
                    output, reports_failure = _output(answer)
                    has_failed |= reports_failure
                    blocks += [building.text_block(output), *map(_block, answer.get("parts") or ())]
            elif is_its:
                blocks.append(_block(part))
        key = self._unanswered.pop(call_id)
        yield Said(self._run, building.answers_with(call_id, blocks), ts, f"{key}:result", is_error=has_failed or None)


def _output(answer: Json) -> tuple[str, bool]:
    """A response's text, and whether it failed. A command that exits with an error still has the status "success"."""
    response = answer.get("response") or {}
    values = [response[name] for name in ("output", "error") if response.get(name)]
    if response.keys() - {"output", "error"}:
        values = [response]
    text = "\n".join(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in values)
    if wrapped := _UNTRUSTED.fullmatch(text):
        text = wrapped[1]
    exited_badly = answer.get("name") == "run_shell_command" and _EXIT_CODE.search(text[-200:])
    return text, bool(response.get("error") or exited_badly)


def _block(part: Json) -> Json:
    if "text" in part:
        return building.text_block(part["text"])
    if data := part.get("inlineData"):
        return building.media_block(data["mimeType"], data["data"])
    return building.text_block(json.dumps(part, ensure_ascii=False))


def _words_of(message: Json) -> object:
    """What a message and its copy have in common."""
    parts = _parts(message.get("content"))
    ids = [*map(_id_of, _calls_in(message)), *_ids_of(parts, "functionResponse")]
    return message["type"], tuple(ids) or _text(parts)


def _calls_in(message: Json) -> list[Json]:
    parts = _parts(message.get("content"))
    return message.get("toolCalls") or [part["functionCall"] for part in parts if "functionCall" in part]


def _id_of(call: Json) -> str:
    return str(call.get("id") or call["name"])


def _ids_of(parts: list[Json], kind: str) -> list[str]:
    return [_id_of(part[kind]) for part in parts if kind in part]


def _parts(content: Any) -> list[Json]:
    listed = content if isinstance(content, list) else [content or ""]
    return [{"text": part} if isinstance(part, str) else part for part in listed]


def _text(content: Any) -> str:
    return "".join(part.get("text", "") for part in _parts(content) if not part.get("thought")).strip()


FORMAT = Format("Gemini CLI", recognises, read)
