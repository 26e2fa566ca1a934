"""Cline's older `api_conversation_history.json`. Calls may be XML in the reply, and results text in the user role."""

import re
from collections.abc import Iterator
from typing import Any

from memstore.importers.formats import building
from memstore.importers.formats.messages import time_of
from memstore.importers.items import Format, Items, Run, Said, Skipped
from memstore.model.authorship import MACHINE
from memstore.model.messages import Json

_DETAILS = "<environment_details>"
_CALL = re.compile(r"^<(?!thinking>)([a-z]+(?:_[a-z]+)+)>\s*(<\w+>.*?</\w+>)\s*</\1>", re.DOTALL | re.MULTILINE)
_ARGUMENT = re.compile(r"<(\w+)>(.*?)</\1>", re.DOTALL)
_HEADER = re.compile(r"\[(\w+)[^\n]*\] Result:\s*")
_NOTICES = ("[TASK RESUMPTION]", "[ERROR]", "<task>", "<user_message>", "<feedback>", "# task_progress", "# TODO LIST")
_TYPED = re.compile(r"<(task|feedback|answer|user_message)>\s*(.+?)\s*</\1>", re.DOTALL)
_SPEAKING = {"attempt_completion": "result", "ask_followup_question": "question", "plan_mode_respond": "response"}
_VERDICTS = ("The user denied this operation", "The user provided the following feedback")


def recognises(record: Any) -> bool:
    if not isinstance(record, dict) or record.get("role") != "user" or not isinstance(record.get("content"), list):
        return False
    texts = [str(block.get("text")) for block in record["content"] if isinstance(block, dict)]
    return any(text.startswith(("<task>", "<user_message>")) for text in texts) and _DETAILS in "".join(texts)


def read(records: Iterator[Any]) -> Items:
    tools: dict[str, str] = {}  # the calls that wait for their results, by id
    for number, record in enumerate(records):
        content = record["content"]
        content = [{"type": "text", "text": content}] if isinstance(content, str) else content
        items = _reply(content, number, tools) if record["role"] == "assistant" else _turn(content, tools)
        for item in items:
            yield item._replace(ts=time_of(record)) if isinstance(item, Said) else item


def _reply(content: list[Json], number: int, tools: dict[str, str]) -> Items:
    tools.clear()
    for block in content:
        if block["type"] == "tool_use":
            yield _call(block.get("id") or f"step_{number}", block["name"], block["input"], tools)
        elif block["type"] != "text":
            yield Skipped(f"{block['type']} blocks")
        else:
            found = _CALL.search(block["text"])  # Cline runs the first call, and no other
            if said := (block["text"][: found.start()] if found else block["text"]).strip():
                yield Said(Run(), building.says("assistant", said))
            if found:
                arguments = {name: value.strip() for name, value in _ARGUMENT.findall(found[2])}
                yield _call(f"step_{number}", found[1], arguments, tools)


def _call(call_id: str, tool: str, arguments: Json, tools: dict[str, str]) -> Said:
    if tool in _SPEAKING and isinstance(text := arguments.get(_SPEAKING[tool]), str):
        return Said(Run(), building.says("assistant", text))
    tools[call_id] = tool
    return Said(Run(), building.calls(call_id, tool, arguments))


def _turn(content: list[Json], tools: dict[str, str]) -> Items:
    """A result in text runs from its header to the next header or notice."""
    outputs: list[tuple[str | None, list[str]]] = []  # with the call that each answers, if any
    for block in content:
        if block["type"] == "tool_result":
            inner = block.get("content") or ""
            text = inner if isinstance(inner, str) else "\n".join(part.get("text", "") for part in inner)
            if not isinstance(inner, str) and any("text" not in part for part in inner):
                yield Skipped("images in results")
            outputs.append((block["tool_use_id"] if tools.pop(block["tool_use_id"], None) else None, [text]))
        elif block["type"] != "text":
            if block["type"] != "image":
                yield Skipped(f"the unknown block type {block['type']!r:.40}, which is logged as the host's text")
            yield Said(Run(), {"role": "user", "content": [block]}, origin=MACHINE)
        elif (text := block["text"]).lstrip().startswith(_DETAILS):
            yield Skipped("Cline's environment details")
        elif header := _HEADER.match(text):
            call_id = next((id for id, tool in tools.items() if tool == header[1]), None)
            tools.pop(call_id or "", None)
            outputs.append((call_id, [text[header.end() :]]))
        elif outputs and (outputs[-1][1] == [""] or not text.lstrip().startswith(_NOTICES)):
            outputs[-1][1].append(text)
        else:
            outputs.append((None, [text]))
    for call_id, texts in outputs:
        yield from _output(call_id, texts)


def _output(call_id: str | None, texts: list[str]) -> Items:
    whole = "\n".join(texts).strip()
    # A file may hold the same tags, so in a tool's output they count only where Cline says whose words they are.
    typed = _TYPED.search(whole) if call_id is None or whole.startswith(_VERDICTS) else None
    rest = (whole[: typed.start()] + whole[typed.end() :]).strip() if typed else whole
    if call_id:
        yield Said(Run(), building.answers(call_id, rest))
    elif rest:
        yield Said(Run(), building.says("user", rest), origin=MACHINE)
    if typed:
        yield Said(Run(), building.says("user", typed[2]))


FORMAT = Format("Cline (older tasks)", recognises, read)
