"""Making logged text safe and short enough to show."""

import re

from memstore.model.tokens import Tokenizer

# Few tokens are longer than this, so longer text is cut without being counted first.
CHARS_PER_TOKEN_AT_MOST = 16
_TERSE = 80  # tokens: a shorter extract has no room to say which lines it lacks

_SURROGATE = re.compile("[\ud800-\udfff]")
_BROKEN_LINE = re.compile(r".*\n|.*?(?:[.!?] |[。！？])")  # the rest of a line, or else of a sentence
_BROKEN_WORD = re.compile(r"\A\S{0,30}\s+(?=\S)")
_ANSI = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]{0,500}(?:\x07|\x1b\\))?")
_LONG_WORD = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{200,}={0,2}")
_WRAPPED_BASE64 = re.compile(r"\n(?:[A-Za-z0-9+/]{60,76}\r?\n){5,}+[A-Za-z0-9+/]*={0,2}")
_BASE64_MASK = bytes(97 if (chr(byte).isalnum() and byte < 128) or byte in b"+/" else 32 for byte in range(256))
_ERROR_LINE = re.compile(
    r"(?:[a-z]Error|Exception)(?::|$)|\b(?:ERROR|FAIL(?:ED|URE)?|FATAL)\b|^E {3}"
    r"|(?i:\b(?:error|fatal|panic)(?:\[\w+\]| [A-Z]+\d+)?:|(?<!\b0 )\bfailed\b|\bpanicked\b"
    r"|not found|no such file|denied|timed out)"
)
_ERROR_HINTS = ("error", "exception", "fail", "fatal", "panic", "not found", "no such", "denied", "timed out", "\ne   ")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which no provider, database or terminal accepts."""
    try:
        text.isascii() or text.encode()
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", text)
    return text


def readable(text: str) -> str:
    """The text without terminal escapes, NULs and base64."""
    if "\x1b" in text:
        text = _ANSI.sub("", text)
    # A byte translation finds the rare candidates ten times faster than the patterns do.
    if len(text) >= 200 and b"a" * 60 in text.encode(errors="replace").translate(_BASE64_MASK):
        text = _WRAPPED_BASE64.sub("\n[base64]", _LONG_WORD.sub(_without_base64, text))
    return text.replace("\0", " ")


def _without_base64(match: re.Match[str]) -> str:
    # A slash every few characters is a long path.
    return match[0] if match[0].count("/") * 12 > len(match[0]) > match[0].count("//") * 100 else "[base64]"


def one_line(text: str, most: int) -> str:
    """The text on one line, cut after a word to about `most` characters."""
    text = text.strip()
    line = " ".join(text[: most * 8].split())
    if len(line) <= most and len(text) <= most * 8:
        return line
    space = line.rfind(" ", most * 2 // 3, most + 1)
    return line[: space if space > 0 else most] + "…"


def preview_of(text: str, most: int = 280) -> str:
    """The readable start of a logged text, on one line."""
    return one_line(readable(text[:4000]), most)


def quoted(text: str) -> str:
    """The text, unchanged, to follow a label. Several lines get a fence that none of them can close."""
    if text.splitlines() in ([], [text]):
        return f" {text}"
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"\n{fence}\n{text}\n{fence}"


def error_lines(text: str, most: int) -> list[str]:
    """Up to `most` distinct lines that read like errors, in order."""
    lowered = text.lower() if text.isascii() else text.encode("ascii", "replace").decode().lower()
    starts = set()
    for hint in _ERROR_HINTS:
        at = lowered.find(hint)
        for _ in range(50 * most):
            if at < 0:
                break
            starts.add(text.rfind("\n", 0, at + 1) + 1)
            end = text.find("\n", at + 1)
            at = lowered.find(hint, end) if end >= 0 else -1
    found: dict[str, None] = {}
    for start in sorted(starts):
        line = text[start : start + 400].partition("\n")[0]
        if _ERROR_LINE.search(line):
            found[one_line(line, 200)] = None
            if len(found) == most:
                break
    return list(found)


def fits(text: str, tokens: int, count: Tokenizer) -> bool:
    return len(text) <= tokens * CHARS_PER_TOKEN_AT_MOST and count(text) <= tokens


def extract(text: str, tokens: int, ref: str, count: Tokenizer) -> str:
    """The text if it fits in `tokens`; else its start, error lines and end, with a note of the missing lines."""
    if fits(text, tokens, count):
        return text
    text = readable(text).rstrip()
    errors = error_lines(text, 8)
    chars = min(len(text), tokens * 4)
    while True:
        shown = _cut(text, chars, errors, ref, is_terse=tokens < _TERSE)
        used = count(shown)
        if used <= tokens or not chars:
            return shown
        chars = int(chars * min(0.95, 0.97 * tokens / used))


def _cut(text: str, chars: int, errors: list[str], ref: str, is_terse: bool) -> str:
    head = text[: max(chars * 6 // 10, min(chars, 120))]
    if (line_end := head.rfind("\n")) > len(head) * 3 // 4:
        head = head[:line_end]
    room, kept = chars - len(head), []
    for line in errors:
        if line not in head and line not in text[len(text) - room // 2 :] and len(line) <= room * 2 // 3:
            kept.append(line)
            room -= len(line)
    tail = text[len(text) - room :]
    broken = _BROKEN_LINE.match(tail, 0, len(tail) // 3) or _BROKEN_WORD.match(tail)
    tail = tail[broken.end() :] if broken else tail
    missing = "cut" if is_terse else f"memstore cut {_missing(text, len(head), len(text) - len(tail))}"
    marker = f"[… {missing}; the whole is {ref}]"
    return "\n".join(filter(None, [head, marker, *kept, "[…]" if kept else "", tail]))


def _missing(text: str, start: int, end: int) -> str:
    """A part of a text, named so that it can be read again from its source."""
    first, last = 1 + text.count("\n", 0, start + 1), 1 + text.count("\n", 0, max(start, end - 1))
    lines = 1 + text.count("\n")
    return f"lines {first}-{last} of {lines}" if first < last else f"{end - start} characters"


def short_path(path: str) -> str:
    parts = path.split("/")
    return path if len(parts) <= 3 else "…/" + "/".join(parts[-2:])


def describe_error(error: BaseException | None) -> str:
    return one_line(well_formed(f"{type(error).__name__}: {error}"), 300)
