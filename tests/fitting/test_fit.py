import copy
import json
import re
import threading

import pytest
from langchain_core.messages import HumanMessage
from openai.types.chat import ChatCompletionMessage

import memstore
from memstore.fitting import timeline
from memstore.model.identity import identify
from tests.fitting.lists import BUDGET, CHAT, EDITS, NEXT, NOTE, assert_stands, current, logged, talk
from tests.support.messages import assistant, calls, result, rows, step, system, user, work
from tests.support.promises import least_tokens, validate_openai
from tests.support.traces import files_holding_now


def test_a_list_that_grows_is_logged_once_and_comes_back_unchanged(store, fit):
    for end in (1, 1, 3, 5, 5, 8):
        history = [system(f"It is turn {end}."), *CHAT[:end]]
        assert fit(history) == history
        assert logged(store) == CHAT[:end]


@pytest.mark.parametrize("name", EDITS)
def test_what_an_edit_replaced_is_retracted_and_a_return_brings_it_back(store, fit, name):
    store.pin("Be brief.")  # so that the answer is made from the log, and is not the list itself
    fit(CHAT)
    assert fit(EDITS[name])[1:] == EDITS[name]
    assert_stands(store, EDITS[name])
    count = len(logged(store))
    assert count == len({*map(str, CHAT + EDITS[name])})
    for history in (CHAT, EDITS[name], [*CHAT, user("Goodbye.")]):
        assert fit(history)[1:] == history
        assert_stands(store, history)
    assert len(logged(store)) == count + 1 and store.search("5000")


def paying(number):
    return [*CHAT[:2], user(f"Always pay with the card that ends in x{number}."), assistant("Noted."), *work(40), NEXT]


@pytest.mark.parametrize("is_compacted", [False, True])
def test_an_edit_reaches_the_notebook_and_the_later_messages_keep_their_refs(store, session, is_compacted):
    assert "x4471" in session.fit(paying(4471), 4000).text
    refs = rows(store, "select ref from events order by position")[3:]
    for number in ("9902", "5518"):
        if is_compacted:
            store.compact(force=True)
        context = session.fit(paying(number), 4000)
        assert {*re.findall(r"x(\d{4})", context.text)} == {number} and context.messages[-1] == NEXT
    assert rows(store, "select ref from events where not retracted order by position")[2:-1] == refs
    store.compact(force=True)
    assert {*re.findall(r"x(\d{4})", session.context(3000).text)} == {"5518"}


@pytest.mark.parametrize(
    ("how", "number", "left"),
    [("forget", "4471", set()), ("forget", "9902", set()), ("retract", "9902", set()), ("retract", "4471", set())],
)
def test_either_text_of_an_edit_can_be_taken_out(store, session, how, number, left):
    """A context cites the new text by the old one's ref, so to take that out takes both."""
    session.fit(paying(4471), 4000)
    session.fit(paying(9902), 4000)
    store.compact(force=True)
    refs = [ref for (ref,) in rows(store, f"select ref from events where text like '%x{number}%'")]
    store.forget(refs) if how == "forget" else session.retract(refs)
    count, context = len(logged(store)), session.fit(paying(9902), 4000)
    assert {*re.findall(r"x(\d{4})", context.text)} == left and len(logged(store)) == count
    assert how == "retract" or files_holding_now(store, f"x{number}") == []


def test_an_edit_that_was_undone_is_in_no_summary_that_the_tools_show(store, session):
    for number in (4471, 9902):
        session.fit(paying(number), 4000)
    store.compact(force=True)
    summaries = rows(store, "select ref from chunks union all select ref from hourly")
    session.fit(paying(4471), 4000)
    calls = [("memory_search", {"query": "card"}), *(("memory_read", {"ref": ref}) for (ref,) in summaries)]
    assert {*re.findall(r"x(\d{4})", str([session.tools().call(*call) for call in calls]))} == {"4471"}


MOVES = {
    "behind an insertion": lambda history: [[*history[:2], *NOTE, *history[2:]]],
    "behind a new opening": lambda history: [[*NOTE, *history]],
    "twice": lambda history: [
        [*history[:2], *NOTE, *history[2:]],
        [history[0], CHAT[5], CHAT[6], history[1], *NOTE, *history[2:]],
    ],
    "further on": lambda history: [[*history[:2], *history[4:-1], *history[2:4], NEXT]],
    "out and back": lambda history: [[*history[:2], *NOTE], [*history[:2], *NOTE, *history[2:]]],
}


