"""A group's tier: one summary of what lasts in all of its sessions, however old.

Each version holds the best statements up to its `last_event`. The next is made from that and the events since, and a
context catches up in the same way, so it is right however far the tier lags.
"""

import functools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from operator import attrgetter

from memstore.background import paced
from memstore.compactors.plan import split
from memstore.model.records import EXTRACTIVE, Claim, Event, Summary
from memstore.model.refs import GROUP_TIER, tier_owner
from memstore.model.retractions import Retractions
from memstore.model.secrets import Secrets, secrets_in
from memstore.model.times import HOUR
from memstore.model.tokens import count_tokens
from memstore.model.wrapping import without_wrapping
from memstore.reading.authors import is_from_user
from memstore.reading.statements import Statement, by_day, lines_by_event, ranked, statements_in, within
from memstore.storage.log import Log
from memstore.storage.reader import END, Listing, Reader
from memstore.storage.tables import EVENTS
from memstore.storage.unlabelled import unlabelled

KEPT_TOKENS = 32_000  # of statements
_TEXT_TOKENS = 4000
_RANKED_AT_ONCE = 8000  # statements
_FEW = 10  # new statements are few if there are this many old ones for each
_MOST_TELLING = 40
_STORED_FIELDS = attrgetter(
    "position", "place", "micros", "session", "speaker", "name", "text", "tokens", "weight", "worth"
)
_KEY_LIKE = re.compile(r"(?=\w*\d)\w{6,}|[A-Za-z]{16,}")
# Each version is written whole, so a large one waits for more that is new: this share of its events, up to a limit.
_NEW_SHARE, _MOST_NEW, _LONGEST_WAIT = 1 / 200, 100, 7 * 24 * HOUR


@dataclass
class _Stored:
    statements: list[Statement]
    telling: list[int]
    is_whole: bool
    told: list[tuple[int, set[str]]] | None = None  # the secrets in those events, once they have been read


@functools.lru_cache(maxsize=16)
def _stored(store_id: str, position: int, digest_json: str) -> _Stored:
    """Each new session of a group reads the same version."""
    stored = json.loads(digest_json)
    return _Stored([*map(Statement._make, stored["statements"])], stored["telling"], stored["is_whole"])


