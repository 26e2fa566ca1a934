"""Recognising keys, tokens and passwords, and masking them in text that leaves their session."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Set
from typing import Any

Span = tuple[int, int]

NAME = r"(?:(?:api|access|secret|private)[_-]?key|token|secret|passw(?:or)?d)"
VALUE = r"(?=[\w+/.~!@#%^*-]{0,64}\d)[\w+/.~!@#%^*-]{8,}+=*"  # a digit tells it from a word or a variable
# Quotes show where a value ends, so it may hold any sign, unless it opens like a variable or a template.
QUOTED_VALUE = r"""(?![$<{])(?=[^\s"'\\]{0,64}\d)[^\s"'\\]{8,256}+"""

_LABEL = rf"""(?:{NAME}\\?["']?[ \t]{{0,4}}[:=][ \t]{{0,4}}|--(?:\w{{1,16}}-){{0,3}}{NAME}[ \t]{{1,4}}(?!-))"""
# The library knows each service's exact format. These catch a secret by what stands before it.
_ASSIGNED = re.compile(
    rf"""(?i:{_LABEL}\\?["'])({QUOTED_VALUE})\\?["']|"""
    rf"""(?i:{_LABEL}\\?["']?|\b(?:bearer|authorization: basic) )({VALUE})"""
    r"|\b((?:sk-|gh[pousr]_|xox[abprs]-)(?=[\w-]{0,64}[A-Z\d])[\w-]{20,}+|(?:AKIA|ASIA)[A-Z\d]{16}\b)",
    re.ASCII,
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----((?:[A-Za-z\d+/=\s]|\\[rn]){16,}+)")
_LABELLED = re.compile("⟦secret:([^⟦⟧]+)⟧")

_PASSWORDS = (
    *("password", "passwd", "passphrase", "pass phrase", "passcode", "passwort", "kennwort", "wachtwoord", "hasło"),
    *("mot de passe", "contraseña", "senha", "пароль", "密码", "密碼", "パスワード", "비밀번호"),
)
# Most texts have none, and one search for "pass" then spares seven.
_PASSWORD_STEMS = ("pass", *(word for word in _PASSWORDS if "pass" not in word))
# A sentence or a setting that gives one: "the password for staging is now …", "token: …".
_TOLD = re.compile(
    rf"""(?ix) (?: (?P<password> {"|".join(map(re.escape, _PASSWORDS))} ) | (?P<pin> (?-i:\bPIN\b) (?:\ code)? )
        | (?:api|access|secret|private|license) [\ _-]? key | token | secret )
    (?: \\?["'*`]{{0,2}} [\ \t]{{0,4}} (?P<set> [:=：](?!=) )
      | (?P<said> (?: \ (?:for|to|of|on|at|de|du|do|für|от) (?:\ [\w.@/'’-]{{1,40}}){{1,5}}? )?
        (?: ['’]s | \ (?:is|was|will\ be|ist|lautet|est|es|é|è|to|—|-) | \ (?:has\ )?changed\ to )
        (?: \ (?:now|still|just|set\ to|changed\ to|reset\ to) )? (?=[\s:]) :? | [是为為は는] [:：]? )
      | \ )
    (?: \s{{0,4}} ```\w{{0,10}}\n )? \s{{0,4}} \*{{0,2}}
    (?: \\? ["'`“‘「] (?P<quoted> [^"'`”’」\\\n]{{4,128}} ) \\? ["'`”’」]
      | (?P<bare> [!#-&*-\[\]-_a-~]{{4,256}}+ (?!\() ) (?P<more> (?:\ [a-z]{{2,20}}\b){{0,7}} ) )"""
)
_LABEL_WORDS = ("key", "token", "secret", "bearer ", "basic ", "pin ", "pin:", "pin=")
_HINTS = (*_PASSWORDS, *_LABEL_WORDS, "sk-", "xox", "akia", "asia", *(f"gh{kind}_" for kind in "pousr"))
# Each begins with its word, which makes a search for it fast.
_KEY_LABELS = [
    re.compile(rf"""{word}(?:\\?["']? ?[:=]| is| for .{{1,80}} is)?[ "'\\`]{{0,4}}[\w+/.~-]{{0,64}}\d""")
    for word in ("key", "token", "secret")
]
_BEFORE_HINT, _AFTER_HINT = 100, 300  # characters within which a label and the start of its value stand
# What is said about a password, rather than as one, and defaults that are everyday words.
_NO_PASSWORD = frozenset(
    """a about above admin again also always an and another any anything are at available bad been before being below
    blank both but case changeme default different due either empty enough example false fine for from given good hard
    hash here hidden however in incorrect insecure inside invalid is it its just kept known left less like long longer
    lost mandatory more much must my mysql necessary never new nil no none not nothing now null of ok okay old on once
    one only optional or other our over pass password please plain postgres present private ready redis reset right
    root safe same secret secure see sent set short should shown simple so some something still str string strong test
    text than that the their then there this to token too true under unique unknown unless until user valid very weak
    what whatever when where which will with within without written wrong your""".split()
)
_CHANGE = re.compile(r"(?i)(?:chang|updat|set)")
_LONG_WORD = re.compile(r"[A-Za-z0-9]{8,}")
_CREDENTIALS = re.compile(r"://[^/@\s]{0,128}:[^/@\s]{1,256}@|curl |assword\"")
_PUNCTUATION = re.compile(rb"[.,:!?)\]}>*](?![A-Za-z0-9])")
_PART = re.compile(r"\S{12}…|…\S|[A-Za-z]{16}|(?<!\w)(?![echdspn]\d+\b)(?=\w*\d)(?=\w*[A-Za-z])\w{6}")
_NO_VALUE = ("$", "<", "{", "[", "%", "*", "-", "/", "~", "http")  # a variable, a template, a mask, a flag, a place
_SHORTEST, _LONGEST = 4, 16_000  # characters of a secret; the longest are private keys
_DISTINCT = 7  # characters, from which a secret is masked inside another word too
_PIECE = 12  # characters in a row that a text shares with a secret by no chance


def certain_secrets(text: str) -> Iterator[Span]:
    """Those that may be masked for good: known formats, and values with a digit that are named as secrets."""
    yield from _in_known_formats(_bytes(text))
    yield from _named(text, or_likely=False)


def secrets_in(text: str) -> set[str]:
    """Those, and passwords that look like words. A mask that names its record can be undone, so it may err that way."""
    spans = [*_named(text, or_likely=True)]
    spans += [match.span(1) for match in _LABELLED.finditer(text)]
    if _has_key_like_word(text):  # else the library, which is slow to load, would find nothing
        data = _bytes(text)
        # Many of its rules expect what follows a key in code, and not in prose.
        spans += [*_in_known_formats(data), *_in_known_formats(_PUNCTUATION.sub(b" ", data))]
    found = {text[start:end].strip() for start, end in spans}
    return {secret for secret in found if len(secret) >= _SHORTEST and secret.lower() not in _NO_PASSWORD}


def may_tell_secret(text: str, is_output: bool = False) -> bool:
    """Whether it has a secret's label. It does not load the library, so indexing can ask."""
    lowered = text.lower()
    has_stem = any(stem in lowered for stem in _PASSWORD_STEMS)
    speaks_of_password = has_stem and any(word in lowered for word in _PASSWORDS)
    if not (speaks_of_password or any(label.search(lowered) for label in _KEY_LABELS)):
        return False
    has_credentials = speaks_of_password and not is_output and bool(_CREDENTIALS.search(text))
    return has_credentials or any(_named(text, or_likely=True))


def labelled(secret: str) -> str:
    """A text in which `secrets_in` finds a secret, whatever it looks like."""
    return f"⟦secret:{secret}⟧"


def _bytes(text: str) -> bytes:
    """A byte for each character, so that offsets agree. Text with NULs would be read as UTF-16."""
    return text.encode("ascii", "replace").replace(b"\0", b" ")


def _has_key_like_word(text: str) -> bool:
    words = (word[0] for word in _LONG_WORD.finditer(text))
    return any(len(word) >= 16 or not word.isalpha() for word in words) or bool(_CREDENTIALS.search(text))


def _in_known_formats(data: bytes) -> Iterator[Span]:
    for finding in _scanner().scan(data):
        if finding.visible:
            yield finding.location["start_offset"], finding.location["end_offset"]


@functools.cache
def _scanner() -> Any:
    from kingfisher_sdk import Scanner

    return Scanner(base64=False)  # it only matches; the library's checks against live services are never called


def _named(text: str, or_likely: bool) -> Iterator[Span]:
    yield from (match.span(1) for match in _PRIVATE_KEY.finditer(text))
    for start, end in _near_hints(text):
        yield from (match.span(match.lastindex or 0) for match in _ASSIGNED.finditer(text, start, end))
        while match := _TOLD.search(text, start, end):
            if span := _told_value(match, or_likely):
                yield span
            start = match.start() + 1  # what was taken for a value may be the next label


def _near_hints(text: str) -> list[Span]:
    """The patterns are slower than a tokenizer, so they read only the lines around a word that they need."""
    lowered, spans = text.replace("İ", "I").lower(), []  # that letter alone would become two
    for hint in _HINTS:
        end = 0
        while (at := lowered.find(hint, max(0, end - _AFTER_HINT + 1))) >= 0:
            end = text.find("\n", at + _AFTER_HINT) + 1 or len(text) + _AFTER_HINT
            spans.append((max(0, at - _BEFORE_HINT), end))
    return [(start, end) for start, end, _ in _united((start, end, "") for start, end in spans)]


def _told_value(match: re.Match[str], or_likely: bool) -> Span | None:
    part = "quoted" if match["quoted"] else "bare"
    value = match["quoted"] or match["bare"].rstrip(".,;:?*]}>")
    if len(value) < _SHORTEST or value.startswith(_NO_VALUE):
        return None
    if not or_likely:
        is_secret = match["said"] and not match["pin"] and _is_mixed(value) and (match["password"] or len(value) >= 8)
    elif match["pin"]:
        is_secret = value.isdecimal()
    elif not (match["set"] or match["said"]):
        is_secret = _is_mixed(value) and (match["password"] or len(value) >= 16)
    elif not match["password"]:
        is_secret = _is_mixed(value) and len(value) >= 8
    elif part == "quoted" or any(map(str.isdecimal, value)):
        is_secret = not _is_everyday(value)
    elif match["set"]:
        is_secret = _is_set_to_a_word(match, value)
    else:
        is_secret = value = _passphrase(match, value)
    return (match.start(part), match.start(part) + len(value)) if is_secret else None


def _is_set_to_a_word(match: re.Match[str], value: str) -> bool:
    """As in "Password: swordfish" or DB_PASSWORD=swordfish. In code, such a word is a variable or a type."""
    if _is_everyday(value) or not re.fullmatch(r"[A-Za-z!@#$%^&*-]+", value):
        return False
    return match["password"].isupper() if match["set"] == "=" else not match["more"]


def _passphrase(match: re.Match[str], first: str) -> str:
    """The words after "the password is", unless they describe it."""
    if match["said"].endswith(" to") and not _CHANGE.search(
        match.string, max(0, match.start() - 30), match.end("said")
    ):
        return ""  # "enter the password to continue"
    words = [first, *(match["more"].split() if first == match["bare"] else ())]
    phrase = " ".join(itertools.takewhile(lambda word: not _is_everyday(word), words))
    return "" if phrase == "correct" or re.fullmatch(r"[a-z]+(?:ed|ing|ly|able)", first) else phrase


def _is_mixed(value: str) -> bool:
    return any(map(str.isdecimal, value)) and any(map(str.isalpha, value)) and " " not in value


def _is_everyday(word: str) -> bool:
    return word.lower().rstrip("!") in _NO_PASSWORD or ("password" in word.lower() and not _is_mixed(word))


def _united(spans: Iterable[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
    united: list[tuple[int, int, str]] = []
    for start, end, mask in sorted(spans):
        if united and start <= united[-1][1]:
            united[-1] = united[-1][0], max(end, united[-1][1]), united[-1][2]
        else:
            united.append((start, end, mask))
    return united


def with_masks(text: str, masks: Iterable[tuple[int, int, str]]) -> str:
    """The text with each span replaced by its mask. Spans that meet share one."""
    pieces, at = [], 0
    for start, end, mask in _united(masks):
        pieces += [text[at:start], mask]
        at = end
    return "".join([*pieces, text[at:]])


class Secrets:
    """The secrets of some records. Once one is known, it is masked wherever it is repeated, with no label too."""

    def __init__(self) -> None:
        # Each holds masks. A text is looked up in these, so a dump of many secrets takes linear time.
        self._by_ending: dict[str, dict[str, str]] = {}  # and then by the whole secret
        self._by_piece: dict[str, str] = {}
        self._by_stub: dict[str, str] = {}  # a start or an end that is shorter than a piece, with its cut mark

    def __bool__(self) -> bool:
        return bool(self._by_ending)

    def add(self, secrets: Set[str], ref: str | None) -> None:
        """Take note of a record's secrets. The mask of each names the first record that was added with it."""
        mask = f"[secret in {ref}]" if ref else "[secret]"
        for secret in secrets:
            self._by_ending.setdefault(secret[-_SHORTEST:], {}).setdefault(secret, mask)
            for at in range(len(secret) - _PIECE + 1):
                self._by_piece.setdefault(secret[at : at + _PIECE], mask)
            for size in range(_SHORTEST, _PIECE):
                self._by_stub.setdefault(f"{secret[:size]}…", mask)
                self._by_stub.setdefault(f"…{secret[-size:]}", mask)

    def hide(self, text: str, span: Span | None = None) -> str:
        """A whole text, or a span of it, with the known secrets masked, also one that the span cuts through."""
        first, last = span or (0, len(text))
        found = self._whole(text, first, last + _LONGEST)
        inside = ((max(0, start - first), end - first, mask) for start, end, mask in found if start < last)
        return with_masks(text[first:last], inside)

    def hide_in_quotes(self, text: str) -> str:
        """The same for text made of quotes that were cut elsewhere, and may hold only a part of a secret."""
        if not self:
            return text
        masks = (self._by_piece.get(text[at : at + _PIECE]) for at in range(len(text) - _PIECE + 1))
        pieces = [(at, at + _PIECE, mask) for at, mask in enumerate(masks) if mask]
        return with_masks(text, [*self._whole(text, 0, len(text)), *pieces, *self._stubs(text)])

    def _whole(self, text: str, after: int, upto: int) -> Iterator[tuple[int, int, str]]:
        """Those that end within a range."""
        ends = range(max(after + 1, _SHORTEST), min(upto, len(text)) + 1) if self else ()
        for end in (end for end in ends if text[end - _SHORTEST : end] in self._by_ending):
            for secret, mask in self._by_ending[text[end - _SHORTEST : end]].items():
                if text.endswith(secret, 0, end) and not _is_inside_word(text, end - len(secret), secret):
                    yield end - len(secret), end, mask

    def _stubs(self, text: str) -> Iterator[tuple[int, int, str]]:
        for cut in re.finditer("…", text):
            for size in range(_SHORTEST, _PIECE):
                start, end = max(0, cut.start() - size), cut.end() + size
                if mask := self._by_stub.get(text[start : cut.end()]):
                    yield start, cut.start(), mask
                if mask := self._by_stub.get(text[cut.start() : end]):
                    yield cut.end(), end, mask


def _is_inside_word(text: str, at: int, secret: str) -> bool:
    """A password that is a short word or number is also part of longer ones, by chance."""
    if len(secret) >= _DISTINCT or text.endswith(" -p", 0, at):  # as mysql takes it
        return False
    beside = text[at - 1 : at] + text[at + len(secret) : at + len(secret) + 1]
    is_alike = str.isalpha if secret.isalpha() else str.isdecimal if secret.isdecimal() else None
    return is_alike is not None and any(is_alike(one) and one.isascii() for one in beside)


def may_be_part_of_secret(line: str) -> bool:
    """Whether a quote has a word that only the text around it could show to be a secret."""
    return bool(_PART.search(line))
