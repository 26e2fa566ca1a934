"""What the indexes hold of a record, which is its terms and a few numbers, and how they follow the log.

Commits are ordered only within a stream, so whoever follows keeps a cursor for each.
"""

import functools
import hashlib
import re
import threading
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from tantivy import Document, Index, IndexWriter, Schema, SchemaBuilder

from memstore.model.records import EXTRACTIVE, Event, Note, Record, Summary
from memstore.model.scopes import Scope
from memstore.model.secrets import may_tell_secret
from memstore.model.times import SECOND
from memstore.model.wrapping import without_wrapping
from memstore.reading.cues import CHANGE, NEWS, asks_for_change, plain
from memstore.search.terms import NAMES, WORDS, camel_parts, joined_names, searchable, spaced
from memstore.storage.log import Log
from memstore.storage.reader import Reader

# A stream is a letter and a name: a session's events (e) or summaries (s), or a scope's notes (n).
Cursors = dict[str, int]

_PAGE = 64
_LONGEST_STATEMENT = 1200  # characters
_SENTENCE = re.compile(r"[^.!?。！？\n]+[?？]?")
_FINDABLE_NOTES = ("pin", "note", "proposal", "artifact", "seam", "closing")


def stream_of(record: Record) -> str:
    if isinstance(record, Note):
        return f"n{record.scope}"
    return f"{'e' if isinstance(record, Event) else 's'}{record.session}"


def group_of_stream(log: Log, stream: str) -> str | None:
    """That of the session whose events, summaries or own notes it holds."""
    if stream[0] == "n" and Scope(stream[1:]).kind != "session":
        return None
    with log.read() as reader:
        row = reader.session(Scope(stream[1:]).name if stream[0] == "n" else stream[1:])
    return row.group_name if row else None


class Heads:
    """The last position in each stream. The same object comes back for as long as no stream changes."""

    def __init__(self, log: Log) -> None:
        self._log, self._lock = log, threading.Lock()
        self._version: object = None
        self._generation = self._position = -1
        self._sessions: Cursors = {}
        self._heads: Cursors = {}

    def read(self) -> tuple[Cursors, int]:
        """The heads, and the log's generation."""
        with self._lock, self._log.read() as reader:
            generation, version = reader.generation(), reader.version()
            if (generation, version) != (self._generation, self._version):
                self._follow_sessions(reader, self._position if generation == self._generation else -1)
                heads = self._sessions | {f"n{scope}": last for scope, last in reader.note_heads().items()}
                if (generation, heads) != (self._generation, self._heads):
                    self._heads = heads
                self._generation, self._version, self._position = generation, version, reader.last_position()
            return self._heads, generation

    def _follow_sessions(self, reader: Reader, after: int) -> None:
        if after < 0:
            self._sessions = {}
        for name, last_event, tiers in reader.session_heads(after):
            self._sessions |= {key: last for key, last in ((f"e{name}", last_event), (f"s{name}", tiers)) if last}
        # Heads only grow, so a sum that falls short means that a commit became visible late.
        if after >= 0 and reader.sum_of_heads() != sum(self._sessions.values()):
            self._follow_sessions(reader, -1)


def behind(heads: Cursors, cursors: Cursors) -> list[str]:
    return sorted(stream for stream, head in heads.items() if head > cursors.get(stream, 0))


def pages(log: Log, stream: str, after: int, head: int) -> Iterator[tuple[list[Record], int]]:
    """A stream's findable records up to its head, a few at a time, each lot with the cursor that follows it."""
    while after < head:
        with log.read() as reader:
            records = _page(reader, stream, after, head)
        after = records[-1].position if len(records) == _PAGE else head
        yield [record for record in records if not isinstance(record, Note) or record.type in _FINDABLE_NOTES], after


def _page(reader: Reader, stream: str, after: int, head: int) -> list[Record]:
    letter, name = stream[0], stream[1:]
    if letter == "e":
        return [*reader.events(name, after, head, _PAGE)]
    if letter == "n":
        return [*reader.whole_notes(name, after, head, _PAGE)]
    return [*reader.current_summaries(name, after, head, _PAGE)]


class Kind(IntEnum):
    USER = 0
    ASSISTANT = 1
    TOOL = 2  # a bare call, a result or an observation
    SYSTEM = 3
    NOTE = 4
    SUMMARY = 5


class Tells(IntEnum):
    """What a record does. It is read once, when it is indexed."""

    STATEMENT = 0  # of a short message from the user
    NEWS = 1
    CHANGE = 2  # which is news too
    PASSWORD = 3  # or another secret with a label


