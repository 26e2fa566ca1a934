import asyncio

import pytest
from agents import Agent, RunConfig, Runner, Usage, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

import memstore
from memstore.integrations.agents import Session
from tests.support.loops import BUDGET, INSTRUCTIONS, PIN, STEPS, TASK, in_new_process, inspect, while_locked
from tests.support.messages import rows, user
from tests.support.promises import least_tokens, validate_responses


def script(steps):
    calls = [[function_call("inspect", {"shard": n}, call_id=f"c{n}")] for n in range(steps)]
    return ScriptedModel([*calls, [assistant_message("Audited.")]])


async def run(memory, model, text=TASK, tools=(), streamed=False, **options):
    agent = Agent("a", instructions=INSTRUCTIONS, model=model, tools=[function_tool(inspect), *tools], **options)
    config = RunConfig(call_model_input_filter=memory.call_model_input_filter, tracing_disabled=True)
    arguments = {"session": memory, "hooks": memory.hooks, "run_config": config, "max_turns": STEPS + 1}
    if not streamed:
        return await Runner.run(agent, text, **arguments)
    async for _ in Runner.run_streamed(agent, text, **arguments).stream_events():
        pass


def check(call):
    assert least_tokens(call.input, call.system_instructions) <= BUDGET
    assert call.system_instructions.startswith(INSTRUCTIONS) and PIN in call.system_instructions
    assert TASK in str(call.input)
    validate_responses(call.input)


@pytest.mark.parametrize(("steps", "streamed"), [pytest.param(STEPS, False, marks=pytest.mark.slow), (25, True)])
def test_a_long_loop_keeps_its_budget_and_pin(store, session, steps, streamed):
    session.pin(PIN)
    model = script(steps)
    asyncio.run(run(Session(session, BUDGET), model, streamed=streamed))
    assert len(model.calls) == steps + 1 and store.sessions()[0].events == 2 * steps + 2
    for shard, call in enumerate(model.calls, -1):
        check(call)
        assert shard < 0 or call.input[-1]["output"] == inspect(shard)
    if steps == STEPS:
        in_new_process("tests.integrations.test_agents", "resume", store.path)
        assert store.sessions()[0].events == 2 * steps + 4


def resume(path):
    with memstore.open(path, schedule=False) as store:
        model = script(0)
        asyncio.run(run(Session(store.session("work"), BUDGET), model, "continue"))
    check(model.last_call)
    assert "Audited." in str(model.last_call.input)


def test_pop_and_clear_hide_items_and_destroy_nothing(store, session):
    async def main():
        memory, items = Session(session, BUDGET), [user(word) for word in ("alpha", "beta", "gamma")]
        await while_locked(store, memory.add_items(items))
        assert [await memory.get_items(limit) for limit in (None, 2, 0, -1)] == [items, items[1:], [], []]
        assert await while_locked(store, memory.pop_item()) == items[2]
        assert await memory.get_items(1) == [items[1]] and session.context(BUDGET).messages == items[:2]
        store.compact(force=True)
        await memory.clear_session()
        assert (await memory.get_items(), await memory.pop_item()) == ([], None)
        await memory.add_items([items[2]])
        assert await memory.get_items() == [items[2]] and "alpha" not in session.context(BUDGET).text

    asyncio.run(main())
    assert rows(store, "select count(*) from events") == [(4,)]


def test_the_tools_see_only_their_session(store, session):
    session.log("the vault code is amber-17")
    store.session("other").log("the vault code is blue-42")
    memory = Session(session, BUDGET)
    model = ScriptedModel(
        [[function_call("memory_search", {"query": "vault"}, call_id="c")], [assistant_message("ok")]]
    )
    asyncio.run(run(memory, model, tools=memory.tools()))
    output = model.last_call.input[-1]["output"]
    assert "amber-17" in output and "blue-42" not in output


def test_an_agent_run_as_a_tool_keeps_its_own_input_and_gets_the_pins(session):
    session.pin(PIN)
    inner = script(1)
    tool = Agent("inner", model=inner, tools=[function_tool(inspect)]).as_tool("ask", "Ask.")
    outer = ScriptedModel([[function_call("ask", {"input": "Only this."}, call_id="o")], [assistant_message("ok")]])
    asyncio.run(run(Session(session, BUDGET), outer, tools=[tool]))
    assert inner.last_call.input[0]["content"] == "Only this." and len(inner.last_call.input) == 3
    assert PIN in inner.last_call.system_instructions


