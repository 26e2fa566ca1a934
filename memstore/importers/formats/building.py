"""Building messages that a provider takes, for the agents whose own form none does."""

import json

from memstore.importers.items import Json


def says(role: str, text: str) -> Json:
    return {"role": role, "content": text}


def calls(call_id: str, tool: str, arguments: object) -> Json:
    return {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": call_id, "name": tool, "input": arguments or {}}],
    }


def answers(call_id: str, output: object) -> Json:
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": output}]}


def shows(media_type: str, data: str) -> Json:
    source = {"type": "base64", "media_type": media_type, "data": data}
    return {"role": "user", "content": [{"type": "image", "source": source}]}


def step_call(number: int, thought: str, tool: str = "bash", **arguments: str) -> Json:
    """A command that an agent wrote in its text, as a call in OpenAI's form."""
    function = {"name": tool, "arguments": json.dumps(arguments, ensure_ascii=False)}
    calls = [{"id": f"step_{number}", "type": "function", "function": function}]
    return {"role": "assistant", "content": thought.strip() or None, "tool_calls": calls}


def step_result(call_id: str, output: object) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": output}


def last_call_id(message: Json) -> str | None:
    return str(message["tool_calls"][-1]["id"]) if message.get("tool_calls") else None


def as_chat(message: Json) -> Json:
    """A message without the agent's own book-keeping."""
    kept = {key: message[key] for key in ("tool_calls", "tool_call_id") if message.get(key)}
    return {"role": message["role"], "content": message.get("content"), **kept}
