"""Lists whose caller drops or summarises their start."""

import pytest

from tests.fitting.lists import BUDGET, CHAT, EDITS, NEXT, NOTE, assert_stands, current, logged, talk
from tests.support.messages import assistant, result, rows, system, user

SUMMARY = user("They wanted a room.")
CLEARED = "[Old tool result content cleared]"


@pytest.mark.parametrize(
    ("trimmed", "is_declared"),
    [
        (CHAT[5:], False),
        (CHAT[-1:], False),
        ([SUMMARY, *CHAT[6:]], False),
        ([SUMMARY, assistant("Understood."), *CHAT[6:]], False),
        ([*CHAT[:4], result("c1", CLEARED), *CHAT[5:]], False),
        ([CHAT[3], result("c1", CLEARED), *CHAT[5:]], False),
        ([], False),
        ([CHAT[0], *CHAT[5:]], True),
        ([CHAT[0], SUMMARY, *CHAT[5:]], True),
        ([*CHAT[:4], result("c1", ""), *CHAT[5:]], True),
        ([CHAT[3], result("c1", "Booked"), *CHAT[5:]], True),
        ([*CHAT[:3], *CHAT[5:]], True),
    ],
)
def test_what_a_caller_trims_stays_in_memory_and_its_summary_is_logged(store, fit, trimmed, is_declared):
    fit(CHAT)
    added = [message for message in trimmed if message not in CHAT and message["role"] != "tool"]
    for _ in range(2):
        assert fit([*trimmed, NEXT], trims=is_declared) == [*CHAT, *added, NEXT] == logged(store) == current(store)


def test_declared_trimming_hides_no_edit(fit):
    fit(CHAT)
    assert fit(EDITS["like a placeholder"], trims=True) == EDITS["like a placeholder"]


@pytest.mark.parametrize("start", [[], [SUMMARY]], ids=["a window", "a summary"])
def test_the_first_message_of_a_trimmed_list_can_be_edited(fit, start):
    fit(CHAT)
    fit([*start, *CHAT[6:], NEXT])
    sent = fit([*start, user("Send $50."), CHAT[7], NEXT])
    assert sent == [*CHAT[:6], user("Send $50."), CHAT[7], *start, NEXT]


@pytest.mark.parametrize("start", [2, 6])
def test_the_first_message_can_be_edited_after_a_trim_that_added_nothing(store, fit, start):
    fit(CHAT)
    assert fit(CHAT[start:]) == CHAT == logged(store)
    edited = [user("Changed."), *CHAT[start + 1 :], NEXT]
    assert fit(edited) == [*CHAT[:start], *edited]


def test_a_summary_that_grows_by_as_many_messages_as_it_has_edits_none_of_them(fit):
    history = talk(*(f"Message {number}." for number in range(11)))
    fit(history[:9])
    fit([*talk("So far: four messages.", "Understood."), *history[4:9]])
    summary = talk("So far: six messages.", "Noted.")
    assert fit([*summary, *history[6:]]) == [*history[:9], *summary, *history[9:]]


def test_a_prompt_that_was_rewound_and_is_sent_after_another_reply_keeps_its_one_copy(store, fit):
    fit(talk("Start.", "OK.", "yes", "Booked.", "Pay Ana."))
    fit(talk("Start.", "OK.", "yes"))
    history = talk("Start.", "OK.", "yes", "Which day?", "Monday.", "Done.", "Pay Ana.")
    assert fit(history) == history and logged(store).count(history[-1]) == 1


@pytest.mark.parametrize("how", ["retract", "forget"])
def test_a_trim_to_what_was_taken_out_keeps_all_that_an_insertion_moved_before_it(store, session, fit, how):
    fit(CHAT)
    store.forget(["e7"]) if how == "forget" else session.retract("e7")
    fit(history := EDITS["insertion"])
    assert fit(history[history.index(CHAT[6]) :]) == [one for one in history if one != CHAT[6]]


def test_a_window_that_moves_on_can_edit_its_first_message_or_go_back(fit):
    chat = [(assistant if n % 2 else user)(f"Message {n}.") for n in range(13)]
    for end in range(1, 12, 2):
        fit(chat[max(0, end - 5) : end])
    assert fit([user("Changed."), *chat[9:]]) == [*chat[:8], user("Changed."), *chat[9:]]
    assert fit([*chat[4:6], NEXT]) == [*chat[:6], NEXT]


def test_a_summary_that_is_rewritten_replaces_the_old_one(fit):
    fit(CHAT)
    fit([SUMMARY, *CHAT[6:], NEXT])
    sent = fit([user("They wanted a suite."), *CHAT[6:], NEXT])
    assert sent == [*CHAT, user("They wanted a suite."), NEXT]


def listed(words):
    """A word that starts with "a" is a reply."""
    return [(assistant if word[0] == "a" else user)(word) for word in words.split()]


LONG = "u1 a1 u2 a2 u3 a3 u4"


