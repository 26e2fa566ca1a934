"""Checking a model's claims against the passages that it read, in any script.

These checks catch a made-up ref, name, number, quote or request. They cannot tell whether a sentence is true.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from memstore.llm.passages import DECISION, EARLIER, HEADINGS, TOOLS, Excerpt
from memstore.model.records import Claim
from memstore.model.text import readable, well_formed
from memstore.reading.claims import ASKED, NEXT, PROGRESS, TITLE, TOOL_OUTPUT
from memstore.reading.passages import AGENT, CALL, PARENT, USER
from memstore.reading.prose import is_negated, words_of

CLAIM_CHARS = 400
_LOOSE = 0.6
_OF_THE_WHOLE = (PROGRESS, NEXT, TITLE)  # these may rest on an earlier request alone
_DECIDERS = (USER, EARLIER, PARENT, AGENT, DECISION)
_OUTPUTS = (*TOOLS.values(), TOOL_OUTPUT)

# Scripts that are written without spaces end a name, as a space would.
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"[^\W{_UNSPACED}]"
_TOKEN = re.compile(rf"(?:--)?(?:{_LETTER}|[./\\@~]|::)+")
_IS_NAME = re.compile(
    r"\w_|_\w|\w[.@\\]\w|\w::\w|^[.~]*/\w|^\.\w|^--\w|[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]+\d|^[A-Z][a-z]+file$|^[A-Z]{6,}$"
)
_GROUPING = re.compile(r"(?<=\d)[,.'  ](?=\d{3}(?!\d))")
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)[^\W\d_]{0,3}")  # with its unit or its ordinal's ending
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_HEX = re.compile(r"\b0x([\da-f]{1,8})\b")
_SIZE = re.compile(r"\d+(?:x\d+)+")
_HEX_DUMP = re.compile(r"(?:\b[\da-f]{8} ){4}|(?:\b[\da-f]{2} ){16}")
_BARE_NUMBER = re.compile(r"\b(?:0x[\da-f]+|\d+(?:\.\d+)?)\b")
_SEPARATOR = re.compile(r"\\[nrt]|(?<=\w)\.\.+(?=\w)")  # an escape, or the dots of a range
_DIVISION = re.compile(r"(?<=[)\]])/")
_VERSION = re.compile(r"\d+(?:\.\d+){2,}")
_ABBREVIATION = re.compile(r"(?:[^\W\d_]\.)+[^\W\d_]")
_QUOTE = re.compile(r"`([^`]+)`|\"([^\"]+)\"|[“„]([^”“]+)[”“]|「([^」]+)」|«([^»]+)»|(?<!\w)['‘]([^'’]+)['’](?!\w)")
_ELISION = re.compile(r"…|\.\.\.|<[^>]*>")
_SENTENCE_ENDS = {ASKED: re.compile(r"[.!?](?= )|[。！？]"), TOOL_OUTPUT: re.compile(r"[.!?|](?= )|[。！？]")}
_CLAUSE_END = re.compile(r"[.!?,;](?: |$)|[。！？，、；\n]| but ")
_STATEMENT_END = re.compile(r"([.!?;](?: |$)|[。！？；])")
# Words for the user: in English, in Chinese, and in languages where it is enough that one is a sentence's subject.
_ENGLISH, _CHINESE = r"(?:user|operator|admin\w*|owner|customer)", "(?:用[户戶]|使用者|管理[员員])"
_OTHERS = r"(?:(?:be)?nutzer|utilisat|usu[aá]ri|utente|gebruiker|użytkownik|kullanıcı|пользовател)\w*"
_THE_USER = re.compile(rf"(?i)\b(?:{_ENGLISH}|{_OTHERS})\b|{_CHINESE}|ユーザー?|管理者|사용자")
_ATTRIBUTION = re.compile(
    rf"(?i)\b{_ENGLISH}(?:'s)?\b(?: \w+){{0,3}} (?:ask|sa(?:id|y)|t(?:old|ell)|want|request|instruct|order|demand"
    r"|requir|approv|allow|permit|authori[sz]|lift|forb|confirm|prefer|permission|stated|needs|specifie|decide|agree"
    r"|insist|wish|expects)\w*+(?!,|$)"
    rf"|^(?:user|operator|admin\w*):|\bas (?:instructed|requested|told)\b|\b(?:by|per|according to) the {_ENGLISH}\b"
    rf"|{_CHINESE}[^，尚未]{{0,3}}(?:要求|[说說]|表示|希望|同意|批准|允[许許]|指示|授[权權]|[决決]定|[确確][认認])"
    r"|(?:ユーザー?|管理者)(?:[はが]|から|の(?:指示|依頼|要望|許可))|사용자[는가]"
    rf"|(?:^|(?<=[.;] ))(?:(?:der|die|el|la|o|a|il|de) |l')?{_OTHERS}"
)
_TOOLS_AUTHOR = "[author of a tool's output]"
_FILLER = frozenset(
    """a all also an and any are as at be been but by can could do does for from had has have i if in into is it its
    me my of on or our please s shall should so t than that the their them then there these they this to us was we were
    what when which will with would you your""".split()
)


def key_words(text: str) -> set[str]:
    """The words that carry a text's meaning, roughly stemmed."""
    words = (word.removesuffix("'s") for word in words_of(text) if word not in _FILLER)
    return {re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word) for word in words}


