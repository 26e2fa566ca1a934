"""Evidence brings what was said later, and an envelope recalls nothing."""

import itertools
import json

import pytest

from memstore.integrations.hooks.briefing import brief
from memstore.search.envelopes import without_envelope
from memstore.search.lookup import Lookup
from tests.support.groups import crowd_out
from tests.support.messages import assistant, user

# A question, what it finds, and what was said later.
CHANGED = {
    "announced": ("Post it to my address.", "My address is 3 Mill Lane.", "We have moved to 9 Quay Side."),
    "by a rare word": (
        "Which broker runs the queue?",
        "The broker is Kestrel.",
        "Kestrel is gone since May; ask Osprey.",
    ),
    "twice": (
        "Which city is home?",
        "Home is the city of Ghent.",
        "Left Ghent for Turin.",
        "After Turin, Oslo is new.",
    ),
    "in another language": ("Who is my dentist?", "My dentist is Dr Vale.", "Ahora me atiende la doctora Ruiz."),
    "with no spaces": ("我的快递地址是什么？", "我的快递地址是朝阳路5号。", "上周搬到南京路9号了。"),
    "asked for": ("Post it to my address.", "My address is 3 Mill Lane.", "Can you change it to 9 Quay Side?"),
    "asked for in German": ("Meine Adresse?", "Meine Adresse ist Am Bach 3.", "Könnt ihr ab sofort Kaiweg 9 nehmen?"),
    "with no sign": ("What is my surname?", "My surname is Hale.", "Got married, so it is Lindqvist."),
}


def chats(store, clock, texts):
    refs = []
    for text in texts:
        name = f"chat-{len(store.sessions())}"
        refs.append(store.session(name, group="maya").log_many([user(text), assistant("Noted.")])[0])
        clock.advance(days=1)
    return refs


@pytest.mark.parametrize("how", CHANGED)
def test_a_statement_brings_its_update(store, clock, how):
    question, *said = CHANGED[how]
    small_talk = [f"How wide is rug {number}?" for number in range(30)]
    chats(store, clock, [said[0], *small_talk, *said[1:]])
    crowd_out(store, "maya")
    today = store.session("today", group="maya")
    asked = today.context(4000, question, recall="group")
    today.log(user(question))
    for context in (asked, today.context(4000, recall="group"), store.context(1000, question)):
        places = [context.text.rindex(text) for text in said]
        assert places == sorted(places)


def test_an_update_comes_before_weaker_matches(store, clock):
    question, old, new = CHANGED["announced"]
    chats(store, clock, [old, new, *(f"Can you post rug {number} to an address abroad?" for number in range(80))])
    text = store.context(700, f"{question} It is Mill Lane.").text
    assert old in text and new in text and "post rug" in text


def test_no_earlier_statement_no_question_and_nothing_retracted_is_an_update(store, clock):
    question, old, new = CHANGED["announced"]
    refs = chats(store, clock, ["We moved the sofa.", old, "Has the shop moved?", "We moved to 1 Wrong Way.", new])
    store.session("chat-3").retract(refs[3])
    recalled = store.context(2000, question).receipt.recalled
    assert [ref for ref in refs if ref in recalled] == [refs[1], refs[4]]


def test_a_prompts_evidence_brings_the_update(store, clock):
    question, old, new = CHANGED["announced"]
    chats(store, clock, [old, new])
    told = brief(store, "today", True, {"hook_event_name": "UserPromptSubmit", "prompt": question})
    assert new in told["hookSpecificOutput"]["additionalContext"]


def as_json(number, text):
    info = {"message_id": f"m{9000 + number}", "sender": ["Robin Oak", "Sam"][number % 2], "channel": "family chat"}
    return f"Conversation info:\n```json\n{json.dumps(info, indent=2)}\n```\n\n{text}"


def as_prefix(number, text):
    return f"[Signal family id:55 {['Mon', 'Tue', 'Wed'][number % 3]} 2026-03-02 09:{number:02}] {text}"


def as_tags(number, text):
    return f"<message from='robin' n='{number}'>{text}</message>\nAnswer briefly, in plain text."


