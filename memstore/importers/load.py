"""Importing a file: check all of it, then append it in batches."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memstore.errors import InvalidInput
from memstore.importers.source import Source
from memstore.model.messages import is_message
from memstore.model.records import Entry
from memstore.recording.events import append, check_entry
from memstore.recording.recorder import Recorder, Target
from memstore.storage.seal import batches
from memstore.storage.writer import NewEvent

_BATCH_BYTES = 2**21

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class ImportReport:
    sessions: tuple[str, ...]
    added: int
    known: int  # events that an earlier import brought
    skipped: tuple[str, ...]  # what was left out, and why


def import_file(
    recorder: Recorder, path: Path, session: str | None, group: str | None, progress: Progress | None
) -> ImportReport:
    source, now = Source(path), recorder.log.now()
    target = Target.checked(path.stem if session is None else session, group)
    total = sum(1 for _ in _events(recorder, source, now))
    if not total:
        raise InvalidInput(f"{path} holds no messages")
    skipped = (f"line {source.cut_line} is cut short; import again once it is whole",) if source.cut_line else ()
    done = added = 0
    # The file may have grown since it was checked.
    events = itertools.islice(_events(recorder, source, now), total)
    for batch in batches(events, lambda event: len(event.message) + 500, _BATCH_BYTES):
        added += append(recorder, target, batch, now)[1]
        done += len(batch)
        if progress:
            progress(done, total)
    return ImportReport((target.name,), added, done - added, skipped)


def _events(recorder: Recorder, source: Source, now: int) -> Iterator[NewEvent]:
    """Each event, keyed by a hash of the records up to it, so that a repeated message is no duplicate."""
    running = hashlib.blake2b(digest_size=16)
    for line, record in source.records():
        try:
            entry = _entry(record)
            event = check_entry(recorder, entry, now)
        except InvalidInput as error:
            raise source.error(line, error) from None
        running.update(json.dumps([entry.ts is not None and event.ts, entry.message], sort_keys=True).encode())
        yield event._replace(key=event.key or running.hexdigest())


def _entry(record: Any) -> Entry:
    fields = (
        record if isinstance(record, dict) and "message" in record and not is_message(record) else {"message": record}
    )
    message = fields["message"]
    if isinstance(message, dict) and isinstance(message.get("role"), str):
        message["role"] = message["role"].strip().lower()
    return Entry(message, *map(fields.get, ("ts", "key", "meta", "is_error")))
