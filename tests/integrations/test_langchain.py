import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, convert_to_openai_messages
from langgraph.checkpoint.memory import InMemorySaver

import memstore
from memstore.integrations.langchain import MemstoreMiddleware
from tests.support.loops import BUDGET, INSTRUCTIONS, PIN, STEPS, TASK, in_new_process, inspect, while_locked
from tests.support.messages import rows, user
from tests.support.promises import least_tokens, validate_openai


class Model(GenericFakeChatModel):
    calls: list

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        self.calls.append(messages)
        return super()._generate(messages, *arguments, **options)


def calling(name, id, content="", **arguments):
    return AIMessage(content, tool_calls=[{"name": name, "args": arguments, "id": id}])


def agent_with(memory, replies, tools=(inspect,), **options):
    model = Model(messages=iter(AIMessage(r) if isinstance(r, str) else r for r in replies), calls=[])
    return create_agent(model, tools, system_prompt=INSTRUCTIONS, middleware=[memory], **options), model.calls


def check(call):
    messages = convert_to_openai_messages(call)
    assert least_tokens(messages) <= BUDGET and TASK in str(messages)
    assert messages[0]["content"].startswith(INSTRUCTIONS) and PIN in messages[0]["content"]
    validate_openai(messages)


@pytest.mark.parametrize(("steps", "is_async"), [pytest.param(STEPS, False, marks=pytest.mark.slow), (25, True)])
def test_a_long_loop_keeps_its_budget_and_pin(store, session, steps, is_async):
    session.pin(PIN)
    replies = [*(calling("inspect", f"c{n}", shard=n) for n in range(steps)), "Audited."]
    agent, calls = agent_with(MemstoreMiddleware(session, BUDGET), replies)
    given = {"messages": [user(TASK)]}
    state = asyncio.run(while_locked(store, agent.ainvoke(given))) if is_async else agent.invoke(given)
    assert len(calls) == steps + 1 and len(state["messages"]) == store.sessions()[0].events == 2 * steps + 2
    for shard, call in enumerate(calls, -1):
        check(call)
        assert shard < 0 or call[-1].content == inspect(shard)
    if steps == STEPS:
        in_new_process("tests.integrations.test_langchain", "resume", store.path)
        assert store.sessions()[0].events == 2 * steps + 4


def resume(path):
    with memstore.open(path, schedule=False) as store:
        agent, calls = agent_with(MemstoreMiddleware(store.session("work"), BUDGET), ["ok"])
        agent.invoke({"messages": [user("continue")]})
    check(calls[0])
    assert "Audited." in str(calls[0])


def test_each_thread_has_its_session_and_a_checkpointer_doubles_nothing(store):
    memory = MemstoreMiddleware(store, BUDGET)
    replies = ["ok", "ok", "ok", calling("memory_search", "c", query="vault"), "ok"]
    agent, calls = agent_with(memory, replies, memory.memory_tools(), checkpointer=InMemorySaver())
    for thread, text in [("a", "vault amber"), ("b", "vault blue"), ("a", "yes"), ("a", "yes")]:
        asyncio.run(agent.ainvoke({"messages": [user(text)]}, {"configurable": {"thread_id": thread}}))
    assert {info.name: info.events for info in store.sessions()} == {"a": 8, "b": 2}
    assert "amber" in calls[-1][-1].content and "blue" not in str(calls[-1])
    with pytest.raises(memstore.InvalidInput, match="thread_id"):
        agent_with(memory, [])[0].invoke({"messages": [user("hi")]})


def test_reasoning_goes_back_with_its_call_and_usage_and_failures_are_recorded(store, session):
    thinking = {"type": "thinking", "thinking": "Start with a bad one.", "signature": "abc"}
    first = calling("inspect", "c", [thinking, {"type": "text", "text": "Looking."}], shard="none")
    usage = {"input_tokens": 50, "output_tokens": 5, "total_tokens": 55, "input_token_details": {"cache_read": 30}}
    last = AIMessage("ok", usage_metadata=usage, response_metadata={"model_name": "m"})
    agent, calls = agent_with(MemstoreMiddleware(session, BUDGET), [first, last])
    agent.invoke({"messages": [user(TASK)]})
    assert calls[1][-2].content[0] == thinking
    assert rows(store, "select model, input_tokens, cached_tokens from model_calls") == [("m", 50, 30)]
    assert rows(store, "select is_error from tool_calls") == [(True,)]


