"""mini-swe-agent trajectories. Only responses have a time, so other messages take the one before them."""

import re
from collections.abc import Iterator
from typing import Any

from memstore.importers.formats import building
from memstore.importers.formats.messages import if_unknown, with_plain_role
from memstore.importers.items import Billed, Items, Json, Run, Said
from memstore.model.authorship import MACHINE

NAME = "mini-swe-agent"

_COMMAND = re.compile(r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```", re.DOTALL)


def recognises(record: Any) -> bool:
    return isinstance(record, dict) and str(record.get("trajectory_format")).startswith("mini-swe-agent")


def read(records: Iterator[Any]) -> Items:
    for number, record in enumerate(records, 1):
        yield from _run(Run(suffix=f"/{number}" if number > 1 else ""), record["messages"])


def _run(run: Run, entries: list[Json]) -> Items:
    responses = [(entry.get("extra") or {}).get("response") or {} for entry in entries]
    ts = next((response["created"] for response in responses if response.get("created")), None)
    waiting, has_begun = None, False
    for number, (entry, response) in enumerate(zip(map(with_plain_role, entries), responses, strict=True)):
        ts = response.get("created") or ts
        message, origin = building.as_chat(entry), None
        if entry["role"] == "assistant":
            # The agent runs nothing unless there is exactly one command.
            parts = _COMMAND.split(entry["content"]) if isinstance(entry.get("content"), str) else []
            waiting, has_begun = None, True
            if len(parts) == 3 and not entry.get("tool_calls"):
                message = building.step_call(number, parts[0] + parts[2], command=parts[1].strip())
                waiting = building.last_call_id(message)
        elif waiting:
            message, waiting = building.step_result(waiting, entry["content"]), None
        elif has_begun and entry["role"] != "tool":
            origin = MACHINE
        yield Said(run, message, ts, origin=origin)
        yield from if_unknown(message) if entry["role"] != "exit" else ()
        if response.get("usage"):
            key = f"{response.get('id')}:{ts}:{number}"
            yield Billed(run, key, response.get("model") or "unknown", response["usage"], ts)
