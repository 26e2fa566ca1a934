"""What providers demand of a history, written from their documents and reports and not from the product's code."""

import hashlib
import json
import re
from itertools import pairwise

THINKING = ("thinking", "redacted_thinking")
OUTPUT_OF = {
    "program": "program_output",
    "tool_search_call": "tool_search_output",
    **{
        f"{kind}_call": f"{kind}_call_output"
        for kind in ("function", "custom_tool", "shell", "apply_patch", "computer", "local_shell")
    },
}
_ONLY_IN_CHAT = {"tool_calls", "tool_call_id", "reasoning_content", "thinking_blocks", "reasoning_details"}
_NEVER_SENT = {"parsed", "parsed_arguments", "parsed_output", "created_by", "async_"}


class Refused(AssertionError):
    def __init__(self, message, code=None, status=400):
        super().__init__(message)
        self.code, self.status = code, status


def need(condition, message, code=None, status=400):
    if not condition:
        raise Refused(message, code, status)


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def check_chat(messages):
    waiting = []
    for message in messages:
        role = message["role"]
        need(role in ("system", "developer", "user", "assistant", "tool", "function"), f"Invalid role: {role}")
        kinds = {block["type"] for block in blocks_of(message.get("content"))}
        need(not kinds & {"tool_use", "tool_result", "input_text", "output_text", "image"}, "Invalid content type")
        if role == "tool":
            need(message["tool_call_id"] in waiting, "A message with role 'tool' must answer a preceding call")
            need(isinstance(message["content"], str | list) and kinds <= {"text"}, "Invalid content of a tool message")
            waiting.remove(message["tool_call_id"])
            continue
        need(not waiting, "An assistant message with 'tool_calls' must be followed by a tool message for each")
        need(message.get("tool_calls") != [], "Invalid 'tool_calls': empty array")
        waiting = [call["id"] for call in message.get("tool_calls") or []]
        need(len(set(waiting)) == len(waiting) and all(waiting), "Invalid or duplicate id in 'tool_calls'")
        has_other = waiting or role == "function" or any(map(message.get, ("function_call", "audio", "refusal")))
        need(has_other or message.get("content") is not None, "Invalid 'content': expected a string, got null")
    need(not waiting, "An assistant message with 'tool_calls' must be followed by a tool message for each")


def check_template(messages):
    """Gemma's and Mistral's chat templates."""
    roles = [message["role"] for message in messages]
    need("system" not in roles[1:], "Only the first message can be a system message")
    for pair in pairwise(roles):
        need(pair not in (("user", "user"), ("tool", "user")), "Conversation roles must alternate")


def check_responses(items):
    waiting, used = {}, set()
    ids = [item["id"] for item in items if item.get("id")]
    need(len(set(ids)) == len(ids), "Duplicate item found")
    for item, following in zip(items, [*items[1:], {}], strict=False):
        kind, call_id = item.get("type") or ("message" if "role" in item else "item_reference"), item.get("call_id")
        parts = item["content"] if isinstance(item.get("content"), list) else []
        need(not any(one.keys() & _NEVER_SENT for one in [item, *parts]), "Unknown parameter in the input")
        if kind == "message":
            need(item["role"] in ("system", "developer", "user", "assistant"), "Invalid role")
            need(not item.keys() & _ONLY_IN_CHAT and item.get("content") is not None, "Unknown parameter in a message")
            need(all(part["type"] not in ("text", "image_url", "tool_use") for part in parts), "Invalid content type")
        elif kind == "reasoning":
            is_followed = following.get("role", "assistant") == "assistant"
            is_followed = following and is_followed and not following.get("type", "").endswith("_call_output")
            need(is_followed, "Item of type 'reasoning' was provided without its required following item.")
        elif kind == "compaction_trigger":
            need(not following, "A compaction_trigger must be the last item")
        elif kind == "additional_tools":
            need("tools" in item and "content" not in item, "Unknown parameter in additional_tools")
        elif call_id and (kind in OUTPUT_OF or kind.endswith("_call")):
            need(call_id not in used, "Duplicate call_id")
            need(kind != "function_call" or isinstance(item["arguments"], str), "Invalid arguments")
            caller = (item.get("caller") or {}).get("caller_id")
            need(not caller or caller in waiting, "No program found for the caller of a call")
            used.add(call_id)
            waiting[call_id] = item
        elif kind.endswith("_output") and (call_id or kind != "tool_search_output"):
            call = waiting.pop(call_id or item.get("id"), {})
            need(OUTPUT_OF.get(call.get("type"), f"{call.get('type')}_output") == kind, f"No call found for {kind}")
    may_wait = all(call.get("async") or call["type"] == "program" for call in waiting.values())
    need(may_wait, "No tool output found for function call")


