"""A passage: one whole thought, or one piece of a result, quoted from one event."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

USER, PLAN, PARENT = "user", "approved plan", "parent agent"
AGENT, CALL = "agent", "call"
OUTPUT, FAILED, SEEN, HOST = "output", "failed", "seen", "host"
MODEL = "summary"  # a summariser's claim, and the only kind that is no quote
PRINTED = frozenset({OUTPUT, FAILED, SEEN, HOST})
Key = tuple[int, int]

# The forms of a result's pieces.
WHOLE = "whole"  # all of a short result, or all of its short fields
ODD = "odd"  # the lines or rows that are unlike their many neighbours
DOCUMENT = "document"  # prose, such as a policy or a message
ENTRY = "entry"  # prose in one record of a list
ERROR = "error"
EDGE = "edge"  # some of an output in which no two lines are alike
BULK = "bulk"  # lines or rows that are all alike
RUNNING = "running"  # the host's word that a process goes on, with its id
# The form of the passage that best says how a reply came out.
CONCLUSION = "conclusion"


class Extent(NamedTuple):
    """How much of its result a piece holds, in lines, fields or rows."""

    own: int
    total: int
    bulk: int  # of the total
    bulk_name: str


class Passage(NamedTuple):
    position: int  # of its event
    place: int  # in its event. Passages in places that follow each other have nothing between them.
    number: int  # its event's, in the session
    micros: int
    speaker: str
    text: str  # on one line
    score: float  # the log-odds that whoever takes over needs it, by what it says and where it stands
    name: str = ""  # the speaker's, a call's tool, or which call an output answers if that is elsewhere
    lead: Passage | None = None  # what it cannot be read without: a lead-in, a command, a question
    times: int = 1  # how often the same was said
    rule: float = 0  # the chance that the user states a standing rule in it
    form: str = ""  # one of those above; or the template of a user's message; or the kind of a call's action
    extent: Extent | None = None

    @property
    def key(self) -> Key:
        return self[:2]

    def with_leads(self) -> Iterator[Passage]:
        passage: Passage | None = self
        while passage:
            yield passage
            passage = passage.lead
