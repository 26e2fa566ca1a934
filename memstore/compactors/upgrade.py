"""Replacing extractive summaries with those of the store's own summariser.

An offer may cost money. So a process holds a summary while it works on it, a summary is offered only once those
below it are settled, and a summariser that keeps failing is left alone until the store has new events.

It has its own worker and reserves each summary, so a slow model delays neither the tiers, sealing nor `close`, and two
processes never pay for one summary.
"""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from memstore import background
from memstore.compactors.drafts import briefed_with, cut
from memstore.compactors.masking import JobMasker
from memstore.compactors.plan import Fill, period_of
from memstore.compactors.summarizer import (
    BuiltIn,
    CapReached,
    Draft,
    Host,
    RateLimited,
    Summarizer,
    SummaryJob,
    Unreachable,
)
from memstore.compactors.tiers import commit
from memstore.model.records import Event, Summary
from memstore.model.refs import TIERS
from memstore.model.retractions import Retractions
from memstore.model.text import describe_error, well_formed
from memstore.model.times import HOUR, MINUTE
from memstore.model.tokens import count_tokens
from memstore.reading.codec import decode
from memstore.reading.digest import joined
from memstore.storage.log import Log
from memstore.storage.queries.summaries import Attempts
from memstore.storage.reader import END, Listing, Reader
from memstore.storage.tables import EVENTS, SUMMARIES
from memstore.storage.writer import Writer

TRIES = 3
_HOLD = HOUR  # renewed at each call to a model; only a process that died lets it run out
_FIRST_RETRY = MINUTE
_FAILURES_IN_A_ROW = 3
_AMENDMENTS = 2


@dataclass(frozen=True)
class _Backoff:
    reason: str
    until: int
    last_event: int  # it also lasts until there is a later event than this