ENVELOPES = [as_json, as_prefix, as_tags]
SAID = ["Explain the ledger.", "Who holds a quota?", "Any coupons left", "Refunds are slow.", "Print my roster."]


@pytest.mark.parametrize("wrap", ENVELOPES)
def test_an_envelope_is_taken_off(wrap):
    earlier = [wrap(number, text) for number, text in enumerate(SAID)]
    for text in ("good morning", "Is db-7.internal up?", SAID[0]):
        assert without_envelope(wrap(7, text), earlier) == text


def test_a_repeated_message_or_subject_is_no_envelope():
    text = "Check the inbox for new invoices."
    assert without_envelope(text, [text] * 8) == text
    assert without_envelope(text, [f"Any invoices from shop {name}?" for name in "abcdefgh"]) == text


@pytest.mark.parametrize("wrap", ENVELOPES)
def test_an_envelope_recalls_nothing_and_hides_nothing(store, clock, wrap):
    gate, *_ = chats(store, clock, [wrap(0, "The allotment gate opens with 7741.")])
    crowd_out(store, "maya")
    chats(store, clock, [wrap(number, f"{SAID[number % 5]} ({number})") for number in range(1, 40)])

    def recalled(text):
        session = store.session(text, group="maya")
        session.log(user(wrap(50, text)))
        return session.context(2000, recall="group").receipt.recalled

    assert recalled("good morning") == ()
    assert gate in recalled("How does the allotment gate open?")


def test_a_promise_brings_what_became_of_it(store, clock):
    promise, kept = "I will set a casserole aside for your stamp card.", "The casserole went out on Monday."
    for number, reply in enumerate([promise, *(f"Rug {n} is in stock." for n in range(40)), kept]):
        store.session(f"chat-{number}", group="maya").log_many([user("Any news?"), assistant(reply)])
        clock.advance(days=1)
    crowd_out(store, "maya")
    text = store.session("today", group="maya").context(4000, "What about the stamp card?", recall="group").text
    assert text.rindex(promise) < text.rindex(kept)


def test_small_talk_that_matches_is_recalled_a_few_times_and_the_latest_is_among_them(store, clock):
    for number in range(40):
        said = [user("Is there sun in Crete?"), assistant(f"It is {number} degrees in Crete today.")]
        latest, _ = store.session(f"chat-{number}", group="maya").log_many(said)
        clock.advance(days=1)
    crowd_out(store, "maya")
    context = store.session("today", group="maya").fit([user("I need some sun in Crete.")], 4000, recall="group")
    assert latest in context.receipt.recalled and len(context.receipt.recalled) <= 6


def test_statements_that_are_alike_are_all_recalled_if_the_message_is_about_them(store, clock):
    said = [f"My youngest son is allergic to {what}." for what in ("nuts", "wool", "cats", "eggs", "eggs", "eggs")]
    refs = chats(store, clock, said)
    crowd_out(store, "maya")
    context = store.session("today", group="maya").fit([user("What is my son allergic to?")], 4000, recall="group")
    assert all(f"{ref} user: {text}" in context.text for ref, text in zip(refs, said, strict=True))


def test_small_talk_that_matches_does_not_crowd_out_an_update_with_no_sign(store, clock):
    question, old, new = CHANGED["with no sign"]
    chats(store, clock, [old, new, *(f"Can rug {number} have a surname woven in?" for number in range(150))])
    crowd_out(store, "maya")
    text = store.session("today", group="maya").fit([user(question)], 3000, recall="group").text
    assert text.rindex(old) < text.rindex(new)


def test_turns_on_one_subject_are_not_taken_for_routine(store, clock):
    words = "tent stove lantern kayak compass hammock rope kettle".split()
    said = [" ".join([*words[at : at + 2], "gear?"]) for at in range(0, 8, 2)]
    refs = chats(store, clock, [*said, *[f"Packing gear: {' '.join(words)}?"] * 2])
    crowd_out(store, "maya")
    text = store.session("today", group="maya").fit([user("List the gear.")], 4000, recall="group").text
    assert all(f"{ref} user:" in text for ref in refs[:4])


