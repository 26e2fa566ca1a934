"""Gemini CLI sessions: one object, or a header and then a line for each version of each message."""

import json
from collections.abc import Iterator
from typing import Any

from memstore.importers.formats import building
from memstore.importers.items import Billed, Described, Items, Json, Rewound, Run, Said, Skipped
from memstore.model.authorship import AGENT, MACHINE

NAME = "Gemini CLI"


def recognises(record: Any) -> bool:
    return isinstance(record, dict) and {"sessionId", "projectHash"} <= record.keys()


def read(records: Iterator[Any]) -> Items:
    about: Json = {}
    messages: dict[str, Json] = {}
    rewinds: list[list[str]] = []
    for record in records:
        fields = record.get("$set", record)
        if "$rewindTo" in record:
            ids = list(messages)
            rewinds.append(ids[ids.index(record["$rewindTo"]) if record["$rewindTo"] in messages else 0 :])
        elif "id" in record:
            messages[record["id"]] = record
        elif recognises(record) or "$set" in record:
            about |= fields
            messages |= {message["id"]: message for message in fields.get("messages", ())}
        else:
            yield Skipped("Gemini CLI's own records")
    run, keys = Run(about["sessionId"]), dict[str, list[str]]()
    for id, message in messages.items():
        for item in _message(run, message, AGENT if about.get("kind") == "subagent" else None):
            if isinstance(item, Said):
                keys.setdefault(id, []).append(str(item.key))
            yield item
    for ids in rewinds:
        if dropped := [key for id in ids for key in keys.get(id, ())]:
            yield Rewound(run, f"{dropped[0]} {dropped[-1]}", [(dropped[0], dropped[-1])], [])
    if about.get("summary"):
        yield Described(run, {"title": about["summary"]})


def _message(run: Run, message: Json, sender: str | None) -> Items:
    id, ts, text = message["id"], message["timestamp"], _text(message["content"])
    if message["type"] == "user":
        # The content also has the files that the user named with @, and the display only what was typed.
        typed = _text(message.get("displayContent")) or text
        if added := text.replace(typed, "", 1).strip():
            yield Said(run, building.says("user", added), ts, f"{id}:added", MACHINE)
        for number, part in enumerate(_parts(message["content"])):
            if (data := part.get("inlineData")) and data["mimeType"].startswith("image/"):
                yield Said(run, building.shows(data["mimeType"], data["data"]), ts, f"{id}:{number}", MACHINE)
        if typed:
            yield Said(run, building.says("user", typed), ts, id, sender)
    elif message["type"] == "gemini":
        if text:
            yield Said(run, building.says("assistant", text), ts, id)
        for number, call in enumerate(message.get("toolCalls") or ()):
            yield from _call(run, call, f"{id}:{number}", ts)
        if tokens := message.get("tokens"):
            usage = {"input_tokens": tokens["input"] + tokens.get("tool", 0), "cached_tokens": tokens.get("cached")}
            usage["output_tokens"] = tokens["output"] + tokens.get("thoughts", 0)
            yield Billed(run, id, message.get("model") or "unknown", usage, ts)
    else:
        yield Skipped(f"Gemini CLI's own {message['type']} messages")


def _call(run: Run, call: Json, key: str, ts: object) -> Items:
    yield Said(run, building.calls(call["id"], call["name"], call["args"]), ts, f"{key}:call")
    if call.get("result") is not None:
        outputs = [_text(call["result"])]
        for part in _parts(call["result"]):
            if response := part.get("functionResponse", {}).get("response"):
                output = response.get("error") or response.get("output", response)
                outputs.append(output if isinstance(output, str) else json.dumps(output, ensure_ascii=False))
        result = building.answers(call["id"], "\n".join(filter(None, outputs)))
        # A command that exits with an error still has the status "success", so there its text decides.
        is_error = True if call.get("status") in ("error", "cancelled") else None
        yield Said(run, result, call.get("timestamp") or ts, f"{key}:result", is_error=is_error)


def _parts(content: Any) -> list[Json]:
    listed = content if isinstance(content, list) else [content or ""]
    return [{"text": part} if isinstance(part, str) else part for part in listed]


def _text(content: Any) -> str:
    return "".join(part.get("text", "") for part in _parts(content) if not part.get("thought")).strip()
