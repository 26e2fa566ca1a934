"""Masking keys and tokens before they are stored."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

from memstore.model.checks import MAX_DEPTH

MASK = "[redacted]"

_NAME = r"(?:(?:api|access|secret|private)[_-]?key|token|secret|passw(?:or)?d)"
_LABEL = rf"""(?:{_NAME}\\?["']?[ \t]{{0,4}}[:=][ \t]{{0,4}}|--(?:\w{{1,16}}-){{0,3}}{_NAME}[ \t]{{1,4}}(?!-))"""
_VALUE = r"(?=[\w+/.~!@#%^*-]{0,64}\d)[\w+/.~!@#%^*-]{8,}+=*"  # a digit tells it from a word or a variable
# Quotes show where a value ends, so it may hold any sign, unless it opens like a variable or a template.
_QUOTED = r"""(?![$<{])(?=[^\s"'\\]{0,64}\d)[^\s"'\\]{8,256}+"""
# The library knows each service's exact format. These catch a secret by what stands before it.
_BY_CONTEXT = re.compile(
    rf"""(?i:{_LABEL}\\?["'])({_QUOTED})\\?["']|"""
    rf"""(?i:{_LABEL}\\?["']?|\b(?:bearer|authorization: basic) )({_VALUE})"""
    r"|\b((?:sk-|gh[pousr]_|xox[abprs]-)(?=[\w-]{0,64}[A-Z\d])[\w-]{20,}+|(?:AKIA|ASIA)[A-Z\d]{16}\b)"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----((?:[A-Za-z\d+/=\s]|\\[rn]){16,}+)".encode()
)
_SECRET_FIELD, _SECRET_VALUE = re.compile(rf"(?i){_NAME}$"), re.compile(f"{_VALUE}|{_QUOTED}")
# A provider refuses these once they are changed, and they hold no readable text.
_OPAQUE_FIELDS = ("signature", "encrypted_content")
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
    data = text.encode(errors="surrogatepass")
    pieces, at = [], 0
    for start, end in sorted(_secrets(data)) if len(text) >= _SHORTEST else ():
        if start >= at:
            pieces += [data[at:start], MASK.encode()]
        at = max(at, end)
    return b"".join([*pieces, data[at:]]).decode(errors="surrogatepass") if pieces else text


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


def _secrets(data: bytes) -> Iterator[tuple[int, int]]:
    # Text with NULs would be read as UTF-16, and the offsets would be those of other bytes.
    for finding in _scanner().scan(data.replace(b"\0", b" ")):
        if finding.visible:
            yield finding.location["start_offset"], finding.location["end_offset"]
    for match in _BY_CONTEXT.finditer(data):
        yield match.span(match.lastindex or 0)


@functools.cache
def _scanner() -> Any:
    from kingfisher_sdk import Scanner

    return Scanner(base64=False)  # it only matches; the library's checks against live services are never called
