import json

import pytest

from memstore import BudgetTooSmall, Entry
from tests.support.messages import assistant, calls, result, user, work
from tests.support.promises import FORMATS, assert_accounts_for, checked_context

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "r", "name": "shell", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "r", "output": "responses output"}
THINKING = {"type": "thinking", "thinking": "hmm", "signature": "signed"}
USE = {"role": "assistant", "content": [THINKING, {"type": "tool_use", "id": "t", "name": "shell", "input": {}}]}
ANSWER = user(
    [{"type": "tool_result", "tool_use_id": "t", "content": "anthropic output"}, {"type": "text", "text": "And hurry."}]
)
TANGLE = [
    user("Check the servers."),
    Entry(calls("A", "B"), "2026-03-01T10:59:58Z"),
    Entry(result("A", "first answer " * 20), "2026-03-01T10:59:59Z"),
    Entry(result("B", "second answer " * 20), "2026-03-01T11:00:01Z"),
    calls("C"),
    result("D", "early answer"),
    calls("D"),
    user("Anything yet?"),
    calls("A"),
    result("A", "reused id"),
    *(REASONING, CALL, OUTPUT, USE, ANSWER),
    calls("E", command="still running"),
]


def answers(context):
    return [
        (message["tool_call_id"], message["content"].partition("\n")[0][:12])
        for message in context.messages
        if message["role"] == "tool"
    ]


def test_each_call_gets_its_own_result_or_a_placeholder(session):
    session.log_many(TANGLE)
    assert answers(checked_context(session, 4000)) == [
        *(
            ("A", "first answer"),
            ("B", "second answe"),
            ("C", "no result re"),
            ("D", "early answer"),
            ("A", "reused id"),
        ),
        *(("r", "responses ou"), ("t", "anthropic ou"), ("E", "no result re")),
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_every_budget_is_valid_and_keeps_the_call_in_flight(store, session, format):
    refs = session.log_many([*work(3), *TANGLE])
    store.compact(force=True)
    with pytest.raises(BudgetTooSmall) as caught:
        session.context(1, format=format)
    for budget in range(caught.value.minimum, 1000, 10):
        context = checked_context(session, budget, format=format)
        assert_accounts_for(context, refs)
        assert "still running" in context.text and "no result recorded" in context.text and "And hurry." in context.text
        assert (REASONING in context.messages) == (CALL in context.messages)


def test_reasoning_goes_only_to_its_own_provider(session):
    session.log_many(TANGLE)
    for format in FORMATS:
        sent = json.dumps(checked_context(session, 4000, format=format).messages)
        assert ("opaque" in sent, "signed" in sent) == (format == "responses", format == "anthropic")


def test_a_result_follows_its_call_even_if_others_spoke_between(session):
    session.log_many([calls("a"), user("Wait."), result("a", "late"), assistant("Done.")])
    context = checked_context(session, 1000)
    assert answers(context) == [("a", "late")]
    assert [message["role"] for message in context.messages] == [
        "assistant",
        "tool",
        "assistant",  # strict chat templates refuse the user's message straight after a tool's
        "user",
        "assistant",
    ]


def test_a_result_answers_the_latest_open_call_with_its_id(session):
    session.log_many([calls("a"), user("Again."), calls("a"), result("a", "second try")])
    assert answers(checked_context(session, 1000)) == [("a", "no result re"), ("a", "second try")]


def test_a_fold_never_parts_a_late_result_from_its_call(session):
    for n in range(30):
        session.log_many([calls(f"c{n}", command="sleep " * 40), user(f"Wait {n}."), result(f"c{n}", f"out {n}")])
        context = checked_context(session, 1200)
        assert "Tool result without its call" not in context.text
    assert context.receipt.fold


def test_a_repeated_result_does_not_answer_a_later_call(store, session):
    session.log_many([calls("a"), result("a", "old"), result("a", "old"), calls("a")])
    assert answers(checked_context(session, 1000)) == [("a", "old"), ("a", "no result re")]
    assert store.sql("select result_ref from tool_calls order by position").column(0).to_pylist() == ["e2", None]


@pytest.mark.parametrize("arguments", ['{"x": 1e999}', '{"x": NaN}', "[1]", "{"])
def test_arguments_that_are_no_json_object_still_make_a_valid_anthropic_call(session, arguments):
    session.log(CALL | {"arguments": arguments})
    use = checked_context(session, 1000, format="anthropic").messages[1]["content"][0]
    assert use["input"] == {"input": arguments}


def test_a_note_shows_after_the_call_group_that_it_interrupts(session):
    session.log(calls("a"))
    session.note("finding", "The port is 5432.")
    session.log(result("a", "ok"))
    call, answer = checked_context(session, 1000).messages
    assert call == calls("a") and answer["content"].startswith("ok\n\n[memstore] Noted: ")
    assert "The port is 5432." in answer["content"]
