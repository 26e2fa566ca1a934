"""What a store holds, and how its compaction is going."""

import json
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
        failures = [
            (measure.micros, json.loads(measure.data_json)) for measure in reader.recent_failures(_FAILURES_SHOWN)
        ]
    events = sum(row.events for row in sessions)
    return {
        "path": str(root),
        **log.whereabouts(),
        "format_version": log.format_version,
        "timezone": log.zone.key,
        "bytes": sum(path.stat().st_size for path in root.rglob("*") if path.is_file()),
        "sessions": len(sessions),
        "events": events,
        "events_to_compact": events - chunked,
        "events_sealed": sum(segment.row_count for segment in segments),
        "summaries": {tier: tiers.get(tier, 0) for tier in TIER_LETTERS},
        **{f"{type}s": standing.get(type, 0) for type in ("pin", "note", "proposal")},
        "model_use_today": spend._asdict(),
        "recent_failures": [f"{stamp(micros, log.zone)} {data['job']}: {data['error']}" for micros, data in failures],
    }
