"""What the model reads: a summary's sources as labelled passages, split into parts that fit its window."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from memstore.model.records import Claim, Event, Summary
from memstore.model.text import extract, one_line, readable
from memstore.model.tokens import count_tokens
from memstore.reading import passages as quotes
from memstore.reading.claims import ASKED, FORMER_KINDS, NEXT, PROGRESS, TITLE, TOOL_OUTPUT
from memstore.reading.codec import digest_in
from memstore.reading.passages import AGENT, BULK, CALL, USER, Passage
from memstore.reading.prose import without_times
from memstore.reading.results import decoded
from memstore.reading.steps import Step, read_steps

DECISION, EARLIER = "decision", "user, earlier"
# What binds later work comes first.
HEADINGS = {
    TITLE: "Title",
    ASKED: "Asked",
    TOOL_OUTPUT: "In a tool's output",
    PROGRESS: "Progress",
    "dead_end": "Proposed dead ends",
    DECISION: "Proposed decisions",
    "finding": "Proposed findings",
    "failed": "Failed",
    "done": "Done",
    "learned": "Learned",
    NEXT: "Next",
}

TOOLS = {quotes.FAILED: "failed tool", quotes.OUTPUT: "tool", quotes.SEEN: "environment"}
_SPEAKERS = {quotes.PLAN: USER, **TOOLS}
_LEAST_QUOTED, _REQUEST, _PAGE = 200, 300, 1500  # tokens
# In characters: of one result's routine lines or rows, of one script, and of one line of a page.
_BULK_SHOWN, _SCRIPT_SHOWN, _LINE_SHOWN = 2000, 700, 160
_OVERLAP = 0.05  # so that a name or sentence at a cut is whole in one of the pieces


@dataclass(frozen=True)
class Excerpt:
    refs: tuple[str, ...]
    source: str  # who wrote it, or the kind of claim that it is
    text: str

    @property
    def line(self) -> str:
        """One line of JSON, which no logged text can end early or imitate."""
        fields = {"refs": self.refs, "from": self.source, "text": self.text}
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


def of_events(events: Sequence[Event]) -> list[Excerpt]:
    """The steps as the notebook reads them: a call with its outcome, JSON decoded, and routine output counted."""
    excerpts = [excerpt for step in read_steps(events) for excerpt in _of_step(step)]
    alike: dict[object, list[Excerpt]] = {}  # calls that were told the same are shown once, where the last one was
    for index, excerpt in enumerate(excerpts):
        key = without_times(excerpt.text) if excerpt.source == CALL else index
        alike[key] = [*alike.pop(key, ()), excerpt]
    return [replace(same[-1], text=same[-1].text + quotes.times(len(same))) for same in alike.values()]


def _of_step(step: Step) -> list[Excerpt]:
    bulk, by_call = Counter[int](), dict[Passage | None, list[Passage]]()
    for passage in step.passages:
        bulk[passage.position] += len(passage.text) * (passage.form == BULK)
        if passage.form != BULK or bulk[passage.position] <= _BULK_SHOWN:
            by_call.setdefault(quotes.call_of(passage), []).append(passage)
    places = {(deed.position, deed.place): index for index, deed in enumerate(step.deeds)}
    shown = []
    for call, passages in by_call.items():
        shown += _at_more_length(step, places[call.key], call, passages) if call else passages
    listed = (todo for todos in step.todos for todo in (*todos.listed, *dict(todos.tasks).values()))
    todos = "; ".join(f"{todo.text} [{todo.status}]" for todo in listed if todo.text)
    written = [Excerpt((step.group.events[-1].ref,), AGENT, f"To-do list: {todos}")] if todos else []
    return _of_passages(shown, since=step.group.first) + written


def _at_more_length(step: Step, index: int, call: Passage, passages: list[Passage]) -> list[Passage]:
    """Of a script or a page, a notebook keeps the ends. What was learned is often between them."""
    action, result = step.actions[index], step.group.pairs[index].result
    printed = [one for one in passages if one.speaker == quotes.OUTPUT]
    is_cut_to_ends = printed and all(one.extent and one.form in (quotes.EDGE, quotes.ERROR) for one in printed)
    if is_cut_to_ends and result and action.identity in step.texts and isinstance(decoded(result.text), str):
        lines = dict.fromkeys(one_line(line, _LINE_SHOWN) for line in readable(result.text).split("\n"))
        page = extract("\n".join(filter(None, lines)), _PAGE, f"e{printed[0].position}", count_tokens)
        whole = structs.replace(printed[0], text=page, extent=None)
        passages = [*(one for one in passages if one not in printed), whole]
    is_cut_script = action.program and ("…" in call.text or "<<" in call.text) and not action.prose
    if is_cut_script:  # the commands that follow a here-document are at its end
        script, half = " ".join(readable(" ".join(action.values)).split()), _SCRIPT_SHOWN // 2
        shown = script if len(script) <= _SCRIPT_SHOWN else f"{script[:half]} … {script[-half:]}"
        return [*passages, structs.replace(call, text=shown)]
    return passages


def _of_passages(passages: Iterable[Passage], since: int = 0) -> list[Excerpt]:
    """One for each line of a notebook. A question before `since`, which a passage answers, has been given already."""
    excerpts = []
    for parts in quotes.parts_of_lines(passages):
        first = parts[0][0]
        if first.position >= since:
            refs = tuple(dict.fromkeys(f"e{part[0].position}" for part in parts))
            labels = [first.name and f"{first.name}:", *(f"→ {part[0].speaker}:" for part in parts[1:])]
            words = (text for label, part in zip(labels, parts, strict=True) for text in (label, quotes.quote(part)))
            excerpts.append(Excerpt(refs, _SPEAKERS.get(first.speaker, first.speaker), " ".join(filter(None, words))))
    return excerpts


def of_requests(events: Iterable[Event]) -> list[Excerpt]:
    texts = {event.ref: readable(event.parsed.own_words).strip() for event in events}
    return [Excerpt((ref,), EARLIER, extract(text, _REQUEST, ref, count_tokens)) for ref, text in texts.items()]


def of_claims(claims: Iterable[Claim]) -> list[Excerpt]:
    return [Excerpt(claim.refs, USER if claim.kind == ASKED else claim.kind, claim.text) for claim in claims]


def of_summaries(summaries: Iterable[Summary]) -> list[Excerpt]:
    passages = []
    for summary in summaries:
        claims = [Claim(FORMER_KINDS.get(one.kind, one.kind), one.text, one.refs) for one in summary.claims]
        if claims and all(claim.kind in HEADINGS and claim.refs for claim in claims):
            passages += of_claims(claims)
            continue
        # Words count as the user's only if the digest, which code built, says so.
        passages += _of_passages(digest_in(summary).best(max(summary.tokens, _LEAST_QUOTED)))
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