def _squeezed(text: str) -> str:
    return " ".join(text.replace("’", "'").split())


def _plain(text: str) -> str:
    """With full-width letters, other scripts' digits and typographic dashes as ASCII."""
    text = unicodedata.normalize("NFKC", text).replace("‑", "-")
    return re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", _SEPARATOR.sub("", _plain(text)).casefold())


class Sources:
    """The `briefing` holds earlier requests. A claim may draw on them, but stands among the `passages`."""

    def __init__(self, passages: Sequence[Excerpt], briefing: Sequence[Excerpt] = ()) -> None:
        self._passages = [*briefing, *passages]
        self._own = [ref for passage in passages for ref in passage.refs]
        self._refs = {ref for passage in self._passages for ref in passage.refs}
        self._text = _SEPARATOR.sub(" ", _plain(" ".join(passage.text for passage in self._passages))).casefold()
        self._letters, self._words = _letters(self._text), key_words(self._text)
        self._numbers = set(_NUMBER.findall(f"{self._text} {_GROUPING.sub('', self._text)}"))
        self._numbers |= {str(int(digits, 16)) for digits in _HEX.findall(self._text)}

    def check(self, given: object) -> Claim | None:
        """The claim in one item of a model's answer, or None if it must be dropped."""
        match given:
            case {"kind": str(kind), "text": str(text), "refs": [*listed]} if kind in HEADINGS and listed:
                text = _squeezed(readable(well_formed(text)))
            case _:
                return None
        if not all(isinstance(ref, str) and ref in self._refs for ref in listed):
            return None
        refs = tuple(ref for ref in dict.fromkeys(listed) if ref in self._own)
        refs = refs or tuple(self._own[-1:] if kind in _OF_THE_WHOLE else ())
        words = words_of(text[: 4 * CLAIM_CHARS])
        if not (refs and words) or len(text) > 2 * CLAIM_CHARS or len(set(words)) * 3 < len(words):
            return None
        cited = [passage for passage in self._passages if not set(passage.refs).isdisjoint(listed)]
        if kind in (ASKED, TOOL_OUTPUT):
            return _as_request(text, cited)
        if kind == DECISION and (_rests_on_output(text, cited, refs) or _drops_negation(text, cited)):
            return None
        text = _QUOTE.sub(self._unquoted_if_loose, text)
        is_decoded = any(_HEX_DUMP.search(passage.text) for passage in cited)  # its numbers and texts are not spelled
        spelled = _BARE_NUMBER.sub(" ", _QUOTE.sub(" ", text)) if is_decoded else text
        statements = [self._rightly_attributed(one, cited) for one in _STATEMENT_END.split(text)]
        is_sound = None not in statements and self._has_quotes(spelled) and self._has_names(spelled)
        return Claim(kind, "".join(filter(None, statements)), refs) if is_sound else None

    def _rightly_attributed(self, statement: str, cited: Sequence[Excerpt]) -> str | None:
        """What it says that the user said is given to a tool, if those are its words. None if it is unclear whose."""
        if not (found := _ATTRIBUTION.search(statement)):
            return statement
        users, said = [one for one in self._passages if _speaks_for_user(one)], statement.replace(found[0], " ")
        printed = [one for one in cited if _speaks_for_tool(one)]
        theirs, tools = (len(key_words(said) & _words_of_all(side)) for side in (users, printed))
        cites_user = any(one in users for one in cited)
        if theirs < tools:
            if (cites_user and tools <= 2 * theirs) or _drops_negation(said, printed):
                return None
            renamed, times = _THE_USER.subn(_TOOLS_AUTHOR, statement)
            return renamed if times else statement.replace(found[0], f"{found[0]} by the {_TOOLS_AUTHOR}")
        is_translated = any(one in users and one.text.isascii() != said.isascii() for one in cited)
        return statement if (theirs or is_translated) and not _drops_negation(said, users) else None

    def _unquoted_if_loose(self, quote: re.Match[str]) -> str:
        """Prose in the sources' words, but not in their order, stays as a paraphrase."""
        words, is_code = key_words(quote[0]), quote[1] is not None
        # Without spaces a word is any two neighbours, and half of those straddle two real words.
        least = _LOOSE / 2 if re.search(f"[{_UNSPACED}]", quote[0]) else _LOOSE
        is_loose = not self._has_quotes(quote[0]) and len(words & self._words) >= least * len(words)
        return quote[0][1:-1] if is_loose and not is_code else quote[0]

    def _has_quotes(self, text: str) -> bool:
        parts = (part for groups in _QUOTE.findall(text) for part in _ELISION.split("".join(groups)))
        return all(_letters(part) in self._letters for part in parts)

    def _has_names(self, text: str) -> bool:
        plain = _DIVISION.sub(" ", _SEPARATOR.sub(" ", _plain(text)))
        spellings = (plain, _GROUPING.sub("", plain))  # 1.204 may be a fraction, or a thousand and more
        return any(all(self._knows(token.rstrip("./")) for token in _TOKEN.findall(one)) for one in spellings)

    def _knows(self, token: str) -> bool:
        if token in self._refs or _ABBREVIATION.fullmatch(token) or self._spells(token):
            return True
        if _VERSION.fullmatch(token):  # it may be part of a program's name
            return bool(re.search(rf"(?<![\d.]){re.escape(token)}(?!\d)", self._text))
        if amount := _AMOUNT.fullmatch(token.lstrip("~")):
            return self._has_number(amount[1])
        if _SIZE.fullmatch(token) and not token.startswith("0x"):
            return all(map(self._has_number, token.split("x")))
        if "/" in token:
            return self._knows_alternatives([part for part in token.split("/") if part.strip(".~")])
        return not _IS_NAME.search(token)

    def _spells(self, name: str) -> bool:
        """A tool may lack its server's prefix, an address its 0x or leading zeros, and a hash its end."""
        address = re.fullmatch(r"0x0*([\da-f]+)|0*(\d[\da-f]{3,})", name := name.casefold())
        spelling = f"(?:0x)?0*{address[1] or address[2]}" if address else re.escape(name)
        start = "" if name.startswith((".", "@")) and name.count("/") == 0 else rf"(?:(?<!{_LETTER})|(?<=__))"
        end = r"[\da-f]*" if re.fullmatch(r"(?=.*[a-f])[\da-f]{7,}", name) else ""
        return bool(re.search(rf"{start}{spelling}{end}(?!{_LETTER})", self._text))

    def _knows_alternatives(self, parts: Sequence[str]) -> bool:
        """A path's words must all be known. Of a pair such as read/write, which has no known folder, one is enough."""
        is_pair = len(parts) == 2 and all(map(str.isalpha, parts)) and f"{parts[0].casefold()}/" not in self._text
        known = (self._knows(part) and (not part.isalpha() or key_words(part) <= self._words) for part in parts)
        return any(known) if is_pair else all(known)

    def _has_number(self, number: str) -> bool:
        """A small one may be a count, and a round one an estimate. Any other must be next to one in the sources."""
        whole, _, fraction = number.partition(".")
        is_round = len(number.replace(".", "").strip("0")) < 2
        if (len(whole) < 3 and not fraction) or is_round or number in self._numbers:
            return True
        step = 10.0 ** -len(fraction)
        return any(abs(float(one) - float(number)) <= step for one in self._numbers if len(one) < 30)


