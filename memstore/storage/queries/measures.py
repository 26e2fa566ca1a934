"""Usage, scores and the outcomes of compactions, and each day's total of memstore's own model calls."""

import heapq
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from memstore.model.records import Measure
from memstore.storage.queries.records import RecordReads, RecordWrites
from memstore.storage.tables import MEASURES

_FAILED = '"outcome": "failed"'
_SEGMENTS_READ, _ROWS_READ = 3, 2000  # how far back a sealed failure still counts as recent


class Spend(NamedTuple):
    tokens: int = 0  # with what is set aside for calls under way
    calls: int = 0
    dropped_claims: int = 0


class MeasureReads(RecordReads):
    def measures(self, after: int = 0) -> Iterator[Measure]:
        for segment in self.segments(MEASURES):
            if segment.last > after:
                yield from (measure for measure in self.sealed(segment) if measure.position > after)
        yield from self.hot_records(MEASURES, after)

    def recent_failures(self, most: int) -> list[Measure]:
        """The outcomes of compactions that failed, the newest first."""
        clause = "where kind = 'compaction' and data like ? order by position desc limit ?"
        measures = self._hot(MEASURES, clause, f"%{_FAILED}%", most)
        for segment in heapq.nlargest(_SEGMENTS_READ, self.segments(MEASURES), key=lambda segment: segment.last):
            sealed = self._segments.open(segment)
            rows = heapq.nlargest(_ROWS_READ, range(segment.row_count), key=sealed.positions.__getitem__)
            measures += [one for one in sealed.records(sorted(rows)) if _FAILED in one.data_json]
        return heapq.nlargest(most, measures, key=lambda measure: measure.position)

    def spend_on(self, day: int) -> Spend:
        rows = self._rows("select tokens, calls, dropped_claims from spend where day = ?", day)
        return Spend(*rows[0]) if rows else Spend()


class MeasureWrites(MeasureReads, RecordWrites):
    def append_measure(
        self, session: str | None, now: int, kind: str, data: dict[str, Any], key: bytes | None = None
    ) -> None:
        """Append a measure, unless a record has its key."""
        if key is None or self.key_position(key) is None:
            measure = self.append(MEASURES, Measure(0, session, now, kind, json.dumps(data)))
            if key is not None:
                self.register_key(key, measure.position)

    def add_spend(self, day: int, more: Spend) -> None:
        self._run(
            """insert into spend values (?, ?, ?, ?) on conflict (day) do update
            set tokens = spend.tokens + excluded.tokens, calls = spend.calls + excluded.calls,
            dropped_claims = spend.dropped_claims + excluded.dropped_claims""",
            *(day, *more),
        )
