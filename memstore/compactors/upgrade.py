"""Replacing extractive summaries with those of the store's own summariser."""

import json
from dataclasses import replace

from memstore.compactors.drafts import cut
from memstore.compactors.summarizer import Draft, Summarizer, SummaryJob
from memstore.compactors.tiers import commit
from memstore.model.records import Summary
from memstore.model.text import one_line, well_formed
from memstore.model.tokens import count_tokens
from memstore.storage.log import Log
from memstore.storage.reader import Listing
from memstore.storage.tables import SUMMARIES

TRIES = 3


def upgrade(log: Log, summarizer: Summarizer, listing: Listing) -> str:
    """Offer one summary to the summariser. Return the outcome: ok, declined or failed."""
    with log.read() as reader:
        version = reader.counter("forgets")
        found = reader.records(SUMMARIES, [listing.position], listing.session)
        sources = tuple(reader.sources(found[0])) if found else ()
    if not found:
        return "declined"
    old: Summary = found[0]
    events, summaries = (sources, ()) if old.tier == "chunk" else ((), sources)
    job = SummaryJob(old.tier, old.session, events, summaries, old.text, old.source_tokens)
    new, error = None, None
    try:
        # A lone source's text is reused as it is.
        if len(summaries) != 1 and (draft := summarizer.summarize(job)) is not None:
            new = _as_summary(draft, old, summarizer.name, log.now())
    except Exception as failure:
        error = one_line(well_formed(f"{type(failure).__name__}: {failure}"), 300)
    with log.write(old.session) as writer:
        if writer.counter("forgets") != version or not writer.listings(
            "position = ? and tries is not null", old.position
        ):
            return "declined"
        if new:
            commit(writer, log, [new], due_now=True)
            return "ok"
        writer.mark_tried(old.position, TRIES if error else 1)
        if error:
            outcome = {
                "job": old.tier,
                "outcome": "failed",
                "summarizer": summarizer.name,
                "refs": [old.ref],
                "error": error,
            }
            writer.append_measure(old.session, log.now(), "compaction", outcome)
    return "failed" if error else "declined"


def _as_summary(draft: Draft, old: Summary, name: str, now: int) -> Summary | None:
    if not isinstance(draft, Draft) or not draft.text.strip():
        raise ValueError(f"expected a Draft with text, or None, not {draft!r:.80}")
    text = cut(well_formed(draft.text), old.source_tokens)
    claims = well_formed(
        json.dumps([(claim.kind, claim.text, list(claim.refs)) for claim in draft.claims], ensure_ascii=False)
    )
    changes = {"text": text, "tokens": count_tokens(text), "summarizer": name, "claims_json": claims}
    return replace(old, position=-1, micros=now, replaces=old.position, **changes)  # type: ignore[arg-type]
