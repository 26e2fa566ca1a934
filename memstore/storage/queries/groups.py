"""A group's summary, and how far it lags behind the group's sessions."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from memstore.model.records import Summary
from memstore.model.refs import GROUP_TIER, tier_owner
from memstore.storage.queries.base import END, PAGE, marks
from memstore.storage.queries.records import RecordWrites
from memstore.storage.queries.summaries import Listing, SummaryReads, listing_of
from memstore.storage.rows import to_hot_row
from memstore.storage.tables import SUMMARIES


class GroupHead(NamedTuple):
    group: str
    events: int
    tier: Listing | None


class GroupReads(SummaryReads):
    def group_summary(self, group: str, upto: int = END) -> Summary | None:
        """The version that was current at a position."""
        owner, query = tier_owner(group), "select max(position) from catalog where session = ? and position <= ?"
        position = self._value(query, owner, upto)
        return next(iter(self.records(SUMMARIES, [position], owner)), None) if position else None

    def groups_behind(self) -> list[GroupHead]:
        """Those with a session that has been summarised since the group was."""
        query = "select group_name, sum(events), max(tiers) from sessions where group_name is not null group by 1"
        heads = []
        for group, events, last_summary in self._rows(query):
            tier = next(iter(self.current(tier_owner(group), GROUP_TIER)), None) if last_summary else None
            if last_summary > (tier.position if tier else 0):
                heads.append(GroupHead(group, int(events), tier))
        return heads

    def groups_summarised_after(self, position: int) -> dict[str, int]:
        """Each with the position of its current summary."""
        query = "select session, position from catalog where position > ? and tier = ? and until is null"
        owners = self._rows(query, position, GROUP_TIER)
        return {owner.removeprefix(tier_owner("")): at for owner, at in owners}

    def ended_by(self, group: str, upto: int, limit: int) -> list[str]:
        """Any of its sessions that have events, and none after a position."""
        query = "select name from sessions where group_name = ? and events > 0 and last_event <= ? limit ?"
        return self._column(query, group, upto, limit)

    def member_of(self, group: str) -> str | None:
        """Any of its sessions."""
        name: str | None = self._value("select name from sessions where group_name = ? limit 1", group)
        return name

    def sessions_after(self, group: str, position: int) -> list[str]:
        return self._column("select name from sessions where group_name = ? and last_event > ?", group, position)

    def chunked_in_group(self, group: str) -> int:
        """A position up to which all of the group's events are in chunks."""
        waiting = self._sessions("group_name = ? and last_event > chunked", group)
        firsts = "select min(position) from events where session = ? and position > ?"
        last = self._value("select max(last_event) from sessions where group_name = ?", group) or 0
        return int(min([last, *((self._value(firsts, row.name, row.chunked) or 1) - 1 for row in waiting)]))

    def roots_of(self, sessions: Collection[str], upto: int) -> list[Listing]:
        """The coarsest summaries of these sessions that hold an event up to a position."""
        names, found = sorted(sessions), []
        for page in (names[start : start + PAGE] for start in range(0, len(names), PAGE)):
            where = f"session in {marks(page)} and covered is null and until is null and first_event <= ?"
            found += self._listings(where, *page, upto)
        return sorted(found, key=lambda listing: listing.first_event)


class GroupWrites(GroupReads, RecordWrites):
    def append_group_summary(self, draft: Summary) -> Summary:
        """Its sources stay the coarsest summaries of their sessions."""
        summary = replace(draft, position=self._take_positions(1)[0])
        self._insert(SUMMARIES, [to_hot_row(SUMMARIES, summary)])
        self._run("update catalog set until = ? where position = ?", summary.position, summary.replaces)
        row = (*listing_of(summary), summary.position, None, None, None)
        self._run(f"insert into catalog values {marks(row)}", *row)
        return summary