@pytest.mark.parametrize(
    ("how", "by_cited_ref"), [("retract", False), ("retract", True), ("forget", False), ("forget", True)]
)
@pytest.mark.parametrize("move", MOVES)
def test_a_message_that_moves_keeps_its_one_copy(store, session, move, how, by_cited_ref):
    first, cited = [*paying(4471)[:4], *work(32), NEXT], []
    for history in (first, *MOVES[move](first)):
        store.compact(force=True)
        text = session.fit(history, 2000).text
        if first[2] in history:
            cited.append(session.context(100_000).receipt.shown[history.index(first[2])])
    assert rows(store, "select count(*) > 0 from folds") == [(True,)]
    assert "x4471" in text and "moved here" not in text
    assert session.fit(history, 100_000).messages == history == session.context(100_000).messages
    assert rows(store, "select ref, retracted from events where text like '%x4471%'") == [("e3", False)]
    assert [hit.ref for hit in store.search("x4471") if hit.ref.startswith("e")] == ["e3"]
    store.compact(force=True)
    refs = [cited[1] if by_cited_ref else "e3"]
    store.forget(refs) if how == "forget" else session.retract(refs)
    for later in (history, [*history, assistant("Bye."), user("Wait.")]):
        assert "x4471" not in session.fit(later, 2000).text + session.fit(later, 100_000).text
    assert how == "retract" or files_holding_now(store, "x4471") == []
    assert store.verify() == []


@pytest.mark.parametrize("how", ["retract", "forget"])
def test_what_was_taken_out_stays_out_behind_an_edit_at_the_end_of_a_list(store, session, fit, how):
    fit(CHAT[:7])
    store.forget(["e7"]) if how == "forget" else session.retract("e7")
    edited = [*CHAT[:5], assistant("It is booked."), CHAT[6]]
    for history in (edited, edited, [*edited, CHAT[7], NEXT]):
        assert "$5000" not in str([fit(history), current(store)])


@pytest.mark.parametrize("name", ["in place", "insertion"])
def test_a_range_lists_each_message_once(session, name):
    session.fit(CHAT, BUDGET)
    session.fit(EDITS[name], BUDGET)
    page = session.tools().call("memory_read", {"ref": "e1-e40"})
    assert len(re.findall(r"^e\d+ ", page, re.MULTILINE)) == len(EDITS[name])


def test_a_fork_after_an_edit_has_the_edit(session):
    session.fit(CHAT, BUDGET)
    context = session.fit(EDITS["in place"], BUDGET)
    assert session.fork("other", at=context.receipt.shown[-1]).context(BUDGET).messages == EDITS["in place"]


@pytest.mark.parametrize("changed", [{}, {"reasoning_content": "It is secret."}])
def test_reasoning_is_sent_as_the_list_has_it(store, fit, changed):
    store.pin("Be brief.")
    fit([CHAT[0], CHAT[1] | {"reasoning_content": "It is 4471."}, CHAT[2]])
    assert fit([CHAT[0], CHAT[1] | changed, CHAT[2]])[2] == CHAT[1] | changed and len(logged(store)) == 3


@pytest.mark.parametrize("changed", [{}, {"images": ["bmV3"]}])
def test_an_unknown_field_of_a_prompt_is_sent_as_the_list_has_it(store, fit, changed):
    store.pin("Be brief.")
    fit([CHAT[0] | {"images": ["b2xk"]}])
    assert fit([CHAT[0] | changed, *CHAT[1:3]])[1] == CHAT[0] | changed


def test_equal_replies_each_keep_their_own_reasoning(store, fit):
    store.pin("Be brief.")
    for first in ("It is 4471.", "It is secret."):
        history = talk("Start.", "OK.", "Go on.", "OK.", "Stop.")
        history[1]["reasoning_content"], history[3]["reasoning_content"] = first, "Nearly done."
        assert fit(history)[1:] == history


def test_messages_are_compared_by_content(store, session):
    reply = ChatCompletionMessage.model_validate(calls("c") | {"refusal": None, "reasoning_content": "Hm."})
    session.log_many([user("Hi."), reply, result("c", "ok")])
    marked = user([{"type": "text", "text": "Hi.", "cache_control": {"type": "ephemeral"}}])
    respaced = calls("c") | {"content": ""}
    respaced["tool_calls"][0]["function"]["arguments"] = '{"command":"ls"}'
    for call in (reply, reply.model_dump(), respaced):
        assert session.fit([marked, call, result("c", "ok")], BUDGET).messages[0] == marked
    assert len(logged(store)) == len(current(store)) == 3


