"""Hashes of what comes before Claude's thinking, which the API refuses once any of that has changed.

A context's `Prefix` names its events, and has a digest of each other item. In a window that the provider compacts, each
thinking block has a binding: a hash of it with the tools, the system prompt and the blocks before it.
"""

import hashlib
import json
from collections.abc import Container
from typing import Any

from memstore.context.formats.joining import parts_of
from memstore.model.cache_marks import without_marks
from memstore.model.content import THINKING_BLOCKS
from memstore.model.messages import ANTHROPIC, Json

_encoded = json.JSONEncoder(sort_keys=True, default=str).encode


def bindings_of(request: Json, reply: list[Json]) -> list[str]:
    """Those of the thinking among the blocks of a reply to the request."""
    messages = [*request["messages"], {"role": "assistant", "content": reply}]
    return [binding for _, binding in _bound_blocks(request, messages)[-1] if binding]


def with_bound_thinking(request: Json, messages: list[Json], bindings: Container[str]) -> list[Json]:
    """The messages with only the thinking that has one of the bindings."""
    valid = []
    for message, blocks in zip(messages, _bound_blocks(request, messages), strict=True):
        if kept := [block for block, binding in blocks if binding is None or binding in bindings]:
            valid.append(message if len(kept) == len(blocks) else message | {"content": kept})
    return valid


def _bound_blocks(request: Json, messages: list[Json]) -> list[list[tuple[Json, str | None]]]:
    """Each message's blocks, with a binding if they are thinking."""
    given = [[*map(_as_read, request.get(name) or ())] for name in ("tools", "system")]
    start = hashlib.blake2b(_encoded(given).encode(), digest_size=8)
    running, found = start.copy(), list[list[tuple[Json, str | None]]]()
    for message in messages:
        found.append([])
        for block in parts_of(message["content"], ANTHROPIC):
            binding = running.copy() if block.get("type") in THINKING_BLOCKS else None
            if binding:
                binding.update(_encoded(block.get("signature") or block.get("data")).encode())
            elif block.get("type") == "compaction" and block.get("content"):
                running = start.copy()  # the API ignores all that is before it
            elif block.get("type") != "text" or block.get("text", "").strip():  # an empty text is never sent back
                running.update(_encoded([message["role"], _as_read(block)]).encode())
            found[-1].append((block, binding.hexdigest() if binding else None))
    return found


def digest(item: Json) -> str:
    """The same wherever cache marks stand, and for a string as for its one text block."""
    bare = _as_read(item)
    if "content" in item:
        bare["content"] = parts_of(content, ANTHROPIC) if isinstance(content := bare.get("content"), str | list) else []
    return hashed(_encoded(bare))


def _as_read(part: Any) -> Any:
    """Without what the API disregards when it compares a prefix: cache marks, and fields that are null."""
    if not isinstance(part, dict):
        return part
    return {key: value for key, value in without_marks(part).items() if value is not None}


def hashed(*texts: str) -> str:
    return hashlib.blake2b("\0".join(texts).encode(errors="replace"), digest_size=8).hexdigest()