@pytest.mark.parametrize(
    ("lists", "sent"),
    [
        (["u1", "new a1 u2"], "new a1 u2"),
        ([LONG, "u2 a2 u3 a3 u4", "u2"], "u1 a1 u2"),
        (["u1 a1 u2 a u3 a3 u4 a u5", "u4 a u5", "new a u5 a5 u6"], "u1 a1 u2 a u3 a3 new a u5 a5 u6"),
        ([LONG, "S u3 a3 u4", "u1 a1 new a2 u3 a3 u4"], "u1 a1 new a2 u3 a3 u4"),
        ([LONG, "S aS u3 a3 u4", "S anew u3 a3 u4"], "u1 a1 u2 a2 S anew u3 a3 u4"),
        ([LONG, "u2 a2 u3 a3 u4 a4 u5", f"{LONG} a4 u5", "S aS u3 a3 u4 a4 u5"], f"{LONG} a4 S aS u5"),
        ([LONG, "S u3 a3 u4", "u4 a4 u5", "S u3 a3 u4 a4 u5"], "u1 a1 u2 a2 u3 a3 S u4 a4 u5"),
        ([LONG, "S u3 a3 u4", "-S", "S u3 a3 u4 a4 u5"], f"{LONG} a4 u5"),
        ([LONG, "S u3 a3 u4", "-a3", "S u3 a3 u4"], "u1 a1 u2 a2 u3 S u4"),
        ([LONG, "!u1", "new a1 u2 a2 u3", "u1 a1 u2 a2 u3"], "a1 u2 a2 u3"),
        (["u1 a1 u2 a2 u3", "!a2", "u1 a1 u2", "u1 ax ux a1 u2", "u1 ax ux a1 u2 a2 u3"], "u1 ax ux a1 u2 u3"),
    ],
    ids=[
        "an only prompt is edited as its reply comes",
        "a window that added nothing goes back to its first prompt",
        "a window that added nothing is edited among canned replies",
        "a summary goes when what it told of is back",
        "the answer to a summary is edited",
        "a list that went back and added nothing is summarised",
        "a dropped summary comes back",
        "a summary is forgotten",
        "a message behind a summary is forgotten",
        "an edit of a retracted message is undone",
        "a retracted reply comes back behind an insertion",
    ],
)
def test_a_series_of_lists(store, session, fit, lists, sent):
    """Between the lists, "-" forgets a message and "!" retracts it."""
    store.pin("Be brief.")
    for words in lists:
        if words[0] in "-!":
            refs = rows(store, f"select ref from events where text = '{words[1:]}'")[0]
            store.forget(refs) if words[0] == "-" else session.retract(refs)
        else:
            last = fit(listed(words))
    assert last[1:] == listed(sent)


@pytest.mark.parametrize(
    ("before", "after", "sent"),
    [
        ("u1 u3 a3 u4", "new u3 a3 u4", "new a1 u2 a2 u3 a3 u4"),
        ("u1 u3 a3 u4", "new u4 a4 u5", "new a1 u2 a2 u3 a3 u4 a4 u5"),
        ("u1 a1 u3 a3 u4", "u1 anew u3 a3 u4", "u1 anew u2 a2 u3 a3 u4"),
        ("u1 u3 a3 u4", "u1 new a3 u4", "u1 a1 u2 a2 new a3 u4"),
        ("u1 S u3 a3 u4", "u1 new u3 a3 u4", "u1 a1 u2 a2 u3 a3 new u4"),
    ],
)
def test_an_edit_beside_what_was_trimmed_is_no_summary(fit, before, after, sent):
    for words in (LONG, before):
        fit(listed(words), trims=True)
    assert fit(listed(after), trims=True) == listed(sent)


@pytest.mark.parametrize("start", ["", "S "])
def test_a_window_is_followed_into_a_fork_and_keeps_its_memory_in_an_export(store, open_store, tmp_path, start):
    for words in (LONG, f"{start}u3 a3 u4"):
        store.session("work").fit(listed(words), BUDGET)
    store.export(tmp_path / "all.jsonl")
    (other := open_store("other")).import_file(tmp_path / "all.jsonl")
    sent = other.session("work").fit(listed(f"{start}u3 a3 u4"), BUDGET).messages
    assert sent == listed(f"u1 a1 u2 a2 u3 a3 {start}u4")
    sent = store.session("work").fork("child").fit(listed(f"{start}new a3 u4"), BUDGET).messages
    assert sent == listed(f"u1 a1 u2 a2 new a3 {start}u4")


def test_what_fit_keeps_of_a_window_hides_no_event_from_an_import(store, open_store, tmp_path):
    for opened, name in ((store, "work"), (other := open_store("other"), "play")):
        for words in (LONG, "u2 a2 u3 a3 u4", "u2 u4 a4 u5"):
            opened.session(name).fit(listed(words), BUDGET, trims=True)
    other.export(tmp_path / "all.jsonl")
    store.import_file(tmp_path / "all.jsonl")
    assert store.session("play").context(BUDGET).messages == listed(f"{LONG} a4 u5")


