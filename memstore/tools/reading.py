"""The tools that read. Each answer is quoted data within a cap, and says how to get more."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memstore.errors import InvalidInput, NotFound
from memstore.model.answers import ANSWER_MARK, ANSWER_TOKENS
from memstore.model.checks import check_count
from memstore.model.parsed import Parsed, Result
from memstore.model.public_fields import rows_of
from memstore.model.records import Event, Note, Record, Summary
from memstore.model.refs import parse_range
from memstore.model.retractions import Retractions
from memstore.model.secrets import Secrets, secrets_in
from memstore.model.text import one_line, preview_of, quoted
from memstore.model.times import span, stamp, to_micros
from memstore.search.hits import MAX_HITS, find
from memstore.search.masking import masked, secrets_of
from memstore.search.paging import read_page
from memstore.services import Services
from memstore.storage.reader import Reader
from memstore.storage.tables import EVENTS
from memstore.visibility import HiddenRecords, Visibility

_REF = re.compile(r"[echdspn]\d+")
_FRAME_TOKENS = 150  # the first and the last line
_HITS, _SOURCES, _ROWS, _IMAGES = 10, 30, 100, 4
_LOT = 100  # records read at once
_PREVIEW_CHARS, _CELL_CHARS = 240, 300
_SQL_SECONDS, _SQL_MEGABYTES = 10, 512


class Answer(NamedTuple):
    text: str
    images: Sequence[str] = ()  # as data URLs


@dataclass(frozen=True)
class ReadingTools:
    services: Services
    visible: Visibility

    def search(self, query: str, since: str | None = None, until: str | None = None, offset: int = 0) -> str:
        zone, limit = self.services.log.zone, min(MAX_HITS, check_count(offset, "the offset", 0) + _HITS + 1)
        visible = self.visible.between(since, until, zone)
        hits = find(self.services.search, query, visible, limit, for_agent=True)[offset:]
        if offset >= MAX_HITS:
            raise InvalidInput(f"a search gives only its best {MAX_HITS:,} matches; add words, since or until")
        if not hits:
            return f"{ANSWER_MARK} No {'more ' * bool(offset)}matches. Try other words."
        lines = self._fitting(
            f"{hit.ref} {stamp(to_micros(hit.ts), zone)}{self._session(hit.session)}: {hit.snippet}"
            for hit in hits[:_HITS]
        )
        more = f" For more, search again with offset={offset + len(lines)}." * (len(lines) < len(hits))
        return "\n".join(
            [f"{ANSWER_MARK} Matches, best first, as quoted data:", *lines, f"memory_read gives a whole record.{more}"]
        )

    def read(self, ref: str, offset: int = 0, grep: str | None = None) -> Answer:
        if parse_range(ref):
            if grep:
                raise InvalidInput("grep reads one record; memory_search looks through many")
            return Answer(self.expand(ref, offset))
        with self.services.log.read(self.visible.fork) as reader:
            (record,) = _as_cited(reader, [self.visible.get(reader, ref)])
            is_hidden = record in HiddenRecords(reader, self.visible, for_agent=False)
        if is_hidden and isinstance(record, Summary):
            return Answer(self.expand(ref, offset))
        if is_hidden:
            raise NotFound(f"there is no record {ref}")
        count, tokens = self.services.assembler.count, ANSWER_TOKENS - _FRAME_TOKENS
        while True:
            page = read_page(record, offset, tokens, grep, count)
            part = f"characters {offset} to {page.next_offset or page.total} of {page.total}"
            part = f"matching lines after their offsets, in {part}" if grep else part
            lines = [f"{ANSWER_MARK} {self._label(record)}, {part}:{quoted(page.text) if page.text else ' none'}"]
            if page.next_offset is not None:
                lines.append(f"For more, read again with offset={page.next_offset}{'' if grep else ', or with grep'}.")
            if isinstance(record, Summary):
                lines.append("memory_expand lists its sources.")
            if count(answer := "\n".join(lines)) <= ANSWER_TOKENS:
                return Answer(answer, _images_in(record) if not (offset or grep) else ())
            tokens = tokens * 3 // 4  # a text full of backticks needs a long fence

    def expand(self, ref: str, offset: int = 0) -> str:
        end = check_count(offset, "the offset", 0) + _SOURCES + 1
        with self.services.log.read(self.visible.fork) as reader:
            if bounds := parse_range(ref):
                first = self.visible.get(reader, f"e{bounds.first}")
                session = reader.heir(first.session or "", first.position)
                sources: Iterable[Record] = reader.scan(session, first.position - 1, bounds.last)
            elif isinstance(record := self.visible.get(reader, ref), Summary):
                sources = reader.sources(record)
            else:
                raise InvalidInput(f"{ref} is not a summary; memory_read gives its text")
            rest, listed = iter(sources), dict[int, Record]()  # a stand-in comes up in its slot too
            while len(listed) < end and (lot := [*itertools.islice(rest, _LOT)]):
                listed |= {record.position: record for record in self._standing(reader, lot)}
        sources = [*listed.values()][offset:end]
        if not sources:
            return f"{ANSWER_MARK} Nothing {'more ' * bool(offset)}is under {ref}."
        secrets = self._secrets_of(sources[:_SOURCES])
        lines = self._fitting(f"{self._label(one)}: {self._preview(one, secrets)}" for one in sources[:_SOURCES])
        more = f" For more, expand again with offset={offset + len(lines)}." * (len(lines) < len(sources))
        return "\n".join(
            [f"{ANSWER_MARK} Under {ref}, as quoted data:", *lines, f"memory_read gives a whole record.{more}"]
        )

    def sql(self, query: str) -> str:
        table = self.services.sql.query(query, None, _SQL_SECONDS, _SQL_MEGABYTES, _ROWS + 1)
        rows = rows_of(table)
        secrets = self._secrets_in(rows[:_ROWS])
        lines = self._fitting(
            json.dumps([_cell(value, secrets) for value in row], ensure_ascii=False)
            for row in [table.column_names, *rows[:_ROWS]]
        )
        if (shown := len(lines) - 1) < min(1, len(rows)):
            raise InvalidInput("not even one row fits in an answer; select fewer columns")
        more = (
            f"Only {shown} rows fit. For more, add OFFSET {shown}, or select less."
            if shown < len(rows)
            else f"Rows: {shown}."
        )
        return "\n".join(
            [f"{ANSWER_MARK} The columns, then the rows, as quoted data. A value that ends in … is cut:", *lines, more]
        )

    def _standing(self, reader: Reader, records: Sequence[Record]) -> Iterator[Record]:
        """Without retracted events. A summary that may quote one gives way to its sources."""
        hidden = HiddenRecords(reader, self.visible, for_agent=False)
        for record in _as_cited(reader, records):
            if record not in hidden:
                yield record
            elif isinstance(record, Summary):
                yield from self._standing(reader, [*reader.sources(record)])

    def _secrets_of(self, records: Iterable[Record]) -> Secrets:
        """Those of other sessions."""
        if not (foreign := [*filter(self.visible.is_foreign, records)]):
            return Secrets()
        lookup = self.services.search.lookup(self.visible)
        with self.services.log.read() as reader:
            return secrets_of(reader, [*foreign, *lookup.telling_passwords(reader)], self.visible)

    def _secrets_in(self, rows: Sequence[Sequence[object]]) -> Secrets:
        """A row need not say which session it is from, so these are masked in all."""
        lookup, texts = self.services.search.lookup(self.visible), [[*map(str, row)] for row in rows]
        with self.services.log.read() as reader:
            secrets = secrets_of(reader, lookup.telling_passwords(reader), self.visible)
        for row in texts:
            secrets.add(secrets_in("\n".join(row)), next(filter(_REF.fullmatch, row), None))
        return secrets

    def _preview(self, record: Record, secrets: Secrets) -> str:
        text = masked(record, record.text, secrets) if self.visible.is_foreign(record) else record.text
        return preview_of(text, _PREVIEW_CHARS)

    def _fitting(self, lines: Iterable[str]) -> list[str]:
        kept, left = [], ANSWER_TOKENS - _FRAME_TOKENS
        for line in lines:
            if (left := left - self.services.assembler.count(line) - 1) < 0:
                break
            kept.append(line)
        return kept

    def _session(self, name: str | None) -> str:
        is_plain = name is None or (self.visible.sessions is not None and len(self.visible.sessions) == 1)
        return "" if is_plain else f" in {one_line(name or '', 40)}"

    def _label(self, record: Record) -> str:
        zone = self.services.log.zone
        if isinstance(record, Summary):
            return f"{record.ref} {record.tier} summary, {span(record.start_micros, record.end_micros, zone)}"
        if isinstance(record, Event):
            return f"{record.ref} {record.role}, {stamp(record.micros, zone)}"
        assert isinstance(record, Note)
        kind = record.kind if record.type in ("note", record.kind) else f"{record.type} ({record.kind})"
        return f"{record.ref} {kind}{'' if record.active else ', no longer in force'}, {stamp(record.micros, zone)}"


def _as_cited(reader: Reader, records: Sequence[Record]) -> list[Record]:
    """One session's records, with the text of each edit in the place of what it replaced, as contexts cite them."""
    if not (records and isinstance(first := records[0], Event)):
        return [*records]
    retracted = Retractions(reader.retractions(reader.heir(first.session, first.position)))
    edits = {record.position: retracted.in_slot(record.position) for record in records}
    read = {event.position: event for event in reader.records(EVENTS, [to for at, to in edits.items() if to != at])}
    return [read.get(edits[record.position], record) for record in records]


def _images_in(record: Record) -> list[str]:
    """Those that the log itself holds, and not links to others."""
    parts: list[Parsed | Result] = [record.parsed, *record.parsed.results] if isinstance(record, Event) else []
    urls = (media.url for part in parts for media in part.media)
    return [url for url in urls if url and url.startswith("data:image/") and ";base64," in url][:_IMAGES]


def _cell(value: object, secrets: Secrets) -> object:
    if value is None or isinstance(value, bool | int | float):
        return value
    text = secrets.hide_in_quotes(secrets.hide(str(value))[: 2 * _CELL_CHARS])
    return text[:_CELL_CHARS] + "…" * (len(text) > _CELL_CHARS)
