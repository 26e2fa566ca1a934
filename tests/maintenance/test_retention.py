"""Retention that `settings.toml` asks for."""

import threading

import pytest

from memstore.maintenance.forget import expire
from memstore.services import Services
from tests.support.messages import rows


def said(text):
    return {"role": "user", "content": text}


def run_scheduled(store, clock):
    """Until one whole tick has passed."""
    ticks = threading.Semaphore(0)
    with Services(store.path, sync=False, clock=clock) as services:
        services.upkeep.schedule(0.01, lambda done: ticks.release())
        assert ticks.acquire(timeout=60) and ticks.acquire(timeout=60)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [("", ["old", "new"]), ("[retention]\ndays = 30", ["new"]), ("[retention]\ndays = -1", ["old", "new"])],
)
def test_a_scheduled_store_forgets_by_age_only_as_its_settings_say(store, session, clock, settings, kept):
    session.log(said("old"))
    session.pin("Keep me.")
    clock.advance(days=1)
    session.log(said("new"))
    clock.advance(days=30)
    (store.path / "settings.toml").write_text(settings)
    run_scheduled(store, clock)
    assert [text for (text,) in rows(store, "select text from events order by position")] == kept
    assert rows(store, "select text from pins") == [("Keep me.",)]
    assert ("days must be from 1" in str(store.status()["recent_failures"])) == ("-1" in settings)


def test_it_runs_once_a_day_across_processes_and_waits_for_no_lease(open_store, clock):
    first, second = open_store(), open_store()
    first.session("a").log(said("old"))
    clock.advance(days=9)
    with first._log.database.lease(wait=True):
        other = threading.Thread(target=expire, args=(second._log, 7, lambda: None))
        other.start()
        other.join()
    assert len(first.sessions()) == 1
    expire(second._log, 7, lambda: None)
    assert first.sessions() == []
    clock.advance(days=-9)
    first.session("late").log(said("as old"))
    clock.advance(days=9)
    expire(first._log, 7, lambda: None)
    assert len(first.sessions()) == 1
    clock.advance(days=1)
    expire(first._log, 7, lambda: None)
    assert first.sessions() == [] and rows(first, "select author from forgettings") == [("retention",)] * 2
