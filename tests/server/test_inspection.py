"""What the server says of the contexts that were given out."""

import itertools

import pytest

from memstore.model.cache_marks import without_marks
from tests.proxy.agents import Chat, Messages, Responses
from tests.proxy.conftest import start, upstream  # noqa: F401
from tests.proxy.test_gemini import Gemini
from tests.support.hosted import error
from tests.support.messages import assistant, system, user, work

RULES = "Keep the handlers pure. " * 150
TOOLS = [{"type": "function", "function": {"name": "shell", "description": "Run a command. " * 50}}]


def test_an_inspection_says_whether_its_context_was_served(open_store, store, serve):
    session, server = store.session("team/work", "team"), serve(store)
    client = server.client("reader")

    def origin(as_of, client=client, session="team/work", **options):
        return "{kind}: {why}".format(**client.send_json("inspect", session=session, as_of=as_of, **options)["origin"])

    first = session.log(user("Go."))
    session.context(1000)
    call, result, _, last = session.log_many(work(2))
    session.context(1000)
    assert origin(first) == origin(last) == origin(None) == "served: "
    assert all("worked_out: No context is on record at this moment" in origin(ref) for ref in (call, result))
    assert all("with these settings" in origin(first, **other) for other in ({"budget": 2000}, {"format": "text"}))
    assert "your query" in origin(first, query="part") and "may" in origin(first, server.client("reader", "team"))
    session.log_many(work(30, 2))
    assert origin("now").startswith("worked_out") and origin(None) == "served: "
    assert "changed: The context on record had" in (said := origin(session.context(1000, "part_7").position))
    assert "evidence for a query" in said
    store.forget([result])
    assert "forgotten" in origin(last) and origin(first) == "served: "
    with open_store(tokenizer=len) as other:
        counted = other.session("counted")
        counted.log(user("Go."))
        counted.context(1000)
        counted.log(assistant("Done."))
        assert origin(None, session="counted") == "served: "


@pytest.mark.parametrize("format", ["openai", "responses", "anthropic", "gemini", "text"])
@pytest.mark.parametrize("own", ["openai", "anthropic"])
def test_another_budget_or_format_keeps_the_agents_instructions_and_tools(session, reader, own, format):
    opening, beside = ([system(RULES)], {}) if own == "openai" else ([], {"system": RULES})
    served = session.fit([*opening, user("Go.")], 8000, format=own, tools=TOOLS, **beside)
    found = reader.send_json("inspect", session="work", budget=4000, format=format)
    assert RULES.strip() in str(found["context"]) and found["tools"] == TOOLS
    assert found["context"]["receipt"]["system_tokens"] == pytest.approx(served.receipt.system_tokens, abs=8)
    reader.send_json("inspect", fails="budget_too_small", session="work", budget=500, format=format)


def test_a_look_from_the_shell_is_not_the_agents(store, session, reader, cli):
    session.log(user("Go."))
    cli("context", "work", "--budget", 2000, "--format", "openai", "--store", store.path)
    assert reader.send_json("inspect", session="work")["origin"]["kind"] == "printed"
    served = session.context(1000)
    session.log(assistant("Done."))
    cli("context", "work", "--budget", 3000, "--format", "openai", "--store", store.path)
    assert reader.send_json("inspect", session="work")["call"]["position"] == served.position
    assert reader.send_json("inspect", session="work", budget=3000)["origin"]["kind"] == "printed"
    growth = reader.read("growth", session="work")
    assert growth["calls"] == growth["share"]["calls"] == 1


def test_before_a_fold_is_the_call_before_it_whatever_its_budget(session, reader):
    session.log_many([user("Go."), *work(25)])
    contexts = [session.context(budget) for budget in (64_000, 32_000, 1000)]
    for step in range(25, 45):
        session.log_many(work(1, step))
        contexts.append(session.context(1000))
        session.log(assistant("And now."))
        contexts.append(session.context(1000))
    pairs = [(one, other) for one, other in itertools.pairwise(contexts) if one.receipt.fold != other.receipt.fold]
    assert len(pairs) > 2
    for before, after in pairs:
        change = reader.read("fold", session="work", position=after.receipt.fold)
        for call, context in ((change["before"], before), (change["after"], after)):
            found = reader.send_json("inspect", session="work", as_of=call["position"], serving=call["serving"])
            assert found["origin"]["kind"] == "served" and found["context"]["messages"] == context.messages
            assert found["choice"]["budget"] == context.receipt.budget
    session.fork("retry")
    assert reader.read("fold", session="retry", position=after.receipt.fold) == change and change["events_left"]
    assert "no fold" in reader.read("fold", fails="not_found", session="work", position=1)


