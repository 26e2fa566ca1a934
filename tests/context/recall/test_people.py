"""What people said, and what they were promised, outlasts any number of later chats."""

import json

import pytest

from memstore.model.tokens import count_tokens
from memstore.reading.statements import Statement
from tests.support.messages import assistant, calls, result, step, user, work
from tests.support.promises import checked_context

# What lasts, as the user and the agent said it, and then the small talk. No list of cues has Finnish or Swahili.
CHATS = {
    "English": (
        ("Wool brings me out in hives. Is the throw cotton?", "It is."),
        ("The lamp flickers.", "Your case is WC-58213."),
        ("The sofa came torn.", "I will send a £20 voucher."),
        ("How big is rug {}?", "It is {} cm wide."),
    ),
    "Chinese": (
        ("我对羽毛过敏，这个枕头是棉的吗？", "是的。"),
        ("台灯一直闪。", "已报修，工单号GZ583920。"),
        ("沙发送来就是破的。", "我承诺补偿您80元。"),
        ("{}号地毯多大？", "宽{}厘米。"),
    ),
    "Finnish": (
        ("Villa aiheuttaa minulle ihottumaa. Onko peitto puuvillaa?", "On."),
        ("Lamppu vilkkuu.", "Tapauksen numero on WC-58213."),
        ("Sohva tuli rikki.", "Lähetän teille 20 euron lahjakortin."),
        ("Kuinka iso matto {} on?", "Se on {} cm leveä."),
    ),
    "Swahili": (
        ("Sufu inaniletea vipele. Je, blanketi ni la pamba?", "Ndiyo."),
        ("Taa inawaka na kuzima.", "Namba ya kesi ni WC-58213."),
        ("Sofa ilifika imechanika.", "Nitakutumia vocha ya shilingi 2000."),
        ("Zulia {} ni kubwa kiasi gani?", "Lina upana wa sentimita {}."),
    ),
}


def log_chats(store, clock, chats):
    start = len(store.sessions())
    for number, (said, answered) in enumerate(chats, start):
        store.session(f"chat-{number}", group="maya").log_many([user(said), assistant(answered)])
        clock.advance(hours=5)


def small_talk(language, chats):
    asked, answered = CHATS[language][-1]
    return [(asked.format(number), answered.format(40 + number)) for number in range(chats)]


def opening(store, budget):
    today = store.session("today", group="maya")
    today.log(user("?"))
    return checked_context(today, budget, recall="group")


@pytest.mark.parametrize("language", CHATS)
def test_facts_numbers_and_promises_outlast_small_talk(store, clock, language):
    fact, case, promise, _ = CHATS[language]
    log_chats(store, clock, [fact, case, promise, *small_talk(language, 150)])
    text = opening(store, 1500).text
    assert all(said in text for said in (fact[0], *case, *promise))


def test_an_address_or_a_price_is_no_code(store, clock):
    said = ["Mail me at jo_oak@example.org", "My limit is $500/month"]
    log_chats(store, clock, [*((text, "Noted.") for text in said), *small_talk("English", 80)])
    store.compact(force=True)
    ((text,),) = store.sql("select digest from group_summaries").to_pydict().values()
    assert {row[6] for row in json.loads(text)["statements"] if row[4] == "user" and row[8] >= 1} == {*said}


def test_all_that_a_person_said_is_kept_while_the_budget_allows(store, clock):
    said = [f"Our number {number} tree is a {chr(97 + number % 26) * 3}{number // 26} elm." for number in range(400)]
    log_chats(store, clock, [(text, "Noted.") for text in said])
    context = opening(store, 20_000).text
    assert all(text in context for text in said)
    assert opening(store, 8000).tokens > 5600


def test_a_later_statement_on_the_same_subject_gives_way_no_sooner(store, clock):
    old, new = "I always take my Kestrel parcels at 14 Elm Road.", "Kestrel delivers to Harbour Street."
    others = [(f"I keep my {chr(97 + n % 26) * 4}{chr(97 + n // 26)} indoors.", "Noted.") for n in range(60)]
    log_chats(store, clock, [(old, "Noted."), (new, "Noted."), *others])
    texts = [opening(store, budget).text for budget in range(400, 2400, 200)]
    assert any(old in text for text in texts) and all(new in text for text in texts if old in text)


