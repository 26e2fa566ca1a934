"""Which of the user's sentences are worth quoting for as long as there is room.

Cue words only rank sentences. A short message is kept whole, whatever its words or language.
"""

import re

from memstore.model.records import Event
from memstore.model.text import one_line, readable

RULE = 4  # from this rank up, a sentence reads as a rule or a preference

_SHORT_MESSAGE = 240
_SENTENCE_CHARS = 300
_SENTENCES_KEPT = 16
_SCANNED = 30_000

_MACHINE = re.compile(
    r"\s*(?:<(?:system-reminder|command-name|command-message|local-command-\w+|task-notification|environment_context"
    r"|subagent_notification|turn_aborted|ide_\w+|bash-\w+|returncode|user_instructions)>"
    r"|\[Request interrupted|This session is being continued from|# AGENTS\.md|\[memstore\b)"
)
_GO_ON = frozenset(
    """
    a ahead alright and carry continue cool do done fine go going good great is it just keep let's
    lets lgtm looks next nice now ok okay on perfect please proceed resume right so sounds sure
    thank thanks that then this until with y yeah yep yes you yup weiter ja bitte danke gut oui
    merci continuez vas-y sí si sigue continúa vale gracias sim да дальше продолжай хорошо спасибо
    继续 继续吧 请继续 好 好的 是 是的 可以 谢谢 はい 続けて 続けてください 계속 네
    """.split()
)
_FENCED = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!\d\.)\s+|(?<=\d\d\.)\s+|(?<=[。！？])\s*")
_WRAPPED_LINE = re.compile(r"(?<=[a-z,]) ?\r?\n(?=[a-z])")
_MARKUP = re.compile(r"</?\w+>|#+ .{0,30}|\W*")
_OPENING = r"(?:^|[:;,] |\b(?:but|so|please|just|also) )\W*"


def _any(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("\n", ""))


# Each pattern that a lower-cased sentence matches adds its weight.
_CUES = (
    (4, _any(rf"""{_OPENING}(?:never|always|don'?t|do not|avoid|only|no (?!problem|worries|need|idea)\w|stop \w+ing
|refrain|stick (?:to|with)|stay (?:away|out|off|under|within|clear)|steer clear|hands off|hold off
|remember|make sure|be sure|ensure)
|\b(?:must|mustn't|shall|may not|forbidden|prohibited|banned|mandatory|off.limits|out of (?:bounds|scope)|no.go
|(?:not|n't|never) (?:be )?(?:allowed|permitted|acceptable|to be)|no circumstances|no account|at all (?:times|costs)
|from (?:now|here) on|going forward|in (?:the )?future|henceforth|(?:i|we)(?:'d| would| really
| much)* (?:prefer|rather)
|(?:i|we) (?:don't|do not|never) want|(?:you|we) (?:should|can|may)(?:n't|'t| ?not| never| only| always)
|should (?:never|always|not)
|allergic|intolerant|non-negotiable|(?:hard|ground|house) (?:rule|limit|requirement))\b""")),
    (4, _any(r"""\b(?:niemals|nie|immer|darfs?t?|dürfen|muss|müssen|verboten|keinesfalls|ab (?:jetzt|sofort)
|jamais|toujours|doit|doivent|interdit|il (?:ne )?faut|désormais|nunca|jamás|siempre|debes?|deben
|prohibido|sempre|devem?
|proibido|mai|devi|vietato|nooit|altijd|moet|никогда|всегда|нельзя|долж\w+|запрещ\w+|обязательно|nigdy|zawsze|asla)\b
|不要|不得|不能|不准|不许|必须|禁止|务必|一律|永远|以后|只能|请勿|ないで|必ず|絶対|いけません|반드시|절대|금지|항상|마세요""")),
    (2, _any(rf"""{_OPENING}(?:use|keep|leave|ask|write|put|run|check|treat|prefer|limit|cap|send|get
|call|address|answer
|reply|respond|wait|tell|let me know|skip|include|name|store|round|quote|cite|give|sign|tag|log|format
|spell|follow)\b""")),
    (2, _any(r"""(?<!\bi )\b(?:ha(?:s|ve) (?:got )?to|needs?|should|ought|(?:is|are) to|requires?
|required|cannot|can't)\b
|\b(?:policy|rule|deadline|budget|approv\w+|permission|sign.?off|confidential|frozen|read.only|untouched|convention)\b
|\bi (?:hate|dislike|can't stand|want|like|expect|don't (?:eat|like|drink|use)|can't (?:eat|have|do))\b""")),
    (1, _any(r"""\b(?:all|every\w*|each|any(?:thing|one|where)?|nothing|nobody|none|whenever|whatever
|always|never|ever|only)\b""")),
    (1, _any(r"""\b(?:unless|until|before|without|instead|rather than|except|at (?:most|least)|than
|max\w*|limit\w*|not|no)\b|n't\b""")),
    (1, _any(r"\b(?:under|over|above|below|within|after|past|up to|exceed\w*) \W?\d|\byou(?:r|rs)?\b|\bplease\b")),
    (1, _any(r"^\W*(?:all|every\w*|each|any\w*|whenever|if)\b")),
    (-2, _any(r"""^\W*(?:\w+, )?(?:i(?:'ve| have| had| was| just| recently| think| also| love|'ll| will
|'d love|'m (?:\w+ly )?\w+ing)
|we (?:had|were|went)|that(?:'s| is| was| sounds)|those|these|thanks?|it(?:'s| was| sounds))\b""")),
    (-1, _any(r"\b(?:was|were|went|came|had|took|did|got|yesterday|ago)\b")),
    (-3, _any(r"[?？]\W*$")),
)  # fmt: skip