def test_folds_of_a_store_without_the_record_are_listed_and_claim_no_context(store, session, reader):
    for step in range(20):
        session.log_many(work(1, step))
        session.context(1000)
    with store._log.write() as writer:
        writer.drop_servings(["work"])
    growth = reader.read("growth", session="work")
    assert growth["folds"] and not any(one["after"] for one in growth["folds"]) and growth["share"] is None
    assert len(growth["points"]) == 40 and not any(point["call"] for point in growth["points"])
    assert reader.read("fold", session="work", position=growth["folds"][0]["position"])["after"] is None


def test_the_share_is_whole_until_something_is_cut(session, reader):
    history, whole = [system(RULES), user("Go.")], 0
    for step in range(30):
        history += work(1, step)
        whole += session.fork(f"whole-{step}").fit(history, 10**6, tools=TOOLS).tokens
        cut = session.fit(history, 2500, tools=TOOLS).receipt.fold
        session.log_usage("m", {"input_tokens": 100, "output_tokens": 1})
        share = reader.read("growth", session="work")["share"]
        assert (share["tokens"] < share["whole_history_tokens"]) == bool(cut)
    assert cut and share["whole_history_tokens"] == pytest.approx(whole, rel=0.01)


def test_a_request_that_the_upstream_refuses_is_not_said_to_be_served(start, upstream, reader):  # noqa: F811
    proxy, answer = start(), upstream.answer
    upstream.answer = lambda request: error(429, "Slow down.")
    assert proxy.chat("Go.", headers={"X-Memstore-Session": "work"}).status_code == 429
    proxy.stop()
    assert reader.send_json("inspect", session="work")["origin"]["kind"] == "unanswered"
    upstream.answer = answer
    start().chat("Go.", headers={"X-Memstore-Session": "work"})
    assert reader.send_json("inspect", session="work")["origin"]["kind"] == "served"
    assert reader.read("growth", session="work")["calls"] == 1


def test_a_callers_cache_marks_are_not_made_up(start, upstream, reader):  # noqa: F811
    agent = Messages(start(), "work")
    agent.history = [user([{"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral"}}])]
    agent.ask("Done.")
    found = reader.send_json("inspect", session="work")
    assert found["origin"] == {"kind": "served", "why": "Its cache marks are not recorded."}
    assert found["context"]["messages"] == [user([{"type": "text", "text": "Go."}])]


def test_what_a_masking_store_shows_is_not_said_to_be_what_was_sent(start, reader):  # noqa: F811
    Chat(start(redact=True), "work").say("Use ghp_" + "a1B2c3" * 6)
    found = reader.send_json("inspect", session="work")
    assert found["origin"]["kind"] == "changed" and "masks secrets" in found["origin"]["why"]


def test_a_stand_in_for_the_callers_key_is_not_said_to_be_what_was_sent(start, reader):  # noqa: F811
    key = "sk-proj-" + "Zq81" * 8
    Chat(start(), "work", key).say(f"My environment has KEY={key}")
    found = reader.send_json("inspect", session="work")
    assert found["origin"]["kind"] == "changed" and "API key" in found["origin"]["why"] and key not in str(found)


@pytest.mark.parametrize("is_shadow", [False, True])
@pytest.mark.parametrize("host", ["claude", "codex"])
def test_a_hosts_own_instructions_are_shown_where_they_were_sent(start, upstream, reader, host, is_shadow):  # noqa: F811
    proxy = start(is_shadow=is_shadow)
    if host == "claude":
        agent, texts = (
            Messages(proxy, headers={"x-claude-code-session-id": "work"}),
            ["<system-reminder>Use tabs.", "Go."],
        )
        agent.history = [user([{"type": "text", "text": text} for text in texts])]
    else:
        agent = Responses(proxy, headers={"originator": "codex_cli_rs", "session-id": "work", "thread-id": "work"})
        agent.history = [user("<environment_context>Use tabs."), user("Go.")]
    agent.ask("Done.")
    agent.work("Go on.", 12)
    found, body = reader.send_json("inspect", session="work"), upstream.requests[-1].body
    assert found["context"]["receipt"]["fold"] and found["origin"]["kind"] == ("shadow" if is_shadow else "served")
    assert (found["sent_instead"] or found["context"])["messages"] == body[agent.FIELD] and found["tools"] == body[
        "tools"
    ]
    assert "Use tabs." in str(found["context"]["messages"][0])


