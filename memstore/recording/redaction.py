"""Masking keys and tokens before they are stored."""

import json
import re
from typing import Any

from memstore.model.checks import MAX_DEPTH
from memstore.model.secrets import NAME, QUOTED_VALUE, VALUE, certain_secrets, with_masks

MASK = "[redacted]"

_SECRET_FIELD, _SECRET_VALUE = re.compile(rf"(?i){NAME}$"), re.compile(f"{VALUE}|{QUOTED_VALUE}")
# A provider refuses these once they are changed, and they hold no readable text.
_OPAQUE_FIELDS = ("signature", "encrypted_content", "thoughtSignature", "thought_signature")
_OPAQUE_TYPES = ("base64", "redacted_thinking")
_DATA_URL = re.compile(r"data:[\w/+.-]+;base64,[A-Za-z\d+/=]*+\Z")
_SHORTEST = 8


def redact_json(text: str) -> str:
    """JSON text with the secrets in its strings masked. Without any, it is unchanged."""
    value = json.loads(text)
    masked = _mask(value, 0)
    return text if masked == value else _dumps(masked, text, separators=(",", ":"))


def _dumps(value: Any, original: str, **options: Any) -> str:
    """JSON that is escaped as the original was. A lone surrogate is always escaped."""
    return json.dumps(value, ensure_ascii=original.isascii(), **options).encode(errors="backslashreplace").decode()


def redact_text(text: str) -> str:
    return with_masks(text, ((*span, MASK) for span in certain_secrets(text))) if len(text) >= _SHORTEST else text


def _mask(value: Any, depth: int) -> Any:
    if isinstance(value, dict):
        return {key: _mask_field(value, key, depth) for key in value}
    if isinstance(value, list):
        return [_mask(item, depth + 1) for item in value]
    if not isinstance(value, str) or _DATA_URL.match(value):
        return value
    # A call's arguments are JSON in a string. Its escapes would hide a secret, and a mask must not break it.
    if value.startswith(("{", "[")) and depth < MAX_DEPTH:
        try:
            inner = json.loads(value)
            masked = _mask(inner, depth + MAX_DEPTH // 2)
            value = value if masked == inner else _dumps(masked, value)
        except (ValueError, RecursionError):
            pass
    return redact_text(value)


def _mask_field(fields: dict[str, Any], key: str, depth: int) -> Any:
    value = fields[key]
    if isinstance(value, str):
        if key in _OPAQUE_FIELDS or (key == "data" and fields.get("type") in _OPAQUE_TYPES):
            return value
        if _SECRET_FIELD.search(key[-20:]) and _SECRET_VALUE.fullmatch(value):
            return MASK
        if key.lower().endswith("authorization") and value[:6].lower() == "basic ":
            return value[:6] + MASK
    return _mask(value, depth + 1)