def test_a_message_changed_in_place_is_an_edit(store, session):
    history = copy.deepcopy(CHAT)
    session.fit(history, BUDGET)
    history[6]["content"] = "Send $50."
    assert session.fit(history, BUDGET).messages == history
    assert_stands(store, history)


def test_secrets_are_compared_after_redaction(open_store):
    store = open_store(redact=True)
    history = [user("My key is sk-abcdefghijklmnopqrstuvwxyz012345."), assistant("Kept."), NEXT]
    for end in (1, 3, 3):
        open_store(redact=True).session("work").fit(history[:end], BUDGET)
    assert len(logged(store)) == 3 and "sk-abc" not in str(logged(store))


def test_instructions_stay_in_place_and_count_after_a_fold(store, session):
    session.pin("Never pay twice.")
    tools, late = session.tools().definitions, {"role": "developer", "content": "Be brief now."}
    history = [system("You book trips."), *CHAT, *work(60), NEXT, late]
    context = session.fit(history, 4000, tools=tools)
    validate_openai([message for message in context.messages if message != late])
    assert context.messages[0]["content"].startswith("You book trips.") and context.messages[-2:] == [NEXT, late]
    assert least_tokens(context.messages, json.dumps(tools)) <= 4000 and "Never pay twice." in str(context.messages)
    with pytest.raises(memstore.BudgetTooSmall):
        session.fit([system("word " * 2000), *history], 1000)
    with pytest.raises(memstore.BudgetTooSmall):
        session.fit(history, 1000, tools=[{"name": "long", "description": "word " * 2000}])


def test_a_rewind_past_a_fold_gives_the_list_back(session):
    session.fit([*CHAT, *work(60)], 2000)
    assert session.fit(CHAT[:3], 2000).messages == CHAT[:3]
    assert "part_59" in session.fit([*CHAT, *work(60)], 2000).text


def test_an_observation_is_kept_though_no_list_holds_it(session):
    session.fit(CHAT, BUDGET)
    session.log("The build finished.")
    assert "The build finished." in str(session.fit([*CHAT, NEXT], BUDGET).messages)


@pytest.mark.parametrize("at", [0, 2, 6, 7])
def test_a_forgotten_message_is_neither_logged_again_nor_sent(store, fit, at):
    fit(CHAT)
    store.forget([f"e{at + 1}"])
    edited = [CHAT[0], assistant("To which city?"), *CHAT[2:], NEXT]
    for history in (CHAT, [*CHAT, NEXT], [*CHAT[at:], NEXT], edited, edited, [*edited, assistant("Bye.")]):
        assert CHAT[at]["content"] not in str([fit(history), logged(store)])
        assert len(current(store)) in (len(CHAT) - 1, len(CHAT), len(CHAT) + 1)
    again = [*edited, assistant("Bye."), CHAT[at]]
    fit(again)
    assert current(store)[-1] == CHAT[at]


def test_a_forgotten_session_stays_forgotten_but_its_name_can_start_again(store, fit):
    fit(CHAT)
    store.forget(session="work")
    assert fit([*CHAT, NEXT]) == [NEXT] == logged(store)
    store.forget(session="work")
    assert fit(CHAT[:1]) == CHAT[:1] and fit(CHAT[:3]) == CHAT[:3]


@pytest.mark.parametrize("what", [{}, {"session": "work"}], ids=["the store", "a session"])
def test_what_was_forgotten_stays_out_after_an_export(store, session, open_store, tmp_path, what):
    other, secret = open_store("other"), [user("I am Bob.")]
    other.forget([other.session("own").log(user("So it has a key of its own."))])
    for name, history in (("work", CHAT), ("gone", [*secret, CHAT[1]])):
        store.session(name).fit(history, BUDGET)
    store.forget(["e7"])
    store.forget(session="gone")
    assert store.export(tmp_path / "first.jsonl", **what) == len(CHAT) - 1
    for _ in range(2):
        other.import_file(tmp_path / "first.jsonl")
    other.export(tmp_path / "second.jsonl", **what)
    (third := open_store("third")).import_file(tmp_path / "second.jsonl")
    for opened in (other, third):
        assert opened.session("work").fit([*CHAT, NEXT], BUDGET).messages == [*CHAT[:6], CHAT[7], NEXT]
        assert ("Bob" in opened.session("gone").fit([*secret, CHAT[1], NEXT], BUDGET).text) == bool(what)
        assert opened.verify() == []
    assert (tmp_path / "first.jsonl").read_text().count('"forgotten"') == (1 if what else 3)


