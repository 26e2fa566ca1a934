"""What a store holds, and how its compaction is going."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from memstore.model.refs import TIER_LETTERS
from memstore.model.times import day_start, stamp
from memstore.storage.log import Log
from memstore.storage.tables import EVENTS

_FAILURES_SHOWN = 5


def status(log: Log, root: Path) -> dict[str, Any]:
    with log.read() as reader:
        sessions, segments = reader.sessions(), reader.segments(EVENTS)
        tiers = reader.summary_counts()
        chunked, standing = reader.chunked_count(), reader.standing_counts()
        spend = reader.spend_on(day_start(log.now(), log.zone))
        failures = [(one.micros, json.loads(one.data_json)) for one in reader.recent_failures(_FAILURES_SHOWN)]
    events = sum(row.events for row in sessions)
    return {
        "path": str(root),
        **log.whereabouts(),
        "format_version": log.format_version,
        "timezone": log.zone.key,
        "bytes": _bytes_in(root),
        "sessions": len(sessions),
        "events": events,
        "events_to_compact": events - chunked,
        "events_sealed": sum(segment.row_count for segment in segments),
        "summaries": {tier: tiers.get(tier, 0) for tier in TIER_LETTERS},
        **{f"{type}s": standing.get(type, 0) for type in ("pin", "note", "proposal")},
        "model_use_today": spend._asdict(),
        "recent_failures": [f"{stamp(micros, log.zone)} {data['job']}: {data['error']}" for micros, data in failures],
    }


def _bytes_in(root: Path) -> int:
    total = 0
    for folder, _, names in os.walk(root):
        for name in names:
            with suppress(FileNotFoundError):  # a compaction has just merged it away
                total += Path(folder, name).stat().st_size
    return total