def test_a_greeting_before_a_question_that_matches_brings_no_changes(store, clock):
    _, moved = chats(store, clock, ["Me again. Can you gift wrap the bread bin?", "We have moved to 9 Quay Side."])
    assert moved not in store.context(2000, "Me again. Do you gift wrap a bread bin?").receipt.recalled


def test_small_talk_does_not_bring_every_chat_that_it_ended(store, clock):
    for number in range(30):
        subject = "".join(chr(ord("k") + int(digit)) for digit in str(1000 + 7 * number))
        said = [user(f"{subject}?"), assistant(f"{subject}s."), user("Maybe after payday.")]
        store.session(f"chat-{number}", group="maya").log_many(said)
        clock.advance(days=1)
    crowd_out(store, "maya")
    context = store.session("today", group="maya").fit([user("Maybe after payday.")], 4000, recall="group")
    assert 0 < len(context.receipt.recalled) <= 12


def test_a_message_reads_no_questions_or_copies_in_search_of_an_update(store, clock, monkeypatch):
    said = ["My surname is Hale.", *["I saw a rug."] * 100, *(f"Rug {n}?" for n in range(100))]
    chats(store, clock, said)
    fetch, read = Lookup.fetch, []
    monkeypatch.setattr(Lookup, "fetch", lambda self, reader, some: read.extend(some) or fetch(self, reader, some))
    assert "Hale" in store.session("today", group="maya").fit([user("My surname?")], 2000, recall="group").text
    assert 0 < len(read) < 50


def test_a_change_at_the_end_of_a_long_message_stands_with_what_it_overturns(store, clock):
    question, old, new = CHANGED["announced"]
    things, colours = "rug lamp vase stool mirror kettle towel shelf".split(), "red teal oak grey".split()
    seen = [f"The {colour} {thing} looked lovely in the window." for thing in things for colour in colours]
    chats(store, clock, [old, " ".join([*seen, new]), *(f"I like the {one[4:]}" for one in seen * 3)])
    text = store.session("today", group="maya").fit([user(question)], 1200, recall="group").text
    assert old in text and new in text


def test_weak_matches_leave_a_small_budget_to_what_the_user_said(store, clock):
    said = [f"I collect {word}s and {word[::-1]}s." for word in map("".join, itertools.permutations("bdfk"))]
    chats(store, clock, said)
    for number in range(60):
        words = " ".join(f"{letter}{letter}{number}z" for letter in "mnpq")
        store.session(f"stock-{number}", group="maya").log(assistant(f"Stock of {words}."))
    store.session("best", group="maya").log(assistant("The teal kettle is in stock."))
    text = store.session("today", group="maya").fit([user("Teal kettle in stock?")], 2000, recall="group").text
    assert "The teal kettle" in text and all(one in text for one in said)


def test_an_answer_goes_with_the_small_talk_that_it_was_recalled_for(store, clock):
    answers = {"Tuesday suits.": "Hi.", "Within a fortnight.": "Hello!", "Before Easter.": "Me again."}
    for answer, greeting in answers.items():
        asked = user(f"{greeting} How long does delivery take for a large oak table?")
        store.session(f"chat-{answer}", group="maya").log_many([asked, assistant(answer)])
        clock.advance(days=1)
    crowd_out(store, "maya")
    context = store.session("today", group="maya").fit([user("Send it to my delivery address.")], 4000, recall="group")
    evidence = context.text.partition("Recalled for")[2]
    assert [answer for answer in answers if answer in evidence] == ["Before Easter."]


def test_a_price_does_not_tie_a_reply_to_a_promise(store, clock):
    promise, by_chance = "I will send you a voucher for 25 pounds.", "The bench weighs 25 kg."
    for number, reply in enumerate([promise, *(f"Rug R{n} is in stock." for n in range(40)), by_chance]):
        store.session(f"chat-{number}", group="maya").log_many([user("Any news?"), assistant(reply)])
        clock.advance(days=1)
    crowd_out(store, "maya")
    evidence = store.session("today", group="maya").context(4000, "my voucher", recall="group").text
    assert promise in evidence and by_chance not in evidence.partition("Recalled for")[2]
