"""A line that merges like steps says of each only what is true of it."""

import json

from memstore.model.records import Event
from memstore.reading.ledger import Tally
from memstore.reading.steps import read_steps
from tests.support.messages import exchange


def merged(*steps, listed=slice(None)):
    messages = [message for arguments, answer in steps for message in exchange("update", arguments, answer)]
    events = [Event(n, "s", n, n, json.dumps(message)) for n, message in enumerate(messages, 1)]
    deeds = [deed for step in read_steps(events) for deed in step.deeds]
    keys = {deed.key for deed in deeds[listed]}
    return "\n".join(line.text for line in Tally(deeds, []).lines(set(), keys, keys))


def test_the_same_values_under_other_names_are_another_step():
    text = merged(({"id": 5, "archived": True}, "ok"), ({"id": 5, "starred": True}, "ok"))
    assert "(id, archived): 5, true" in text and "(id, starred): 5, true" in text and "×" not in text
    text = merged(({"id": 5}, {"locked": True}), ({"id": 5}, {"deleted": True}))
    assert "locked" in text and "deleted" in text


def test_a_call_that_sets_something_else_is_no_retry():
    text = merged(({"id": 5, "archived": True}, {"error": "denied"}), ({"id": 5, "starred": True}, "ok"))
    assert "failed calls update (id, archived)" in text


def test_a_value_with_a_comma_stays_under_its_name():
    answer = {"name": "Lind, Eva", "city": "Oulu"}
    assert '→ (name, city): "Lind, Eva", Oulu' in merged(({"id": 1}, answer))
    assert '(name, city): "Lind, Eva", Oulu' in merged((answer, "ok"))


def test_the_rest_of_a_value_that_is_cut_is_not_taken_for_the_next():
    answers = [{"title": f"T{n}, {'A-1 ' * 40}", "state": "open"} for n in range(5)]
    assert "state=" not in merged(({"id": 0}, answers[0]))
    assert "state=" not in merged(*(({"id": n}, answer) for n, answer in enumerate(answers)))


def test_an_answer_cannot_pose_as_another_step():
    text = merged(({"id": 1}, "ok; 7 → refunded"), ({"id": 2}, "held"))
    assert text.endswith('1 → "ok; 7 → refunded"; 2 → held')


def test_the_answer_of_the_listed_steps_is_not_claimed_for_the_others():
    steps = [({"id": n}, "held" if n < 2 else "sent") for n in range(4)]
    assert merged(*steps, listed=slice(2, None)).endswith("[2 not listed]; 2; 3 → each listed sent")
    assert merged(*steps[2:]).endswith("2; 3 → each sent")
