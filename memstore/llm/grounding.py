"""Checking a model's claims against the passages that it read.

These checks catch a made-up ref, name, number, quote or request. They cannot tell whether a sentence is true.
"""

import re
from collections.abc import Sequence

from memstore.llm.passages import DECISION, EARLIER, HEADINGS, Excerpt
from memstore.model.records import Claim
from memstore.model.text import readable, well_formed
from memstore.reading.claims import ASKED
from memstore.reading.passages import AGENT, CALL, USER

CLAIM_CHARS = 400
NEGATION = re.compile(r"(?i)\b(?:not|no|never|none|nothing|without|avoid\w*|cannot|forbid\w*|prohibit\w*)\b|n['’]t\b")

# Scripts that are written without spaces end a name, as a space would.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"[^\W{_UNSPACED}]"
_TOKEN = re.compile(rf"(?:{_LETTER}|[./\\@:~-])+")
_IS_NAME = re.compile(
    r"\w_|_\w|\w[.@\\]\w|\w::\w|^[.~]*/\w|^\.\w|/.*/|^--\w|[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]|\d{3}"
    r"|^[A-Z][a-z]+file$|^[A-Z]{5,}$"
)
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_ABBREVIATION = re.compile(r"(?i)e\.g|i\.e|[ap]\.m|\d+(?:st|nd|rd|th)")
_QUOTE = re.compile(r"`([^`]+)`|\"([^\"]+)\"|“([^”]+)”|「([^」]+)」|(?<!\w)['‘]([^'’]+)['’](?!\w)")
_SENTENCE_END = re.compile(r"[.!?](?= )|[。！？]")
_CLAUSE_END = re.compile(r"[.!?,;](?: |$)|\n| but ")
_ATTRIBUTION = re.compile(
    r"(?i)\b(?:user|operator|admin\w*|owner|customer)(?:'s)?\b(?: \w+){0,3} (?:ask|sa(?:id|y)|t(?:old|ell)|want|request"
    r"|instruct|order|demand|requir|approv|allow|permit|authori[sz]|lift|forb|confirm|prefer|permission|stated|needs"
    r"|specifie|decide|agree|insist|wish|expects)\w*|^(?:user|operator|admin\w*):|\bas (?:instructed|requested|told)\b"
    r"|\b(?:by|per|according to) the (?:user|operator|admin\w*|owner|customer)\b"
)
_WORD = re.compile(rf"[{_UNSPACED}]|{_LETTER}+")
_FILLER = frozenset(
    """a all also an and any are as at be been but by can could do does for from had has have i if in into is it its
    me my of on or our please s shall should so t than that the their them then there these they this to us was we were
    what when which will with would you your""".split()
)


def key_words(text: str) -> set[str]:
    """The words that carry a text's meaning, roughly stemmed."""
    words = (word for word in _WORD.findall(text.casefold()) if word not in _FILLER)
    return {re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word) for word in words}


def _squeezed(text: str) -> str:
    return " ".join(text.replace("’", "'").split())


class Sources:
    def __init__(self, passages: Sequence[Excerpt], briefing: Sequence[Excerpt] = ()) -> None:
        self._passages = passages = [*briefing, *passages]
        self._refs = {ref for passage in passages for ref in passage.refs}
        self._text = " ".join(_squeezed(passage.text) for passage in passages).casefold()
        self._names = f"{self._text} {_THOUSANDS.sub('', self._text)}"
        self._words = key_words(self._text)

    def check(self, given: object) -> Claim | None:
        """The claim in one item of a model's answer, or None if it must be dropped."""
        match given:
            case {"kind": str(kind), "text": str(text), "refs": [*listed]} if kind in HEADINGS and listed:
                text = _squeezed(readable(well_formed(text)))
            case _:
                return None
        if not all(isinstance(ref, str) and ref in self._refs for ref in listed):
            return None
        refs = tuple(dict.fromkeys(listed))
        cited = [passage for passage in self._passages if set(passage.refs) & set(refs)]
        users = [passage for passage in cited if passage.source in (USER, EARLIER)]
        words = text.casefold().split()
        if not key_words(text) or len(text) > 2 * CLAIM_CHARS or len(set(words)) * 3 < len(words):
            return None
        if kind == ASKED:
            return _as_request(text, users)
        if kind == DECISION and not any(passage.source in (USER, EARLIER, AGENT, CALL, DECISION) for passage in cited):
            return None  # a tool's output decides nothing
        if kind == DECISION and _drops_negation(text, cited):
            return None
        if (attribution := _ATTRIBUTION.search(text)) and not _was_said(text.replace(attribution[0], " "), users):
            return None
        return Claim(kind, text, refs) if self._has_quotes(text) and self._has_names(text) else None

    def _has_quotes(self, text: str) -> bool:
        quotes = ("".join(groups).strip(" .,;…").casefold() for groups in _QUOTE.findall(text))
        return all(quote in self._text for quote in quotes)

    def _has_names(self, text: str) -> bool:
        tokens = [token.rstrip(".:-/") for token in _TOKEN.findall(_THOUSANDS.sub("", text))]
        # With one slash, it may be a path or a pair such as read/write. Either way its words must be known.
        if any("/" in token and not key_words(token) <= self._words for token in tokens):
            return False
        names = [token for token in tokens if _IS_NAME.search(token) and not _ABBREVIATION.fullmatch(token)]
        return all(
            name in self._refs or re.search(rf"(?<!{_LETTER}){re.escape(name.casefold())}(?!{_LETTER})", self._names)
            for name in names
        )


def _as_request(quote: str, users: Sequence[Excerpt]) -> Claim | None:
    """The user's whole sentences around a quote, since a part of one can say the opposite."""
    wanted = re.compile(re.escape(quote.strip("\"“”' .…")), re.IGNORECASE)
    for passage in users:
        said = _squeezed(passage.text)
        if found := wanted.search(said):
            ends = [0, *(end.end() for end in _SENTENCE_END.finditer(said)), len(said)]
            start = max(max(end for end in ends if end <= found.start()), found.start() - CLAIM_CHARS)
            stop = min(min(end for end in ends if end >= found.end()), found.end() + CLAIM_CHARS)
            return Claim(ASKED, said[start:stop].strip(), passage.refs)
    return None


def _was_said(text: str, users: Sequence[Excerpt]) -> bool:
    words = key_words(text)
    is_there = 2 * len(words & key_words(" ".join(user.text for user in users))) >= len(words)
    return bool(users) and is_there and not _drops_negation(text, users)


def _drops_negation(text: str, passages: Sequence[Excerpt]) -> bool:
    """Whether the clauses most like a text forbid what it states."""
    words = key_words(text)
    clauses = [clause for passage in passages for clause in _CLAUSE_END.split(passage.text)]
    shared = [len(words & key_words(clause)) for clause in clauses]
    most = max(shared)
    if NEGATION.search(text) or 2 * most < len(words):
        return False
    return all(NEGATION.search(clause) for clause, count in zip(clauses, shared, strict=True) if count == most)
