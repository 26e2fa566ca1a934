"""Summaries, the catalog of their places in the tiers, the periods that are due, and who is rewriting each."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from memstore.model.records import EXTRACTIVE, Summary
from memstore.model.refs import TIER_LETTERS
from memstore.model.retractions import briefing_of
from memstore.storage.queries.base import END, marks
from memstore.storage.queries.records import RecordReads, RecordWrites
from memstore.storage.queries.sessions import Stretch
from memstore.storage.rows import to_hot_row
from memstore.storage.tables import SUMMARIES


class Listing(NamedTuple):
    """A summary's entry in the catalog, which is read without opening a segment."""

    position: int
    session: str
    tier: str
    period: int
    start_ts: int
    end_ts: int
    first_event: int
    last_event: int
    events: int

    @property
    def ref(self) -> str:
        return f"{TIER_LETTERS[self.tier]}{self.position}"


def listing_of(summary: Summary) -> Listing:
    return Listing(
        *(summary.position, summary.session, summary.tier, summary.period, summary.start_micros, summary.end_micros),
        *(summary.first_event, summary.last_event, summary.events),
    )


class Attempts(NamedTuple):
    tries: int
    held_until: int = 0  # a process is working on it
    retry_at: int = 0


class SummaryReads(RecordReads):
    def _listings(self, where: str, *parameters: object) -> list[Listing]:
        query = f"select {', '.join(Listing._fields)} from catalog where {where}"
        return sorted((Listing(*row) for row in self._rows(query, *parameters)), key=lambda found: found.first_event)

    def listings_at(self, positions: Iterable[int]) -> list[Listing]:
        return self._listings(f"position in ({', '.join(map(str, map(int, positions))) or 'null'})")

    def current(self, session: str, tier: str, start: int = -END, end: int = END) -> list[Listing]:
        """The current summaries of a tier whose period begins in a range of times."""
        where = "session = ? and tier = ? and period >= ? and period < ? and +until is null"
        return self._listings(where, session, tier, start, end)

    def roots(self, session: str, upto: int) -> list[Listing]:
        """The coarsest summaries as of a position. Each chunked event is under exactly one of them."""
        live = "since <= ?2 and (until is null or until > ?2)"
        found = self._listings(f"session = ?1 and covered is null and {live}", session, upto)
        found += self._listings(f"session = ?1 and covered > ?2 and {live}", session, upto)
        return sorted(found, key=lambda listing: listing.first_event)

    def roots_within(self, stretch: Stretch, upto: int) -> list[Listing]:
        """The same for what a fork inherits: those made before it parted, then later ones that end where it did."""
        found = self.roots(stretch.session, min(upto, stretch.upto))
        after, waiting = max((root.last_event for root in found), default=0), self.roots(stretch.session, upto)
        while waiting:
            root = waiting.pop()
            if after < root.first_event and root.last_event <= min(upto, stretch.upto):
                found.append(root)
            elif root.tier != "chunk" and root.last_event > after and root.first_event <= min(upto, stretch.upto):
                waiting += self.listings_at(self.records(SUMMARIES, [root.position], root.session)[0].sources)
        return sorted(found, key=lambda listing: listing.first_event)

    def versions(self, session: str, tier: str | None = None) -> list[Listing]:
        """The session's summaries, also those that have been replaced."""
        if tier is None:
            return self._listings("session = ?", session)
        return self._listings("session = ? and tier = ?", session, tier)

    def around(self, session: str, event: int) -> list[Listing]:
        """The current summaries whose range takes in an event."""
        return self._listings(
            "session = ?1 and until is null and first_event <= ?2 and last_event >= ?2", session, event
        )

    def briefed_chunks(self, session: str, first: int, last: int) -> dict[Listing, list[int]]:
        """Every version of a later chunk whose summariser was shown requests in a range, with their positions."""
        where = "session = ? and tier = 'chunk' and first_event > ? and tries is null"
        later = [listing.position for listing in self._listings(where, session, first)]
        shown = {listing_of(chunk): briefing_of(chunk) for chunk in self.records(SUMMARIES, later, session)}
        return {chunk: held for chunk, seen in shown.items() if (held := [at for at in seen if first <= at <= last])}

    def outdated_chunks(self, limit: int) -> list[Listing]:
        """The newest of the current chunks that are marked as outdated. Replacing one unmarks it."""
        return self._listings("position in (select position from outdated order by position desc limit ?)", limit)

    def is_current(self, position: int) -> bool:
        return bool(self._value("select until is null from catalog where position = ?", position))

    def current_summaries(self, session: str, after: int, upto: int, limit: int) -> list[Summary]:
        """The first of the session's current summaries in a range of positions."""
        query = "select position from catalog where session = ? and until is null and position > ? and position <= ?"
        positions = self._column(f"{query} order by position limit ?", session, after, upto, limit)
        return self.records(SUMMARIES, positions, session)

    def chunk_births(self, session: str) -> dict[int, int]:
        """The position from which each chunk was first current, by its first event."""
        query = "select first_event, min(since) from catalog where session = ? and tier = 'chunk' group by first_event"
        return dict(self._rows(query, session))

    def summary_counts(self) -> dict[str, int]:
        """How many summaries are current in each tier."""
        return dict(self._rows("select tier, count(*) from catalog where until is null group by tier"))

    def chunked_count(self) -> int:
        """How many events are in chunks."""
        return int(self._value("select coalesce(sum(events), 0) from catalog where tier = 'chunk' and until is null"))

    def tiers_version(self, session: str) -> tuple[int, int]:
        """A value that changes whenever the session's summaries do."""
        return self._value("select tiers from sessions where name = ?", session), self.generation()

    def stale(self, session: str) -> list[tuple[str, int, int]]:
        """The tier, period and due time of each summary that must be built."""
        return self._rows("select tier, period, due from stale where session = ? order by period", session)

    def sessions_due(self, now: int) -> list[str]:
        return sorted({session for (session,) in self._rows("select session from stale where due <= ?", now)})

    def next_due(self, now: int) -> int | None:
        due: int | None = self._value("select min(due) from stale where due > ?", now)
        return due

    def waiting(self, tier: str) -> list[Listing]:
        return self._listings("tier = ? and tries is not null", tier)

    def any_waiting(self, session: str, tiers: Sequence[str], start: int, end: int) -> bool:
        where = f"session = ? and tier in {marks(tiers)} and period >= ? and period < ? and tries is not null"
        return bool(self._rows(f"select 1 from catalog where {where} limit 1", session, *tiers, start, end))

    def attempts_on(self, position: int) -> Attempts | None:
        """None if the summary no longer waits."""
        rows = self._rows(
            """select tries, coalesce(held_until, 0), coalesce(retry_at, 0)
            from catalog left join attempts using (position) where position = ? and tries is not null""",
            position,
        )
        return Attempts(*rows[0]) if rows else None


