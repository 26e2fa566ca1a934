"""Checking what a transcript's reader gives, and appending it to the log. Appending it again changes nothing."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from memstore.errors import InvalidInput
from memstore.importers.items import (
    Billed,
    Described,
    Items,
    Marked,
    Reverted,
    Rewound,
    Run,
    Said,
    Scored,
    Skipped,
    Stands,
)
from memstore.importers.keys import describe, match_hooks_event, position_of, proxied_until
from memstore.model.checks import check_name
from memstore.model.messages import Json
from memstore.model.records import Entry
from memstore.model.refs import EventRange
from memstore.model.retractions import BY_OPERATOR, RESTORATION, RETRACTION, Retractions
from memstore.model.times import MINUTE, read_time
from memstore.model.usage import read_usage
from memstore.recording.events import check_entry
from memstore.recording.recorder import Recorder, Target
from memstore.recording.retractions import append_change
from memstore.storage.writer import NewEvent, Writer, fingerprint

BATCH_BYTES = 2**21  # for one transaction
ROW_BYTES = 500  # what a record counts beside its text
_STILL_WRITING = 10 * MINUTE


class CheckedEvent(NamedTuple):
    run: Run
    event: NewEvent
    text_hash: str | None
    former_key: str | None
    shared_id: str | None


class CheckedMeasure(NamedTuple):
    run: Run
    key: str
    ts: int
    kind: str
    data: dict[str, Any]


# What is recorded once the events are in the log.
Afterword = CheckedMeasure | Described | Rewound | Marked | Reverted | Stands
Checked = CheckedEvent | Afterword | Skipped


class Checker:
    """Checks the items of one file, in order."""

    def __init__(self, recorder: Recorder, now: int) -> None:
        self._recorder, self._now = recorder, now
        self._running: dict[Run, hashlib.blake2b] = {}

    def check(self, items: Items) -> Iterator[Checked]:
        for item in items:
            if isinstance(item, Said):
                yield self._event(item)
            elif isinstance(item, Billed):
                yield from self._bills(item)
            elif isinstance(item, Reverted):
                yield item._replace(ts=read_time(item.ts, self._recorder.log.zone))
            elif not isinstance(item, Scored):
                yield item
            elif math.isfinite(item.value):
                yield CheckedMeasure(item.run, item.name, self._now, "score", {"name": item.name, "value": item.value})

    def _event(self, said: Said) -> CheckedEvent:
        """With no key it gets a hash of the records up to it, so that a repeated message is no duplicate."""
        entry = Entry(said.message, said.ts, said.key, said.meta, said.is_error)
        event = check_entry(self._recorder, entry, self._now, said.origin)
        running = self._running.setdefault(said.run, hashlib.blake2b(digest_size=16))
        running.update(json.dumps([said.ts is not None and event.ts, said.message], sort_keys=True).encode())
        event = event._replace(key=event.key or running.hexdigest())
        return CheckedEvent(said.run, event, said.text_hash, said.former_key, said.shared_id)

    def _bills(self, bill: Billed) -> Iterator[CheckedMeasure | Skipped]:
        ts = self._now if bill.ts is None else read_time(bill.ts, self._recorder.log.zone)
        try:
            counted = [(bill.key, bill.model, read_usage(bill.usage))]
            # An advisor is another model, and the response's own counts leave it out.
            steps = bill.usage.get("iterations")
            for number, step in enumerate(steps if isinstance(steps, list) else ()):
                if isinstance(step, dict) and step.get("type") == "advisor_message":
                    counted.append((f"{bill.key}:{number}", step.get("model") or "unknown", read_usage(step)))
        except InvalidInput:
            yield Skipped("usage records with no token counts")
            return
        if bill.may_grow and abs(self._now - ts) < _STILL_WRITING:
            yield Skipped("usage of a response that may still be arriving; import again later")
            return
        for key, model, tokens in counted:
            if any(tokens.values()):
                data = {"model": check_name(model, "the model"), "purpose": "agent", **tokens}
                yield CheckedMeasure(bill.run, key, ts, "usage", data)


def append_events(recorder: Recorder, target: Target, items: Sequence[CheckedEvent], now: int) -> int:
    """Return how many were new."""
    session = target.name
    with recorder.log.write(session) as writer:
        since = proxied_until(writer, session)
        new = [item for item in items if item.event.ts > since and not _is_known(writer, session, item)]
        # Opening the session of known events would bring back the name of one that was forgotten.
        if not new:
            return 0
        writer.open_session(session, target.group, recorder.masked(target.meta, is_json=True))
        positions, added = writer.append_events(session, [item.event for item in new], now)
        for item, position in zip(new, positions, strict=True):
            if item.shared_id:
                writer.register_key(fingerprint("shared", None, item.shared_id), position)
        return added


def _is_known(writer: Writer, session: str, item: CheckedEvent) -> bool:
    """Whether a hook, an earlier version or the session that this one was forked from has logged the event."""
    key, shared = str(item.event.key), item.shared_id and fingerprint("shared", None, item.shared_id)
    if item.text_hash:
        match_hooks_event(writer, session, item.text_hash, key)
    position = position_of(writer, session, key)
    if not position and item.former_key and (position := position_of(writer, session, item.former_key)):
        writer.register_key(fingerprint(session, key), position)
    if position and shared:
        writer.register_key(shared, position)
    return bool(position or (shared and writer.key_position(shared)))


def append_afterwords(recorder: Recorder, targets: Mapping[Run, Target], items: Iterable[Afterword]) -> None:
    for run, group in itertools.groupby(items, lambda item: item.run):
        if run not in targets:
            continue
        session, meta = targets[run].name, Json()
        with recorder.log.write(session) as writer:
            if writer.session(session) is None:
                continue
            since = proxied_until(writer, session)
            for item in group:
                if isinstance(item, Described):
                    meta |= item.meta
                elif isinstance(item, Rewound):
                    _rewind(recorder, writer, session, item)
                elif isinstance(item, Marked):
                    if position := position_of(writer, session, item.key):
                        writer.register_key(fingerprint(session, "mark", item.mark), position)
                elif isinstance(item, Reverted):
                    _revert(recorder, writer, session, item)
                elif isinstance(item, Stands):
                    _keep_only(recorder, writer, session, item)
                elif item.ts > since:
                    hashed = fingerprint("imported", item.kind, item.key, session if item.kind == "score" else None)
                    writer.append_measure(session, item.ts, item.kind, item.data, hashed)
            describe(recorder, writer, session, meta)


def _revert(recorder: Recorder, writer: Writer, session: str, reverted: Reverted) -> None:
    marked = (writer.key_position(fingerprint(session, "mark", mark)) for mark in reverted.marks)
    once = fingerprint(session, "reverted", reverted.ts)
    if (first := next(filter(None, marked), None)) and not writer.register_key(once, first):
        events = itertools.takewhile(lambda event: event.micros < reverted.ts, writer.scan(session, first - 1))
        if dropped := [event.position for event in events]:
            append_change(recorder, writer, session, EventRange(dropped[0], dropped[-1]), RETRACTION)


def _rewind(recorder: Recorder, writer: Writer, session: str, rewound: Rewound) -> None:
    changes = []
    for kind, spans in ((RETRACTION, rewound.dropped), (RESTORATION, rewound.resumed)):
        for keys in spans:
            first, last = (position_of(writer, session, key) for key in keys)
            if first and last and first <= last:
                changes.append((EventRange(first, last), kind))
    # Each rewind counts once, so that a later one is not undone by reading the file again.
    if changes and not writer.register_key(fingerprint(session, "rewound", rewound.key), changes[0][0].first):
        for events, kind in changes:
            append_change(recorder, writer, session, events, kind)


def _keep_only(recorder: Recorder, writer: Writer, session: str, stands: Stands) -> None:
    """Retract what was undone, and restore what was redone. Events of other files in the session are left alone."""

    def mark(position: int) -> bytes:
        return fingerprint(session, "of", stands.run.name, position)

    standing = {position_of(writer, session, key) for key in stands.keys}
    in_file = standing | {position_of(writer, session, key) for key in stands.undone}
    for position in filter(None, in_file):
        writer.register_key(mark(position), position)
    times = {
        event.position: event.micros
        for event in writer.scan(session, 0)
        if writer.key_position(mark(event.position)) == event.position
    }
    newest = max(times, key=lambda position: (times[position], position), default=None)
    if newest is None or newest not in in_file:  # then a later file of this run has been imported
        return
    notes = writer.retractions(session)
    out, for_good = Retractions(notes), Retractions(note for note in notes if note.key == BY_OPERATOR)
    for position in times:
        is_out = out.touch(position, position)
        if position not in standing and not is_out:
            append_change(recorder, writer, session, EventRange(position, position), RETRACTION)
        elif position in standing and is_out and not for_good.touch(position, position):
            append_change(recorder, writer, session, EventRange(position, position), RESTORATION)
