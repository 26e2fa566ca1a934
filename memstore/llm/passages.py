"""What the model reads: a summary's sources as labelled passages, split into parts that fit its window."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from memstore.model.calls import group_calls
from memstore.model.records import Claim, Event, Summary
from memstore.model.text import readable
from memstore.model.tokens import count_tokens
from memstore.reading import passages as quotes
from memstore.reading.authors import is_from_user, reply_in
from memstore.reading.codec import digest_in

ASKED, DECISION = "asked", "decision"
# What binds later work comes first.
HEADINGS = {
    ASKED: "Asked",
    "dead_end": "Proposed dead ends",
    DECISION: "Proposed decisions",
    "finding": "Proposed findings",
    "open": "Open",
    "failed": "Failed",
    "done": "Done",
    "learned": "Learned",
}
USER, AGENT = "user", "agent"

_SPEAKERS = {
    quotes.USER: USER,
    quotes.PLAN: USER,
    quotes.CALL: AGENT,
    quotes.FAILED: "failed tool",
    quotes.OUTPUT: "tool",
}
_LEAST_QUOTED = 200  # tokens
_OVERLAP = 0.05  # so that a name or sentence at a cut is whole in one of the pieces


@dataclass(frozen=True)
class Excerpt:
    refs: tuple[str, ...]
    source: str  # who wrote it, or the kind of claim that it is
    text: str

    @property
    def line(self) -> str:
        """One line of JSON, which no logged text can end early or imitate."""
        return json.dumps({"refs": self.refs, "from": self.source, "text": self.text}, ensure_ascii=False)


def of_events(events: Sequence[Event]) -> list[Excerpt]:
    pairs = (pair for group in group_calls(events) for pair in group.pairs)
    passages, replies = [], {id(pair.result): reply for pair in pairs if (reply := reply_in(pair)) and reply.text}
    for event in events:
        speaker = USER if is_from_user(event) else AGENT if event.role == "assistant" else "environment"
        texts = [
            (USER, replies[id(result)].text)
            if id(result) in replies
            else ("failed tool" if result.is_error else "tool", result.text)
            for result in event.results
        ]
        texts.append(("system prompt" if event.role == "system" else speaker, event.parsed.content))
        texts += [(AGENT, f"calls {call.tool}: {_unescaped(call.arguments)}") for call in event.calls]
        passages += [Excerpt((event.ref,), source, readable(text).strip()) for source, text in texts if text.strip()]
    return passages


def of_claims(claims: Iterable[Claim]) -> list[Excerpt]:
    return [Excerpt(claim.refs, USER if claim.kind == ASKED else claim.kind, claim.text) for claim in claims]


def of_summaries(summaries: Iterable[Summary]) -> list[Excerpt]:
    passages = []
    for summary in summaries:
        if summary.claims and all(claim.kind in HEADINGS and claim.refs for claim in summary.claims):
            passages += of_claims(summary.claims)
            continue
        # Words count as the user's only if the digest, which code built, says so.
        best = digest_in(summary).best(max(summary.tokens, _LEAST_QUOTED))
        for _, quote in sorted({one.key: one for passage in best for one in passage.with_leads()}.items()):
            passages.append(Excerpt((f"e{quote.position}",), _SPEAKERS.get(quote.speaker, quote.speaker), quote.text))
    return passages


def split(passages: Sequence[Excerpt], most: int) -> list[tuple[list[Excerpt], int]]:
    """Parts of at most `most` tokens, each with its size. Together they hold every character."""
    parts: list[tuple[list[Excerpt], int]] = []
    for piece, tokens in (sized for passage in passages for sized in _pieces(passage, most)):
        held, used = parts.pop() if parts and parts[-1][1] + tokens <= most else ([], 0)
        held.append(piece)
        parts.append((held, used + tokens))
    return parts


def _pieces(passage: Excerpt, most: int) -> Iterator[tuple[Excerpt, int]]:
    text, tokens = passage.text, count_tokens(passage.line) + 1
    if tokens <= most or len(text) < 20:
        yield passage, tokens
        return
    step = max(8, min(len(text) // 2, int(len(text) * most / tokens * 0.85)))
    for start in range(0, len(text), step):
        yield from _pieces(replace(passage, text=text[start : start + step + int(step * _OVERLAP)]), most)


def _unescaped(arguments: str) -> str:
    try:
        given = json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments
    if not isinstance(given, dict):
        return arguments
    return " ".join(f"{key}={value}" for key, value in given.items())