def _rests_on_output(decision: str, cited: Sequence[Excerpt], refs: Sequence[str]) -> bool:
    """A tool's output decides nothing, though the agent may decide by making a call."""
    if any(passage.source in _DECIDERS for passage in cited):
        return False
    steps = [passage.text.partition(" → ") for passage in cited if passage.source == CALL]
    called, printed = (len(key_words(decision) & key_words(" ".join(step[at] for step in steps))) for at in (0, 2))
    cites_a_call = any(passage.source == CALL and passage.refs[0] in refs for passage in cited)
    return 2 * called < printed or not (called or cites_a_call)


def _speaks_for_user(passage: Excerpt) -> bool:
    """A claim of a lower tier that does has passed this check already."""
    is_claim = passage.source in HEADINGS and not _speaks_for_tool(passage)
    return passage.source in (USER, EARLIER) or (is_claim and bool(_ATTRIBUTION.search(passage.text)))


def _speaks_for_tool(passage: Excerpt) -> bool:
    if passage.source in HEADINGS:
        return passage.source == TOOL_OUTPUT or _TOOLS_AUTHOR in passage.text
    return passage.source not in (USER, EARLIER, AGENT)


def _words_of_all(passages: Iterable[Excerpt]) -> set[str]:
    return key_words(" ".join(passage.text for passage in passages))