class Upgrader:
    """One open store's use of its summariser."""

    def __init__(self, log: Log, summarizer: Summarizer) -> None:
        self._log, self._summarizer, self._masker = log, summarizer, JobMasker(log)
        self._held: set[Listing] = set()
        background.on_fork(self, in_child=lambda self: self._held.clear())
        self._failures: Counter[str] = Counter()  # in a row, by account, so that one bad key stops no other
        self._backoffs: dict[str, _Backoff] = {}
        self._is_ending = False
        self.paid_for: set[str] = set()  # the sessions for which it has called a model

    @property
    def backoff_reason(self) -> str | None:
        """Why the last run stopped early, if it did."""
        return next((backoff.reason for backoff in self._backoffs.values()), None)

    def live_fills(self) -> dict[str, Fill]:
        """Of each session that has been served a context, and has events in no chunk."""
        self._end_backoffs()
        self._log.write_deliveries()
        with self._log.read() as reader:
            sessions = [row.name for row in reader.sessions_to_chunk() if self._serving(reader, row.name)]
            last = (one for session in sessions for one in reader.servings(session, since_upto=END))
            budgets = {serving.session: json.loads(serving.body_json)["budget"] for serving in last}
            return {name: Fill(reader.last_delivered_tokens(name), budget) for name, budget in budgets.items()}

    def due(self, tier: str, force: bool) -> Iterator[Listing]:
        """The summaries of a tier to offer now, newest first, so that a backlog does not hold up live sessions."""
        if force and tier == TIERS[0]:
            self._backoffs.clear()
        self._end_backoffs()
        with self._log.read() as reader:
            waiting = reader.waiting(tier)
            served = {one for one in {listing.session for listing in waiting} if self._serving(reader, one)}
        for listing in sorted((one for one in waiting if one.session in served), reverse=True):
            with self._log.read() as reader:
                is_free = self._serving(reader, listing.session) and self._is_free(
                    reader.attempts_on(listing.position), force
                )
                is_due = is_free and self._is_settled(reader, listing)
            if is_due:
                yield listing

    def offer(self, listing: Listing, force: bool) -> str:
        """Offer one summary to the summariser. Return the outcome: ok, declined or failed."""
        with self._log.read() as reader:
            forgets = reader.generation()
            found = reader.records(SUMMARIES, [listing.position], listing.session)
            sources = tuple(reader.sources(found[0])) if found else ()
            retracted = Retractions.read(reader, listing.session)
            requests = _requests_before(reader, listing, retracted) if listing.tier == "chunk" else ()
            summarizer = self._serving(reader, listing.session)
        # A chunk that is about to be made again waits, or its claims would rest on other events than its digest names.
        bounds = listing.first_event, listing.last_event
        is_sound = found and (listing.tier != "chunk" or decode(found[0].digest_json).stands(retracted, *bounds))
        if not (summarizer and is_sound) or not self._hold(listing, len(sources), force):
            return "declined"
        old: Summary = found[0]
        events, summaries = (sources, ()) if old.tier == "chunk" else ((), sources)
        events = tuple(retracted.keep(events))
        for event in (*events, *requests):
            _ = event.results, event.tokens  # cached now, since caching takes a lock that a fork could inherit
        host = Host(self._log, lambda: self._renewing(listing), self.paid_for)
        job = SummaryJob(old.tier, old.session, events, summaries, old.text, old.source_tokens, requests, host)
        new, error = None, None
        try:
            job = self._masker.masked(job)
            with background.waiting():
                draft = summarizer.summarize(job)
            new = None if draft is None else _as_summary(draft, old, summarizer.name, self._log.now())
            new = new and briefed_with(new, {retracted.in_slot(event.position) for event in requests})
        except Exception as failure:
            error = failure
        except KeyboardInterrupt:
            self._held.discard(listing)
            self._set_hold(listing, 0)
            raise
        if new or error:
            self._note(_account_of(summarizer), error, force)
        try:
            with self._log.write(old.session) as writer:
                return self._settle(writer, old, new, error, forgets, summarizer.name)
        finally:
            self._held.discard(listing)

    def follow_up(self) -> Counter[str]:
        """Let a built-in summariser do its other work: the groups' facts, and probing new folds."""
        built_in = getattr(self._summarizer, "_built_in", self._summarizer)
        if not isinstance(built_in, BuiltIn) or self._is_ending:
            return Counter()
        host = Host(self._log, paid_for=self.paid_for)
        return Counter(built_in.follow_up(host, lambda one: one.account in self._backoffs))

    def finish(self, seconds: float) -> bool:
        """Start no more, and wait at most that long for the summary under way. False if it is not done by then."""
        self._is_ending, deadline = True, time.monotonic() + seconds
        while self._held and time.monotonic() < deadline:
            time.sleep(0.02)
        return not self._held

    def abandon(self) -> None:
        """Let others have the summaries that a model is still writing."""
        while self._held:
            self._set_hold(self._held.pop(), 0)

    def _serving(self, reader: Reader, session: str) -> Summarizer | None:
        """The session's summariser, if it has one that may be asked now."""
        summarizer = self._summarizer
        own = summarizer.for_session(reader, session) if isinstance(summarizer, BuiltIn) else summarizer
        return None if self._is_ending or _account_of(own) in self._backoffs else own

    def _end_backoffs(self) -> None:
        for account, backoff in list(self._backoffs.items()):
            if self._log.now() >= backoff.until and self._last_event() > backoff.last_event:
                del self._backoffs[account]

    def _last_event(self) -> int:
        with self._log.read() as reader:
            return reader.last_event()

    def _is_free(self, attempts: Attempts | None, force: bool) -> bool:
        return attempts is not None and max(attempts.held_until, 0 if force else attempts.retry_at) <= self._log.now()

    def _is_settled(self, reader: Reader, listing: Listing) -> bool:
        """Whether nothing under a summary is about to change, and so to replace it."""
        session, tiers = listing.session, TIERS[: TIERS.index(listing.tier) + 1]
        if listing.tier == "chunk":
            return True
        start, end = period_of(listing.tier, listing.period, self._log.zone)
        if listing.tier == "session":
            last_day = max((daily.period for daily in reader.current(session, "daily")), default=0)
            start, end = -END, max(1, period_of("daily", last_day, self._log.zone)[1])
        row = reader.session(session)
        unchunked = reader.events(session, row.chunked, END, 1) if row and row.last_event > row.chunked else []
        return not (
            reader.any_waiting(session, tiers[:-1], start, end)
            or any(tier in tiers and start <= period < end for tier, period, _ in reader.stale(session))
            or any(start <= event.micros < end for event in unchunked)
        )

    def _hold(self, listing: Listing, sources: int, force: bool) -> bool:
        """The try is counted first, so that a summary that kills its process is not tried for ever."""
        with self._log.write(listing.session) as writer:
            attempts = writer.attempts_on(listing.position)
            if attempts is None or not self._is_free(attempts, force):
                return False
            # A lone source's text is reused as it is.
            if attempts.tries >= TRIES or (listing.tier != "chunk" and sources == 1):
                writer.stop_waiting(listing.position)
                return False
            writer.set_attempts(listing.position, Attempts(attempts.tries + 1, self._log.now() + _HOLD))
        self._held.add(listing)
        return True

    @contextmanager
    def _renewing(self, listing: Listing) -> Iterator[None]:
        with background.waiting():
            self._set_hold(listing, self._log.now() + _HOLD)
            yield

    def _set_hold(self, listing: Listing, until: int) -> None:
        with self._log.write(listing.session) as writer:
            if attempts := writer.attempts_on(listing.position):
                writer.set_attempts(listing.position, attempts._replace(held_until=until))

    def _note(self, account: str, error: Exception | None, force: bool) -> None:
        if isinstance(error, CapReached):
            last_event = self._last_event() if self._failures[account] else -1
            self._backoffs[account] = _Backoff(str(error), error.until, last_event)
            return
        failures = self._failures[account] = self._failures[account] + 1 if error else 0
        until = self._log.now() + min(HOUR, _FIRST_RETRY * failures)
        if isinstance(error, Unreachable) or (failures >= _FAILURES_IN_A_ROW and not force):
            self._backoffs[account] = _Backoff(f"the summariser is failing: {error}", until, self._last_event())
        elif isinstance(error, RateLimited):
            self._backoffs[account] = _Backoff(str(error), until, last_event=-1)

    def _settle(
        self, writer: Writer, old: Summary, new: Summary | None, error: Exception | None, forgets: int, name: str
    ) -> str:
        now, attempts = self._log.now(), writer.attempts_on(old.position)
        if attempts is None:
            return "declined"
        is_overtaken = writer.generation() != forgets or (new is not None and not _still_stands(writer, new))
        if is_overtaken or isinstance(error, CapReached | Unreachable):
            writer.set_attempts(old.position, Attempts(attempts.tries - 1))
        elif error and attempts.tries < TRIES:
            writer.set_attempts(old.position, Attempts(attempts.tries, 0, now + _FIRST_RETRY * attempts.tries**3))
        else:
            writer.stop_waiting(old.position)
        if is_overtaken or not (new or error):
            return "declined"
        if new:
            commit(writer, self._log, [new], due_now=True)
            return "ok"
        outcome = "deferred" if isinstance(error, CapReached) else "failed"
        data = {"job": old.tier, "outcome": outcome, "summarizer": name, "refs": [old.ref]}
        writer.append_measure(old.session, now, "compaction", data | {"error": describe_error(error)})
        return "failed" if outcome == "failed" else "declined"


