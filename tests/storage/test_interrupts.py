"""Ctrl-C and signal handlers, at every line of a write."""

import gc
import itertools
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

import memstore
from tests.support.waiting import eventually


def interrupted(call, line, handler):
    """Run `handler` before the nth line of `call`, as a signal would. Return the call's result or error, if it ran."""
    lines, ran = itertools.count(), []

    def trace(frame, event, argument):
        if event == "line" and next(lines) == line:
            ran.append(line)
            handler()
        return trace

    gc.disable()  # else the lines of other objects' finalizers would count, at places that differ from run to run
    sys.settrace(trace)
    try:
        outcome = call()
    except (KeyboardInterrupt, memstore.MemstoreError) as error:
        outcome = error  # its traceback keeps every frame alive, as a REPL does
    finally:
        sys.settrace(None)
        gc.enable()
    return [outcome] if ran else []


def press_ctrl_c():
    raise KeyboardInterrupt


def in_thread(call):
    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(30)
    assert not thread.is_alive(), "it hangs"


def texts(store):
    with store._log.read() as reader:
        return [event.text for event in reader.scan("work")]


@pytest.mark.parametrize("must_connect", [False, True])
def test_ctrl_c_at_any_line_of_an_append_blocks_nothing(open_store, store, session, must_connect):
    other, kept = open_store().session("other"), []
    session.log("first")
    for line in itertools.count():
        store._log.database._pool._disconnect() if must_connect else store.sessions()
        if not (outcome := interrupted(lambda: session.log_many([f"{line}a", f"{line}b"]), line, press_ctrl_c)):  # noqa: B023
            break
        kept.append(outcome)
        in_thread(lambda: other.log("from another thread"))
    found = set(texts(store))
    assert line > 100 and all((f"{n}a" in found) == (f"{n}b" in found) for n in range(line))
    assert store.sessions()[0].events == line
    in_thread(store.close)


def test_after_ctrl_c_at_any_line_of_a_pin_the_same_thread_goes_on(store, session):
    kept = []
    for line in itertools.count():
        if not (outcome := interrupted(lambda: session.pin(f"pin {line}", key="k"), line, press_ctrl_c)):  # noqa: B023
            break
        kept.append(outcome)
        session.log("going on")
    assert line > 100 and len(texts(store)) == line
    store.close()


@pytest.mark.parametrize("same_handle", [True, False])
def test_a_handler_can_log_at_any_line_of_an_append(open_store, store, session, same_handle):
    handlers = session if same_handle else open_store().session("work")
    session.log("first")
    for line in itertools.count():
        outcome = interrupted(lambda: session.log(f"main {line}"), line, lambda: handlers.log(f"handler {line}"))  # noqa: B023
        if not outcome:
            break
        assert store.get(outcome[0]).text == f"main {line}"
    expected = ["first", f"main {line}", *(f"{who} {n}" for who in ("main", "handler") for n in range(line))]
    assert line > 100 and sorted(texts(store)) == sorted(expected)


def test_a_handler_can_close_at_any_line_of_an_append(open_store):
    acknowledged = []
    for line in itertools.count():
        store = open_store()
        outcome = interrupted(lambda: store.session("work").log(str(line)), line, store.close)  # noqa: B023
        if not outcome or isinstance(outcome[0], str):
            acknowledged.append(str(line))
        else:
            assert str(outcome[0]) == "the store is closed"
        if not outcome:
            break
    assert 1 < len(acknowledged) < line and texts(store) == acknowledged


def test_a_handler_can_close_while_the_compactor_waits_for_the_interrupted_write(open_store, clock):
    store = open_store()
    store.session("work").log("to be compacted")
    clock.advance(days=2)
    pool = store._log.database._pool

    def main():
        with suppress(memstore.InvalidInput), store._log.write("work"):
            store._services.upkeep.schedule()
            eventually(lambda: sum(loan.to_write for loan in pool._loans.copy()) == 2)
            store.close()

    in_thread(main)
    with pytest.raises(memstore.InvalidInput, match="closed"):
        store.sessions()


def test_a_handler_can_close_during_a_search(store, session, monkeypatch):
    session.log("hello")
    monkeypatch.setattr("memstore.search.engine._CLOSE_WAIT_SECONDS", 0.01)
    monkeypatch.setattr("memstore.search.engine.behind", lambda *_: store.close() or ["ework"])
    with pytest.raises(memstore.InvalidInput, match="closed"):
        store.search("hello")


IN_FINALIZERS = """
import contextlib, gc, itertools, sys, memstore

class Garbage:
    def __init__(self):
        self.itself = self

    def __del__(self):
        if next(collections) == chosen:
            store.close() if sys.argv[2] == "close" else acknowledged.append(session.log("from a finalizer"))
        elif is_working:
            Garbage()

acknowledged = []
for chosen in itertools.count():
    store = memstore.open(sys.argv[1], schedule=False, sync=False)
    session, collections, is_working = store.session("work"), itertools.count(), True
    acknowledged.append(session.log("to connect"))
    Garbage()
    gc.set_threshold(1, 10**6)  # so that finalizers run inside the driver's calls, on Python 3.11
    with contextlib.suppress(memstore.InvalidInput):
        acknowledged += session.log_many([memstore.Entry("a", key=f"{chosen}"), "b"])
        store.get("e1")
    gc.set_threshold(700)
    reached, is_working, chosen = next(collections) > chosen, False, -1
    gc.collect(1)
    store.close()
    if not reached:
        break
with memstore.open(sys.argv[1], read_only=True) as store:
    assert store.verify() == [] and store.sessions()[0].events == len(set(acknowledged)) == len(acknowledged)
"""


@pytest.mark.parametrize("action", ["log", "close"])
def test_a_finalizer_can_use_the_store_in_the_middle_of_a_statement(tmp_path, action):
    done = subprocess.run([sys.executable, "-c", IN_FINALIZERS, tmp_path, action], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_pin_that_a_handlers_write_interrupts_is_refused_or_kept(store, session):
    refused = 0
    for line in itertools.count():
        pin = f"pin {line}"
        if not (outcome := interrupted(lambda: session.pin(pin, key="k"), line, lambda: session.log("handler"))):  # noqa: B023
            break
        is_refused = isinstance(outcome[0], memstore.Unavailable)
        with store._log.read() as reader:
            assert bool(reader.notes_saying("session:work", pin)) != is_refused
        refused += is_refused
    assert 0 < refused < line == len(texts(store))
