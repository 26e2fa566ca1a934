"""Claude Code sessions. Each block becomes an event, as the host itself mostly writes them."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from memstore.importers.formats.host import HostReader
from memstore.importers.items import Billed, Described, FileRecord, Items, Run, Said, Skipped
from memstore.importers.keys import hash_text
from memstore.model.authorship import AGENT, MACHINE, is_machine_text
from memstore.model.checks import MAX_MESSAGE_BYTES
from memstore.model.messages import Json

_COMMAND = re.compile(r"<command-name>(.*?)</command-name>(?:.*?<command-args>(.*)</command-args>)?", re.DOTALL)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TITLES = {"ai-title": "aiTitle", "custom-title": "customTitle"}
_HOUSEKEEPERS = ("acompact-", "aprompt_suggestion-")  # the host's own requests, which it files as sub-agents
_MOST_OUTPUT = MAX_MESSAGE_BYTES // 8  # JSON may spell a byte as six
_IS_COPY = "memstore.is_copy"


class ClaudeCodeReader(HostReader):
    NAME = "Claude Code"

    def __init__(self, path: Path, state: Json) -> None:
        super().__init__(path, state)
        self._turn_of: dict[str, int] = state.setdefault("turn_of", {})  # by each record's uuid
        # Every part of a response repeats its usage, and the last part has it whole.
        self._bills: dict[str, list[Any]] = state.setdefault("bills", {})

    @staticmethod
    def recognises(record: Any) -> bool:
        if not isinstance(record, dict) or "role" in record or "type" not in record:
            return False
        if isinstance(record.get("message"), dict) and "parts" in record["message"]:  # Qwen Code's has the same frame
            return False
        return bool(record.keys() & {"sessionId", "leafUuid"}) or record["type"] == "file-history-snapshot"

    def settle(self, lines: Iterator[FileRecord], is_growing: bool) -> Iterator[FileRecord]:
        """A fork opens with copies of its parent's records. Of those, only the replies may say so."""
        held: list[FileRecord] = []
        for line in lines:
            held.append(line)
            record = line.record if isinstance(line.record, dict) else {}
            is_copy = record.get("requestSessionId") not in (None, record.get("sessionId")) or "forkedFrom" in record
            if is_copy:
                held = [FileRecord(place, one | {_IS_COPY: True}) for place, one in held if isinstance(one, dict)]
            if is_copy or self.state.get("has_replied") or record.get("type") == "assistant":
                self.state["has_replied"] = self.state.get("has_replied") or not is_copy
                yield from held
                held = []
        yield from held

    def read(self, record: Json) -> Items:
        agent, message, uuid = self._agent(record), _message(record), record.get("uuid")
        is_repeat = uuid in self._turn_of
        turn = self._turn_before(record)
        if uuid and not is_repeat:
            self._turn_of[uuid] = turn
        if title := record.get(_TITLES.get(record.get("type", ""), "")):
            yield from self._title(record, title)
        elif message is None or is_repeat:
            yield Skipped(f"Claude Code's own {'repeated' if message else record.get('type')} records")
        elif record.get(_IS_COPY):
            yield Skipped("records that a fork copied from its parent")
        elif agent and agent.startswith(_HOUSEKEEPERS):
            yield Skipped("Claude Code's own compaction and suggestion requests")
        else:
            run = Run(record["sessionId"], f"/agent-{agent}" if agent else "")
            yield from self._events(run, record, message, turn)
            self._bill(run, record, message)

    def finish(self, is_growing: bool) -> Items:
        for key, (name, suffix, model, usage, ts, is_open) in list(self._bills.items()):
            may_grow = is_open and key == self.state["latest_bill"]
            if not (is_growing and is_open and key == self.state["open_bill"]):
                del self._bills[key]
                yield Billed(Run(name, suffix), key, model, usage, ts, may_grow)

    def _bill(self, run: Run, record: Json, message: Json) -> None:
        self.state["latest_bill"] = None
        if message.get("usage"):
            key = f"{message.get('id') or record['uuid']}:{record.get('requestId')}"
            is_open = not message.get("stop_reason")
            self._bills[key] = [*run[:2], message["model"], message["usage"], record.get("timestamp"), is_open]
            self.state["latest_bill"] = self.state["open_bill"] = key

    def _title(self, record: Json, title: str) -> Items:
        is_users = record["type"] == "custom-title"
        if is_users or not self.state.get("is_named"):
            self.state["is_named"] = is_users
            yield Described(Run(record["sessionId"]), {"title": title})

    def _agent(self, record: Json) -> str | None:
        """The sub-agent's id. Early versions gave none, and wrote each one's records into the parent's file."""
        if not record.get("isSidechain") or "uuid" not in record:
            return None
        if agent := record.get("agentId"):
            return str(agent)
        chains: dict[str, str] = self.state.setdefault("chains", {})
        chains[record["uuid"]] = chains.get(record.get("parentUuid") or "") or record["uuid"][:8]
        return chains[record["uuid"]]

    def _turn_before(self, record: Json) -> int:
        """The turn that the record hangs from."""
        parent = record.get("parentUuid", "")
        if self._turn_of.get(parent, -1) >= 0:
            self.state["is_chained"] = True
        if parent is None and record.get("type") != "system" and self.state.get("is_chained"):
            return -1
        return self._turn_of.get(parent, self.turns.current)

    def _events(self, run: Run, record: Json, message: Json, turn: int) -> Items:
        content, uuid = message["content"], record["uuid"]
        items = []
        for index, block in enumerate([{"type": "text", "text": content}] if isinstance(content, str) else content):
            said = Said(run, {"role": message["role"], "content": [block]}, record.get("timestamp"), f"{uuid}:{index}")
            items.append(self._block(said._replace(shared_id=said.key if _UUID.fullmatch(uuid) else None), record))
        events = [item for item in items if isinstance(item, Said)]
        yield from (item for item in items if isinstance(item, Skipped))
        # Replies and results branch too, when calls run side by side. Only a prompt can start from an earlier turn.
        if not run.suffix and record["type"] == "user" and _is_prompt(events):
            yield from self.go_back(run, uuid, turn)
            self.turns.begin(str(events[0].key))
            self._turn_of[uuid] = self.turns.current
        for said in events:
            if not run.suffix:
                self.turns.extend(str(said.key))
            yield from self.placed(said, record.get("cwd"), record.get("gitBranch"))

    def _block(self, said: Said, record: Json) -> Said | Skipped:
        role, (block,) = said.message["role"], said.message["content"]
        kind = block["type"]
        if kind == "tool_use":
            if not block.get("id"):
                block = block | {"id": f"unnamed_{record['uuid']}"}
                self.state["unnamed"] = block["id"]
            key = self.next_tool_key(said.run, "call", block["id"])
            return said._replace(message={"role": role, "content": [block]}, key=key)
        if kind == "tool_result":
            call_id = block.get("tool_use_id") or self.state.get("unnamed", "unnamed")
            block = block | {"tool_use_id": call_id} | self._whole_output(record)
            key, is_error = self.next_tool_key(said.run, "result", call_id), bool(block.get("is_error"))
            return said._replace(message={"role": role, "content": [block]}, key=key, is_error=is_error)
        if kind in ("text", "thinking") and not block[kind].strip():
            return Skipped(f"empty {kind} blocks")
        if kind != "text":  # an image on its own must not replace the task that came with it
            return said._replace(origin=MACHINE if role == "user" else None)
        return _read_text(said, block["text"], record)

    def _whole_output(self, record: Json) -> Json:
        """The model got a preview of a long output. The whole is in a folder beside the transcript."""
        result = record.get("toolUseResult")
        if not isinstance(result, dict) or not isinstance(result.get("persistedOutputPath"), str):
            return {}
        # Only that folder is read, whatever path the transcript names.
        beside = self.path.resolve()
        session = beside.parent.parent if beside.parent.name == "subagents" else beside.with_suffix("")
        file = session / "tool-results" / PureWindowsPath(result["persistedOutputPath"]).name
        return {"content": long_output(file if file.resolve() == file else None, result)}