class SummaryWrites(SummaryReads, RecordWrites):
    def append_summaries(self, drafts: Sequence[Summary]) -> list[Summary]:
        """Append summaries that all become current at once.

        A draft has a negative position, by which later drafts name it as a source.
        """
        positions = self._take_positions(len(drafts))
        placed, last = dict(zip((draft.position for draft in drafts), positions, strict=True)), positions[-1]
        self._run("update sessions set tiers = ? where name = ?", last, drafts[0].session)
        summaries = []
        for draft in drafts:
            summary = replace(
                draft, position=placed[draft.position], sources=tuple(placed.get(s, s) for s in draft.sources)
            )
            summaries.append(summary)
            self._insert(SUMMARIES, [to_hot_row(SUMMARIES, summary)])
            covered = self._value("select covered from catalog where position = ?", summary.replaces)
            self._run("update catalog set until = ?, tries = null where position = ?", last, summary.replaces)
            row = (*listing_of(summary), last, None, covered, 0 if summary.summarizer == EXTRACTIVE else None)
            self._run(f"insert into catalog values {marks(row)}", *row)
            if summary.tier == "chunk" and summary.replaces:
                self._delete_at("outdated", [summary.replaces])
            if summary.tier != "chunk":
                query = "update catalog set covered = ? where position = ? and covered is null"
                self._run_each(query, [(last, source) for source in summary.sources])
        return summaries

    def mark_outdated(self, session: str, first: int, last: int) -> None:
        """Have the chunks that hold any of these events, or were written with one in view, made again."""
        query = """insert into outdated select position, session from catalog
            where session = ? and tier = 'chunk' and until is null and last_event >= ? and first_event <= ?
            on conflict do nothing"""
        briefed = [(chunk.first_event, chunk.first_event) for chunk in self.briefed_chunks(session, first, last)]
        self._run_each(query, [(session, *bounds) for bounds in [(first, last), *briefed]])

    def mark_stale(self, session: str, tier: str, period: int, due: int) -> None:
        query = """insert into stale values (?, ?, ?, ?)
            on conflict (session, tier, period) do update set due = excluded.due where excluded.due < stale.due"""
        self._run(query, session, tier, period, due)

    def mark_built(self, summary: Summary) -> None:
        self.drop_stale(summary.session, summary.tier, summary.period)

    def drop_stale(self, session: str, tier: str, period: int) -> None:
        self._run("delete from stale where session = ? and tier = ? and period = ?", session, tier, period)

    def backdate(self, position: int, since: int) -> None:
        """Make a summary current from an earlier position."""
        self._run("update catalog set since = ? where position = ?", since, position)

    def uncover(self, session: str, tier: str, start: int, end: int) -> None:
        """Note that no higher tier is above the summaries whose period begins in a range of times."""
        where = "session = ? and tier = ? and period >= ? and period < ?"
        self._run(f"update catalog set covered = null where {where}", session, tier, start, end)

    def unlist_summaries(self, positions: Collection[int]) -> None:
        for name in ("catalog", "attempts", "outdated"):
            self._delete_at(name, positions)

    def reset_tiers(self, sessions: Iterable[str]) -> None:
        """Leave all the events of these sessions to be chunked again."""
        names = [(session,) for session in sessions]
        for table in ("catalog", "stale", "counts", "outdated"):
            self._run_each(f"delete from {table} where session = ?", names)
        self._run_each("update sessions set chunked = 0 where name = ?", names)

    def set_attempts(self, position: int, attempts: Attempts) -> None:
        self._run("update catalog set tries = ? where position = ? and tries is not null", attempts.tries, position)
        self._run("delete from attempts where position = ?", position)
        self._run("insert into attempts values (?, ?, ?)", position, attempts.held_until, attempts.retry_at)

    def stop_waiting(self, position: int) -> None:
        self._run("update catalog set tries = null where position = ?", position)
        self._run("delete from attempts where position = ?", position)
