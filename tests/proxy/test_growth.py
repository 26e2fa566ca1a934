"""Requests that go out before they are logged. The `foreseen` fixture compares each with what `fit` gives."""

import threading

import pytest

from tests.proxy.agents import Chat
from tests.proxy.checks import PIN, assert_logged_once, rows, texts
from tests.support.waiting import eventually


@pytest.mark.parametrize("session", ["work", None])
def test_most_small_steps_are_foreseen(start, upstream, store, kind, session, foreseen):
    # Two of the mocks bill their JSON, which is a third more than memstore counts.
    agent = kind(start(budget=3000 if kind is Chat else 4000), session)
    for number in range(4):
        agent.work(f"Do part {number}.", 6, words=120)
    assert len(foreseen) > 20 and rows(store, "select count(*) > 0 from folds") == [(True,)]
    assert upstream.refusals == []
    assert_logged_once(store, agent.history)


@pytest.mark.parametrize("change", ["pin", "unpin", "note", "log", "retract", "forget", "edit"])
def test_a_change_since_the_last_request_shows_in_the_next(proxy, upstream, store, session, change):
    agent, pin = Chat(proxy, "work"), store.pin(PIN)
    for text in ("Hello", "tangerine", "Go on."):
        agent.say(text)
    ((ref,),) = rows(store, "select ref from events where text = 'tangerine'")
    act, text, is_there = {
        "pin": (lambda: store.pin("Use cents."), "Use cents.", True),
        "unpin": (lambda: store.unpin(pin), PIN, False),
        "note": (lambda: session.note("finding", "Use cents."), "Use cents.", True),
        "log": (lambda: session.log("Use cents."), "Use cents.", True),
        "retract": (lambda: session.retract(ref), "tangerine", False),
        "forget": (lambda: store.forget([ref]), "tangerine", False),
        "edit": (lambda: agent.history[2].update(content="orange"), "tangerine", False),
    }[change]
    act()
    agent.say("And on.")
    assert (text in upstream.requests[-1].text) == is_there


def test_the_request_is_logged_while_the_model_works(proxy, upstream, store, foreseen):
    agent, answer = Chat(proxy), threading.Event()
    agent.say("Hello")
    upstream.openai.script.append(lambda _: answer.wait(300) and agent.text("Done."))
    asking = threading.Thread(target=agent.say, args=["Go on."])
    asking.start()
    eventually(lambda: texts(store) == ["Hello", "Done.", "Go on."])
    answer.set()
    asking.join()
    assert len(foreseen) == 1