def test_an_agent_run_as_a_tool_keeps_the_budget_even_when_given_the_users_own_words(store, session):
    session.pin(PIN)
    store.pin("Be brief.")
    inner = script(30)
    agent = Agent("inner", instructions=INSTRUCTIONS, model=inner, tools=[function_tool(inspect)])
    steps = [function_call("inspect", {"shard": 99}, call_id="i"), function_call("ask", {"input": TASK}, call_id="o")]
    outer = ScriptedModel([*([step] for step in steps), [assistant_message("ok")]])
    asyncio.run(run(Session(session, BUDGET), outer, tools=[agent.as_tool("ask", "Ask.", max_turns=31)]))
    assert len(inner.calls) == 31 and inner.last_call.input[-1]["output"] == inspect(29)
    for call in inner.calls:
        check(call)
        assert call.system_instructions.count("Be brief.") == 1 and "shard_99" not in str(call.input)
    assert sorted(info.events for info in store.sessions()) == [6, 61]


@pytest.mark.parametrize("streamed", [False, True])
def test_each_response_is_billed_once(store, session, streamed):
    usage = Usage(requests=1, input_tokens=100, output_tokens=7)
    usage.input_tokens_details.cached_tokens = 60
    outputs = function_call("inspect", {"shard": 1}, call_id="c"), assistant_message("ok")
    model = ScriptedModel([ModelStep([output], usage) for output in outputs])
    model.model = "gpt-x"
    asyncio.run(run(Session(session, BUDGET), model, streamed=streamed))
    billed = rows(store, "select model, input_tokens, cached_tokens, output_tokens from model_calls")
    assert billed == [("gpt-x", 100, 60, 7)] * 2


def test_the_budget_holds_after_a_handoff(session):
    session.pin(PIN)
    model = script(20)
    second = Agent("b", instructions=INSTRUCTIONS, model=model, tools=[function_tool(inspect)])
    first = ScriptedModel([[function_call("transfer_to_b", {}, call_id="h")]])
    asyncio.run(run(Session(session, BUDGET), first, handoffs=[second]))
    assert len(model.calls) == 21
    for call in model.calls:
        check(call)


def test_mistakes_are_named(session):
    session.pin(PIN)
    with pytest.raises(memstore.BudgetTooSmall) as small:
        asyncio.run(run(Session(session, 100), script(0)))
    asyncio.run(run(Session(session, small.value.minimum), script(0)))
    config = RunConfig(call_model_input_filter=Session(session, BUDGET).call_model_input_filter, tracing_disabled=True)
    with pytest.raises(memstore.InvalidInput, match="session="):
        asyncio.run(Runner.run(Agent("a", model=script(0)), TASK, run_config=config))


def test_recall_reaches_the_group_but_not_an_agent_behind_a_handoffs_filter(store):
    store.session("yesterday", "ann").log(user("My vault code is amber-17."))
    memory, behind = Session(store.session("today", "ann"), 2000, recall="group"), script(2)
    second = Agent("b", model=behind, tools=[function_tool(inspect)])
    steps = function_call("inspect", {"shard": 99}, call_id="i"), function_call("transfer_to_b", {}, call_id="h")
    first = ScriptedModel([[step] for step in steps])
    handoffs = [handoff(second, input_filter=remove_all_tools)]
    asyncio.run(run(memory, first, "What is my vault code?", handoffs=handoffs))
    assert ["amber-17" in str(call.input) for call in (*first.calls, *behind.calls)] == [True] * 2 + [False] * 3
    assert "shard_99" not in str([call.input for call in behind.calls])


def test_a_wrong_group_gets_no_items(store):
    store.session("chat", "ann").log(user("My code is amber-17."))
    with pytest.raises(memstore.InvalidInput, match="group"):
        asyncio.run(Session(store.session("chat", "bob"), BUDGET).get_items())
