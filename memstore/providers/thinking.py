"""Claude refuses a thinking block unless the system prompt, the tools and the messages before it are unchanged.

A binding is a hash of a block together with all of that. A block is sent again only where it has the same binding.
"""

import hashlib
import json
from collections.abc import Container

from memstore.model.cache_marks import without_marks
from memstore.model.content import THINKING_BLOCKS
from memstore.model.messages import Json


def bindings_of(options: Json, sent: list[Json], reply: list[Json]) -> list[str]:
    """Those of the thinking among a reply's blocks."""
    prefix = _Prefix(options)
    for message in sent:
        for block in _blocks(message):
            prefix.add(message["role"], block)
    return [binding for block in reply if (binding := prefix.add("assistant", block))]


def with_valid_thinking(options: Json, messages: list[Json], bindings: Container[str]) -> list[Json]:
    prefix, valid = _Prefix(options), []
    for message in messages:
        blocks = _blocks(message)
        kept = [block for block in blocks if not (binding := prefix.add(message["role"], block)) or binding in bindings]
        if kept:
            valid.append(message if len(kept) == len(blocks) else message | {"content": kept})
    return valid


class _Prefix:
    def __init__(self, options: Json) -> None:
        given = [[_unmarked(part) for part in options.get(name) or ()] for name in ("tools", "system")]
        self._start = hashlib.blake2b(_encoded(given), digest_size=8)
        self._running = self._start.copy()

    def add(self, role: str, block: Json) -> str | None:
        """Move past a block, and return its binding if it is thinking."""
        if block.get("type") in THINKING_BLOCKS:
            binding = self._running.copy()
            binding.update(_encoded(block.get("signature") or block.get("data")))
            return binding.hexdigest()
        if block.get("type") == "compaction" and block.get("content"):
            self._running = self._start.copy()  # the API ignores all that is before it
        elif block.get("type") != "text" or block.get("text", "").strip():  # an empty text is never sent back
            self._running.update(_encoded([role, _unmarked(block)]))
        return None


def _blocks(message: Json) -> list[Json]:
    content = message["content"]
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def _unmarked(part: object) -> object:
    if not isinstance(part, dict):
        return part
    return {key: value for key, value in without_marks(part).items() if value is not None}


def _encoded(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, default=str).encode()
