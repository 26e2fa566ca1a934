import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from memstore import InvalidInput, Unavailable
from memstore.recording import events
from memstore.recording.recorder import Target
from memstore.server import commits
from memstore.storage.writer import NewEvent, Writer
from tests.support.messages import rows


def request(text, session="s", group=None, key=None):
    return lambda: (Target(session, group), NewEvent(key, 0, f'"{text}"'))


def refuse():
    raise InvalidInput("bad")


def together(store, requests):
    """The outcomes of requests that all wait for the same commit."""

    async def send():
        commits._thread.submit((gate := threading.Event()).wait)
        waiting = [asyncio.ensure_future(commits.append(store._recorder, one)) for one in requests]
        await asyncio.sleep(0)
        gate.set()
        return await asyncio.gather(*waiting, return_exceptions=True)

    return asyncio.run(send())


def test_a_bad_request_spoils_no_other_and_keys_hold_within_a_commit(store):
    first, bad, misplaced, repeat, other = together(
        store, [request("a", key="k"), refuse, request("b", group="g"), request("c", key="k"), request("d", "t")]
    )
    assert isinstance(bad, InvalidInput) and isinstance(misplaced, InvalidInput) and repeat == first
    assert rows(store, "select ref, session, text from events order by 1") == [(first, "s", "a"), (other, "t", "d")]


def test_a_failed_commit_acknowledges_nothing(store, monkeypatch):
    append = Writer.append_events

    def fail_on_the_second(writer, session, *arguments):
        if session == "t":
            raise Unavailable("the disk is full")
        return append(writer, session, *arguments)

    monkeypatch.setattr(Writer, "append_events", fail_on_the_second)
    assert [type(one) for one in together(store, [request("a"), request("b", "t")])] == [Unavailable] * 2
    assert store.sessions() == []


def test_checking_a_large_event_holds_up_no_other(server, agent, monkeypatch):
    entered, release, check = threading.Event(), threading.Event(), events.check_entry

    def held(recorder, entry, *arguments):
        if len(entry.message) > 10:
            entered.set()
            assert release.wait(60)
        return check(recorder, entry, *arguments)

    monkeypatch.setattr(events, "check_entry", held)
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(server.client("agent").send_json, "events", session="s", message="x " * 200_000)
        assert entered.wait(60)
        small = agent.send_json("events", session="s", message="small")
        release.set()
        assert [small, large.result()] == [{"ref": "e1"}, {"ref": "e2"}]
