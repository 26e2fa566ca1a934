"""The protocol for writing summaries your own way."""

from dataclasses import dataclass
from typing import Protocol

from memstore.model.records import Claim, Event, Summary


@dataclass(frozen=True)
class SummaryJob:
    """One summary to write. A chunk is made from `events`, and any other tier from `summaries`."""

    tier: str
    session: str
    events: tuple[Event, ...]
    summaries: tuple[Summary, ...]
    extractive: str  # the built-in text, which stands unless it is replaced
    max_tokens: int  # the tokens in the sources; longer text is cut


@dataclass(frozen=True)
class Draft:
    """A summary's text, and claims that the next tier up can build on."""

    text: str
    claims: tuple[Claim, ...] = ()


class Summarizer(Protocol):
    @property
    def name(self) -> str:
        """Recorded with each summary that it writes."""

    def summarize(self, job: SummaryJob) -> Draft | None:
        """Write a summary, or return None to keep the extractive one.

        It runs in compaction only, never inside `log` or `context`. If it raises, the extractive summary
        stands, the failure is recorded, and later compactions try twice more.
        """
