"""Evidence that follows a user's message without a query."""

import itertools

import pytest

import memstore
from memstore.search.lookup import Lookup
from tests.support.groups import crowd_out
from tests.support.messages import assistant, step, user, work
from tests.support.promises import FORMATS, checked_context

OUTPUT = "gateway 7 answers on port 48112 through the relay in Oslo"
QUESTION = "Which port does gateway 7 answer on?"


@pytest.fixture
def fact(session):
    # No two lines are alike, so the notebook cannot tell that one of them stands out.
    shape = "{} {} hangs from {} {} over the {} by {}"
    orders = enumerate(itertools.permutations("ink jug mop nut owl".split()))
    lines = [shape.format(a, n, b, 48_200 + n, c, d.title()) for n, (a, b, c, d, _) in orders]
    session.log_many([user("Survey the network."), *work(20)])
    ref = session.log("\n".join([*lines, OUTPUT, *lines]))
    session.log_many([*work(200, 20), assistant("The survey is done.")])
    return ref


def recalled(session, **options):
    return checked_context(session, 3000, recall="session", **options)


@pytest.mark.parametrize("format", FORMATS)
def test_evidence_follows_the_message_and_stays_there(session, fact, format):
    session.log(user(QUESTION))
    assert OUTPUT not in session.context(3000, format=format).text
    first = recalled(session, format=format)
    assert fact in first.receipt.recalled and first.text.index(QUESTION) < first.text.index(OUTPUT)
    assert recalled(session, format=format) == first
    session.log_many([assistant("On 48112."), user("Thanks, go on.")])
    second = recalled(session, format=format)
    assert second.text.startswith(first.text) and second.receipt.recalled == first.receipt.recalled
    for context in (first, second):
        assert session.context(3000, format=format, as_of=context.position, recall="session") == context


def test_nothing_is_added_that_is_in_view_or_unrelated(session, fact):
    session.log(user("Write a haiku about autumn rain and cherry blossoms for my mother, in order to cheer her up."))
    assert not recalled(session).receipt.recalled
    session.log_many([assistant("Rain on the tin roof."), user("Is the survey done?")])
    assert recalled(session).text.count("The survey is done.") == 1


def test_a_full_context_folds_to_make_room(session, fact):
    while recalled(session).tokens < 2850:
        session.log(assistant("Still looking at the next switch in the rack."))
    session.log(user(QUESTION))
    assert OUTPUT in recalled(session).text


@pytest.mark.parametrize("how", ["forget", "retract"])
def test_evidence_that_is_taken_back_leaves(store, session, fact, how):
    session.log(user(QUESTION))
    assert OUTPUT in recalled(session).text
    child = session.fork("child")
    store.forget([fact]) if how == "forget" else (session.retract(fact), child.retract(fact))
    assert OUTPUT not in recalled(session).text + recalled(child).text


def test_a_read_only_store_finds_the_same(store, session, fact):
    session.log(user(QUESTION))
    with memstore.open(store.path, read_only=True) as reading:
        assert OUTPUT in recalled(reading.session("work")).text


def test_fit_adds_evidence_from_the_group_and_logs_none_of_it(store):
    earlier = store.session("earlier", group="net")
    earlier.log_many([user("Survey the network."), "\n".join(["row"] * 50 + [OUTPUT] + ["row"] * 50), *work(200)])
    session, history = store.session("later", group="net"), [user(QUESTION)]
    first = session.fit(history, 3000, recall="group")
    assert OUTPUT in first.messages[-1]["content"] and history == [user(QUESTION)]
    second = session.fit([*history, assistant("On 48112."), user("Thanks.")], 3000, recall="group")
    assert second.messages[: len(first.messages)] == first.messages
    assert store.sql("select count(*) n from events where session = 'later'").to_pylist() == [{"n": 3}]


def test_the_neighbours_of_a_match_that_is_in_view_are_not_recalled(session):
    session.log_many([*work(30), assistant("The root cause is that the vault code is amber-17."), *work(60, 30)])
    session.log(user("What is the vault code?"))
    context = recalled(session)
    assert "amber-17" in context.text and not context.receipt.recalled


def test_a_fold_before_the_reply_keeps_the_evidence(session, fact):
    session.log(user(QUESTION))
    recalled(session)
    session.pin("Be brief.")
    context = recalled(session)
    assert OUTPUT in context.text and session.context(3000, as_of=context.position, recall="session") == context


@pytest.mark.parametrize("change", ["replaced", "replaced by another session", "closed", "unpinned"])
def test_a_note_that_no_longer_stands_leaves_recorded_evidence_at_once(store, open_store, change):
    monday = store.session("monday", group="team")
    text = "The staging database port is 5433."
    old = monday.pin(text) if change == "unpinned" else monday.note("finding", text, key="port")
    monday.note("finding", "The staging database is called heron.")
    for number in range(45):  # so that only evidence reaches Monday
        other = store.session(f"other-{number}", group="team")
        other.note("finding", f"Remark {number} on pelicans.")
        other.pin(f"Rule {number} on pelicans.")
    tuesday = store.session("tuesday", group="team")
    tuesday.log(user("Which port does the staging database use?"))
    before = tuesday.context(4000, recall="group")
    store.session("outsider", group="others").note("finding", "Ours is 1111.", key="port")
    assert old in tuesday.context(4000, recall="group").receipt.recalled

    if change.startswith("replaced"):
        (monday if change == "replaced" else other).note("finding", "It is now 6543.", key="port")
    else:
        store.resolve(old) if change == "closed" else store.unpin(old)
    for handle in (tuesday, open_store().session("tuesday")):
        after = handle.context(4000, recall="group")
        assert "5433" not in after.text and old not in after.receipt.recalled and "heron" in after.text
    assert tuesday.context(4000, recall="group", as_of=before.position).text == before.text


