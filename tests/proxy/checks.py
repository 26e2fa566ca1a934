"""What the proxy's tests ask of a request, and of the store."""

import json

from memstore.model.identity import digest_of
from memstore.model.tokens import count_tokens

PIN = "Never change the public API."

_OPAQUE = (
    "thoughtSignature",
    "signature",
    "encrypted_content",
    "cache_control",
    "id",
    "call_id",
    "tool_use_id",
    "type",
    "status",
)


def tokens_in(body):
    """The texts and the tool definitions, counted apart from the product's own reader."""
    tools = sum(count_tokens(json.dumps(tool, ensure_ascii=False)) for tool in body.get("tools", ()))
    names = ("system", "instructions", "systemInstruction", "messages", "input", "contents")
    return tools + sum(_tokens(body.get(name)) for name in names)


def _tokens(value):
    if isinstance(value, dict):
        return sum(_tokens(inner) for name, inner in value.items() if name not in _OPAQUE)
    if isinstance(value, list):
        return sum(map(_tokens, value))
    return count_tokens(value) if isinstance(value, str) else 0


def rows(store, query, *parameters):
    return [tuple(row.values()) for row in store.sql(query, list(parameters)).to_pylist()]


def logged(store, session=None):
    """A session's own messages, or the whole store's. Nothing may have been retracted."""
    query = "select message, retracted from events where session = coalesce(?, session) order by position"
    found = rows(store, query, session)
    assert not any(retracted for _, retracted in found)
    return [json.loads(message) for message, _ in found]


def texts(store, session=None):
    query = "select text from events where session = coalesce(?, session) and not retracted order by position"
    return [text for (text,) in rows(store, query, session)]


def assert_logged_once(store, history, session=None):
    assert [*map(digest_of, logged(store, session))] == [*map(digest_of, history)]


def last_position(store):
    with store._log.read() as reader:
        return reader.last_position()
