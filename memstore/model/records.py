"""The records of the log. Fields match the columns in `storage/tables.py`; times are epoch microseconds."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, get_args

from memstore.errors import Corrupt
from memstore.model.choices import NoteKind, PinKind
from memstore.model.messages import Call, Json, Parsed, Result, parse
from memstore.model.refs import TIER_LETTERS
from memstore.model.text import well_formed
from memstore.model.times import from_micros
from memstore.model.tokens import Tokenizer, count_again

PIN_KINDS, NOTE_KINDS = get_args(PinKind), get_args(NoteKind)
EXTRACTIVE = "extractive"


@dataclass(frozen=True)
class Entry:
    """A message for `log_many`, with the options of `log`."""

    message: Any
    ts: datetime | str | float | None = None
    key: str | None = None
    meta: Json | None = None
    is_error: bool | None = None


@dataclass(frozen=True)
class Event:
    """One logged message."""

    position: int
    session: str
    micros: int
    number: int  # counts the session's events from 1
    message_json: str = field(repr=False)
    meta_json: str | None = field(default=None, repr=False)
    error_flag: bool | None = field(default=None, repr=False)
    origin: str | None = field(default=None, repr=False)  # set when the role does not say who wrote it
    known_tokens: int | None = field(default=None, repr=False, compare=False)

    @property
    def ref(self) -> str:
        return f"e{self.position}"

    @property
    def ts(self) -> datetime:
        return from_micros(self.micros)

    @property
    def message(self) -> Any:
        """Exactly what was logged."""
        return json.loads(self.message_json)

    @property
    def meta(self) -> Json | None:
        return json.loads(self.meta_json) if self.meta_json else None

    @cached_property
    def parsed(self) -> Parsed:
        try:
            parsed = (_parse_again if len(self.message_json) < _REMEMBERED_CHARS else _parse)(self.message_json)
        except json.JSONDecodeError as error:
            raise Corrupt(f"the event {self.ref} is damaged; run `memstore verify`") from error
        if self.origin and parsed.role in ("system", "observation"):  # only the caller may instruct a model
            return Parsed("observation", parsed.content)
        return parsed

    @property
    def role(self) -> str:
        return self.parsed.role

    @property
    def text(self) -> str:
        return self.parsed.text

    @property
    def calls(self) -> tuple[Call, ...]:
        return self.parsed.calls

    @cached_property
    def results(self) -> tuple[Result, ...]:
        """The tool results in the message, each with `is_error` settled."""
        return tuple(
            replace(result, is_error=self._failed(result.text, result.is_error)) for result in self.parsed.results
        )

    @property
    def is_error(self) -> bool:
        if self.role == "observation":
            return self._failed(self.text, None)
        return bool(self.error_flag) or any(result.is_error for result in self.results)

    @cached_property
    def tokens(self) -> int:
        return self.known_tokens or self.parsed.tokens(count_again)

    def counted(self, count: Tokenizer) -> Event:
        """A copy that knows its tokens, and need not be parsed again."""
        event = replace(self, known_tokens=self.parsed.tokens(count))
        vars(event)["parsed"] = self.parsed
        return event

    def __reduce__(self) -> tuple[type[Event], tuple[object, ...]]:
        """Only the fields are pickled or copied, and not what has been parsed from them."""
        return Event, _fields_of(self)

    def _failed(self, output: str, provider_flag: bool | None) -> bool:
        from memstore.model.outcomes import reports_failure  # slow to compile, and logging has no use for it

        stated = provider_flag if self.error_flag is None else self.error_flag
        return reports_failure(output) if stated is None else bool(stated)


_fields_of = attrgetter(*Event.__dataclass_fields__)


def _parse(text: str) -> Parsed:
    return parse(json.loads(portable_json(text)))


# Each fold reads the events of the open chunk again.
_REMEMBERED_CHARS = 50_000
_parse_again = lru_cache(maxsize=512)(_parse)


def portable_json(text: str) -> str:
    """The JSON text without lone surrogates, which other JSON readers refuse."""
    if "\\ud" not in text:
        return text
    return well_formed(json.dumps(json.loads(text), ensure_ascii=False, separators=(",", ":")))


@dataclass(frozen=True)
class Claim:
    """One statement of a summary, with the refs of the events behind it."""

    kind: str
    text: str
    refs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Summary:
    """A chunk, or an hourly, daily or session summary."""

    position: int
    session: str
    micros: int
    tier: str
    period: int  # the start of its hour or day; 0 for a session summary
    start_micros: int
    end_micros: int
    first_event: int
    last_event: int
    events: int
    tokens: int
    source_tokens: int
    summarizer: str
    replaces: int | None
    sources: tuple[int, ...] = field(repr=False)
    text: str
    claims_json: str = field(repr=False)
    digest_json: str = field(repr=False)
    usage_json: str | None = field(default=None, repr=False)

    @property
    def ref(self) -> str:
        return f"{TIER_LETTERS[self.tier]}{self.position}"

    @property
    def start_ts(self) -> datetime:
        return from_micros(self.start_micros)

    @property
    def end_ts(self) -> datetime:
        return from_micros(self.end_micros)

    @property
    def claims(self) -> tuple[Claim, ...]:
        return tuple(Claim(kind, text, tuple(refs)) for kind, text, refs in json.loads(self.claims_json))


@dataclass(frozen=True)
class Note:
    """A pin, note, proposal, artifact or seam, or the closing of one."""

    position: int
    session: str | None
    micros: int
    scope: str  # "store", "group:NAME" or "session:NAME", which `Scope` reads
    type: str
    kind: str
    text: str
    reason: str | None = None
    key: str | None = None
    author: str = "api"
    refs: tuple[str, ...] = ()
    closes: int | None = None
    closed_by: int | None = None

    @property
    def ref(self) -> str:
        return f"{'p' if self.type == 'pin' else 'n'}{self.position}"

    @property
    def ts(self) -> datetime:
        return from_micros(self.micros)

    @property
    def active(self) -> bool:
        return self.closed_by is None


@dataclass(frozen=True)
class Fold:
    """The stable start of a session's contexts under one set of settings."""

    position: int
    session: str
    micros: int
    settings: str
    method: str
    budget: int
    tokens_before: int
    tokens_after: int
    body_json: str


@dataclass(frozen=True)
class Serving:
    """A change of what a session was served. It has no position in the log."""

    session: str
    number: int  # counts the session's servings from 1
    upto: int  # the position that the context was made at
    micros: int
    format: str
    body_json: str
    parts_json: str  # the instructions and tools that no earlier serving has


@dataclass(frozen=True)
class Measure:
    """Billed usage, a score, a side of the control trial, an overflow, or the outcome of a compaction job."""

    position: int
    session: str | None
    micros: int
    kind: str
    data_json: str


@dataclass(frozen=True)
class SessionInfo:
    """One line of `Store.sessions`."""

    name: str
    group: str | None
    meta: Json | None
    events: int
    start_ts: datetime | None
    end_ts: datetime | None
    parent: str | None = None  # the session that it is a fork of
    forked_at: int | None = None  # the last position that it inherits
    title: str | None = None  # its meta's, or else what its first request is about


Record = Event | Summary | Note
