"""Writing in one transaction."""

from memstore.storage.queries.base import fingerprint
from memstore.storage.queries.contexts import ContextWrites
from memstore.storage.queries.events import EventWrites, NewEvent
from memstore.storage.queries.groups import GroupWrites
from memstore.storage.queries.manifest import ManifestWrites
from memstore.storage.queries.measures import MeasureWrites
from memstore.storage.queries.notes import NoteWrites
from memstore.storage.queries.summaries import SummaryWrites
from memstore.storage.queries.tokens import TokenWrites
from memstore.storage.queries.whole import WholeWrites
from memstore.storage.reader import Reader

__all__ = ["NewEvent", "Writer", "fingerprint"]


class Writer(
    ContextWrites,
    EventWrites,
    GroupWrites,
    MeasureWrites,
    NoteWrites,
    SummaryWrites,
    TokenWrites,
    WholeWrites,
    ManifestWrites,
    Reader,
):
    """Every query. Those that write keep the working set in step, and those that read see the writes."""
