import os
import subprocess
import sys
import threading

import pytest

from memstore import Draft
from memstore.compactors.runner import IdleCheck
from tests.support.messages import work
from tests.support.promises import checked_context
from tests.support.waiting import eventually


def test_the_scheduler_catches_up_after_downtime_and_ends_with_the_store(open_store, session, clock):
    for day in range(3):
        session.log_many(work(2, day * 2))
        clock.advance(days=1)
    before = set(threading.enumerate())
    store = open_store(schedule=True)
    eventually(lambda: len(store.sql("from daily")) == 3)
    store.close()
    eventually(lambda: not [thread for thread in set(threading.enumerate()) - before if thread.name == "APScheduler"])


def test_an_idle_tick_does_nothing_until_a_write_or_a_due_time(store, clock):
    def tick():
        return idle.unless_idle(store.compact)

    idle = IdleCheck(store._log)
    clock.advance(minutes=55)
    store.session("a").log("x")
    assert [tick() is None for _ in range(3)] == [False, True, True]
    clock.advance(minutes=2)
    store.session("b").log("x")
    assert [tick() is None for _ in range(2)] == [False, True]
    for minutes, chunks in ((7, None), (1, 1), (0, 0), (1, None), (1, 1)):
        clock.advance(minutes=minutes)
        assert getattr(tick(), "chunks", None) == chunks


def test_a_program_that_never_closes_its_store_exits_quietly(tmp_path):
    script = (
        "import sys, time, memstore; memstore.open(sys.argv[1]).session('s').log('x', ts='2020-01-01'); time.sleep(.6)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


def test_watch_compacts_what_another_process_writes_at_a_lower_priority(store, session):
    command = [sys.executable, "-m", "memstore", "compact", "--watch", "--interval", "0.1", "--store", store.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            session.log_many(work(3))
            assert "daily: 1" in watcher.stdout.readline()
            assert os.getpriority(os.PRIO_PROCESS, watcher.pid) == min(os.nice(0) + 10, 19)
        finally:
            watcher.terminate()
    assert len(store.sql("from daily")) == 1


class Stuck:
    """A summariser that answers only when told to."""

    name = "stuck"

    def __init__(self):
        self.jobs, self.answer = [], threading.Event()

    def summarize(self, job):
        self.jobs.append(job)
        assert self.answer.wait(120)
        return Draft("late")


def test_a_slow_summariser_holds_up_nothing_and_no_other_store_takes_its_summary(open_store, session, clock):
    session.log_many(work(5))
    clock.advance(days=1)
    stuck, other = Stuck(), Stuck()
    other.answer.set()
    store = open_store(summarizer=stuck)
    store._services.upkeep.schedule(0.05)
    eventually(lambda: stuck.jobs)
    assert not open_store(summarizer=other).compact(force=True).upgraded and not other.jobs

    store.session("work").log_many(work(30, 5))
    checked_context(store.session("work"), 1000)
    clock.advance(minutes=11)
    store.session("past").log("sealed by the scheduler", ts="2020-01-01")
    eventually(lambda: len(store.sql("from daily where session = 'past'")))

    store.close()
    open_store(summarizer=other).compact(force=True)
    assert stuck.jobs[0] in other.jobs
    stuck.answer.set()
    store._services.upkeep._upgrading.thread.join()
    assert len(stuck.jobs) == 1


def test_the_hold_of_a_process_that_died_runs_out(open_store, session, clock):
    class Dying(Stuck):
        def summarize(self, job):
            raise SystemExit

    session.log_many(work(5))
    with pytest.raises(SystemExit):
        open_store(summarizer=Dying()).compact(force=True)
    store = open_store(summarizer=(other := Stuck()))
    other.answer.set()
    assert not store.compact(force=True).upgraded
    clock.advance(hours=2)
    assert store.compact().upgraded == 1


def test_a_parent_is_offered_only_once_its_sources_are_settled(open_store, clock):
    class FailsOnce:
        name, tiers = "once", ()

        def summarize(self, job):
            self.tiers += (job.tier,)
            assert len(self.tiers) > 1
            return Draft("summary")

    store = open_store(summarizer=(once := FailsOnce()))
    clock.advance(minutes=58)
    for number in range(3):
        store.session("s").seam("next")
        store.session("s").log_many(work(2, number * 2))
    for _ in range(8):  # the hour ends, the failed chunk is tried again, and the last chunk closes
        clock.advance(minutes=2)
        store.compact()
    assert once.tiers == ("chunk",) * 4 + ("hourly",)


FORKING = """
import os, sys, threading, time, memstore

asked = threading.Event()

class Stuck:
    name = "stuck"
    def summarize(self, job):
        asked.set()
        time.sleep(600)

store = memstore.open(sys.argv[1], summarizer=Stuck(), sync=False)
store.session("s").log_many(memstore.Entry(f"line {n}", ts=1e9 + n * 600) for n in range(100))
for wait in (lambda: time.sleep(0.27), lambda: time.sleep(0.1), asked.wait):  # starting, working, and in the model
    wait()
    if not (child := os.fork()):
        store.session("child").log("from the child")
        store.session("s").context(500)
        sys.exit()  # with its exit handlers
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_forked_children_work_and_a_program_exits_while_its_summariser_is_stuck(store):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, store.path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(store.sql("from events where session = 'child'")) == 3