def test_evidence_goes_with_the_message_that_called_for_it(store):
    for name, fact in (("gate", "The allotment gate opens with 7741."), ("van", "The delivery van parks in bay 12.")):
        store.session(name, group="team").log(user(fact))
    crowd_out(store, "team")
    session, opening = store.session("today", group="team"), [user("Hello."), assistant("Hello.")]
    assert "7741" in session.fit([*opening, user("How does the allotment gate open?")], 4000, recall="group").text
    edited = session.fit([*opening, user("Where does the delivery van park?")], 4000, recall="group").text
    assert "bay 12" in edited and "7741" not in edited


def test_evidence_goes_with_a_retracted_message_although_nothing_is_folded(session, fact):
    recalled(session)
    asked = session.log(user(QUESTION))
    before = recalled(session)
    session.retract(asked)
    after = recalled(session)
    assert fact in before.receipt.recalled
    assert after.receipt.fold == before.receipt.fold and not after.receipt.recalled


@pytest.mark.parametrize("message", ["Try again.", "What was that?"])
def test_a_message_about_nothing_recalls_nothing(store, message):
    store.session("old", group="team").log_many([user(f"{message} The relay is down."), assistant("It is up now.")])
    crowd_out(store, "team")
    session = store.session("today", group="team")
    session.log(user(message))
    assert not session.context(4000, recall="group").receipt.recalled


def test_a_weak_match_is_recalled_if_it_was_said_but_not_if_it_is_output(store):
    old = store.session("old", group="team")
    old.log(user("Does the amber relay in Oslo feed gateway seven?"))
    refs, text = {}, "The amber relay in Oslo feeds all of it, they say."
    for how in ("said", "output"):
        weak = store.session(how, group="team")
        weak.log_many(assistant(f"Padding {number}.") for number in range(3))
        refs[how] = weak.log(assistant(text) if how == "said" else text)
    crowd_out(store, "team")
    session = store.session("today", group="team")
    session.log(user("Tell me if the amber relay in Oslo feeds gateway seven."))
    found = session.context(4000, recall="group").receipt.recalled
    assert refs["said"] in found and refs["output"] not in found


def test_evidence_that_reads_differently_from_its_record_is_not_recalled_again(store):
    told = store.session("old", group="team").log(user("The relay's password is plum4tree."))
    crowd_out(store, "team")
    session = store.session("today", group="team")
    for _ in range(2):
        session.log(user("What is the relay's password?"))
        assert session.context(4000, recall="group").receipt.recalled.count(told) == 1
        session.log(assistant("It is masked."))


@pytest.mark.parametrize("query", [None, QUESTION])
def test_a_conversation_with_no_name_recalls_no_note_of_its_session(store, query):
    parent = store.session("filed", meta={"unnamed": True})
    parent.log_many([user("Survey the network."), "fine\n" * 99 + OUTPUT + "\nfine" * 99, *work(300)])
    inherited = parent.note("finding", "Gateway 7 answers on port 1 for another caller.")
    parent.fork("parted")
    session = store.session("parted", meta={"unnamed": True})
    own = session.note("finding", "Gateway 7 answers on port 2 for another caller.")
    session.log(user(QUESTION))
    context = session.context(1000, query, recall="session")
    assert OUTPUT in context.text and not {own, inherited} & {*context.receipt.recalled}


@pytest.mark.parametrize("query", [None, "the Oslo relay"])
def test_talk_of_passwords_does_not_hide_the_message_that_told_one(store, query):
    store.session("told", group="team").log(user("For what it is worth, and as agreed, the password is plum4tree."))
    repeat = store.session("used", group="team").log(assistant("The Oslo relay took plum4tree."))
    store.session("talk", group="team").log_many(user(f"Password help, please ({n})") for n in range(60))
    crowd_out(store, "team")
    session = store.session("today", group="team")
    session.log(user("Go on." if query else "What did the Oslo relay take?"))
    context = session.context(4000, query, recall="group")
    assert repeat in context.receipt.recalled and "plum4tree" not in context.text


def test_a_message_reads_few_copies_of_a_step(store, monkeypatch):
    for number in range(60):
        store.session(f"run-{number}", group="team").log_many([user("Go."), *step("ping gateway", OUTPUT)])
    fetch, read = Lookup.fetch, set()
    monkeypatch.setattr(Lookup, "fetch", lambda self, reader, some: read.update(some) or fetch(self, reader, some))
    context = store.session("today", group="team").fit([user(QUESTION)], 4000, recall="group")
    assert OUTPUT in context.text and 0 < len(read) < 30
