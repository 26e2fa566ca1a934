"""The tier above a group's sessions."""

import json

import pytest

import memstore
from memstore.compactors import group as tier
from tests.support.messages import assistant, rows, step, user

ALLERGY = "I am allergic to feathers."
VOUCHER = "I will send you a £20 voucher."


def chat(store, clock, *texts, group="maya"):
    messages = [(assistant if at % 2 else user)(text) for at, text in enumerate(texts)]
    refs = store.session(f"chat-{len(store.sessions())}", group=group).log_many(messages)
    clock.advance(days=1)
    return refs


def small_talk(store, clock, chats=25):
    for number in range(chats):
        chat(store, clock, f"How big is rug {number}?", f"It is {40 + number} cm wide.")


def summary(store, group="maya"):
    ((ref,),) = rows(store, f"select ref from group_summaries where group_name = '{group}'")
    return store.get(ref)


def known(store, budget=2000, **options):
    return store.session("today", group="maya").context(budget, recall="group", **options).text


@pytest.fixture
def told(store, clock):
    refs = chat(store, clock, ALLERGY, VOUCHER)
    chat(store, clock, "The vault is behind the painting.", group="bank")
    small_talk(store, clock)
    store.compact(force=True)
    return refs


def test_each_group_has_one_summary_that_leads_down_to_its_events(store, told):
    maya = summary(store)
    assert f"## 2026-03-02\n{told[0]} user: {ALLERGY}\n{told[1]} agent: {VOUCHER}" in maya.text
    assert "vault" not in maya.text and "vault" in summary(store, "bank").text and maya.events == 52
    sources = store.expand(maya.ref)
    assert {one.tier for one in sources} == {"session"} and "chat-1" not in {one.session for one in sources}
    lineage = rows(store, f"select source from lineage where summary = '{maya.ref}'")
    assert {source for (source,) in lineage} == {one.ref for one in sources}
    record = sources[0]
    while below := store.expand(record.ref):
        record = below[0]
    assert record.ref == told[0]
    assert not store.compact(force=True)


def test_a_new_version_reads_only_what_is_new(store, clock, told, monkeypatch):
    read, statements_in = [], tier.statements_in
    monkeypatch.setattr(tier, "statements_in", lambda events: read.extend(events) or statements_in(events))
    old, refs = summary(store), chat(store, clock, "We have moved to 9 Quay Side.", "Noted.")
    assert store.compact().group_summaries == 1
    assert [event.ref for event in read] == refs
    new = summary(store)
    assert new.replaces == old.position and ALLERGY in new.text and "Quay Side" in new.text
    read.clear()
    assert ALLERGY in known(store) and not read


def test_a_large_summary_waits_for_more_but_not_for_ever(store, clock):
    chat(store, clock, *(f"Remark {number}." for number in range(1000)))
    store.compact(force=True)
    chat(store, clock, ALLERGY)
    assert not store.compact().group_summaries and ALLERGY in known(store)
    clock.advance(days=7)
    assert store.compact().group_summaries and ALLERGY in summary(store).text


def test_a_context_is_right_while_the_tier_lags(store, clock, told):
    chat(store, clock, "We have moved to 9 Quay Side.", "Noted.")
    store.session("chat-0").log(user("My cat chews plants."))
    small_talk(store, clock)
    store.session("chat-0").retract(told[0])
    text = known(store)
    assert "Quay Side" in text and "chews plants" in text and VOUCHER in text and "feathers" not in text


def test_an_open_chunk_holds_nothing_back_for_good(store, clock, told):
    store.session("slow", group="maya").log(user("My cat chews plants."))
    store.session("quick", group="maya").log(user("We cook on gas."), ts="2026-03-01T09:00")
    store.compact()
    clock.advance(hours=2)
    store.compact()
    assert "chews plants" in summary(store).text and summary(store).text.count("cook on gas") == 1


def test_a_retraction_reaches_the_summary(store, told):
    store.session("chat-0").retract(told[0])
    assert store.compact().group_summaries == 1
    assert "feathers" not in summary(store).digest_json and VOUCHER in summary(store).text
    assert not store.compact()