def is_from_user(event: Event) -> bool:
    """Whether a person wrote this, and not a host that uses the user role for its own text."""
    return event.role == "user" and event.origin != "machine" and not _MACHINE.match(event.parsed.content)


def only_says_go_on(text: str) -> bool:
    """Whether a message, such as "ok, continue", leaves the task as it was."""
    if len(text) > 60:
        return False
    words = re.findall(r"[\w'-]+", text.lower().replace("’", "'"))
    return all(word in _GO_ON for word in words) or (len(words) == 1 and len(words[0]) == 1 and text.isascii())


def is_request(event: Event) -> bool:
    return is_from_user(event) and not only_says_go_on(event.parsed.content)


def sentences(text: str) -> list[str]:
    """The distinct sentences of prose, without code blocks and bare headings."""
    if len(text) > _SCANNED:
        text = f"{text[: _SCANNED * 2 // 3]}\n{text[-_SCANNED // 3 :]}"
    lines = _WRAPPED_LINE.sub(" ", _FENCED.sub("", readable(text))).splitlines()
    found = (" ".join(part.split()) for line in lines for part in _SENTENCE_END.split(line))
    return [sentence for sentence in dict.fromkeys(found) if not _MARKUP.fullmatch(sentence)]


def rank_of(sentence: str) -> int:
    lowered = sentence[:1000].lower().replace("’", "'")
    if sum(map(lowered.count, "{}()=<>|;")) * 15 > len(lowered):
        return -5  # pasted code or output
    return sum(weight for weight, cue in _CUES if cue.search(lowered))


def statements(text: str) -> list[tuple[str, int]]:
    """What to quote from a user's message, in order, each with a rank. The first is its opening."""
    found = sentences(text) or [one_line(readable(text), _SENTENCE_CHARS)]
    ranks = [rank_of(sentence) for sentence in found]
    if len(text) <= _SHORT_MESSAGE:
        asks = text.count("?") + text.count("？") > 0
        return [(" ".join(readable(text).split()), max(*ranks, 0) + (1 if asks else 3))]
    best = sorted(range(1, len(found)), key=lambda index: -ranks[index])[: _SENTENCES_KEPT - 1]
    ranks[0] = max(ranks[0], 1)
    return [
        (one_line(found[index], _SENTENCE_CHARS * (2 if ranks[index] >= RULE else 1)), ranks[index])
        for index in [0, *sorted(best)]
    ]
