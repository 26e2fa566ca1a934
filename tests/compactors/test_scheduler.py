import subprocess
import sys
import threading

from tests.support.messages import work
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


def test_a_program_that_never_closes_its_store_exits_quietly(tmp_path):
    script = (
        "import sys, time, memstore; memstore.open(sys.argv[1]).session('s').log('x', ts='2020-01-01'); time.sleep(.6)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


def test_watch_compacts_what_another_process_writes(store, session):
    command = [sys.executable, "-m", "memstore", "compact", "--watch", "--interval", "0.1", "--store", store.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            session.log_many(work(3))
            assert "daily: 1" in watcher.stdout.readline()
        finally:
            watcher.terminate()
    assert len(store.sql("from daily")) == 1
