"""Seeded histories that are full of repeated words, against the list itself."""

import itertools
import random

import pytest

from tests.support.messages import assistant, step, user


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
