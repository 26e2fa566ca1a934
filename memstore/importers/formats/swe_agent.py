"""Trajectories of SWE-agent and mini-swe-agent. The commands that they write in their text become calls."""

import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from memstore.importers.formats.messages import if_unknown, with_plain_role
from memstore.importers.items import Billed, Format, Items, Run, Said, Skipped
from memstore.model.authorship import MACHINE
from memstore.model.messages import Json

_OPENS = re.compile(r"""(open|create) +["']?([^\s"']+)""")
_EDITS = re.compile(r"(edit|insert)\b")


_COMMAND = re.compile(r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```", re.DOTALL)


def _is_full(record: Any) -> bool:
    history = record.get("history") if isinstance(record, dict) else None
    return isinstance(history, list) and any(isinstance(item, dict) and "role" in item for item in history)


def _read_full(run: Run, record: Json) -> Items:
    """`history` tells the run, and `trajectory` repeats it with the last output too."""
    waiting, has_begun, path = None, False, ""
    for number, entry in enumerate(map(with_plain_role, record["history"])):
        if entry.get("is_demo"):
            yield Skipped("demonstrations from the prompt")
            continue
        message, origin = _as_chat(entry), None
        if entry["role"] == "assistant":
            if entry.get("action") and not entry.get("tool_calls"):
                thought, action = entry.get("thought") or "", entry["action"].strip()
                message = _step_call(number, thought, command=action)
                # The editor's commands work on the file that was last opened.
                if opened := _OPENS.match(action):
                    path = opened[2]
                if path and (editor := opened or _EDITS.match(action)):
                    message = _step_call(number, thought, editor[1], path=path, text=action)
            waiting, has_begun = _last_call_id(message), True
        elif answered := next(iter(entry.get("tool_call_ids") or ()), waiting):
            message, waiting = _step_result(answered, entry["content"]), None
        elif has_begun:
            origin = MACHINE
        yield Said(run, message, origin=origin)
        yield from if_unknown(message)
    last = (record.get("trajectory") or [{}])[-1]
    # While the agent runs, the output is yet to come in `history`, with other wording.
    if waiting and last.get("observation") and (record.get("info") or {}).get("exit_status"):
        yield Said(run, _step_result(waiting, last["observation"]))


def _is_mini(record: Any) -> bool:
    return isinstance(record, dict) and str(record.get("trajectory_format")).startswith("mini-swe-agent")


def _read_mini(run: Run, record: Json) -> Items:
    """Only responses have a time, so other messages take the one before them."""
    entries = record["messages"]
    responses = [(entry.get("extra") or {}).get("response") or {} for entry in entries]
    ts = next((response["created"] for response in responses if response.get("created")), None)
    waiting, has_begun = None, False
    for number, (entry, response) in enumerate(zip(map(with_plain_role, entries), responses, strict=True)):
        ts = response.get("created") or ts
        message, origin = _as_chat(entry), None
        if entry["role"] == "assistant":
            # The agent runs nothing unless there is exactly one command.
            parts = _COMMAND.split(entry["content"]) if isinstance(entry.get("content"), str) else []
            waiting, has_begun = None, True
            if len(parts) == 3 and not entry.get("tool_calls"):
                message = _step_call(number, parts[0] + parts[2], command=parts[1].strip())
                waiting = _last_call_id(message)
        elif waiting:
            message, waiting = _step_result(waiting, entry["content"]), None
        elif has_begun and entry["role"] != "tool":
            origin = MACHINE
        yield Said(run, message, ts, origin=origin)
        if entry["role"] != "exit":
            yield from if_unknown(message)
        if response.get("usage"):
            key = f"{response.get('id')}:{ts}:{number}"
            yield Billed(run, key, response.get("model") or "unknown", response["usage"], ts)


def _step_call(number: int, thought: str, tool: str = "bash", **arguments: str) -> Json:
    """A command that an agent wrote in its text, as a call in OpenAI's form."""
    function = {"name": tool, "arguments": json.dumps(arguments, ensure_ascii=False)}
    calls = [{"id": f"step_{number}", "type": "function", "function": function}]
    return {"role": "assistant", "content": thought.strip() or None, "tool_calls": calls}


def _step_result(call_id: str, output: object) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": output}


def _last_call_id(message: Json) -> str | None:
    return str(message["tool_calls"][-1]["id"]) if message.get("tool_calls") else None


def _as_chat(message: Json) -> Json:
    """A message without the agent's own book-keeping."""
    kept = {key: message[key] for key in ("tool_calls", "tool_call_id") if message.get(key)}
    return {"role": message["role"], "content": message.get("content"), **kept}


def _each_run(read_run: Callable[[Run, Json], Items], records: Iterator[Any]) -> Items:
    for number, record in enumerate(records, 1):
        yield from read_run(Run.numbered(number), record)


FORMAT = Format("SWE-agent", _is_full, functools.partial(_each_run, _read_full))
MINI_FORMAT = Format("mini-swe-agent", _is_mini, functools.partial(_each_run, _read_mini))