def long_output(file: Path | None, result: Json) -> str:
    """The output that the host saved in a file, or as much as is left of it, with a mark at the cut."""
    kept, size = str(result.get("stdout") or "").encode(errors="replace"), result.get("persistedOutputSize")
    if file and file.is_file():
        with file.open("rb") as opened:
            kept, size = opened.read(_MOST_OUTPUT), file.stat().st_size
    cut = f"\n[The output is cut here. Claude Code saved the whole as {result['persistedOutputPath']}]"
    return kept.decode(errors="replace") + ("" if size == len(kept) else cut)


def _message(record: Json) -> Json | None:
    attachment = record.get("attachment") or {}
    if attachment.get("type") == "queued_command":  # typed while the agent was at work
        return {"role": "user", "content": attachment["prompt"]}
    if record.get("type") not in ("user", "assistant") or record["message"].get("model") == "<synthetic>":
        return None
    return {**record["message"], "role": record["type"]}


def _is_prompt(events: list[Said]) -> bool:
    has_result = any(said.is_error is not None for said in events)
    return not has_result and any(said.text_hash and not said.origin for said in events)


def _read_text(said: Said, text: str, record: Json) -> Said:
    role, typed = said.message["role"], text
    if role == "user" and text.startswith("<command-") and (command := _COMMAND.search(text)):
        typed = f"{command[1]} {(command[2] or '').strip()}".strip()
        # The arguments of a skill are a request. The host's own commands open with their name instead.
        if text.startswith("<command-message>") and typed != command[1]:
            text = typed
    is_machine = role == "user" and (_is_injected(record) or is_machine_text(text))
    origin = MACHINE if is_machine else AGENT if role == "user" and record.get("isSidechain") else None
    return said._replace(message={"role": role, "content": text}, origin=origin, text_hash=hash_text(role, typed))


def _is_injected(record: Json) -> bool:
    """Whether the host says that no person typed a user record."""
    fields = record | (record.get("attachment") or {})
    if any(map(fields.get, ("isMeta", "isCompactSummary"))) or fields.get("commandMode", "prompt") != "prompt":
        return True
    sender = fields["origin"].get("kind") if isinstance(fields.get("origin"), dict) else None
    is_hosts = fields.get("promptSource") == "system" or fields.get("rowSource") == "harness"
    return not record.get("isSidechain") and (is_hosts or sender not in (None, "human"))
