"""What answers hold, where the library has no class for it. The OpenAPI document is made from these."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from memstore.context.receipt import Receipt
from memstore.context.state import Failure, FileState, OpenCall, Said
from memstore.maintenance.forget import Forgotten
from memstore.model.records import Claim, SessionInfo
from memstore.search.hits import Hit
from memstore.server.answers import STATUSES


@dataclass
class Cause:
    code: Annotated[str, Field(json_schema_extra={"enum": list(STATUSES)})]
    message: str
    minimum: Annotated[int | None, Field(description="With budget_too_small, a budget that works.")] = None


@dataclass
class Error:
    error: Cause


@dataclass
class Done:
    """An empty object."""


@dataclass
class Ref:
    ref: str


@dataclass
class Refs:
    refs: list[str]


@dataclass
class Context:
    """`text` is set in the text format, `messages` in the others, and `system` in the anthropic one."""

    messages: list[dict[str, Any]]
    system: str | list[dict[str, Any]] | None
    text: str | None
    tokens: int
    position: int
    receipt: Receipt


@dataclass
class Event:
    ref: str
    session: str
    ts: datetime
    role: str
    text: str
    tokens: int
    is_error: bool
    message: dict[str, Any] | str
    meta: dict[str, Any] | None


@dataclass
class Summary:
    ref: str
    session: str
    tier: str
    start_ts: datetime
    end_ts: datetime
    text: str
    tokens: int
    source_tokens: int
    events: int
    summarizer: str
    claims: list[Claim]


@dataclass
class Note:
    """A pin, note, proposal, artifact or seam."""

    ref: str
    session: str | None
    ts: datetime
    scope: str
    type: str
    kind: str
    key: str | None
    text: str
    reason: str | None
    author: str
    refs: list[str]
    active: bool


@dataclass
class Ending:
    """How a pin, note or proposal ended. If it was superseded, `ref` is what replaced it."""

    how: str
    ref: str | None
    ts: datetime
    author: str
    outcome: str | None
    reason: str | None


@dataclass
class NoteHistory(Note):
    ended: Ending | None
    forks: Annotated[list[str], Field(description="Those that inherited it and still have it, even if it ended.")]
    tokens: Annotated[int | None, Field(description="What a pin or an open proposal takes of every context.")]
    replaces: Annotated[str | None, Field(description="The pin that accepting an open proposal would end.")]


@dataclass
class Notes:
    total: int
    notes: list[NoteHistory]


@dataclass
class Crowding:
    """A session in which pins would take over half of a budget that it lately used, or too much of it."""

    session: str
    budget: int
    pin_tokens: int
    fits: Annotated[bool, Field(description="Whether room is left for the newest messages.")]


@dataclass
class PinPreview:
    """`crowded` has the tightest first, of the 200 most recently active sessions that the pin would reach."""

    tokens: int
    sessions: int
    replaces: Note | None
    crowded: list[Crowding]


@dataclass
class Doomed:
    """An event or a note that would be forgotten. `kind` is its role or its type."""

    ref: str
    session: str | None
    kind: str
    preview: str


@dataclass
class ForgetPreview:
    """`records` has the first 2,000 events and notes. Beside those that were named, it has their copies."""

    counts: Forgotten
    records: list[Doomed]


@dataclass
class RetractionPreview:
    """`records` has the named events, their edits, and the results of the memory tools that show them."""

    records: list[Doomed]
    holders: Annotated[dict[str, list[str]], Field(description="Each session or fork that has some of the named.")]


@dataclass
class Measured:
    position: Annotated[int, Field(description="The end of the log, for the next request's `after`.")]
    has_new: bool


@dataclass
class State:
    phase: str | None
    first_task: Said | None
    task: Said | None
    pins: list[Note]
    proposals: list[Note]
    notes: list[Note]
    artifacts: list[Note]
    rules: list[Said]
    files: list[FileState]
    failures: list[Failure]
    unanswered: list[OpenCall]
    title: str
    answer: Said | None
    amendments: list[Said]


@dataclass
class Group:
    summary: Summary | None


@dataclass
class Sessions:
    total: int
    sessions: list[SessionInfo]


@dataclass
class Preview:
    """An event or a summary in a list. `kind` is its role or tier, and `event_tokens` counts the events under it."""

    ref: str
    kind: str
    start_ts: datetime
    end_ts: datetime
    preview: str
    tokens: int
    event_tokens: int
    events: int
    is_error: bool
    retracted: bool
    session: str


@dataclass
class Previews:
    total: int
    items: list[Preview]


@dataclass
class Timeline(Previews):
    """A session's days, then the hours, chunks and events that no day covers yet. What it inherits comes first."""

    session: SessionInfo
    summary: Summary | None
    forks: list[SessionInfo] = field(default_factory=list)
    retracted: list[str] = field(default_factory=list)  # events, and ranges such as e12-e40


@dataclass
class Failures(Previews):
    """`counts` has the number of failed events under each of the session's summaries that has any."""

    counts: dict[str, int]


@dataclass
class Links:
    """An event's neighbours, the calls that it answers and the results of its own; a replaced summary's successor."""

    previous: str | None = None
    next: str | None = None
    calls: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    replaced_by: str | None = None
    forks: list[str] = field(default_factory=list)  # that inherited an event, a pin or a note, and still have it
    retracted_in: list[str] = field(default_factory=list)  # forks that inherited an event, and no longer have it


@dataclass
class Found:
    """`words` is the query without its phrase of time, for which `since` and `until` stand."""

    hits: list[Hit]
    exact: Annotated[int, Field(description="How many of the first hits are the query's ref or hold all its text.")]
    words: str
    since: datetime | None
    until: datetime | None


@dataclass
class Hits:
    hits: list[Hit]


@dataclass
class Rows:
    columns: list[str]
    rows: list[list[Any]]
    truncated: bool


@dataclass
class Identity:
    name: str
    role: str
    group: str | None
    timezone: str
