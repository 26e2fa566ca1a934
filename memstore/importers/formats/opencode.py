"""Sessions as `opencode export` prints them. What the user undid is marked until the next prompt, and then deleted."""

from collections.abc import Iterator
from typing import Any

from memstore.importers.formats import building
from memstore.importers.items import Billed, Described, Format, Items, Run, Said, Skipped, Stands
from memstore.model.authorship import AGENT, MACHINE
from memstore.model.messages import Json


def recognises(record: Any) -> bool:
    info = record.get("info") if isinstance(record, dict) else None
    return isinstance(info, dict) and str(info.get("id")).startswith("ses") and isinstance(record.get("messages"), list)


def read(records: Iterator[Any]) -> Items:
    for record in records:
        yield from building.with_omissions(_session(record["info"], record["messages"]))


def _session(session: Json, messages: list[Json]) -> Items:
    run = Run(session["id"], root=session.get("parentID"))
    place = meta = {"folder": session["directory"]} if session.get("directory") else None
    revert = session.get("revert") or {}
    first_undone = revert.get("partID") or revert.get("messageID")
    standing, undone = list[str](), list[str]()
    keys = standing
    for message in messages:
        for part in message["parts"]:
            if first_undone and first_undone in (message["info"].get("id"), part["id"]):
                keys = undone
            for item in _part(run, message["info"], part):
                if isinstance(item, Said):
                    item, meta = item._replace(meta=meta), None
                    keys.append(str(item.key))
                yield item
    yield Stands(run, standing, undone)
    yield Described(run, (place or {}) | ({"title": session["title"]} if session.get("title") else {}))


def _part(run: Run, message: Json, part: Json) -> Items:
    kind, role, ts = part["type"], message["role"], message["time"]["created"]
    if kind in ("text", "subtask"):
        text = part["prompt" if kind == "subtask" else "text"]
        is_summary = message.get("summary") is True  # a compaction's
        is_hosts = is_summary or part.get("synthetic") or part.get("ignored")
        sender = AGENT if run.root else None
        origin = MACHINE if is_hosts else sender
        role = "user" if is_summary else role
        if text.strip():
            yield Said(run, building.says(role, text), ts, part["id"], origin if role == "user" else None)
    elif kind == "file":
        yield Said(run, {"role": "user", "content": [_attachment(part)]}, ts, part["id"], MACHINE)
    elif kind == "tool":
        yield from _call(run, part)
    elif kind == "step-finish":
        tokens, cache = part["tokens"], part["tokens"]["cache"]
        usage = {"cache_read_input_tokens": cache["read"], "cache_creation_input_tokens": cache["write"]}
        usage["input_tokens"] = tokens["input"]
        # Only some versions count reasoning as output.
        usage["output_tokens"] = max(tokens["output"], tokens.get("total", 0) - sum(usage.values()))
        yield Billed(run, part["id"], message.get("modelID") or "unknown", usage, ts)
    elif kind != "step-start":
        yield Skipped(f"opencode's own {kind} parts")


def _call(run: Run, part: Json) -> Items:
    state = part["state"]
    if state["status"] not in ("completed", "error"):
        yield Skipped("calls that are still running")
        return
    about, has_failed = state.get("metadata") or {}, state["status"] == "error"
    # A command that was interrupted has its output so far beside the error.
    texts = [about.get("output"), state["error"]] if has_failed else [state["output"]]
    blocks = [*map(building.text_block, filter(None, texts)), *map(_attachment, state.get("attachments") or ())]
    call_id, key, times = part["callID"], part["id"], state["time"]
    is_error = has_failed or bool(about.get("exit"))
    yield Said(run, building.calls(call_id, part["tool"], state["input"]), times["start"], f"{key}:call")
    yield Said(run, building.answers_with(call_id, blocks), times["end"], f"{key}:result", is_error=is_error)


def _attachment(file: Json) -> Json:
    """The text of a file that the user named is in a part of its own."""
    if file["url"].startswith("data:"):
        return building.media_block(file["mime"], file["url"].partition(",")[2])
    return building.text_block(f"[Attached: {file.get('filename') or file['url']}]")


FORMAT = Format("opencode", recognises, read)
