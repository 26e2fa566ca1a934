"""The protocol for writing summaries your own way."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from memstore.background import waiting
from memstore.errors import Unavailable
from memstore.model.records import Claim, Event, Summary
from memstore.storage.log import Log
from memstore.storage.reader import Reader


@dataclass(frozen=True)
class Host:
    """What a built-in summariser needs of the store that runs it."""

    log: Log
    # Surrounds each wait for a model, so that `close` and `fork` need not wait too.
    waiting: Callable[[], AbstractContextManager[object]] = waiting
    paid_for: set[str] = field(default_factory=set)  # gets the session of each call


class CapReached(Unavailable):
    """No more may be spent before the time `until`."""

    def __init__(self, message: str, until: int = 0) -> None:
        super().__init__(message)
        self.until = until


class RateLimited(Unavailable):
    """The server asks for fewer calls. The agent's own may count towards the same limit."""


class Unreachable(Unavailable):
    """No summary could be written now, whatever its sources: the server is down, or the key or model is wrong."""


@dataclass(frozen=True)
class SummaryJob:
    """One summary to write. A chunk is made from `events`, and any other tier from `summaries`."""

    tier: str
    session: str
    events: tuple[Event, ...]
    summaries: tuple[Summary, ...]
    extractive: str  # the built-in text, which stands unless it is replaced
    max_tokens: int  # the tokens in the sources; longer text is cut
    requests: tuple[Event, ...] = ()  # for a chunk: the first of the user's requests before it, and those in force
    _host: Host | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Draft:
    """A summary's text, claims that the next tier up can build on, and counts of what writing it took."""

    text: str
    claims: tuple[Claim, ...] = ()
    usage: Mapping[str, int] | None = None


class Summarizer(Protocol):
    """Writes summaries in place of the extractive ones."""

    @property
    def name(self) -> str:
        """Recorded with each summary that it writes."""

    def summarize(self, job: SummaryJob) -> Draft | None:
        """Write a summary, or return None to keep the extractive one.

        It runs in compaction only, never inside `log` or `context`. If it raises, the extractive summary
        stands, the failure is recorded, and later compactions try twice more.
        """


class BuiltIn:
    """What the store also asks of its own summarisers, of which each session may have another."""

    account = ""  # the same for those that one key pays for, at one upstream

    def for_session(self, reader: Reader, session: str) -> Summarizer | None:
        raise NotImplementedError

    def follow_up(self, host: Host, is_resting: Callable[["BuiltIn"], bool]) -> Iterator[str]:
        """Do the work beside the sessions' tiers, and yield each outcome, such as ok or failed."""
        raise NotImplementedError