def test_an_edit_takes_the_place_of_what_it_replaced(store, clock):
    session, rest = store.session("edited", group="maya"), [assistant("Noted."), user("Thanks a lot, then.")]
    session.fit([user(ALLERGY), *rest], 2000)
    small_talk(store, clock)
    store.compact(force=True)
    session.fit([user("I am allergic to wool."), *rest], 2000)
    small_talk(store, clock, 5)
    lagging = known(store)
    store.compact()
    for text in (lagging, summary(store).text):
        assert text.count("allergic to wool") == 1 and "feathers" not in text


def test_forgetting_reaches_every_version(store, clock, told):
    first = summary(store)
    chat(store, clock, "We cook on gas.")
    store.compact(force=True)
    store.forget([told[0]])
    with pytest.raises(memstore.NotFound):
        store.get(first.ref)
    assert rows(store, "select count(*) from log_summaries where digest || text like '%feathers%'") == [(0,)]
    assert VOUCHER in summary(store).text and "feathers" not in known(store)
    with pytest.raises(memstore.InvalidInput, match="would be built again"):
        store.forget([summary(store).ref])
    store.forget(group="maya")
    assert rows(store, "select group_name from group_summaries") == [("bank",)]


def test_a_past_context_knows_nothing_later(store, clock, told):
    today = store.session("today", group="maya")
    today.log(user("Hello."))
    position = today.context(2000).position
    chat(store, clock, "We cook on gas.")
    store.compact(force=True)
    text = known(store, as_of=position)
    assert ALLERGY in text and "gas" not in text


def test_secrets_are_masked_also_where_a_later_session_repeats_them(store, clock):
    (ref,) = chat(store, clock, "My password is plum4tree.")
    store.session("tool", group="maya").log_many(
        [*step("cat .env", "API_KEY=zq81kfh27dls0x"), assistant("I have used zq81kfh27dls0x.")]
    )
    store.compact(force=True)
    chat(store, clock, "I tried plum4tree and I cannot get in.")
    small_talk(store, clock)
    lagging = known(store)
    store.compact(force=True)
    for text in (lagging, known(store), summary(store).text, summary(store).digest_json):
        assert "plum4tree" not in text and "zq81kfh27dls0x" not in text and f"I tried [secret in {ref}]" in text


def test_repair_builds_it_again(store, told):
    before = summary(store)
    store.repair(everything=True)
    assert summary(store).text == before.text and summary(store).ref != before.ref


def test_a_backup_has_it_and_an_import_builds_it(store, open_store, told, tmp_path):
    store.backup(tmp_path / "copy")
    assert summary(open_store("copy")) == summary(store)
    store.export(tmp_path / "maya.jsonl", group="maya")
    other = open_store("other")
    other.import_file(tmp_path / "maya.jsonl")
    other.compact(force=True)
    assert ALLERGY in summary(other).text


def test_one_huge_session_keeps_what_was_said_in_its_middle(store, clock):
    turns = [text for number in range(1500) for text in (f"How big is rug {number}?", f"It is {number} cm wide.")]
    chat(store, clock, *turns[:1400], ALLERGY, VOUCHER, *turns[1400:])
    store.compact(force=True)
    assert ALLERGY in known(store) and VOUCHER in known(store)
    assert len(summary(store).digest_json) < 20 * tier.KEPT_TOKENS


@pytest.mark.parametrize("compacts", [False, True])
def test_a_password_that_was_taken_back_is_still_masked_where_it_is_repeated(store, clock, compacts):
    (ref,) = store.session("told", group="maya").log_many([user("My password is plum4tree.")])
    chat(store, clock, "I tried plum4tree and I cannot get in.")
    store.session("told").retract(ref)
    small_talk(store, clock)
    if compacts:
        store.compact(force=True)
    assert "I tried [secret" in (text := known(store)) and "plum4tree" not in text


def test_a_secret_that_an_envelope_escapes_is_masked(store, clock):
    chat(store, clock, json.dumps({"id": 7, "text": "Mein Passwort ist\tplum4tree, das пароль: ripe7medlar"}))
    store.compact(force=True)
    assert "Mein Passwort" in summary(store).text
    assert not any(secret in text for secret in ("plum4", "ripe7") for text in (summary(store).text, known(store)))
