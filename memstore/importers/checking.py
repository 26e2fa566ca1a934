"""Turning what a reader gives into what the log takes."""

import hashlib
import json
import math
from collections.abc import Iterator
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
from memstore.model.checks import check_name
from memstore.model.records import Entry
from memstore.model.times import MINUTE, read_time
from memstore.model.usage import read_usage
from memstore.recording.events import check_entry
from memstore.recording.recorder import Recorder
from memstore.storage.writer import NewEvent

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