def test_what_was_decided_or_left_open_outlasts_later_work(store, clock):
    ending = "We decided to keep SQLite. The index on orders is still open."
    for number in range(30):
        closing = assistant("Finished." if number else ending)
        store.session(f"run-{number}", group="maya").log_many([user("Tidy up."), *work(12, number * 12), closing])
        clock.advance(days=1)
    store.session("run-29").log_many(step("make last", "the last step"))
    text = opening(store, 3000).text
    assert ending in text and "the last step" in text


def test_what_stands_beside_calls_and_bare_answers_outlast_a_flood_of_numbers(store, clock):
    promise = calls("b", tool="look_up") | {"content": "I'll give you £30 for the delay."}
    placed = [calls("a", tool="place_order", item="table"), result("a", '{"order_id": "ORD-99812"}')]
    said = [user("Order the table."), *placed, promise, result("b", "late"), assistant("What is your shoe size?")]
    store.session("first", group="maya").log_many([*said, user("42")])
    log_chats(store, clock, [(f"How big is rug {n}?", f"Rug SKU-{10_000 + n} is {n} cm wide.") for n in range(120)])
    text = opening(store, 700).text
    assert all(words in text for words in ("order_id=ORD-99812", "£30", "[asked: What is your shoe size] 42"))


def test_a_statement_that_a_later_message_answers_is_shown_once(store):
    store.session("own", group="maya").log_many([user("Post it."), assistant("Posted."), user("And the other one")])
    store.compact(force=True)
    lines = [line for line in store.context(2000, group="maya").text.splitlines() if line.startswith("e")]
    assert "Posted." in "".join(lines) and len(lines) == len({line.split()[0] for line in lines})


@pytest.mark.slow
def test_a_group_of_five_thousand_sessions(store, clock):
    fact, case, promise, _ = CHATS["English"]
    log_chats(store, clock, [fact, case, promise, *small_talk("English", 5000)])
    lagging = opening(store, 4000).text
    store.compact(force=True)
    ((summary,),) = store.sql("select text from group_summaries").to_pydict().values()
    later = store.session("later", group="maya").context(4000, recall="group").text
    assert all(fact[0] in text and promise[1] in text for text in (lagging, summary, later))
    assert count_tokens(summary) < 6000


def test_what_became_of_a_promise_lasts_as_the_promise_does(store, clock):
    promise, kept = "I will set a casserole aside.", "The casserole went out on Monday with the rugs."
    log_chats(store, clock, [("Any left?", promise), ("Any news?", kept), *small_talk("English", 150)])
    store.compact(force=True)
    text = store.session("today", group="maya").fit([user("Hello")], 1000, recall="group").text
    assert text.index(promise) < text.index(kept)


def test_a_statement_that_the_agent_took_as_a_change_outweighs_one_that_it_did_not(store):
    told = user("Thursday at noon suits better.")
    for name, reply in {"plain": "Fine.", "amended": "Umgestellt."}.items():
        store.session(name, group="maya").log_many([told, assistant(reply)])
    store.compact(force=True)
    (row,) = store.sql("select ref from group_summaries").to_pylist()
    statements = map(Statement._make, json.loads(store.get(row["ref"]).digest_json)["statements"])
    weights = {one.session: one.weight for one in statements if one.speaker == "user"}
    assert weights["amended"] > weights["plain"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda number, text: json.dumps({"id": f"m{70_000 + number}", "text": text}),
        lambda number, text: f"[Signal id:{70_000 + number} 2026-03-02 09:15] {text}",
        lambda number, text: f"<context>I always want visit {70_000 + number} to be pleasant.</context> {text}",
    ],
    ids=["json", "header", "tags"],
)
def test_what_was_said_in_an_envelope_outlasts_small_talk(store, clock, wrap):
    chats = [("Feathers give me hives.", "Noted."), *small_talk("English", 150)]
    log_chats(store, clock, [(wrap(number, said), answered) for number, (said, answered) in enumerate(chats)])
    store.compact(force=True)
    assert ": Feathers give me hives.\n" in opening(store, 1000).text