class IndexEntry(NamedTuple):
    """Enough about a record to rank it and to fetch it."""

    position: int
    stream: int  # the hash of its stream's name
    number: int  # an event's place in its session, else 0
    kind: int
    micros: int
    speaker: int  # the hash of the first word of the message's name, else 0
    chars: int
    checksum: int  # of the text and who said it, so that a search reads a repeated one once

    @property
    def seconds(self) -> int:
        return self.micros // SECOND


_ROLES = {"user": Kind.USER, "assistant": Kind.ASSISTANT, "system": Kind.SYSTEM}
_LOOKED_UP = ("stream", "number", "kind", "speaker")


def _schema() -> Schema:
    builder = SchemaBuilder()
    builder.add_text_field("words", tokenizer_name="words", index_option="freq")
    builder.add_text_field("names", tokenizer_name="names", index_option="basic")
    for name in IndexEntry._fields:
        builder.add_integer_field(name, indexed=name in _LOOKED_UP, fast=True)
    builder.add_integer_field("group", indexed=True)  # the hash of the name of its session's group
    builder.add_integer_field("tells", indexed=True)
    builder.add_integer_field("slot", indexed=True)  # a document that a later one replaces
    builder.add_bytes_field("state", stored=True)
    return builder.build()


SCHEMA = _schema()


def with_analyzers(index: Index) -> Index:
    index.config_reader("manual")
    index.register_tokenizer("words", WORDS)
    index.register_tokenizer("names", NAMES)
    return index


def _checksum(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


hashed = functools.lru_cache(maxsize=2**16)(_checksum)


def speaker_id(word: str) -> int:
    return hashed(word) % 2**24 + 1


def entry_of(record: Record, text: str) -> IndexEntry:
    source, number, speaker, micros = "", 0, 0, record.start_micros if isinstance(record, Summary) else record.micros
    if isinstance(record, Event):
        is_bare_call = record.calls and not record.parsed.content.strip()
        number, kind = record.number, Kind.TOOL if is_bare_call else _ROLES.get(record.role, Kind.TOOL)
        source = f"{record.role} {len(record.calls)} {len(record.parsed.results)}"
        if record.parsed.name and (words := WORDS.analyze(spaced(record.parsed.name[:100], singles=False))):
            speaker = speaker_id(words[0])
    else:
        kind = Kind.NOTE if isinstance(record, Note) else Kind.SUMMARY
    stream, checksum = hashed(stream_of(record)), _checksum(f"{source}\n{text}")
    return IndexEntry(record.position, stream, number, int(kind), micros, speaker, len(text), checksum)


def stated_in(record: Record) -> str:
    """A short message's folded text, without the questions that only ask."""
    if not isinstance(record, Event) or record.origin:
        return ""
    if len(text := without_wrapping(record.parsed.own_words.strip()).words) > _LONGEST_STATEMENT:
        return ""
    sentences = _SENTENCE.findall(plain(text))
    return " ".join(one for one in sentences if not one.endswith("?") or asks_for_change(one)).strip()


def _tells(record: Record) -> list[Tells]:
    if not (isinstance(record, Event) and record.role == "user" and (stated := stated_in(record))):
        return []
    if CHANGE.are_in(stated) or asks_for_change(stated):
        return [Tells.STATEMENT, Tells.NEWS, Tells.CHANGE]
    return [Tells.STATEMENT, Tells.NEWS] if NEWS.are_in(stated) else [Tells.STATEMENT]


def add(writer: IndexWriter, record: Record, group: str | None) -> None:
    document = Document()
    if group is not None:
        document.add_integer("group", hashed(group))
    if isinstance(record, Summary):
        slot = hashed(
            f"{record.session} {record.tier} {record.first_event if record.tier == 'chunk' else record.period}"
        )
        if record.replaces:
            writer.delete_documents_by_term("slot", slot)
        if record.summarizer == EXTRACTIVE and record.tier != "chunk" and len(record.sources) == 1:
            return  # it repeats its source's text
        document.add_integer("slot", slot)
    text = searchable(record)
    entry = entry_of(record, text)
    for name, value in zip(IndexEntry._fields, entry, strict=True):
        document.add_integer(name, value)
    for tells in _tells(record):
        document.add_integer("tells", int(tells))
    if entry.kind != Kind.SUMMARY and may_tell_secret(text, is_output=entry.kind == Kind.TOOL):
        document.add_integer("tells", int(Tells.PASSWORD))
    document.add_text("words", spaced(text))
    document.add_text("words", camel_parts(text))
    document.add_text("names", joined_names(text))
    writer.add_document(document)
