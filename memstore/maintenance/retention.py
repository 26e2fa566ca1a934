"""Forgetting by age, once a day, when `settings.toml` asks for it."""

from pathlib import Path

from memstore.errors import InvalidInput
from memstore.maintenance.forget import Purge, forget_under_lease
from memstore.maintenance.selection import Selector
from memstore.model.times import day_start
from memstore.recording.recorder import Recorder
from memstore.storage.log import UPKEEP, Log
from memstore.storage.settings_file import check_field, settings_table

_EXPIRED_BEFORE = "expired_before"  # a row of `settings`, which tells every process how far retention has got
_MOST_DAYS = 36_500


def read_days(path: Path) -> int | None:
    with settings_table(path, "retention") as fields:
        for name, value in fields.items():
            check_field(name, value, {"days": int})
            if not 1 <= value <= _MOST_DAYS:
                raise InvalidInput(f"days must be from 1 to {_MOST_DAYS}, not {value}; remove it to keep everything")
        return fields.get("days")


def expire(log: Log, days: int, purge: Purge) -> None:
    """Forget the days that are wholly older than so many, unless another process has done so or holds the lease."""
    before = day_start(log.now(), log.zone, -days)
    if _is_done(log, before):
        return
    with log.database.lease(wait=False) as held:
        if held and not _is_done(log, before):
            forget_under_lease(Recorder(log, "retention"), Selector(before=before), purge)
            with log.write(UPKEEP) as writer:
                writer.drop_setting(_EXPIRED_BEFORE)
                writer.add_setting(_EXPIRED_BEFORE, str(before))


def _is_done(log: Log, before: int) -> bool:
    """A mark in the future was left by a clock that was wrong."""
    with log.read() as reader:
        mark = reader.settings().get(_EXPIRED_BEFORE)
    return mark is not None and before <= int(mark) <= log.now()
