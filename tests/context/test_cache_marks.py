"""The caller's cache marks stay where it put them, and memstore's own never make the provider refuse them."""

import pytest

from memstore.context.request import ContextRequest
from memstore.model.cache_marks import marks_in
from tests.support.messages import assistant, user
from tests.support.rules import cache_marks, check_anthropic

SHORT, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}


def text(words, mark=None):
    return {"type": "text", "text": words} | ({"cache_control": mark} if mark else {})


def step(n, output):
    call = {"type": "tool_use", "id": f"c{n}", "name": "run", "input": {}}
    return [assistant([call]), user([{"type": "tool_result", "tool_use_id": f"c{n}", "content": output}])]


def long_run():
    return [user("Review the handlers."), *(one for n in range(40) for one in step(n, f"line {n} " * 40))]


def sent(store, history, budget=50_000, format="anthropic", **options):
    """A pin keeps the caller's list from going back as it is."""
    store.pin("Answer in French.")
    positions = [int(ref[1:]) for ref in store.session("work").log_many(history)]
    marked = [(position, message) for position, message in zip(positions, history, strict=True) if marks_in(message)]
    options = {"instructions": [], "marked": marked} | options
    context = store._services.assembler.serve(ContextRequest(session="work", budget=budget, format=format, **options))
    if format == "anthropic":
        check_anthropic(context.messages, context.system, options.get("tools", ()), options.get("cache_control"))
    return context


@pytest.mark.parametrize(
    "history",
    [
        [user([text("A long document.", SHORT), text("Which handler adds 7?")])],
        [user([text("Yes.", HOUR), text("Yes.")]), assistant("Fine."), user([text("Yes."), text("Yes.", SHORT)])],
        [user("Go."), *step(1, [text("ok", HOUR), text("more")]), *step(2, [text("ok")])],
        [
            user("Go."),
            step(1, "")[0],
            user([step(1, "ok")[1]["content"][0] | {"cache_control": HOUR}, text("A.", SHORT)]),
        ],
    ],
    ids=["before the question", "among equals", "inside a result", "on a result and the words after it"],
)
def test_each_mark_stays_on_its_block(store, history):
    assert sent(store, history).messages == history


def test_a_gateways_marks_stay_too(store):
    history = [user("A long document.") | {"cache_control": SHORT}, assistant("Read."), user([text("And?", SHORT)])]
    assert sent(store, history, format="openai").messages[1:] == history


def test_a_mark_whose_block_was_cut_goes_last_but_not_on_a_passing_reminder(store):
    reminder = {"role": "system", "content": "Keep it short.", "clear_at": "next_user_message"}
    history = [user([text("word " * 9000, SHORT)])]
    messages = sent(store, history, 2000, instructions=[(2, reminder)]).messages
    assert messages[-1] == reminder and messages[-2]["content"][-1]["cache_control"] == SHORT


@pytest.mark.parametrize("own", [{"cache_control": HOUR}, {}], ids=["the request's", "a message's"])
def test_the_memorys_marks_last_as_long_as_the_next(store, own):
    history = [*long_run(), assistant("Done."), user([text("More.", None if own else HOUR)])]
    messages = sent(store, history, 3000, **own).messages
    assert cache_marks(messages[:1]) and all(mark == HOUR for mark in cache_marks(messages))


def test_the_memory_is_marked_only_with_what_the_caller_leaves(store):
    history = [*long_run(), *step(40, [text("Done.", SHORT), text("More.", SHORT)])]
    messages = sent(store, history, 3000, system=[text("Be brief.", HOUR)], cache_control=SHORT).messages
    assert "Notebook" in str(messages[0])
    assert messages[-2:] == history[-2:] and not cache_marks(messages[:-2])
