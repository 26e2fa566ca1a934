"""Making extractive summaries from their sources. Nothing here reads or writes the log."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import tzinfo

from memstore.background import give_way, paced
from memstore.compactors.extractive import TIER_TOKENS, summarize
from memstore.model.records import EXTRACTIVE, Event, Summary
from memstore.model.retractions import Retractions
from memstore.model.text import one_line, readable
from memstore.model.times import hour_start
from memstore.model.tokens import count_tokens
from memstore.reading.codec import decode, digest_in, encode
from memstore.reading.digest import Digest, digest_of, merged
from memstore.reading.passages import times
from memstore.reading.steps import read_steps

_TINY = 40  # tokens: at this size, the sources themselves are the best summary


def draft_chunk(position: int, events: Sequence[Event], retracted: Retractions, now: int, zone: tzinfo) -> Summary:
    """It leads to all of the events, but says nothing of those that are retracted."""
    kept = list(retracted.keep(events))
    digest = digest_of(kept, paced(read_steps(kept)))
    digest.left_out = retracted.within(events[0].position, events[-1].position)
    digest.trim("chunk")
    give_way()
    source_tokens = sum(event.tokens for event in events)  # fewer than the digest's, if an edit made one longer
    text = _text(digest, "chunk", [event.text for event in kept], min(digest.tokens, source_tokens))
    return Summary(
        position=position,
        session=events[0].session,
        micros=now,
        tier="chunk",
        period=hour_start(events[0].micros, zone),
        start_micros=min(event.micros for event in events),
        end_micros=max(event.micros for event in events),
        first_event=events[0].position,
        last_event=events[-1].position,
        events=len(events),
        tokens=count_tokens(text),
        source_tokens=source_tokens,
        summarizer=EXTRACTIVE,
        replaces=None,
        sources=tuple(event.position for event in events),
        text=text,
        claims_json="[]",
        digest_json=encode(digest),
    )


def redraft_chunk(
    position: int, old: Summary, events: Sequence[Event], retracted: Retractions, now: int, zone: tzinfo
) -> Summary:
    """What a summariser wrote stays, unless the events that stand are no longer those that it saw."""
    new = replace(draft_chunk(position, events, retracted, now, zone), replaces=old.position)
    bounds = new.first_event, new.last_event
    if old.summarizer == EXTRACTIVE or not (seen := decode(old.digest_json)).stands(retracted, *bounds):
        return new
    new = briefed_with(new, seen.briefed)
    return replace(new, text=old.text, tokens=old.tokens, summarizer=old.summarizer, claims_json=old.claims_json)


def briefed_with(chunk: Summary, requests: set[int]) -> Summary:
    """Note the positions of the earlier requests that its summariser was shown, so that it goes when they do."""
    return (
        replace(chunk, digest_json=encode(replace(decode(chunk.digest_json), briefed=requests))) if requests else chunk
    )


def draft_parent(
    position: int,
    tier: str,
    period: int,
    sources: Sequence[Summary],
    replaces: int | None,
    now: int,
) -> Summary:
    source_tokens, first = sum(source.tokens for source in sources), sources[0]
    if len(sources) == 1:
        text, summarizer, claims, digest_json = first.text, first.summarizer, first.claims_json, first.digest_json
    else:
        digest = merged(map(digest_in, paced(sources)), tier)
        give_way()
        text = _text(digest, tier, [source.text for source in sources], source_tokens)
        summarizer, claims, digest_json = EXTRACTIVE, "[]", encode(digest)
    return Summary(
        position=position,
        session=first.session,
        micros=now,
        tier=tier,
        period=period,
        start_micros=min(source.start_micros for source in sources),
        end_micros=max(source.end_micros for source in sources),
        first_event=min(source.first_event for source in sources),
        last_event=max(source.last_event for source in sources),
        events=sum(source.events for source in sources),
        tokens=count_tokens(text),
        source_tokens=source_tokens,
        summarizer=summarizer,
        replaces=replaces,
        sources=tuple(source.position for source in sources),
        text=text,
        claims_json=claims,
        digest_json=digest_json,
    )


def _text(digest: Digest, tier: str, texts: Sequence[str], source_tokens: int) -> str:
    most = min(TIER_TOKENS[tier], source_tokens)
    return (digest.tokens > _TINY and not digest.is_outdated and summarize(digest, most)) or cut(_listed(texts), most)


def _listed(texts: Sequence[str]) -> str:
    counts: dict[str, int] = {}
    for text in texts:
        if line := one_line(readable(text[:4000]), 200):
            counts[line] = counts.get(line, 0) + 1
    return "\n".join(line + times(count) for line, count in counts.items())


def cut(text: str, most: int) -> str:
    """The start of `text` that fits in `most` tokens, in whole lines if there are several."""
    while (tokens := count_tokens(text)) > most:
        end = len(text) * most // tokens
        text = text[: text.rfind("\n", 0, end + 1)] if "\n" in text[1 : end + 1] else text[:end]
    return text
