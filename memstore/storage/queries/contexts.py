"""What contexts record so that they can be given again: folds, servings, deliveries and recalled evidence."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import astuple, replace
from typing import NamedTuple

from memstore.model.records import Fold, Serving
from memstore.storage.queries.base import END
from memstore.storage.queries.records import RecordReads, RecordWrites
from memstore.storage.tables import FOLDS


class Delivery(NamedTuple):
    """One context that was given out. Its first four fields identify it. `context/served.py` has the words."""

    session: str
    upto: int  # the position that the context was made at
    serving: int  # the number of the `Serving` that it was made under
    kind: str  # where it went
    micros: int
    tokens: int
    system_tokens: int  # of its instructions, pins and tools
    checksum: int
    flags: str


class RecallRow(NamedTuple):
    upto: int  # the position of the context that first had it
    message: int
    body_json: str


class ContextReads(RecordReads):
    def fold_position(self, session: str, settings: str, upto: int) -> int | None:
        query = "select max(position) from fold_index where session = ? and settings = ? and position <= ?"
        found = (self._value(query, name, settings, last) for name, last in reversed(self.stretches(session, 0, upto)))
        return next(filter(None, found), None)

    def fold_positions(self, session: str, settings: str, upto: int) -> list[int]:
        query = "select position from fold_index where session = ? and settings = ? and position <= ?"
        stretches = self.stretches(session, 0, upto)
        return sorted(at for name, last in stretches for at in self._column(query, name, settings, last))

    def folds_after(self, session: str, after: int = 0) -> list[int]:
        """The positions of the session's folds under any settings."""
        return self._column("select position from fold_index where session = ? and position > ?", session, after)

    def folds_recalling(self, group: str, after: int) -> list[int]:
        """The positions of the folds that may quote any of a group's sessions."""
        query = "select position from fold_index where session in (select name from sessions where group_name = ?)"
        return self._column(f"{query} and position > ? and settings like ?", group, after, "% recall=group%")

    def fold_keys(self, session: str) -> dict[int, str]:
        """The settings of each of the session's folds, by its position."""
        return dict(self._rows("select position, settings from fold_index where session = ?", session))

    def newest_folds(self, since: int, method: str) -> dict[int, str]:
        """The position of each session's newest hot fold after a time, with that session."""
        query = "select max(position), session from folds where ts > ? and method = ? group by session"
        return dict(self._rows(query, since, method))

    def servings(
        self, session: str, format: str | None = None, after_number: int = 0, since_upto: int = 0, upto: int = END
    ) -> list[Serving]:
        """Those after a number, from the last one that was made at or before a position. Their parts are left out."""
        mine = "session = ?1 and format = ?5" if format else "session = ?1"
        first = f"select number from servings where {mine} and upto <= ?3 order by upto desc, number desc limit 1"
        query = f"""select session, number, upto, ts, format, body, '' from servings
            where {mine} and number > ?2 and upto <= ?4 and (upto > ?3 or number = ({first})) order by number"""
        rows = self._rows(query, session, after_number, since_upto, upto, *filter(None, [format]))
        return [Serving(*row) for row in rows]

    def deliveries(self, session: str) -> list[Delivery]:
        """In the order in which they were made."""
        query = "select * from deliveries where session = ? and upto <= ? order by upto, serving, ts"
        return [Delivery(*row) for stretch in self.stretches(session) for row in self._rows(query, *stretch)]

    def last_delivered_tokens(self, session: str) -> int:
        rows = self._rows("select tokens from deliveries where session = ? order by upto desc limit 1", session)
        return int(rows[0][0]) if rows else 0

    def serving_parts(self, session: str, upto_number: int = END) -> Iterator[str]:
        """The newest first, each read only when it is asked for."""
        query = "select number, parts from servings where session = ? and number <= ? order by number desc limit 1"
        while rows := self._rows(query, session, upto_number):
            yield rows[0][1]
            upto_number = rows[0][0] - 1

    def recalls(self, session: str, settings: str, after: int, upto: int) -> list[RecallRow]:
        query = "select upto, message, body from recalls where session = ? and settings = ? and upto > ? and upto <= ?"
        return [
            RecallRow(*row)
            for name, last in self.stretches(session, after, upto)
            for row in self._rows(f"{query} order by upto", name, settings, after, last)
        ]


class ContextWrites(ContextReads, RecordWrites):
    def append_fold(self, fold: Fold) -> Fold:
        fold = self.append(FOLDS, fold)
        self._run("insert into fold_index values (?, ?, ?)", fold.session, fold.settings, fold.position)
        return fold

    def unlist_folds(self, positions: Collection[int]) -> None:
        # The index is keyed by session, so looking for each position would scan it each time.
        listed = self._rows("select session, settings, position from fold_index") if positions else []
        gone = [row for row in listed if row[2] in positions]
        self._run_each("delete from fold_index where session = ? and settings = ? and position = ?", gone)

    def unlist_folds_of(self, sessions: Iterable[str]) -> None:
        self._run_each("delete from fold_index where session = ?", [(session,) for session in sessions])

    def append_serving(self, serving: Serving) -> Serving:
        """Give it the session's next number."""
        last = self._value("select coalesce(max(number), 0) from servings where session = ?", serving.session)
        serving = replace(serving, number=last + 1)
        self._run("insert into servings values (?, ?, ?, ?, ?, ?, ?)", *astuple(serving))
        return serving

    def append_deliveries(self, deliveries: Iterable[Delivery]) -> None:
        """One that is there already is left out, and so is one whose session has been forgotten meanwhile."""
        query = """insert into deliveries select session, ?2, number, ?4, ?5, ?6, ?7, ?8, ?9 from servings
            where session = ?1 and number = ?3 and upto <= ?2 on conflict do nothing"""
        for delivery in deliveries:
            self._run(query, *delivery)

    def drop_servings(self, sessions: Iterable[str], before: int = END) -> None:
        """With the deliveries that were made under them."""
        rows = [(name, before) for name in sessions]
        dropped = "from servings where session = ?1 and ts < ?2"
        self._run_each(f"delete from deliveries where session = ?1 and serving in (select number {dropped})", rows)
        self._run_each(f"delete {dropped}", rows)

    def append_recall(self, session: str, settings: str, row: RecallRow) -> None:
        """Of two processes that serve the same position, the first decides."""
        self._run("insert into recalls values (?, ?, ?, ?, ?) on conflict do nothing", session, settings, *row)

    def drop_recalls(self, sessions: Iterable[str]) -> None:
        self._run_each("delete from recalls where session = ?", [(name,) for name in sessions])
