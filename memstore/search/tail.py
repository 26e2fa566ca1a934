"""An index in memory of the records that the one on disk does not hold yet."""

from tantivy import Index, Searcher

from memstore.search import documents
from memstore.search.documents import SCHEMA, with_analyzers
from memstore.search.index import Snapshot
from memstore.search.streams import Cursors, pages
from memstore.storage.log import Log

_HEAP_BYTES = 15_000_000  # the least that tantivy takes; a commit takes longer with more


class Tail:
    def __init__(self, log: Log, base: Snapshot) -> None:
        self._log, self.base = log, base
        self.cursors = dict(base.cursors)
        self.searcher: Searcher | None = None
        self._index = with_analyzers(Index(SCHEMA))
        self._size = 0

    def extend(self, streams: list[str], heads: Cursors, most: float) -> bool:
        """Read the streams up to their heads. If that would make more than `most` records, add none."""
        writer, size = self._index.writer(_HEAP_BYTES, 1), self._size
        try:
            for stream in streams:
                for records, _ in pages(self._log, stream, self.cursors.get(stream, 0), heads[stream]):
                    if (size := size + len(records)) > most:
                        return False
                    for record in records:
                        documents.add(writer, record)
            writer.commit()
        finally:
            writer.wait_merging_threads()
        self._index.reload()
        self.searcher, self._size = self._index.searcher(), size
        self.cursors |= {stream: heads[stream] for stream in streams}
        return True
