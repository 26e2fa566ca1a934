"""Which session a request belongs to."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import memstore
from tests.proxy.agents import Chat, Messages, Responses
from tests.proxy.checks import PIN, assert_logged_once, last_position, logged, rows, texts, tokens_in
from tests.support.hosted import chat, error
from tests.support.traces import files_holding_now


def session_of(answer):
    return answer.headers["x-memstore-session"]


def test_the_headers_name_the_session_and_its_group(proxy, store, upstream):
    store.session("other", group="team").pin(PIN, shared=True)
    proxy.chat("Hello", headers={"x-memstore-session": "work", "x-memstore-group": "team"})
    assert texts(store, "work") == ["Hello", "Done."] and PIN in upstream.requests[0].text


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"x-memstore-session": ""}, "X-Memstore-Session"),
        ({"x-memstore-group": "g" * 300}, "X-Memstore-Group"),
        ({"x-memstore-session": "work", "x-memstore-group": "other"}, "not in the group 'other'"),
    ],
)
def test_a_wrong_header_is_refused(proxy, store, upstream, headers, cause):
    store.session("work", group="team").log("Hello")
    answer = proxy.chat("Hello", headers=headers)
    assert answer.status_code == 400 and cause in answer.json()["error"]["message"] and upstream.requests == []


def test_with_a_header_an_edit_retracts(proxy, store):
    for prompt in ("Use Postgres.", "Use SQLite."):
        proxy.chat("Plan it.", "Which?", prompt, headers={"x-memstore-session": "work"})
    assert texts(store) == ["Plan it.", "Which?", "Use SQLite.", "Done."]


def test_without_a_header_two_branches_both_go_on(proxy, upstream, store, kind):
    one, other = kind(proxy), kind(proxy)
    one.work("Find the rounding fault.", 14)
    other.history = copy.deepcopy(one.history)
    for _ in range(3):
        one.say("Use Postgres.")
        assert "SQLite" not in upstream.requests[-1].text
        other.say("Use SQLite.")
        assert "Postgres" not in upstream.requests[-1].text and "rounding fault" in upstream.requests[-1].text
    parent, child = sorted(store.sessions(), key=lambda info: bool(info.parent))
    assert child.parent == parent.name and texts(store).count("Find the rounding fault.") == 1
    assert texts(store, parent.name)[-6:] == ["Use SQLite.", "Done."] * 3
    assert texts(store, child.name) == ["Use Postgres.", "Done."] * 3


@pytest.mark.parametrize("at", [0, 2])
def test_an_edit_of_an_early_message_stores_only_what_differs(proxy, upstream, store, at):
    agent = Chat(proxy)
    store.pin(PIN)
    for number in range(4):
        agent.say(f"Request {number}", reply=f"Reply {number}")
    agent.history[at]["content"] = "Another request"
    agent.say("Go on.")
    assert upstream.requests[-1].body["messages"][1:] == agent.history[:-1]
    assert [info.events for info in store.sessions()] == [11]


def test_going_back_several_turns_forks_and_takes_nothing_back(proxy, store):
    agent = Chat(proxy)
    for number in range(4):
        agent.say(f"Request {number}", reply=f"Reply {number}")
    del agent.history[2:]
    agent.say("Another request")
    assert sorted(info.events for info in store.sessions()) == [2, 8] and len(logged(store)) == 10


@pytest.mark.parametrize("session", ["work", None])
@pytest.mark.parametrize("length", [1, 2, 4])
def test_a_side_request_retracts_nothing(proxy, upstream, store, session, length):
    agent = Chat(proxy, session)
    for number in range(3):
        agent.say(f"Request {number}", reply=f"Reply {number}")
    side = [{"role": "system", "content": "Write a title."}, *agent.history[:length]]
    side += [{"role": "user", "content": "The title?"}] * (length > 1)
    agent.client.chat.completions.create(model="m", messages=side)
    assert upstream.requests[-1].body["messages"] == side and len(logged(store)) >= 6
    agent.say("Go on.")
    assert upstream.requests[-1].body["messages"][1:] == agent.history[:-1] and logged(store)


def test_an_edit_under_new_instructions_is_logged_once_its_client_goes_on(proxy, store):
    headers, other = {"x-memstore-session": "work"}, {"role": "system", "content": "Be brief."}
    proxy.chat("Plan it.", "Which?", "Use Postgres.", headers=headers)
    for contents in (["Plan it.", "Which?", "Use SQLite."], ["Plan it.", "Which?", "Use SQLite.", "Done.", "Go on."]):
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(contents)]
        proxy.chat(headers=headers, messages=[other, *messages])
    kept = [message["content"] for message in store.session("work").context(999).messages]
    assert kept == ["Plan it.", "Which?", "Use SQLite.", "Done.", "Go on.", "Done."]


@pytest.mark.parametrize("rewrites", ["its prompt", "the reply"])
def test_a_client_that_rewrites_its_last_turn_stays_in_one_session(proxy, store, rewrites):
    agent = Chat(proxy)
    for number in range(12):
        agent.say(f"Context: page {number}. Question {number}", reply=f"Reply {number}")
        agent.history[-2 if rewrites == "its prompt" else -1]["content"] = f"Step {number}"
    assert [info.events for info in store.sessions()] == [3 * 12 - 1]


def said(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize(
    "sent",
    [
        lambda history, turn: [*history[:-1], said(f"Documents {turn}"), history[-1]],
        lambda history, turn: [*history, said(f"State {turn}")],
        lambda history, turn: [said(f"Time {turn}"), *history],
    ],
    ids=["before the prompt", "after it", "first"],
)
def test_a_passing_message_leaves_a_client_in_its_session(proxy, upstream, store, sent):
    history = []
    for turn in range(12):
        history.append(said(f"Question {turn}"))
        upstream.openai.script.append(reply := {"role": "assistant", "content": f"Reply {turn}"})
        proxy.chat(messages=sent(history, turn))
        history.append(reply)
    assert [info.events for info in store.sessions()] == [36]


def test_a_note_that_moves_with_the_end_leaves_a_client_in_its_session(proxy, upstream, store):
    history = []
    for turn in range(12):
        history.append(said(f"Question {turn}"))
        upstream.openai.script.append(reply := {"role": "assistant", "content": f"Reply {turn}"})
        proxy.chat(messages=[*history[:-3], said("A note."), *history[-3:]])
        history.append(reply)
    assert len(store.sessions()) == 1 and store.sessions()[0].events < 6 * 12


def test_requests_that_open_with_the_same_examples_store_them_once_and_retract_nothing(proxy, store):
    for number in range(5):
        proxy.chat("Is it red?", "Done.", "Is it blue?", "Done.", f"Question {number}")
    assert len(logged(store)) == 4 + 5 * 2 and len({info.parent for info in store.sessions()}) == 2


def test_a_forgotten_message_stays_out_of_a_window_with_no_name(proxy, upstream, store):
    agent = Chat(proxy)
    for number, text in enumerate(["Hello", "Go on.", "I am tangerine.", "And on.", "And on."]):
        if number == 3:
            store.forget([ref for (ref,) in rows(store, "select ref from events where text like '%tangerine%'")])
        agent.history = agent.history[-4:]
        agent.say(text, reply=f"Reply {number}")
        assert ("tangerine" in upstream.requests[-1].text + str(texts(store))) == (number == 2)


def test_a_titler_under_the_sessions_name_gets_only_its_own_words(proxy, upstream, store):
    agent, titler = Chat(proxy, "work"), {"role": "system", "content": "Write a title."}
    for number in range(3):
        agent.say(f"Request {number}", reply=f"Reply {number}")
    for start in ([], agent.history, agent.history[:2]):
        agent.client.chat.completions.create(model="m", messages=[titler, *start, said("The title?")])
        assert upstream.requests[-1].body["messages"] == [titler, *start, said("The title?")]
    assert texts(store)[:6] == [message["content"] for message in agent.history]


def test_conversations_that_open_with_the_same_words_stay_apart(proxy, upstream, store):
    names = {session_of(proxy.chat("Hello")) for _ in range(3)}
    later = [session_of(proxy.chat("Hello", "Done.", prompt)) for prompt in ("A", "A", "B")]
    assert len(names) == 3 and set(later) == names
    assert session_of(proxy.chat("Hello", "Done.", "B", "Done.", "More")) == later[2]
    assert len(logged(store)) == 14


@pytest.mark.parametrize("turns", [1, 2])
def test_the_same_request_at_once_gets_sessions_of_its_own(proxy, upstream, store, turns):
    if turns == 2:
        proxy.chat("Hello")
    together = threading.Barrier(5, timeout=30)
    upstream.openai.answer = lambda _: {"role": "assistant", "content": f"Sample {together.wait()}"}
    with ThreadPoolExecutor(5) as pool:
        answers = list(pool.map(lambda _: proxy.chat(*["Hello", "Done.", "Guess"][: 2 * turns - 1]), range(5)))
    for answer in answers:
        text = store.session(session_of(answer)).context(999).text
        assert text.count("Sample") == text.count("Hello") == 1 and text.count("Guess") == turns - 1
        assert answer.json()["choices"][0]["message"]["content"] in text
    assert logged(store)


def test_a_retry_after_an_error_logs_nothing_twice(proxy, upstream, store):
    for history in (["Hello"], ["Hello", "Done.", "A"], ["Hello", "Done.", "A", "Done.", "B"]):
        upstream.openai.script += [error(429), error(500)]
        assert [proxy.chat(*history).status_code for _ in range(3)] == [429, 500, 200]
    assert texts(store) == ["Hello", "Done.", "A", "Done.", "B", "Done."]


@pytest.mark.parametrize(
    "who",
    [
        lambda name: {"headers": {"authorization": f"Bearer {name}"}},
        lambda name: {"user": name},
        lambda name: {"safety_identifier": name},
        lambda name: {"metadata": {"user_id": name}},
    ],
    ids=["key", "user", "safety_identifier", "metadata"],
)
def test_filing_never_crosses_keys_or_end_users(proxy, upstream, who):
    upstream.openai._chat = lambda body: chat("Done.")
    name = session_of(proxy.chat("Hello", **who("one")))
    later = [session_of(proxy.chat("Hello", "Done.", "More", **who(user))) for user in ("two", "one")]
    assert later[0] != name == later[1]


def test_filing_grants_nothing_of_the_session(proxy, upstream, store):
    name = session_of(proxy.chat("Hello"))
    with pytest.raises(memstore.InvalidInput, match="X-Memstore-Session"):
        store.session(name).pin(PIN)
    store.session(name).note("finding", "tangerine")
    store.session(name).log("tangerine")
    proxy.chat("Hello", "Done.", "My word is tangerine too.")
    for headers in ({}, {"x-memstore-session": name}):
        assert session_of(proxy.chat("Hello", "Done.", "More", headers=headers)) == name
        assert "tangerine" not in upstream.requests[-1].text
    proxy.chat("What do you know?", headers={"x-memstore-session": name})
    assert upstream.requests[-1].body["messages"] == [{"role": "user", "content": "What do you know?"}]


def test_an_unnamed_request_never_joins_a_named_session(proxy, store):
    proxy.chat("Hello", headers={"x-memstore-session": "work"})
    assert session_of(proxy.chat("Hello", "Done.", "More")) != "work"


def test_a_strangers_reasoning_is_not_sent_with_the_same_words(proxy, upstream, store):
    store.pin(PIN)
    upstream.openai.script.append({"role": "assistant", "content": "Hi.", "reasoning_content": "She is tangerine."})
    proxy.chat("Hello")
    proxy.chat("Hello", "Hi.", "More")
    assert "tangerine" not in upstream.requests[-1].text and len(store.sessions()) == 1


@pytest.mark.parametrize("session", ["work", None])
def test_a_caller_that_keeps_a_window_is_remembered_only_by_name(proxy, upstream, session):
    agent = Chat(proxy, session)
    for number in range(8):
        agent.history = agent.history[-2:]
        agent.say(f"Request {number}", reply=f"Reply {number}")
    assert ("Request 0" in upstream.requests[-1].text) == bool(session)


@pytest.mark.parametrize("shares", ["nothing", "by a fork"])
def test_a_forgotten_conversation_stays_out_and_leaves_others_their_opening(proxy, upstream, store, shares):
    ann = ["Hello", "Done.", "I am tangerine.", "Done.", "Go on.", "Done."]
    for end in (1, 3, 5):
        name = session_of(proxy.chat(*ann[:end]))
    if shares == "nothing":
        proxy.chat("Hello")
    assert session_of(proxy.chat("Hello", "Done.", "I am Bob.")) != name
    store.forget(session=name)
    for later in (["Who am I?"], ["Who am I?", "Done.", "Sure?"]):
        for history in (["Hello", "Done.", "I am Bob.", "Done.", *later], [*ann, *later]):
            proxy.chat(*history)
            sent = [message["content"] for message in upstream.requests[-1].body["messages"]]
            assert sent == (history if "I am Bob." in history else later)
    assert files_holding_now(store, "tangerine") == []


def test_what_goes_on_from_a_forgotten_conversation_takes_no_history_from_any_list(proxy, upstream, store):
    def sent(*history):
        proxy.chat(*history)
        return [message["content"] for message in upstream.requests[-1].body["messages"]]

    store.forget(session=session_of(proxy.chat("Hello")))
    ann = ["Hello", "Done.", "I am Ann."]
    assert sent(*ann) == ann[2:]
    proxy.chat("Hello")
    for bob in (["Hello", "Done.", "I am Bob."], ["Hello", "Done.", "I am Cy."], ["Hello", "Done.", "I am Di."]):
        assert sent(*bob) == bob
    upstream.openai.script.append({"role": "assistant", "content": "Hello, Ann."})
    ann += ["Done.", "Who am I?"]
    assert sent(*ann) == ann[2:]
    ann = [*ann[2:], "Hello, Ann.", "Sure?"]  # her client has dropped the start too
    assert sent(*ann) == ann


@pytest.mark.parametrize("at", [2, 6])
def test_a_retraction_follows_its_conversation_into_a_fork(proxy, upstream, store, at):
    agent = Chat(proxy)
    for number in range(6):
        agent.say(f"Request {number}", reply=f"Reply {number}")
    (name,), text = [info.name for info in store.sessions()], agent.history[at]["content"]
    store.session(name).retract([ref for (ref,) in rows(store, "select ref from events where text = ?", text)])
    agent.history = [*agent.history[:4], {"role": "user", "content": "Another request"}, *agent.history[5:8]]
    for _ in range(2):
        agent.say("Go on.")
        assert text not in upstream.requests[-1].text and len(store.sessions()) == 2


@pytest.mark.parametrize("window", [2, 3, 4])
@pytest.mark.parametrize("reply", ["Done.", "That is done. " * 10])
def test_windows_that_end_alike_get_no_other_conversations_history(proxy, upstream, window, reply):
    agents = {"tangerine": Chat(proxy), "zanzibar": Chat(proxy)}
    for word, agent in agents.items():
        agent.say(f"My word is {word}.", reply=f"Keep {len(word)} letters?")
    for agent in agents.values():
        agent.say("yes", reply=reply)
    agent = agents["tangerine"]
    agent.history = agent.history[1 - window :]
    agent.say("Which word?")
    assert "zanzibar" not in upstream.requests[-1].text


def test_a_fixed_greeting_joins_no_conversation(proxy, upstream):
    agent, other = Chat(proxy), Chat(proxy)
    agent.say("My word is tangerine.", reply="How can I help?")
    other.history = [{"role": "assistant", "content": "How can I help?"}]
    other.say("What do you know?")
    assert "tangerine" not in upstream.requests[-1].text


def test_a_caller_that_strips_replies_stays_in_its_session(proxy, store):
    agent = Chat(proxy)
    for number in range(3):
        agent.say(f"Request {number}", reply=f"\nReply {number}\n")
        agent.history[-1]["content"] = f"Reply {number}"
    assert len(store.sessions()) == 1 and len(logged(store)) == 6


def test_a_forgotten_message_is_neither_logged_again_nor_sent(proxy, upstream, store):
    agent = Chat(proxy)
    for text in ("Hello", "My password is tangerine.", "Go on."):
        agent.say(text)
    store.forget([ref for (ref,) in rows(store, "select ref from events where text like '%tangerine%'")])
    agent.say("And on.")
    assert "tangerine" not in upstream.requests[-1].text + str(texts(store)) and len(store.sessions()) == 1


@pytest.fixture
def claude(proxy, store):
    agent = Messages(proxy, headers={"x-claude-code-session-id": "abc"})
    store.pin(PIN)
    agent.work("Find the rounding fault.", 14)
    return agent


@pytest.mark.parametrize(
    "side",
    [
        {"output_config": {"format": {"type": "json_schema", "schema": {}}}},
        {"system": "Say whether this command is safe."},
        {"system": "You check the work.", "tools": [{"name": "verdict", "input_schema": {"type": "object"}}]},
        {"system": "Describe this conversation.", "has_history": True},
    ],
    ids=["title", "no tools", "other tools", "with the history"],
)
def test_a_hosts_side_request_passes_through(claude, upstream, store, side):
    side, before = dict(side), last_position(store)
    history = claude.history[:1] + claude.history[-1:] if side.pop("has_history", False) else []
    messages = [*history, {"role": "user", "content": "rm -rf build"}]
    claude.client.messages.create(model="m", max_tokens=9, messages=messages, extra_body=side)
    assert upstream.requests[-1].body == {"model": "m", "max_tokens": 9, "messages": messages, **side}
    assert last_position(store) == before
    claude.say("Go on.")
    assert_logged_once(store, claude.history, "abc")


def test_a_hosts_question_about_the_history_is_fitted_but_not_logged(claude, upstream, store):
    before = last_position(store)
    claude.say("<system-reminder>This is a side question from the user.</system-reminder> Where are we?")
    assert last_position(store) == before and upstream.refusals == []
    assert "Where are we?" in upstream.requests[-1].text and tokens_in(upstream.requests[-1].body) <= 3000


def test_a_host_that_goes_back_to_its_first_prompt_takes_back_all(claude, upstream, store):
    claude.history = []
    claude.say("Write the docs instead.")
    assert texts(store) == ["Write the docs instead.", "Done."] and "rounding" not in upstream.requests[-1].text


def test_a_hosts_last_call_is_logged_though_it_never_comes_back(claude, proxy, store):
    claude.api.script.append(claude.call())
    claude.say("Go on.")
    proxy.stop()
    assert_logged_once(store, claude.history, "abc")


def test_a_compaction_that_leaves_out_the_last_messages_retracts_nothing(claude, upstream, store):
    whole, claude.history = claude.history, claude.history[:-3]
    claude.say("CRITICAL: Respond with TEXT ONLY. Summarise the above.")
    assert "Summarise the above." in upstream.requests[-1].text and tokens_in(upstream.requests[-1].body) <= 3000
    assert_logged_once(store, whole, "abc")


def test_a_host_that_gets_the_same_summary_twice_keeps_the_work_between_them(proxy, upstream, store):
    codex = Responses(proxy, headers={"thread-id": "abc"})
    codex.work("Find the fault.", 1)
    for summary_id in ("msg_a", "msg_b"):
        text = "Another language model started to solve this problem. (no summary available)"
        codex.history = [codex.history[0], {"type": "message", "id": summary_id, "role": "user", "content": text}]
        codex.ask(f"Went on from {summary_id}.")
        codex.work("Go on.", 1)
    assert "Went on from msg_a." in upstream.requests[-1].text
    assert rows(store, "select count(*) from events where retracted") == [(0,)]
