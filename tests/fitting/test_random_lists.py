"""Seeded histories that are full of repeated words, against the list itself."""

import itertools
import random
import re

import pytest

from tests.support.messages import assistant, rows, step, user


def histories(pick, changes):
    numbers, past = itertools.count(), [[user("Start the job.")]]

    def turn():
        number = next(numbers)
        if pick.random() < 0.5:
            return step(pick.choice(["ls", f"cat {number}"]), pick.choice(["ok", f"out {number}"]), f"c{number}")
        return [assistant(pick.choice(["OK.", f"Reply {number}."])), user(pick.choice(["yes", f"Do task {number}."]))]

    for _ in range(25):
        yield (history := past[-1])
        at = pick.choice([at for at, message in enumerate(history) if message["role"] == "user"])
        edited = [*history[:at], user(f"Edit {next(numbers)}.")] if at else history
        others = [history[: at + 1], edited, edited + history[len(edited) :], pick.choice(past)] if changes else []
        if changes and at:
            others.append([*history[: at + 1], assistant("OK."), user(f"Aside {next(numbers)}."), *history[at + 1 :]])
            others.append([*edited, *history[at + 1 :], assistant("Say it again."), history[at]])
        past.append(history + turn() if pick.random() < 0.7 else pick.choice([history, *others]))


@pytest.mark.parametrize("caller", ["edits", "edits and forks", "keeps a window", "keeps its task and a window"])
def test_the_context_is_always_the_callers_current_history(store, caller):
    store.pin("Be brief.")  # so that the answer is made from the log, and is not the list itself
    for seed in range(8):
        pick, session = random.Random(seed), store.session(str(seed))
        for turn, history in enumerate(histories(pick, changes="edits" in caller)):
            if "forks" in caller and pick.random() < 0.15:
                session = session.fork(f"{seed}-{turn}")
            given = history[-6:] if "window" in caller else history
            given = [history[0], *history[1:][-6:]] if "task" in caller else given
            assert session.fit(given, 100_000, trims="window" in caller).messages[1:] == history, seed


def words_in(messages):
    return [word for message in messages for word in re.findall(r"w\d+z", message["content"])]


@pytest.mark.parametrize(
    "changes",
    ["edit insert remove swap rewind return retract", "trim trim edit summarise rewind", "retract edit trim insert"],
)
@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in range(10, 100, 10))])
def test_a_dropped_start_is_all_that_is_remembered_and_each_message_has_one_copy(store, changes, first):
    store.pin("Be brief.")
    for seed in range(first, first + 10):
        follow(store, store.session(str(seed)), random.Random(seed), changes.split())


def follow(store, session, pick, changes):
    words = (f"w{number}z" for number in itertools.count())

    def turn():
        return [
            assistant(pick.choice(["OK.", next(words)])),
            user(pick.choice(["yes", "hi", next(words), next(words)])),
        ]

    def refs_of(word):
        return rows(store, f"select ref from events where session = '{session.name}' and text = '{word}'")

    past, dropped, owed, out = [[user(next(words))]], set(), set(), set()
    for _ in range(22):
        history = last = past[-1]
        change = pick.choice(changes) if last[4:] and pick.random() < 0.4 else None
        at, other = (pick.randrange(2, max(3, len(last)), 2) for _ in range(2))
        if change == "edit":
            history = [*last[: at - 2], user(next(words)), *last[at - 1 :]]
        elif change == "insert":
            history = [*last[: at + 1], *turn(), *last[at + 1 :]]
        elif change == "remove" and last[at + 2 :]:
            history = last[:at] + last[at + 2 :]
        elif change == "swap" and last[max(at, other) + 1 :]:  # as the last prompt, a retracted one is said anew
            history = [last[{at: other, other: at}.get(index, index)] for index in range(len(last))]
        elif change == "rewind":
            history = last[: at + 1]
        elif change == "return":
            history = pick.choice(past)
        elif change == "trim" or (change == "summarise" and at > 2):
            summary = [user(f"Summary {len(past)}."), assistant(f"Noted {len(past)}.")] * (change == "summarise")
            history = [*summary, *last[at:]]
            dropped.update(words_in(last[:at]))
            # What opens with a repeated prompt may read as an edit, of which nothing is kept.
            if summary or last[at]["content"] not in ("yes", "hi") or last.index(last[at]) == at:
                owed.update(words_in(last[2 * last[1]["content"].startswith("Noted") : at]))
        elif change == "retract" and (word := pick.choice(sorted({*words_in(last)} - out) or [None])):
            session.retract(refs_of(word)[0]) if pick.random() < 0.7 else store.forget(refs_of(word)[0])
            out.add(word)
        past.append(history := history + turn() if not change or pick.random() < 0.6 else history)
        sent, held = words_in(session.fit(history, 100_000).messages[1:]), {*words_in(history)}
        assert (held | owed) - out <= {*sent} <= (held | dropped) - out and len(sent) == len({*sent}), session.name
    copies = (
        f"select text from events where session = '{session.name}' and text like 'w%z' group by 1 having count(*) > 1"
    )
    assert rows(store, copies) == [], session.name
