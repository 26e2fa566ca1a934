"""SWE-agent trajectories. `history` tells the run, and `trajectory` repeats it with the last output too."""

import re
from collections.abc import Iterator
from typing import Any

from memstore.importers.formats import building
from memstore.importers.formats.messages import if_unknown, with_plain_role
from memstore.importers.items import Items, Json, Run, Said, Skipped
from memstore.model.authorship import MACHINE

NAME = "SWE-agent"

_OPENS = re.compile(r"""(open|create) +["']?([^\s"']+)""")
_EDITS = re.compile(r"(edit|insert)\b")


def recognises(record: Any) -> bool:
    history = record.get("history") if isinstance(record, dict) else None
    return isinstance(history, list) and any(isinstance(item, dict) and "role" in item for item in history)


def read(records: Iterator[Any]) -> Items:
    for number, record in enumerate(records, 1):
        yield from _run(Run(suffix=f"/{number}" if number > 1 else ""), record)


def _run(run: Run, record: Json) -> Items:
    waiting, has_begun, path = None, False, ""
    for number, entry in enumerate(map(with_plain_role, record["history"])):
        if entry.get("is_demo"):
            yield Skipped("demonstrations from the prompt")
            continue
        message, origin = building.as_chat(entry), None
        if entry["role"] == "assistant":
            if entry.get("action") and not entry.get("tool_calls"):
                thought, action = entry.get("thought") or "", entry["action"].strip()
                message = building.step_call(number, thought, command=action)
                # The editor's commands work on the file that was last opened.
                if opened := _OPENS.match(action):
                    path = opened[2]
                if path and (editor := opened or _EDITS.match(action)):
                    message = building.step_call(number, thought, editor[1], path=path, text=action)
            waiting, has_begun = building.last_call_id(message), True
        elif answered := next(iter(entry.get("tool_call_ids") or ()), waiting):
            message, waiting = building.step_result(answered, entry["content"]), None
        elif has_begun:
            origin = MACHINE
        yield Said(run, message, origin=origin)
        yield from if_unknown(message)
    last = (record.get("trajectory") or [{}])[-1]
    # While the agent runs, the output is yet to come in `history`, with other wording.
    if waiting and last.get("observation") and (record.get("info") or {}).get("exit_status"):
        yield Said(run, building.step_result(waiting, last["observation"]))