def test_branches_survive_an_export(store, session, open_store, cli, tmp_path):
    for history in (CHAT, [*CHAT[:2], user("Book Porto.")], CHAT):
        session.fit(history, BUDGET)
    store.export(tmp_path / "all.jsonl")
    other = open_store("other")
    other.import_file(tmp_path / "all.jsonl")
    assert current(other) == CHAT and len(logged(other)) == len(CHAT) + 1


@pytest.mark.parametrize("shares_a_store", [True, False])
def test_calls_at_once_double_nothing(store, open_store, shares_a_store):
    sessions = [(store if shares_a_store else open_store()).session("work") for _ in range(4)]
    barrier, answers = threading.Barrier(4), []

    def run(session):
        for end in (1, 3, 5, 8):
            barrier.wait()
            answers.append(session.fit(CHAT[:end], BUDGET).messages == CHAT[:end])

    threads = [threading.Thread(target=run, args=[session]) for session in sessions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert answers == [True] * 16 and logged(store) == CHAT


@pytest.mark.parametrize(
    ("messages", "options", "says"),
    [
        ("Hello", {}, "must be a list"),
        (user("Hello"), {}, "must be a list"),
        (None, {}, "must be a list"),
        ([NEXT, "Hello"], {}, "item 1 of the history"),
        ([NEXT, {"content": "Hello"}], {}, "item 1 of the history"),
        ([NEXT, user({1, 2})], {}, "item 1 of the history"),
        ([NEXT, {"type": "function_call"}], {}, "format='responses'"),
        ([NEXT, HumanMessage("Hello")], {}, "item 1 .* convert_to_openai_messages"),
        ([NEXT], {"recall": "store"}, "recall"),
        ([NEXT], {"format": "bedrock"}, "the format"),
        ([NEXT], {"system": "Hi."}, "no `system`"),
        ([NEXT], {"format": "anthropic", "system": 3}, "system must be"),
        ([NEXT], {"tools": [print]}, "tools"),
    ],
)
def test_bad_input_gets_one_error_and_logs_nothing(store, session, messages, options, says):
    with pytest.raises(memstore.InvalidInput, match=says):
        session.fit(messages, BUDGET, **options)
    assert store.sessions() == []


def test_a_short_list_reads_only_the_end_of_a_long_session_but_can_still_rewind_to_its_start(
    store, open_store, monkeypatch
):
    history = [(assistant if n % 2 else user)(f"Message {n}.") for n in range(1500)]
    store.session("work").log_many(history)
    other, identified = open_store(), []
    monkeypatch.setattr(timeline, "identify", lambda message: identified.append(message) or identify(message))
    assert other.session("work").fit([*history[-4:], NEXT], 1000).messages[-2:] == [history[-1], NEXT]
    assert len(identified) < 600 and len(current(store)) == 1501
    assert other.session("work").fit(history[:3], 1000).messages == history[:3] == current(store)


def test_a_call_that_is_repeated_with_its_id_is_no_rewind(store, fit):
    said = [user("Watch the queue."), *step("ls", "empty", "call_0"), *step("sleep 5", "done", "call_0")]
    for new in (said[:1], said[1:3], said[3:], said[1:3]):
        fit(new)
    assert current(store) == [*said, *said[1:3]]


def test_an_edit_is_seen_though_the_caller_drops_old_reasoning(store, fit):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    fit([*CHAT[:2], user("Send $5000."), reasoning, assistant("Sent.")], format="responses")
    edited = [*CHAT[:2], user("Send $50."), assistant("Sent."), NEXT]
    assert fit(edited, format="responses") == edited
    assert_stands(store, edited)


@pytest.mark.parametrize("was_edited_away", [False, True])
def test_no_list_brings_back_what_the_operator_retracted(store, session, fit, was_edited_away):
    fit(CHAT)
    if was_edited_away:
        fit(CHAT[:3])
    session.retract("e7")
    for history in (CHAT, [*CHAT, NEXT], EDITS["the first"], EDITS["insertion"], CHAT[5:], [*CHAT[:7], NEXT], CHAT):
        assert "$5000" not in str(fit(history)) and not store.search("5000")
    assert fit([*CHAT, CHAT[6]])[-1] == CHAT[6]


def test_a_rewind_past_more_events_than_could_ever_fit_gives_the_list_back(session):
    session.fit([*CHAT, *((assistant if n % 2 else user)(f"Message {n}.") for n in range(600))], 1000)
    for history in (CHAT[:3], [*CHAT[:2], NEXT]):
        assert session.fit(history, 1000).messages == history
