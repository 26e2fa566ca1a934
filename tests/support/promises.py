"""Checks of a context's promises, written from the providers' rules and not from the product's code."""

import json

from memstore.model.tokens import count_tokens
from tests.support.rules import blocks_of, cache_marks
from tests.support.rules import check_anthropic as validate_anthropic
from tests.support.rules import check_chat as validate_openai
from tests.support.rules import check_responses as validate_responses

FORMATS = ("openai", "responses", "anthropic", "text")


def checked_context(session, budget, pins=(), **options):
    context = session.context(budget, **options)
    assert_keeps_promises(context, budget, options.get("format", "openai"), pins)
    assert options.get("format") != "anthropic" or cache_marks(context.messages)
    return context


def assert_keeps_promises(context, budget, format, pins=()):
    """It is within its budget, valid for its provider, and holds `pins`, which the test knows, as trusted text."""
    least = count_tokens(context.text) if format == "text" else least_tokens(context.messages, context.system)
    assert least <= context.tokens <= budget
    json.dumps([context.messages, context.system, context.text], ensure_ascii=False, allow_nan=False).encode()
    VALIDATORS[format](context.messages)
    assert [text for text in pins if text not in trusted_text(context, format)] == []


def trusted_text(context, format="openai"):
    if format in ("text", "anthropic"):
        return context.text if format == "text" else context.system or ""
    trusted = [message for message in context.messages if message.get("role") in ("system", "developer")]
    return "\n".join(
        [context.system or "", *(block["text"] for one in trusted for block in blocks_of(one.get("content")))]
    )


def assert_accounts_for(context, refs):
    receipt = context.receipt
    present = {*receipt.shown, *receipt.extracted, *receipt.superseded}
    for ref in refs:
        assert ref in present or any(cover.first <= int(ref[1:]) <= cover.last for cover in receipt.covered), ref


def least_tokens(messages, system=None):
    texts = [system or "", *_texts(messages)]
    return 4 * len(messages) + sum(map(count_tokens, texts))


def _texts(value):
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            for key in ("content", "text", "tool_calls", "function", "arguments", "output", "name"):
                yield from _texts(item.get(key))
            if item.get("type") == "tool_use":
                yield json.dumps(item["input"], ensure_ascii=False)


def validate_text(messages):
    assert messages == []


VALIDATORS = dict(zip(FORMATS, (validate_openai, validate_responses, validate_anthropic, validate_text), strict=True))
