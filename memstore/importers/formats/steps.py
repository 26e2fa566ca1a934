"""Agents that write a command in their text, and get its output as a user message, as calls and results."""

import json

from memstore.importers.items import Json


def call(number: int, thought: str, tool: str = "bash", **arguments: str) -> Json:
    function = {"name": tool, "arguments": json.dumps(arguments, ensure_ascii=False)}
    calls = [{"id": f"step_{number}", "type": "function", "function": function}]
    return {"role": "assistant", "content": thought.strip() or None, "tool_calls": calls}


def result(call_id: str, output: object) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": output}


def call_id(message: Json) -> str | None:
    """The id of the last call that a message makes."""
    return str(message["tool_calls"][-1]["id"]) if message.get("tool_calls") else None


def as_chat(message: Json) -> Json:
    """A message without the agent's own book-keeping."""
    kept = {key: message[key] for key in ("tool_calls", "tool_call_id") if message.get(key)}
    return {"role": message["role"], "content": message.get("content"), **kept}