def _as_request(quote: str, cited: Sequence[Excerpt]) -> Claim | None:
    """The whole sentences around a quote, since a part of one can say the opposite. Their source gives the kind."""
    if not (letters := re.findall(r"[^\W_]", quote)):
        return None
    wanted = re.compile(r"[\W_]*".join(letters), re.IGNORECASE)
    texts = [(ASKED, one.text, one.refs) for one in cited if one.source == USER]
    texts += [
        (TOOL_OUTPUT, one.text.partition(" → ")[2].partition(": ")[2], one.refs[-1:])
        for one in cited
        if one.source == CALL
    ]
    texts += [(TOOL_OUTPUT, one.text, one.refs) for one in cited if one.source in _OUTPUTS]
    for kind, text, refs in texts:
        if found := wanted.search(said := _squeezed(text)):
            ends = [0, *(end.end() for end in _SENTENCE_ENDS[kind].finditer(said)), len(said)]
            start = max(max(end for end in ends if end <= found.start()), found.start() - CLAIM_CHARS)
            stop = min(min(end for end in ends if end >= found.end()), found.end() + CLAIM_CHARS)
            return Claim(kind, said[start:stop].strip().removesuffix(" |"), refs)
    return None


def _drops_negation(text: str, passages: Sequence[Excerpt]) -> bool:
    """Whether the clauses most like a text forbid what it states."""
    words = key_words(text)
    clauses = [clause for passage in passages for clause in _CLAUSE_END.split(passage.text)]
    shared = [len(words & key_words(clause)) for clause in clauses]
    most = max(shared, default=0)
    if is_negated(text) or not most or 2 * most < len(words):
        return False
    return all(is_negated(clause) for clause, count in zip(clauses, shared, strict=True) if count == most)
