"""Reading what Claude Code and Codex say about a request: its session, its purpose, and which parts are their own."""

import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import replace

from memstore.context.formats.joining import parts_of
from memstore.model.checks import check_name
from memstore.model.messages import ANTHROPIC, RESPONSES, Json, is_instruction
from memstore.proxy.splitting import Message
from memstore.proxy.turn import HostTurn, Turn, is_reply, text_of, texts_of
from memstore.proxy.wires.wire import ASIDE, COMPACTION, TURN, asks_for_json

# Claude Code has no header for these.
_ASKS_FOR_SUMMARY = re.compile(r"\s*(?:CRITICAL: Respond with TEXT ONLY|Your task is to create a detailed summary of)")
_ASKS_ASIDE = re.compile(
    r"(?:<system-reminder>\s*)?(?:This is a side question from the user|\[SUGGESTION MODE"
    r"|The user stepped away and is coming back|You are now acting as the memory \w+ subagent)"
)
_ASIDE_REACH = 12  # messages, since an aside may call tools
_SUMMARIES = ("This session is being continued from", "Another language model started to solve")
_CODEX_PREAMBLE = ("# AGENTS.md instructions", "<user_instructions>", "<environment_context>")
_CODEX_WORKERS = (None, "collab_spawn", "review")  # other sub-agents serve the host, as its guardian does


def as_its_host_means(turn: Turn, headers: Mapping[str, str]) -> Turn | None:
    """The turn with all that its host tells, if it has one. None for a request that is no part of a conversation."""
    if turn.wire.format == ANTHROPIC and (root := headers.get("x-claude-code-session-id")):
        return _from_claude_code(turn, check_name(root, "the session's id"), headers.get("x-claude-code-agent-id"))
    if turn.wire.format == RESPONSES and (thread := headers.get("thread-id")):
        return _from_codex(turn, check_name(thread, "the thread's id"), headers)
    return turn


def _from_claude_code(turn: Turn, root: str, agent: str | None) -> Turn | None:
    messages, preamble = _without_reminders(turn.messages)
    has_tools = any("input_schema" in tool for tool in turn.body.get("tools") or () if isinstance(tool, dict))
    has_summary = _is_summary(messages[0])
    if not has_tools and (asks_for_json(turn.body) or not (preamble or has_summary or any(map(is_reply, messages)))):
        return None  # a title, a web page to read, a check of the quota
    said = [message for message in messages[-_ASIDE_REACH:] if not is_instruction(message)]
    kind = turn.kind
    if kind == TURN and any(_ASKS_FOR_SUMMARY.match(text) for last in said[-1:] for text in _user_texts(last)):
        kind = COMPACTION
    elif kind == TURN and any(_ASKS_ASIDE.match(text) for message in said for text in _user_texts(message)):
        kind = ASIDE
    root = turn.session or root
    host = HostTurn(root if agent else None, has_tools, has_summary, not turn.session, rewrites_calls=True)
    session = f"{root}/agent-{agent}" if agent else root
    return replace(turn, kind=kind, messages=messages, preamble=preamble, session=session, host=host)


def _without_reminders(messages: list[Message]) -> tuple[list[Message], list[Json]]:
    """Take out the blocks that lead the opening message, or the first prompt after a summary."""
    prompts = (at for at, message in enumerate(messages) if _user_texts(message))
    for at in itertools.islice(prompts, 2 if _is_summary(messages[0]) else 1):
        parts = parts_of(messages[at]["content"], ANTHROPIC)
        reminders = list(itertools.takewhile(lambda part: text_of(part).startswith("<system-reminder>"), parts[:-1]))
        if reminders:
            prompt = Message(messages[at], content=parts[len(reminders) :])
            return [*messages[:at], prompt, *messages[at + 1 :]], reminders
    return messages, []


def _from_codex(turn: Turn, thread: str, headers: Mapping[str, str]) -> Turn | None:
    told = _json_object(headers.get("x-codex-turn-metadata", "{}"))
    purpose, kind = told.get("request_kind", "turn"), turn.kind
    if purpose == "compaction" or (turn.messages and turn.messages[-1].get("type") == "compaction_trigger"):
        kind = COMPACTION
    elif purpose != "turn" or told.get("thread_source") == "thread_title":
        return None
    if kind == TURN and headers.get("x-openai-subagent") not in _CODEX_WORKERS:
        return None
    opening = list(itertools.takewhile(lambda item: not is_reply(item), turn.messages))
    preamble = [item for item in opening if any(text.startswith(_CODEX_PREAMBLE) for text in _user_texts(item))]
    messages = [item for item in opening if item not in preamble] + turn.messages[len(opening) :]
    parent = headers.get("x-codex-parent-thread-id")
    if turn.session:
        thread, parent = (f"{turn.session}/agent-{thread}", turn.session) if parent else (turn.session, None)
    has_tools = bool(turn.body.get("tools")) or any(item.get("type") == "additional_tools" for item in opening)
    host = HostTurn(parent, has_tools, _summary_at(messages) is not None, not turn.session)
    return replace(turn, kind=kind, messages=messages, preamble=preamble, session=thread, host=host)


def since_summary(turn: Turn) -> Turn:
    """Compaction leaves the user's old messages before the summary, where they would look like edits."""
    if turn.wire.format != RESPONSES or not (at := _summary_at(turn.messages)):
        return turn
    return replace(turn, messages=[*filter(is_instruction, turn.messages[:at]), *turn.messages[at:]])


def history_to_compact(turn: Turn) -> list[Message]:
    """The messages of a compaction request, without the host's instruction at their end."""
    at = max(at for at, message in enumerate(turn.messages) if not is_instruction(message))
    last = turn.messages[at]
    if turn.wire.format == ANTHROPIC:
        parts = [part for part in parts_of(last["content"], ANTHROPIC) if not _ASKS_FOR_SUMMARY.match(text_of(part))]
        return turn.messages[:at] + ([Message(last, content=parts)] if parts else [])
    is_instructing = last.get("type") == "compaction_trigger" or (turn.body.get("stream") and _user_texts(last))
    return turn.messages[:at] if is_instructing else turn.messages


def comes_back_changed(turn: Turn, reply: list[Json]) -> bool:
    """Claude Code tidies a call's arguments before it runs the call. It leaves those that start a sub-agent.

    Logged as it was relayed, each would look like an edit, so it is logged when it comes back.
    """
    if not (turn.host and turn.host.rewrites_calls):
        return False
    blocks = (block for message in reply for block in message["content"])
    return any(block.get("type") == "tool_use" and block.get("name") not in ("Agent", "Task") for block in blocks)


def _summary_at(items: list[Message]) -> int | None:
    first = next((at for at, item in enumerate(items) if _is_summary(item) or is_reply(item)), None)
    return first if first is not None and _is_summary(items[first]) else None


def _is_summary(message: Json) -> bool:
    return message.get("type") == "compaction" or any(text.startswith(_SUMMARIES) for text in _user_texts(message))


def _user_texts(message: Json) -> list[str]:
    return texts_of(message.get("content")) if message.get("role") == "user" else []


def _json_object(text: str) -> Json:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
