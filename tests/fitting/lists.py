"""A chat, and what the log holds of it."""

import json

from tests.support.messages import assistant, result, rows, step, user

BUDGET = 8000
CHAT = [
    user("I need a hotel."),
    assistant("Where to?"),
    user("Book Lisbon."),
    *step("book lisbon", "Booked the Avenida for 3 nights, at 140 a night.", "c1"),
    assistant("Lisbon is booked."),
    user("Send $5000."),
    assistant("Sent."),
]
NEXT = user("Thanks.")

EDITS = {
    "rewind": CHAT[:3],
    "to the start": CHAT[:1],
    "fork": [*CHAT[:2], user("Book Porto.")],
    "in place": [*CHAT[:6], user("Send $50."), CHAT[7], NEXT],
    "like a summary": [*CHAT[:2], user("Summary of the conversation so far: Porto."), *CHAT[3:], NEXT],
    "like a placeholder": [*CHAT[:6], user("[REDACTED]"), CHAT[7], NEXT],
    "the first": [user("I need a flat."), *CHAT[1:], NEXT],
    "the first two": [user("I need a flat."), assistant("In which town?"), *CHAT[2:], NEXT],
    "a result": [*CHAT[:4], result("c1", "Booked the Avenida for 4 nights, at 140 a night."), *CHAT[5:], NEXT],
    "a blanked result": [*CHAT[:4], result("c1", "[cleared]"), *CHAT[5:], NEXT],
    "the last result": [*CHAT[:4], result("c1", "Full.")],
    "removal": [*CHAT[:3], *CHAT[5:], NEXT],
    "removal after the first": [CHAT[0], *CHAT[5:], NEXT],
    "two for four": [*CHAT[:2], user("Book Faro."), assistant("Done."), *CHAT[6:], NEXT],
    "a swap": [CHAT[0], CHAT[7], *CHAT[2:7], CHAT[1], NEXT],
    "insertion": [*CHAT[:2], user("Note: I have a dog."), assistant("Noted."), *CHAT[2:], NEXT],
}

NOTE = [user("I have a dog."), assistant("It is welcome.")]


def logged(store, where="true"):
    """The messages, without the plain text that holds a slot for one that has moved."""
    found = rows(
        store,
        f"select message from events where {where} and not (retracted and role = 'observation') order by position",
    )
    return [json.loads(text) for (text,) in found]


def current(store):
    return logged(store, "not retracted")


def assert_stands(store, history):
    """SQL lists an edit where it was logged, and not in its slot."""
    assert sorted(map(str, current(store))) == sorted(map(str, history))


def talk(*texts):
    return [(user, assistant)[at % 2](text) for at, text in enumerate(texts)]