def check_anthropic(messages, system=None, tools=(), cache_control=None):
    waiting, used, running, still_open = [], set(), set(), set()
    for index, message in enumerate(messages):
        role, blocks = message["role"], blocks_of(message.get("content"))
        kinds = [block["type"] for block in blocks]
        need(role in ("user", "assistant", "system"), "Unexpected role")
        need(not message.keys() & {*_ONLY_IN_CHAT, "name", "id", "type", "usage"}, "Extra inputs are not permitted")
        need(message.get("content") or message.get("output_config"), "messages: content must not be empty")
        need(index or role == "user" or kinds[0] == "compaction", "the first message must be the user's")
        if role == "system":
            after = messages[index + 1]["role"] if index + 1 < len(messages) else "assistant"
            need(messages[index - 1]["role"] != "assistant" and after != "user", "a system message is out of place")
            continue
        need(not {*kinds} & {"image_url", "input_text", "output_text", "reasoning"}, "unknown block")
        need(not any(block.keys() & _NEVER_SENT for block in blocks), "Extra inputs are not permitted")
        need(all(block["text"].strip() for block in blocks if block["type"] == "text"), "text must be non-empty")
        need(kinds[-1] not in THINKING, "the final block in an assistant message cannot be thinking")
        answers = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        firsts = [answer for answer in answers if answer not in still_open]
        need(sorted(firsts) == sorted(waiting), "tool_use ids need tool_result blocks immediately after")
        need({*kinds[: len(answers)]} <= {"tool_result"}, "tool_result blocks must come first")
        waiting = []
        for block in blocks:
            if block["type"] == "tool_use":
                need(re.fullmatch(r"[\w-]+", block["id"], re.ASCII) and block["id"] not in used, "invalid tool_use id")
                need(isinstance(block["input"], dict), "tool_use.input: Input should be an object")
                used.add(block["id"])
                waiting.append(block["id"])
            elif block["type"] == "tool_result":
                (still_open.add if block.get("status") == "running" else still_open.discard)(block["tool_use_id"])
            elif block["type"].endswith("_tool_use"):
                running.add(block["id"])
            elif block["type"].endswith("_tool_result"):
                need(block["tool_use_id"] in running, "a server tool's result needs its use before it")
    need(not waiting, "tool_use ids need tool_result blocks immediately after")
    marks = [*cache_marks(messages, system, tools), *filter(None, [cache_control])]
    need(len(marks) <= 4, "A maximum of 4 blocks with cache_control may be provided")
    lives = [mark.get("ttl", "5m") for mark in marks]
    need(lives == sorted(lives), "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block")
    need(not cache_marks([one for one in messages if "clear_at" in one]), "cache_control cannot be set with clear_at")


def cache_marks(messages, system=None, tools=()):
    """In order."""
    marks = []
    for block in [*tools, *blocks_of(system), *(block for one in messages for block in blocks_of(one.get("content")))]:
        inner = blocks_of(block.get("content")) if block.get("type") == "tool_result" else []
        marks += [one["cache_control"] for one in [*inner, block] if one.get("cache_control")]
    return marks


def bindings(messages, system=None, tools=()):
    """Each thinking block, with a digest of its prefix and the thinking block before it.

    Cache marks and other thinking are no part of a prefix, and a compaction block starts it anew.
    """
    start = json.dumps([[*map(_bare, blocks_of(system or None))], [*map(_bare, tools or ())]], sort_keys=True).encode()
    prefix, previous = hashlib.sha256(start), None
    for message in messages:
        for block in blocks_of(message.get("content")):
            if block["type"] in THINKING:
                yield block, prefix.hexdigest(), previous
                previous = block
                continue
            if block["type"] == "compaction" and block.get("content"):
                prefix, previous = hashlib.sha256(start), None
            prefix.update(json.dumps([message["role"], _bare(block)], sort_keys=True).encode())


def _bare(block):
    bare = {key: value for key, value in block.items() if key != "cache_control"}
    if block.get("type") == "tool_result":
        bare["content"] = [*map(_bare, blocks_of(block.get("content")))]
    return bare


class Signatures:
    """The thinking that one account has written, and what each block is bound to."""

    def __init__(self):
        self._written = {}

    def sign(self, messages, system=None, tools=()):
        """Bind the thinking of the last message, which is a reply."""
        new = blocks_of(messages[-1]["content"])
        for block, prefix, previous in bindings(messages, system, tools):
            if any(block is one for one in new):
                self._written[_key(block)] = prefix, previous and _key(previous)

    def check(self, messages, system=None, tools=()):
        """Blocks may be taken from the start of the chain or from its end, but not from between others."""
        for block, prefix, previous in bindings(messages, system, tools):
            need(_key(block) in self._written, "Invalid `signature` in `thinking` block")
            bound, follows = self._written[_key(block)]
            is_valid = bound == prefix and (previous is None or _key(previous) == follows)
            need(is_valid, "Invalid `signature` in `thinking` block. The block is bound to a different conversation.")

    def could_send(self, messages, system, tools, block):
        """Whether `block` would be valid as the first of a reply to the messages."""
        *_, (_, prefix, _) = bindings([*messages, {"role": "assistant", "content": [block]}], system, tools)
        return self._written[_key(block)][0] == prefix


def _key(block):
    return json.dumps(block, sort_keys=True)
