"""What a model is told about each tool, and the check of its arguments against that."""

import json
from dataclasses import dataclass
from typing import Any

from memstore.errors import InvalidInput
from memstore.model.messages import DIALECTS, Json
from memstore.model.records import NOTE_KINDS, PIN_KINDS

PREFIX = "memory_"  # an agent often has a `search` and a `read` of its own
# Those that change nothing. The first is the MCP server's own.
READING = tuple(PREFIX + name for name in ("context", "search", "read", "expand", "sql"))


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    required: Json
    optional: Json

    def definition(self, format: str) -> Json:
        properties = json.loads(json.dumps(self.required | self.optional))
        schema = {
            "type": "object",
            "properties": properties,
            "required": [*self.required],
            "additionalProperties": False,
        }
        named = {"name": PREFIX + self.name, "description": self.description}
        return DIALECTS[format].tool_definition(named, schema)

    def check(self, arguments: object) -> dict[str, Any]:
        """The arguments as a dict. A null or an empty string stands for one that was left out."""
        if isinstance(arguments, str):
            try:
                arguments = json.loads(arguments or "{}")
            except (ValueError, RecursionError) as error:
                raise InvalidInput(f"the arguments are not JSON: {error}") from None
        if not isinstance(arguments, dict):
            raise InvalidInput(f"the arguments must be a JSON object, not {arguments!r:.40}")
        given = {key: value for key, value in arguments.items() if value not in (None, "")}
        known = self.required | self.optional
        for key in self.required.keys() - given.keys():
            raise InvalidInput(f"{key} is required, and cannot be empty")
        for key, value in given.items():
            if key not in known:
                raise InvalidInput(f"there is no argument {key!r:.40}; use {', '.join(known)}")
            if type(value) is not _TYPES[known[key]["type"]]:
                raise InvalidInput(f"{key} must be of type {known[key]['type']}, not {value!r:.40}")
        return given


_TYPES = {"string": str, "integer": int, "boolean": bool, "array": list}


def _text(description: str, choices: tuple[str, ...] = ()) -> Json:
    return {"type": "string", "description": description} | ({"enum": choices} if choices else {})


def _integer(description: str) -> Json:
    return {"type": "integer", "description": description}


def tools_for(scope: str) -> list[Tool]:
    reach = {"session": "this session", "group": "this and related sessions", "store": "all sessions"}[scope]
    ref, reason = _text("A ref, such as e42."), _text("Why.")
    key = _text("A short name. A later record with the same key replaces this one.")
    refs = {"type": "array", "items": {"type": "string"}, "description": "Refs of the evidence."}
    skip = _integer("How many to skip, to get more.")
    sharing = {"type": "boolean", "description": "Whether related sessions see it too."}
    shared = {} if scope == "session" else {"shared": sharing}
    views = "; ".join(f"{name}({columns})" for name, columns in _VIEWS.items())
    tools = [
        Tool(
            "search",
            f"Search everything logged in {reach}, including what has left your context. Gives refs with snippets.",
            {"query": _text("Words, or an exact identifier, path or error message. There is no query syntax.")},
            {"since": _text("An ISO 8601 date or time."), "until": _text("The same; not included."), "offset": skip},
        ),
        Tool(
            "read",
            "Read the exact text of an event, note, artifact or summary, a page at a time.",
            {"ref": ref},
            {
                "offset": _integer("The character to start at."),
                "grep": _text("Show only the lines that hold this text."),
            },
        ),
        Tool(
            "expand",
            "List what a summary was made from, one level down, or the events in a range.",
            {"ref": _text("A summary's ref, such as c42, or a range, such as e12-e40.")},
            {"offset": skip},
        ),
        Tool(
            "sql",
            f"Run one reading DuckDB query on the memory. Views: {views}.",
            {"query": _text("A SELECT statement.")},
            {},
        ),
        Tool(
            "note",
            "Record something that you will need later. It stays in your context word for word while it fits.",
            {"kind": _text("What it is.", NOTE_KINDS), "text": _text("The note, clear without other context.")},
            {"reason": reason, "key": key, "refs": refs} | shared,
        ),
        Tool(
            "decide",
            "Record a decision with its reason, so that it is not made again.",
            {"text": _text("What was decided."), "reason": reason},
            {"key": key, "refs": refs} | shared,
        ),
        Tool(
            "resolve",
            "Close a note that is answered, done or no longer true.",
            {"ref": _text("A note's ref, such as n42.")},
            {"outcome": _text("What came of it. For a hypothesis: confirmed or refuted."), "reason": reason},
        ),
        Tool(
            "propose_pin",
            "Ask the operator to keep a rule or goal in every context. It has no effect until they accept.",
            {"text": _text("The rule or goal.")},
            {"kind": _text("What it is.", PIN_KINDS), "reason": reason, "key": key} | shared,
        ),
    ]
    return [tool for tool in tools if tool.name != "sql" or scope == "store"]


_VIEWS = {
    "events": "ref, session, ts, role, text, tokens",
    "tool_calls": "ref, session, ts, tool, arguments, result_ref, is_error",
    "notes, pins, decisions": "ref, session, ts, kind, key, text, reason, active",
    "chunks, hourly, daily, session_summaries": "ref, session, start_ts, end_ts, text",
    "sessions": "session, group_name, start_ts, end_ts, events",
}
