"""Sessions as `opencode export` prints them."""

from collections.abc import Iterator
from typing import Any

from memstore.importers.formats import building
from memstore.importers.items import Billed, Described, Items, Json, Run, Said, Skipped
from memstore.model.authorship import AGENT, MACHINE

NAME = "opencode"


def recognises(record: Any) -> bool:
    info = record.get("info") if isinstance(record, dict) else None
    return isinstance(info, dict) and str(info.get("id")).startswith("ses") and isinstance(record.get("messages"), list)


def read(records: Iterator[Any]) -> Items:
    for record in records:
        session = record["info"]
        run = Run(session["id"], root=session.get("parentID"))
        place = meta = {"folder": session["directory"]} if session.get("directory") else None
        for message in record["messages"]:
            for part in message["parts"]:
                for item in _part(run, message["info"], part):
                    if isinstance(item, Said):
                        item, meta = item._replace(meta=meta), None
                    yield item
        yield Described(run, (place or {}) | ({"title": session["title"]} if session.get("title") else {}))


def _part(run: Run, message: Json, part: Json) -> Items:
    kind, role, ts = part["type"], message["role"], message["time"]["created"]
    if kind == "text" and part["text"].strip():
        is_summary = message.get("summary") is True  # a compaction's
        origin = MACHINE if is_summary or part.get("synthetic") or part.get("ignored") else AGENT if run.root else None
        role = "user" if is_summary else role
        yield Said(run, building.says(role, part["text"]), ts, part["id"], origin if role == "user" else None)
    elif kind == "file" and part["mime"].startswith("image/") and part["url"].startswith("data:"):
        yield Said(run, building.shows(part["mime"], part["url"].partition(",")[2]), ts, part["id"], MACHINE)
    elif kind == "tool" and (state := part["state"])["status"] in ("completed", "error"):
        failed = state["status"] == "error" or bool((state.get("metadata") or {}).get("exit"))
        call = building.calls(part["callID"], part["tool"], state["input"])
        result = building.answers(part["callID"], state["error" if state["status"] == "error" else "output"])
        yield Said(run, call, state["time"]["start"], f"{part['id']}:call")
        yield Said(run, result, state["time"]["end"], f"{part['id']}:result", is_error=failed)
    elif kind == "step-finish":
        tokens, cache = part["tokens"], part["tokens"]["cache"]
        usage = {"cache_read_input_tokens": cache["read"], "cache_creation_input_tokens": cache["write"]}
        usage["input_tokens"] = tokens["input"]
        # Only some versions count reasoning as output.
        usage["output_tokens"] = max(tokens["output"], tokens.get("total", 0) - sum(usage.values()))
        yield Billed(run, part["id"], message.get("modelID") or "unknown", usage, ts)
    else:
        yield Skipped("calls that are still running" if kind == "tool" else f"opencode's own {kind} parts")
