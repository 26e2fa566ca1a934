"""Cline's `ID.messages.json`, which holds a whole session. A compaction is kept beside it, in another file."""

import json
import re
from collections.abc import Iterator
from typing import Any

from memstore.importers.formats import building
from memstore.importers.formats.messages import if_unknown, time_of, with_plain_role
from memstore.importers.items import Billed, Format, Items, Run, Said, Skipped
from memstore.model.authorship import AGENT, MACHINE
from memstore.model.messages import Json

_TYPED = re.compile(r"(.*?)<(user_input|user_command)\b[^>]*>(.*)</\2>(.*)", re.DOTALL)
_MODE_NOTICE = re.compile(r"<mode_notice>[^<]*</mode_notice>")
_NOTICES = ("[TASK RESUMPTION]", "The user approved switching to act mode.")
_NOTICE_KINDS = re.compile(r"compaction|_notice$|_reminder$")


def recognises(record: Any) -> bool:
    return isinstance(record, dict) and (_is_session(record) or _is_beside_session(record))


def _is_session(record: Json) -> bool:
    return {"version", "sessionId"} <= record.keys() and isinstance(record.get("messages"), list)


def _is_beside_session(record: Json) -> bool:
    """A session's manifest, or its compacted copy."""
    return {"session_id", "workspace_root", "enable_tools"} <= record.keys() or "source_message_count" in record


def read(records: Iterator[Any]) -> Items:
    for record in records:
        if _is_beside_session(record):
            continue
        parent = (record.get("origin") or {}).get("parentThreadId")
        run = Run(record["sessionId"], root=parent)
        sender = None if record.get("agent", "lead") == "lead" else AGENT
        for message in record["messages"]:
            yield from building.with_omissions(_message(run, with_plain_role(message), sender))


def _message(run: Run, message: Json, sender: str | None) -> Items:
    id, ts, about = message.get("id"), time_of(message), message.get("metadata") or {}
    if about.get("displayOnly"):
        yield Skipped("what Cline only displays")
        return
    is_clines = about.get("userRunSpan") == 0 or _NOTICE_KINDS.search(str(about.get("kind")))
    content = message["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    items = (item for block in blocks for item in _block(run, message["role"], block, MACHINE if is_clines else sender))
    for number, item in enumerate(items):
        yield item._replace(ts=ts, key=id and f"{id}:{number}") if isinstance(item, Said) else item
    yield from if_unknown(message)
    if counts := message.get("metrics"):
        usage = {
            "prompt_tokens": counts.get("inputTokens"),  # with the cache
            "output_tokens": counts.get("outputTokens"),
            "cached_tokens": counts.get("cacheReadTokens"),
            "cache_write_tokens": counts.get("cacheWriteTokens"),
        }
        yield Billed(run, f"{id}:{ts}", (message.get("modelInfo") or {}).get("id") or "unknown", usage, ts)


def _block(run: Run, role: str, block: Json, sender: str | None) -> Items:
    kind = block["type"]
    if kind == "tool_use":
        yield Said(run, building.calls(block["id"], block["name"], block["input"]))
    elif kind == "tool_result":
        output = block["content"]
        steps = [step for step in output if isinstance(step, dict)] if isinstance(output, list) else []
        verdicts = [bool(step["success"]) for step in steps if "success" in step]
        has_failed = bool(block.get("is_error")) or not all(verdicts)
        is_error = has_failed if has_failed or verdicts else None
        yield Said(run, building.answers_with(block["tool_use_id"], list(_output(output))), is_error=is_error)
    elif kind == "text" and role == "user":
        yield from _prompt(run, block["text"], sender)
    elif kind == "text":
        if block["text"].strip():
            yield Said(run, building.says(role, block["text"]))
    elif kind in ("file", "image") and role == "user":
        yield Said(run, {"role": "user", "content": list(_output(block))}, origin=MACHINE)
    else:
        yield Skipped(f"Cline's {kind} blocks")


def _prompt(run: Run, text: str, sender: str | None) -> Items:
    """What Cline put around a prompt, and then the prompt without its tags."""
    around, typed = "", text
    if wrapped := _TYPED.fullmatch(text):
        around, typed = wrapped[1] + wrapped[4], wrapped[3]
    if around := _MODE_NOTICE.sub("", around).strip():
        yield Said(run, building.says("user", around), origin=MACHINE)
    if typed := _MODE_NOTICE.sub("", typed).strip():
        yield Said(run, building.says("user", typed), origin=MACHINE if typed.startswith(_NOTICES) else sender)


def _output(value: Any, is_one_of_several: bool = False) -> Iterator[Json]:
    """A tool's output as blocks. Most tools take several requests, and give a query and a result for each."""
    match value:
        case list():
            for item in value:
                yield from _output(item, len(value) > 1)
        case {"query": query, "result": result}:
            blocks = [*_output(result)]
            error = str(value.get("error") or "")
            if is_one_of_several:
                yield building.text_block(f"{query}:")
            yield from blocks
            if error and not any(error in block.get("text", "") for block in blocks):
                yield building.text_block(error)
        case {"type": "text", "text": str(text)} | str(text):
            if text:
                yield building.text_block(text)
        case {"type": "file", "path": path, "content": text}:
            yield building.text_block(f"{path}:\n{text}")
        case {"type": "image", "mediaType": media_type, "data": data}:
            yield building.media_block(media_type, data)
        case _:
            yield building.text_block(json.dumps(value, ensure_ascii=False))


FORMAT = Format("Cline", recognises, read)