def test_what_is_recalled_counts_against_the_share(store, reader):
    store.session("earlier", "ann").log_many([user("The vault code is 17."), assistant("Noted.")])
    session = store.session("work", "ann")
    session.log(user("What is the vault code?"))
    assert "17" in session.context(4000, recall="group").text
    share = reader.read("growth", session="work")["share"]
    assert share["tokens"] > 2 * share["whole_history_tokens"]


def origins(reader, session="work"):
    calls = [point["call"] for point in reader.read("growth", session=session)["points"] if point["call"]]
    asked = ({"session": session, "as_of": call["position"], "serving": call["serving"]} for call in calls)
    return [reader.send_json("inspect", **one) for one in asked]


@pytest.mark.parametrize("text", ["Go.", "Half an emoji: \ud83d"])
def test_a_list_that_spells_a_message_otherwise_than_the_log_is_not_said_to_be_served(session, reader, text):
    history = [user([{"type": "text", "text": text}])]
    session.fit(history, 3000)
    history += [assistant("Done."), user("More.")]
    session.fit([dict(reversed(message.items())) for message in history], 3000)
    session.fit([user(text), *history[1:], assistant("Done too."), user("Last.")], 3000)
    found = [one["origin"] for one in origins(reader)]
    assert [one["kind"] for one in found] == ["served", "served", "changed"] and "another form" in found[-1]["why"]


def referring(proxy):
    agent = Responses(proxy, "work")
    send = agent.send
    agent.send = lambda: [one if "call_id" in one else {"type": "item_reference", "id": one["id"]} for one in send()]
    return agent


@pytest.mark.parametrize("options", [{}, {"is_shadow": True}, {"control": 1}], ids=["memory", "shadow", "control"])
@pytest.mark.parametrize(
    ("agent_of", "field"), [(referring, "input"), (lambda proxy: Gemini(proxy, "work", stream="events"), "contents")]
)
def test_a_request_in_a_form_that_the_proxy_tidies_is_served_only_if_it_went_tidied(
    start,  # noqa: F811
    upstream,  # noqa: F811
    reader,
    agent_of,
    field,
    options,
):
    agent_of(proxy := start(**options)).work("Find the rounding fault.", 12)
    proxy.stop()
    found = origins(reader)
    assert any("another form" in one["origin"]["why"] for one in found)
    for one, request in zip(found, upstream.requests, strict=True):
        assert (one["origin"]["kind"] == "served") == (one["context"]["messages"] == request.body[field])


def test_a_controls_trimmed_list_is_not_said_to_be_served(start, upstream, reader):  # noqa: F811
    agent = Chat(proxy := start(control=1), "work")
    for number in range(6):
        agent.history = agent.history[-4:]
        agent.say(f"Part {number}.", f"Did {number}.")
    proxy.stop()
    shown = [one["context"]["messages"] for one in origins(reader) if one["origin"]["kind"] == "served"]
    assert shown == [request.body["messages"] for request in upstream.requests[:3]]
    assert reader.send_json("inspect", session="work", as_of="now")["origin"]["kind"] == "worked_out"


@pytest.mark.parametrize("name", ["work", "retry"])
def test_a_session_from_before_contexts_were_recorded_keeps_its_instructions_and_tools(store, session, reader, name):
    session.fit([system(RULES), user("Go.")], 6000, tools=TOOLS)
    session.log(assistant("Done."))
    session.fork("retry")
    with store._log.write() as writer:
        writer._run("delete from deliveries")
    found = reader.send_json("inspect", session=name)
    assert found["origin"]["kind"] == "worked_out" and found["choice"]["budget"] == 6000 and found["tools"] == TOOLS
    reader.send_json("inspect", fails="budget_too_small", session=name, budget=500)


@pytest.mark.parametrize("marked", [1, 2])
def test_a_cache_mark_that_is_placed_again_does_not_pass_for_the_callers(session, reader, marked):
    history = [user("Go."), assistant("Done."), user("Thanks.")]
    block = {"type": "text", "text": history[marked]["content"], "cache_control": {"type": "ephemeral"}}
    history[marked]["content"] = [block]
    session.pin("Be brief.")
    sent = without_marks(session.fit(history, 3000, format="anthropic").messages)
    found = reader.send_json("inspect", session="work")
    assert (found["origin"]["kind"] == "served") == (found["context"]["messages"] == sent) == (marked == 2)