@dataclass
class Lasting:
    """What lasts of some sessions' events, with their secrets masked."""

    statements: list[Statement] = field(default_factory=list)  # the best first
    claims: list[Claim] = field(default_factory=list)  # a summariser's
    telling: list[int] = field(default_factory=list)  # the events that told a secret
    is_whole: bool = True  # no statement was dropped for lack of room
    upto: int = 0  # the last event of the version that it started from
    events: int = 0
    last_event: int = 0
    start: int = END
    end: int = -END
    secrets: Secrets = field(default_factory=Secrets)
    _known: set[str] = field(default_factory=set)  # those secrets
    _has_new_secrets: bool = False
    _unranked: list[Statement] = field(default_factory=list)

    @staticmethod
    def of(reader: Reader, summary: Summary) -> "Lasting":
        stored = _stored(reader.settings()["id"], summary.position, summary.digest_json)
        if stored.told is None:
            stored.told = [(event.position, _secrets_of(event)) for event in reader.records(EVENTS, stored.telling)]
        lasting = Lasting([*stored.statements], [*summary.claims], [], stored.is_whole)
        lasting.events, lasting.last_event, lasting.upto = summary.events, summary.last_event, summary.last_event
        lasting.start, lasting.end = summary.start_micros, summary.end_micros
        for position, secrets in stored.told:
            lasting.learn_secrets(position, secrets)
        lasting._has_new_secrets = False
        return lasting

    def to_json(self) -> str:
        rows = [*map(_STORED_FIELDS, self.statements)]
        stored = {"statements": rows, "telling": self.telling[-_MOST_TELLING:], "is_whole": self.is_whole}
        return json.dumps(stored, ensure_ascii=False, separators=(",", ":"))

    def read(self, events: Iterable[Event], retracted: Retractions, zone: tzinfo) -> None:
        """Take in some of one session's events. `settle` must follow."""
        for run, _ in split(paced(events), (), zone):
            times = [event.micros for event in run]
            self.start, self.end = min(self.start, *times), max(self.end, *times)
            self.events += sum(event.position > self.upto for event in run)
            self.last_event = max(self.last_event, run[-1].position)
            standing = [*map(_as_spoken, retracted.keep(run))]
            self._unranked += (new := list(statements_in(standing)))
            for event in _may_tell_secrets(run, new):  # a password that was taken back may still be repeated
                self.learn_secrets(event.position, _secrets_of(event))
            if len(self._unranked) > _RANKED_AT_ONCE:
                self.settle()

    def settle(self, is_quick: bool = False) -> None:
        """Mask and rank what has been read, and keep the best. If `is_quick`, a few are ranked by themselves."""
        old, new, self._unranked = self.statements, self._unranked, []
        if self.secrets:
            new = [*map(self._masked, new)]
            old = [*map(self._masked, old)] if self._has_new_secrets else old
        self._has_new_secrets = False
        if is_quick and len(new) * _FEW <= len(old):
            self.statements = sorted([*ranked(new), *old], key=lambda one: -one.worth)
        else:
            self.statements = within(ranked([*old, *new]), KEPT_TOKENS)
            self.is_whole &= len(self.statements) == len(old) + len(new)

    def _masked(self, statement: Statement) -> Statement:
        return statement._replace(text=self.secrets.hide_in_quotes(statement.text))

    def learn_secrets(self, position: int, secrets: set[str]) -> None:
        if new := secrets - self._known:
            self._known |= new
            self.secrets.add(new, f"e{position}")
            self.telling.append(position)
            self._has_new_secrets = True

    def drop(self, session: str, first: int) -> None:
        """Take out what rests on a session's events from a position on. Any claim may, whatever it cites."""
        self.statements = [one for one in self.statements if one.session != session or one.position < first]
        self.claims = []


def _as_spoken(event: Event) -> Event:
    """A user's message without its envelope, which would outweigh the few words in it."""
    if event.role != "user" or event.results:
        return event
    words, sender = without_wrapping(text := event.parsed.own_words.strip())
    if words == text or not is_from_user(event):
        return event
    name = event.parsed.name or sender
    return replace(
        event, message_json=json.dumps({"role": "user", "content": words} | ({"name": name} if name else {}))
    )


def _secrets_of(event: Event) -> set[str]:
    """An envelope's escapes may hide one."""
    return set().union(*map(secrets_in, {event.text, _as_spoken(event).text}))


def _may_tell_secrets(run: Sequence[Event], statements: Sequence[Statement]) -> list[Event]:
    """The conversation, and the steps that a statement may have taken a key from."""
    keys = {key for one in statements for key in _KEY_LIKE.findall(one.text)}
    spoken = {one.position for one in statements}
    return [
        event
        for event in run
        if event.position in spoken
        or (event.role == "user" and not event.results)
        or any(key in event.text for key in keys)
    ]


def read_lasting(reader: Reader, group: str, upto: int, zone: tzinfo, excluded: Collection[str] = ()) -> Lasting:
    """What lasts of a group's sessions as of a position, however far its tier lags."""
    lasting = _caught_up(reader, group, reader.group_summary(group, upto), upto, upto, zone, excluded)
    lasting.settle(is_quick=True)
    lasting.statements = [one for one in lasting.statements if one.session not in excluded]
    return lasting


def _caught_up(
    reader: Reader, group: str, tier: Summary | None, upto: int, now: int, zone: tzinfo, unread: Collection[str] = ()
) -> Lasting:
    """The tier with the events up to the position `upto`, and with the retractions up to the position `now`."""
    reader = reader.inheriting(None)
    lasting = Lasting.of(reader, tier) if tier else Lasting()
    for repeat in unlabelled(reader, group):
        lasting.secrets.add(secrets_in(repeat.text), repeat.ref)
    behind = dict.fromkeys(reader.sessions_after(group, lasting.upto), lasting.upto)
    for session, first in _changed(reader, group, tier, now).items():
        lasting.drop(session, first)
        behind[session] = first - 1
    for session, after in sorted(behind.items()):
        if session not in unread:
            lasting.read(reader.scan(session, after, upto), Retractions.read(reader, session, now), zone)
    return lasting