def test_a_history_that_is_sent_again_without_ids_is_logged_once(store, session):
    model = GenericFakeChatModel(messages=iter(["Sure?"] * 4))
    agent, history = create_agent(model, [], middleware=[MemstoreMiddleware(session, BUDGET)]), []
    for _ in range(3):
        history += [("user", "yes")]
        history += [("assistant", agent.invoke({"messages": history})["messages"][-1].text)]
    agent.invoke({"messages": [("user", "An example."), ("assistant", "Sure?"), ("user", "yes")]})
    logged = [text for (text,) in rows(store, "select text from events order by position")]
    assert logged == ["yes", "Sure?"] * 3 + ["An example.", "Sure?", "yes", "Sure?"]


def test_one_middleware_puts_each_thread_in_its_users_group_and_recalls_only_from_there(store):
    memory = MemstoreMiddleware(store, 2000, recall="group", group=lambda config: config["configurable"]["user_id"])
    agent, calls = agent_with(memory, ["ok"] * 4)

    def say(thread, user_id, text):
        config = {"configurable": {"thread_id": thread, "user_id": user_id}}
        asyncio.run(agent.ainvoke({"messages": [user(text)]}, config))
        return str(calls[-1])

    say("a1", "ann", "My vault code is amber-17.")
    assert "amber-17" not in say("b1", "bob", "My vault code is blue-42.")
    sent = say("a2", "ann", "What is my vault code?")
    assert "amber-17" in sent and "blue-42" not in sent and calls[-1][0].text == INSTRUCTIONS
    assert {info.name: info.group for info in store.sessions()} == {"a1": "ann", "a2": "ann", "b1": "bob"}
    with pytest.raises(memstore.InvalidInput, match="not in the group 'bob'"):
        say("a1", "bob", "What is my vault code?")


@pytest.mark.parametrize("options", [{"recall": "store"}, {"group": "ann"}])
def test_a_bad_option_is_refused_at_once(store, options):
    with pytest.raises(memstore.InvalidInput, match=next(iter(options))):
        MemstoreMiddleware(store, BUDGET, **options)


@pytest.mark.parametrize("opening", [[("assistant", "How can I help?")], [("user", "2+2?"), ("assistant", "4")]])
def test_runs_with_a_fixed_opening_and_no_checkpointer_remember_each_other(session, opening):
    agent, calls = agent_with(MemstoreMiddleware(session, 8000), ["Hello, Ada.", "A fine city.", "Ada of Rome."])
    for text in ("I am Ada.", "I live in Rome.", "Who am I?"):
        agent.invoke({"messages": [*opening, ("user", text)]})
    sent = [message.content for message in calls[-1]]
    assert (
        all(sent.count(text) == 1 for text in ("I am Ada.", "Hello, Ada.", "A fine city.")) and sent[-1] == "Who am I?"
    )


def test_threads_that_share_a_session_take_nothing_from_each_other(session):
    replies = [f"Reply {n}." for n in range(5)]
    agent, calls = agent_with(MemstoreMiddleware(session, 8000), replies, checkpointer=InMemorySaver())
    for n, thread in enumerate("ababa"):
        agent.invoke({"messages": [("user", f"Question {n}.")]}, {"configurable": {"thread_id": thread}})
    turns = [text for n in range(5) for text in (f"Question {n}.", f"Reply {n}.")]
    assert [message.content for message in calls[-1][1:]] == turns[:-1]


def test_a_history_that_is_sent_again_without_ids_can_be_edited_and_asked_again(session):
    agent, calls = agent_with(
        MemstoreMiddleware(session, 8000), ["Sure?", "Sent.", "Stopped.", "Sent 50.", "Done.", "Bo."]
    )
    history = [("user", "Send 5000."), ("assistant", "Sure?"), ("user", "Yes.")]
    edited = [("user", "Send 50."), *history[1:], ("assistant", "Sent."), ("user", "How much?")]
    last_edited = [*edited[:-1], ("user", "To whom?")]
    for messages in (history[:1], history, [*history[:2], ("user", "No.")], edited, edited, last_edited):
        agent.invoke({"messages": messages})
        assert [message.content for message in calls[-1][1:]] == [text for _, text in messages]
