"""Searching: exact matches first, then by words and meaning."""

from dataclasses import dataclass, replace
from datetime import datetime

from memstore.errors import InvalidInput
from memstore.model.checks import check_count
from memstore.model.records import Note, Record, Summary
from memstore.search.documents import IndexEntry
from memstore.search.engine import Search
from memstore.search.lookup import Lookup
from memstore.search.masking import masked, secrets_of
from memstore.search.matches import Match, Matches, search_depth, snippet
from memstore.search.ranking import rank_records, weigh
from memstore.search.terms import Query, check_query
from memstore.storage.reader import Reader
from memstore.visibility import Visibility

MAX_HITS = 1000

_EXACT = 1.0  # no other match scores more than this


@dataclass(frozen=True)
class Hit:
    """A record that matches. A score above 1 means that it holds the query's exact text."""

    ref: str
    session: str | None
    ts: datetime
    snippet: str
    score: float


def search(
    engine: Search,
    query: str,
    session: str | None,
    group: str | None,
    since: object,
    until: object,
    limit: int,
    confined: bool = False,
) -> list[Hit]:
    """What the session or the group wrote. A confined reader's group is its whole store, so it finds the pins too."""
    with engine.log.read() as reader:
        visible = Visibility.of(reader, session, group, confined).between(since, until, engine.log.zone)
    return find(engine, query, replace(visible, is_own=session is not None or not confined), limit)


def find(engine: Search, text: str, visible: Visibility, limit: int, for_agent: bool = False) -> list[Hit]:
    """Retracted events are not found, and an agent is shown neither its searches nor others' secrets."""
    query = Query.parse(check_query(text))
    if check_count(limit, "the limit") > MAX_HITS:
        raise InvalidInput(f"the limit is at most {MAX_HITS:,}")
    lookup = engine.lookup(visible)
    weights, depth = weigh(lookup, query), search_depth(limit)
    by_words = lookup.best(weights, depth)
    ranked = rank_records(by_words, engine.nearest(query.text, lookup, depth))
    with engine.log.read() as reader:
        matches = Matches(lookup, reader, query, for_agent, by_meaning=ranked.keys() - by_words.keys())
        exact = matches.exact(weights, limit)
        rest = matches.first([entry for entry in ranked if entry not in exact], limit - len(exact))
        found = {entry: matches.found[entry] for entry in (*exact, *rest)}
        if for_agent:
            found = _masked(found, lookup, reader)
    scores = {entry: max(ranked.get(entry, 0), 0.001) + _EXACT * match.is_exact for entry, match in found.items()}
    best = sorted(scores, key=lambda entry: (-scores[entry], -entry.position))
    snippets = {text: snippet(text, query, weights) for text in {match.text for match in found.values()}}
    return [_hit(found[entry].record, snippets[found[entry].text], scores[entry]) for entry in best]


def _masked(found: dict[IndexEntry, Match], lookup: Lookup, reader: Reader) -> dict[IndexEntry, Match]:
    """Whole texts are masked, since a snippet may start or end inside a secret."""
    foreign = {entry: match for entry, match in found.items() if lookup.visible.is_foreign(match.record)}
    if not foreign:
        return found
    records = [*(match.record for match in foreign.values()), *lookup.telling_passwords(reader)]
    secrets = secrets_of(reader, records, lookup.visible)
    return found | {
        entry: match._replace(text=masked(match.record, match.text, secrets)) for entry, match in foreign.items()
    }


def _hit(record: Record, shown: str, score: float) -> Hit:
    if isinstance(record, Note) and not record.active:
        shown = f"(no longer in force) {shown}"
    ts = record.start_ts if isinstance(record, Summary) else record.ts
    return Hit(record.ref, record.session, ts, shown, round(score, 4))
