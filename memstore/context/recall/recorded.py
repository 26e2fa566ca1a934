"""The evidence that followed the user's messages since the last fold.

Only its refs are recorded, so what is forgotten, retracted, closed or replaced leaves it without a rewrite.
"""

import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from memstore.context.active_notes import ActiveNotes
from memstore.context.formats.turn import data_message
from memstore.context.recall.quotes import FOR_MESSAGE, Quote, QuoteLayout
from memstore.context.recent import Block, block_of
from memstore.context.settings import Settings
from memstore.model.records import Event, Note
from memstore.model.refs import parse_ref
from memstore.model.retractions import Retractions
from memstore.reading.authors import is_request
from memstore.storage.queries.contexts import RecallRow
from memstore.storage.reader import Reader
from memstore.storage.tables import EVENTS, NOTES
from memstore.storage.unlabelled import unlabelled
from memstore.visibility import HiddenRecords, Visibility, outdated_notes

_LOOKED_BACK = 16  # events


def row_of(upto: int, message: int, quotes: Sequence[Quote], layout: QuoteLayout | None) -> RecallRow:
    stored = {
        "quotes": [{"ref": quote.record.ref, "span": quote.span, "lines": quote.lines} for quote in quotes],
        "with_sessions": bool(layout and layout.with_sessions),
        "secrets_in": [quote.record.ref for quote in layout.telling] if layout and quotes else [],
    }
    return RecallRow(upto, message, json.dumps(stored))


class _Shown(NamedTuple):
    block: Block | None
    notes: list[int]  # the positions of those that it quotes
    is_wanted: bool = True  # False once the message that called for it has been retracted


class RecordedEvidence:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._retraction = settings, 0
        self._rows: dict[RecallRow, _Shown] = {}

    @property
    def blocks(self) -> list[Block]:
        return [shown.block for shown in self._rows.values() if shown.block]

    def advance(self, reader: Reader, since: int, upto: int) -> None:
        """Hold those that were served after the position `since`, without what has ceased to stand."""
        self._rows = {row: shown for row, shown in self._rows.items() if row.upto > since}
        after = max((row.upto for row in self._rows), default=since)
        if self._retraction != (retraction := reader.last_retraction(upto)):
            self._retraction, self._rows, after = retraction, {}, since
        notes = [position for shown in self._rows.values() for position in shown.notes]
        outdated = self._outdated(reader, reader.records(NOTES, notes), upto)
        changed = [row for row, shown in self._rows.items() if outdated.intersection(shown.notes)]
        for row in [*changed, *reader.recalls(self._settings.session, self._settings.key, after, upto)]:
            self._rows[row] = self._show(reader, row, upto)

    def unanswered(self, reader: Reader, active: ActiveNotes) -> tuple[list[Event], bool]:
        """The user's messages since the last reply, and whether they open the session."""
        latest = reader.last_events(self._settings.session, 0, active.upto, _LOOKED_BACK)
        events = list(itertools.takewhile(lambda one: one.role != "assistant", active.keep(reversed(latest))))[::-1]
        # An edit has its own evidence, so it goes by the position at which it was logged.
        asked = [replace(one, position=active.retracted.in_slot(one.position)) for one in events if is_request(one)]
        return sorted(asked, key=lambda message: message.position), len(events) == len(latest) < _LOOKED_BACK

    def is_looked_up(self, message: Event) -> bool:
        return any(row.message >= message.position for row, shown in self._rows.items() if shown.is_wanted)

    def _outdated(self, reader: Reader, records: Sequence[Event | Note], upto: int) -> set[int]:
        if not any(isinstance(record, Note) for record in records):
            return set()
        settings = self._settings
        visible = Visibility.for_recall(reader, settings.session, None, settings.confined, settings.recall)
        # In a shared store, a session's newest position says nothing of how far the others have come.
        is_past = upto < reader.watermark(settings.session, visible.group)
        return outdated_notes(reader, records, replace(visible, upto=upto) if is_past else visible)

    def _show(self, reader: Reader, row: RecallRow, upto: int) -> _Shown:
        stored, settings = json.loads(row.body_json), self._settings
        if Retractions(reader.retractions(settings.session, 0, upto)).touch(row.message, row.message):
            return _Shown(None, [], is_wanted=False)
        parts = {
            one["ref"]: (one["span"] and tuple(one["span"]), tuple(one.get("lines", ()))) for one in stored["quotes"]
        }
        records, visible = _read(reader, parts), Visibility(upto=upto).for_session(reader, settings.session)
        hidden, outdated = HiddenRecords(reader, visible), self._outdated(reader, records, upto)
        records = [record for record in records if record not in hidden and record.position not in outdated]
        if not records:
            return _Shown(None, [])
        telling = [Quote(record) for record in _read(reader, stored.get("secrets_in", ()))]
        if any(map(visible.is_foreign, records)) and (own := reader.session(settings.session)):
            telling += map(Quote, unlabelled(reader, own.group_name))  # a label may have been forgotten since
        layout = QuoteLayout(FOR_MESSAGE, settings.zone, stored["with_sessions"], visible.is_foreign, telling)
        text, refs = layout.text(Quote(one, *parts[one.ref]) for one in records), tuple(one.ref for one in records)
        block = block_of(row.upto, [data_message(text)], settings)._replace(data=text, recalled=refs)
        return _Shown(block, [record.position for record in records if isinstance(record, Note)])


def _read(reader: Reader, refs: Iterable[str]) -> list[Event | Note]:
    """Those that have not been forgotten."""
    parsed = sorted(map(parse_ref, refs), key=lambda ref: ref.position)
    events = reader.records(EVENTS, [ref.position for ref in parsed if ref.is_event])
    return [*events, *reader.records(NOTES, [ref.position for ref in parsed if not ref.is_event])]
