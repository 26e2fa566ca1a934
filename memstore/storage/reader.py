"""Reading one snapshot of the log."""

from memstore.storage.queries.base import END
from memstore.storage.queries.contexts import ContextReads
from memstore.storage.queries.events import EventReads
from memstore.storage.queries.groups import GroupReads
from memstore.storage.queries.measures import MeasureReads
from memstore.storage.queries.notes import NoteReads
from memstore.storage.queries.sessions import SessionRow, Stretch
from memstore.storage.queries.summaries import Listing
from memstore.storage.queries.tokens import TokenReads
from memstore.storage.queries.whole import WholeReads

__all__ = ["END", "Listing", "Reader", "SessionRow", "Stretch"]


class Reader(ContextReads, EventReads, MeasureReads, NoteReads, GroupReads, TokenReads, WholeReads):
    """Every query that only reads."""