def _account_of(summarizer: object) -> str:
    return summarizer.account if isinstance(summarizer, BuiltIn) else ""


def _requests_before(reader: Reader, chunk: Listing, retracted: Retractions) -> tuple[Event, ...]:
    """The first request, the task that was in force when a chunk began, and the latest that was added to it."""
    roots = [root.position for root in reader.roots(chunk.session, END) if root.first_event < chunk.first_event]
    earlier = joined(decode(root.digest_json) for root in reader.records(SUMMARIES, roots, chunk.session))
    progress = earlier.said_upto(chunk.first_event - 1).progress
    asked = [request.asked for request in (*progress.requests[:1], progress.task) if request]
    positions = sorted({turn.position for turn in (*asked, *progress.since[-_AMENDMENTS:])})
    return tuple(retracted.keep(reader.records(EVENTS, positions, chunk.session)))


def _still_stands(reader: Reader, new: Summary) -> bool:
    """False if a request that its summariser was shown has been retracted meanwhile."""
    retracted = Retractions(reader.retractions(new.session))
    return not any(retracted.touch(position, position) for position in decode(new.digest_json).briefed)


def _as_summary(draft: Draft, old: Summary, name: str, now: int) -> Summary:
    if not isinstance(draft, Draft) or not draft.text.strip():
        raise ValueError(f"expected a Draft with text, or None, not {draft!r:.80}")
    text = cut(well_formed(draft.text), old.source_tokens)
    claims = [(claim.kind, claim.text, list(claim.refs)) for claim in draft.claims]
    return replace(
        old,
        position=-1,
        micros=now,
        replaces=old.position,
        text=text,
        tokens=count_tokens(text),
        summarizer=name,
        claims_json=well_formed(json.dumps(claims, ensure_ascii=False)),
        usage_json=json.dumps(dict(draft.usage)) if draft.usage else None,
    )
