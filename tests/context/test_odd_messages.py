"""A message that was accepted never breaks a read, whatever stands in the fields that memstore looks at."""

import json
import os
import random

import pytest

from memstore import BudgetTooSmall, InvalidInput
from tests.context.test_fidelity import LATER, PDF, answer, text, use
from tests.support.messages import assistant, calls, findings, result, rows, system, user
from tests.support.promises import FORMATS

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}
SOUND = [
    *(message for history in LATER.values() for message in history("Some words. " * 90)),
    system([text("Be brief.")]) | {"clear_at": "next_user_message"},
    system([text("Be brief.")]),
    user([IMAGE, PDF, text("Look.")]),
    user([answer("a", "Begun.", status="running"), text("And?")]),
    assistant([THINKING, use("a"), {"type": "compaction", "content": "So far."}]),
    assistant(None) | {"function_call": {"name": "f", "arguments": "{}"}, "audio": {"id": "a", "transcript": "Hi."}},
    calls("a") | {"thinking_blocks": [THINKING], "reasoning_details": [{"format": "anthropic-claude-v1"}]},
    {"role": "function", "name": "f", "content": "ok"},
    {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {}}}]},
    {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}", "caller": {"caller_id": "p"}},
    {"type": "function_call_output", "call_id": "a", "output": [text("ok", "input_text")]},
    {"type": "additional_tools", "role": "developer", "tools": []},
    {"type": "ai", "content": "Hi.", "tool_calls": [{"id": "a", "name": "f", "args": {}}]},
]
ODD = [None, True, 0, 1.5, "", " ", "user", "tool_result", "\ud83d", [], [None], [[]], ["x"], {}, {"type": None}]


def spoiled(value, chance):
    """With some values replaced and some fields left out."""
    if chance.random() < 0.07:
        return chance.choice(ODD)
    if isinstance(value, dict):
        return {key: spoiled(item, chance) for key, item in value.items() if chance.random() > 0.06}
    return [spoiled(item, chance) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(int(os.environ.get("EXAMPLES", 2))))
def test_every_read_works_on_whatever_was_accepted(store, seed):
    chance, accepted = random.Random(seed), 0
    for number in range(40):
        session, history = store.session(f"s{number}"), []
        for message in (spoiled(chance.choice(SOUND), chance) for _ in range(6)):
            try:
                session.log(message)
                history.append(message)
            except InvalidInput:
                pass
        for format in FORMATS:
            for budget in (500, 50_000):
                try:
                    assert session.context(budget, format=format).tokens <= budget
                except BudgetTooSmall as error:
                    assert "system" in json.dumps(history) and session.context(error.minimum, format=format)
        assert session.state() and session.audit(1000)
        accepted += len(history)
    store.compact(force=True)
    assert rows(store, "select count(text) from events") == [(accepted,)] and accepted > 150
    assert rows(store, "select count(*) from tool_calls")[0][0] and store.search("words") and store.context(1000).text


HALF = "Never use tabs in this project, since the linter refuses them. \ud83d"
STEPS = [{"content": HALF, "status": HALF}]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("ask_user", {"question": HALF}),
        ("shell", {"command": f"git commit -m '{HALF * 3}' && cat {HALF}", "workdir": f"/{HALF}", "description": HALF}),
        ("write_file", {"path": HALF, "content": HALF * 9}),
        ("read_files", {"paths": [HALF]}),
        ("send_email", {HALF: HALF * 9, "to": [{HALF: HALF}]}),
        ("TodoWrite", {"todos": STEPS}),
        ("TaskUpdate", {"taskId": HALF, "subject": HALF, "status": HALF}),
        ("ExitPlanMode", {"plan": HALF}),
    ],
)
def test_half_an_emoji_in_json_inside_a_message_breaks_nothing(store, session, tool, arguments):
    outputs = [
        {"answer": HALF},
        {HALF: [{HALF: HALF * 9}] * 9},
        [HALF] * 30,
        {"error": HALF},
        {"a": json.dumps([HALF])},
    ]
    session.log(user("Mend the parser."))
    for output in map(json.dumps, outputs):
        session.log_many([calls("a", tool=tool, **arguments), result("a", output), assistant(output)])
    session.log_many(findings(30))
    for _ in range(2):
        texts = [session.context(1500).text, session.context(1500, query="tabs").text, repr(session.state())]
        assert "Mend the parser." in "".join(texts).encode().decode()
        store.compact(force=True)
    assert rows(store, "select count(*) from session_summaries") == [(1,)] and store.search("tabs")