def test_a_window_can_put_a_summary_and_its_answer_in_the_place_of_more_messages(fit):
    history = talk(*(f"Message {number}." for number in range(11)))
    fit(history[:7])
    fit(history[2:9])
    summary = talk("So far: six messages.", "Understood.")
    assert [one for one in fit([*summary, *history[6:]]) if one not in summary] == history


def test_the_words_that_an_edit_replaced_can_be_said_again_at_once(store, fit):
    store.pin("Be brief.")
    fit(talk("Book it?", "Which?", "yes", "Booked.", "Pay it."))
    history = talk("Book it?", "Which?", "no", "Booked.", "Pay it.", "Sure?", "yes")
    assert fit(history)[1:] == history
    assert_stands(store, history)


def test_a_text_that_was_once_edited_keeps_its_one_copy_when_it_moves(store, fit):
    store.pin("Be brief.")
    first = talk("Start.", "One.", "Pay Ana.", "Two.", "Pay Rui.", "Three.", "Go on.")
    edited, swapped = [*first[:2], user("Pay Eva."), *first[3:]], [*first[:2], *first[4:1:-1], *first[5:]]
    both = [*edited[:4], first[2], *first[5:]]
    for history in (first, edited, first, swapped, both, edited, first):
        assert fit(history)[1:] == history
        assert_stands(store, history)
    assert len(logged(store)) == len(first) + 1


def test_a_return_to_an_opening_that_was_edited_is_no_summary(store, fit):
    fit(first := talk("Start.", "OK.", "Pay Ana.", "OK.", "yes"))
    fit(talk("Begin.", "OK.", "Pay Rui.", "Paid.", "Pay Eva.", "Paid.", "Pay Ivo.", "Sure?", "no", "Fine.", "hi"))
    history = [*first[:3], *talk("", "Sure?", "no", "Fine.", "hi")[1:]]
    assert fit(history) == history


def test_a_first_message_that_was_edited_and_then_forgotten_doubles_nothing(store, fit):
    rest = talk("", "OK.", "yes", "Booked.", "yes", "OK.", "yes")[1:]
    fit([user("Start."), *rest])
    fit([user("I am Ana."), *rest])
    rest += [assistant("OK."), user("Pay it.")]
    fit([user("I am Ana."), *rest])
    store.forget([ref for (ref,) in rows(store, "select ref from events where text = 'I am Ana.'")])
    assert fit([user("I am Ana."), *rest, assistant("Paid."), NEXT]) == [*rest, assistant("Paid."), NEXT]


def test_a_retracted_prompt_stays_out_behind_words_that_a_rewind_took_back(store, session, fit):
    fit(talk("Start.", "OK.", "yes", "OK.", "I am Ana.", "OK.", "yes", "OK.", "Pay it."))
    session.retract([ref for (ref,) in rows(store, "select ref from events where text = 'I am Ana.'")])
    fit(talk("Start.", "OK.", "yes", "OK.", "I am Ana."))
    history = talk("Start.", "OK.", "yes", "OK.", "yes", "OK.", "I am Ana.")
    for given in (history, [*history, assistant("Hello."), NEXT]):
        assert fit(given) == [one for one in given if one != history[-1]]


def test_a_window_that_has_dropped_its_summary_can_edit_its_first_message(fit):
    for history in (CHAT, [SUMMARY, *CHAT[5:], NEXT], [*CHAT[6:], NEXT, *NOTE[::-1]]):
        fit(history)
    assert "$5000" not in str(fit([user("Send $50."), CHAT[7], NEXT, *NOTE[::-1]]))


def test_a_summary_before_the_last_prompt_leaves_one_copy_of_it(store, fit):
    fit([*CHAT, NEXT])
    summarised = [SUMMARY, assistant("Understood."), NEXT]
    assert fit(summarised) == [*CHAT, *summarised] and logged(store).count(NEXT) == 1


def test_an_instruction_after_a_summary_stays_in_one_place(fit):
    fit(CHAT)
    history = [SUMMARY, system("Be brief."), *CHAT[6:], NEXT]
    assert fit(history) == fit(history)


def test_a_window_can_rewind_and_return(store, fit):
    fit(CHAT)
    assert fit([*CHAT[2:6], user("Send $50.")]) == [*CHAT[:6], user("Send $50.")]
    assert fit(CHAT[2:]) == CHAT and len(logged(store)) == len(CHAT) + 1


def test_common_words_are_not_taken_for_an_earlier_point(store, fit):
    said = [user("Start."), assistant("OK."), user("go on"), assistant("OK."), user("go on")]
    fit(said)
    for new in ([assistant("Step 3."), user("go on")], [assistant("OK."), user("Stop.")], [user("go on")]):
        said += new
        assert fit(new) == said == logged(store)


def test_a_window_over_repeated_requests_loses_nothing(store, fit):
    history = []
    for turn in range(6):
        history.append(user("go on"))
        assert fit(history[-3:], trims=True) == history
        history.append(assistant(f"Step {turn}."))
    assert current(store) == logged(store) == history[:-1]
