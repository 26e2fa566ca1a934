"""What the reader of a format gives the loader, and what the loader reports."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from memstore.model.messages import Json

Progress = Callable[[int, int], None]  # is given how much is done, and how much there is


class FileRecord(NamedTuple):
    """A file's record, and where it is."""

    place: int  # a line number, or where a reader of a growing file goes on
    record: Any


class Run(NamedTuple):
    """One session of a transcript."""

    name: str | None = None  # the host's id for it; without one, it is named after the file
    suffix: str = ""  # tells apart the sessions under one name
    root: str | None = None  # the session whose group it joins, if it is not the one called `name`

    @staticmethod
    def numbered(number: int) -> "Run":
        """One of a file's runs, counted from 1."""
        return Run(suffix=f"/{number}" if number > 1 else "")


class Said(NamedTuple):
    """One event. Without a `key`, it is keyed by a hash of its run's events up to it."""

    run: Run
    message: Any
    ts: Any = None
    key: str | None = None
    origin: str | None = None
    is_error: bool | None = None
    meta: Json | None = None
    text_hash: str | None = None  # how a hook knows the same event, where it has no id for it
    former_key: str | None = None  # the key that version 0.1 gave it, or gave the event that stood for it
    shared_id: str | None = None  # an id that its copies in other sessions have too


class Billed(NamedTuple):
    """A response's usage. Its key holds across sessions, since forks copy responses."""

    run: Run
    key: str
    model: str
    usage: Json
    ts: Any = None
    may_grow: bool = False  # the host may still be writing this response


class Scored(NamedTuple):
    run: Run
    name: str
    value: float


class Described(NamedTuple):
    """Fields for the session's meta."""

    run: Run
    meta: Json


class Rewound(NamedTuple):
    """The user went back. Each span is the keys of its first and its last event."""

    run: Run
    key: str
    dropped: list[tuple[str, str]]
    resumed: list[tuple[str, str]]


class Marked(NamedTuple):
    """A place that another file of the same session may go back to, and the key of the first event after it."""

    run: Run
    mark: str
    key: str


class Reverted(NamedTuple):
    """The user went back to the first of these marks that exists. What was logged from there until `ts` is dropped."""

    run: Run
    marks: list[str]
    ts: Any


class Stands(NamedTuple):
    """The file holds all of a run as it now is. What an earlier file of it had, and this one lacks, was undone."""

    run: Run
    keys: list[str]
    undone: list[str]  # the keys of the events that are still in the file, and no longer stand


class Skipped(NamedTuple):
    what: str


Item = Said | Billed | Scored | Described | Rewound | Marked | Reverted | Stands | Skipped
Items = Iterator[Item]


class Format(NamedTuple):
    name: str
    recognises: Callable[[Any], bool]  # by a file's first record
    read: Callable[[Iterator[Any]], Items]


@dataclass(frozen=True)
class ImportReport:
    """What an import added, already had, and left out."""

    sessions: tuple[str, ...]
    added: int
    known: int  # events that an earlier import or a hook brought
    skipped: tuple[str, ...]  # what was left out, and why