def _changed(reader: Reader, group: str, tier: Summary | Listing | None, now: int) -> dict[str, int]:
    """In each session, the first event under the tier that has been retracted, restored or edited since."""
    if tier is None:
        return {}
    sessions = {str(note.session) for note in reader.retractions_in_group(group, tier.position, now)}
    firsts = {one: Retractions(reader.retractions(one, 0, now)).first_changed(tier.position) for one in sessions}
    return {session: first for session, first in firsts.items() if first <= tier.last_event}


def groups_due(reader: Reader, now: int, force: bool) -> Iterator[str]:
    for group, events, tier in reader.groups_behind():
        if force or tier is None or _changed(reader, group, tier, END):
            yield group
        elif events - tier.events >= min(_MOST_NEW, tier.events * _NEW_SHARE) or now - tier.end_ts > _LONGEST_WAIT:
            upto, sessions = reader.chunked_in_group(group), reader.sessions_after(group, tier.last_event)
            if any(reader.events(session, tier.last_event, upto, 1) for session in sessions):
                yield group


def advance_group(log: Log, group: str) -> int:
    """Write the tier's next version, unless it would be the same or another writer is first. Count what was written."""
    with log.read() as reader:
        if (member := reader.member_of(group)) is None:
            return 0
    # In a shared store, only the group's lock shows that nothing before a position is yet to commit.
    with log.write(member, shared=True) as writer:
        upto, seen, generation = writer.chunked_in_group(group), writer.last_position(), writer.generation()
    with log.read() as reader:
        old = reader.group_summary(group, seen)
        lasting = _caught_up(reader, group, old, max(upto, old.last_event if old else 0), seen, log.zone)
        lasting.settle()
        if not lasting.events:
            return 0
        draft = _draft(reader, group, lasting, old, log)
        is_same = old and (old.sources, old.last_event) == (draft.sources, draft.last_event)
        if is_same and not _changed(reader, group, old, seen):
            return 0
    with log.write(member, shared=True) as writer:
        current = next((listing.position for listing in writer.current(draft.session, GROUP_TIER)), None)
        if current != draft.replaces or writer.generation() != generation:
            return 0
        if writer.retractions_in_group(group, seen, END):
            return 0
        made = writer.append_group_summary(draft)
        outcome = {"job": GROUP_TIER, "outcome": "ok", "summarizer": made.summarizer, "refs": [made.ref]}
        writer.append_measure(None, log.now(), "compaction", outcome)
    return 1


def _draft(reader: Reader, group: str, lasting: Lasting, old: Summary | None, log: Log) -> Summary:
    sources = reader.roots_of({one.session for one in lasting.statements}, lasting.last_event)
    text = "\n".join(
        by_day(lines_by_event(within((one for one in lasting.statements if one.worth), _TEXT_TOKENS)), log.zone)
    )
    return Summary(
        position=-1,
        session=tier_owner(group),
        micros=log.now(),
        tier=GROUP_TIER,
        period=0,
        start_micros=lasting.start,
        end_micros=lasting.end,
        first_event=min((listing.first_event for listing in sources), default=lasting.last_event),
        last_event=lasting.last_event,
        events=lasting.events,
        tokens=count_tokens(text),
        source_tokens=sum(one.tokens for one in lasting.statements),
        summarizer=EXTRACTIVE,
        replaces=old.position if old else None,
        sources=tuple(listing.position for listing in sources),
        text=text,
        claims_json=json.dumps([(one.kind, one.text, one.refs) for one in lasting.claims], ensure_ascii=False),
        digest_json=lasting.to_json(),
    )
