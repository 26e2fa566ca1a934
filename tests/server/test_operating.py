"""The routes behind the page's search, its forks and its previews."""

import json

import pytest

from tests.support.messages import system, user, work


@pytest.mark.parametrize(
    "text",
    ["Backup 2026-03-01 failed: disk full", "No orders today, says the feed", "It expired 3 days ago", "2026-01-05"],
)
def test_an_exact_match_is_first_whatever_time_it_names(session, reader, clock, text):
    clock.advance(days=200)
    ref = session.log(f"ERROR {text} (code 7)")
    for _ in range(4):
        clock.advance(days=1)
        session.log_many(["The disk is full.", "The feed has no orders.", "The backup expired."])
    found = reader.send_json("find", query=text)
    assert found["hits"][0]["ref"] == ref and found["exact"] == 1


@pytest.mark.parametrize(
    "query", ["What happened yesterday", "what happened yesterday?", "What did the agents do yesterday", "yesterday"]
)
def test_a_question_about_a_day_lists_its_events(session, reader, clock, query):
    session.log("Too early.")
    clock.advance(days=1)
    refs = session.log_many(["One.", "Two."])
    clock.advance(days=1)
    session.log("This happened too late.")
    assert [hit["ref"] for hit in reader.send_json("find", query=query)["hits"]] == refs


def test_a_bare_ref_finds_its_record_before_those_that_mention_it(store, session, reader):
    event, pin = session.log_many([user("Go."), *work(30)])[0], session.pin("Be brief.")
    mention = session.log(f"See {event}, and the p95.")
    store.compact(force=True)
    day = store.sql("select ref from daily").column(0)[0].as_py()
    for query, ref in ((event, event), (f" ({pin.upper()}) ", pin), (day, day), ("p95", mention)):
        assert reader.send_json("find", query=query)["hits"][0]["ref"] == ref


def test_a_forks_timeline_is_the_same_in_pages_of_any_size(store, session, reader, clock):
    refs = session.log_many(work(40))
    clock.advance(days=1)
    refs += (child := session.fork("child")).log_many(work(40, 40))[:50]
    session.log_many(work(5, 90))
    store.compact(force=True)
    refs += child.fork("grandchild", at=refs[-1]).log_many(work(2, 80))

    def events(ref):
        sources = reader.read(f"records/{ref}/sources", limit=1000)["items"]
        return [one for source in sources for one in events(source["ref"])] if sources else [ref]

    whole = reader.read("timeline", session="grandchild", limit=1000)
    assert [ref for item in whole["items"] for ref in events(item["ref"])] == refs
    pages = [reader.read("timeline", session="grandchild", offset=at, limit=3) for at in range(0, whole["total"], 3)]
    assert [item for page in pages for item in page["items"]] == whole["items"]


def test_the_list_of_pins_has_those_that_only_a_fork_still_has(store, session, cli):
    old, shared = session.pin("Use tabs.", key="style"), session.pin("Be brief.")
    session.fork("retry")
    new = session.pin("Use spaces.", key="style")
    assert cli("pins", "--store", store.path).splitlines() == [
        f"{old} constraint, for the fork retry, and no longer for session work: Use tabs.",
        f"{shared} constraint, for session work and its fork retry: Be brief.",
        f"{new} constraint, for session work: Use spaces.",
    ]
    store.unpin(old)
    listed = json.loads(cli("pins", "--json", "--store", store.path))
    assert [(pin["ref"], pin["forks"]) for pin in listed] == [(shared, ["retry"]), (new, [])]


def test_only_an_inherited_note_is_closed_for_a_fork_alone(store, session, agent):
    session.fork("retry")
    late = session.note("question", "Which editor?")
    assert "did not inherit" in agent.send_json(f"notes/{late}/resolve", fails="invalid_input", fork="retry")


def test_a_pin_is_checked_against_each_budget_in_use_beside_the_agents_instructions(session, operator):
    opening = [system("Keep the handlers pure. " * 300), user("Go.")]
    session.fit(opening, 2000)
    session.fit(opening, 64_000)
    assert operator.send_json("pins/preview", session="work", text="Be brief.")["crowded"] == []
    (found,) = operator.send_json("pins/preview", session="work", text="word " * 500)["crowded"]
    assert (found["budget"], found["fits"]) == (2000, False)


def test_the_preview_of_a_retraction_has_the_edit_that_goes_with_it(session, operator):
    session.fit([user("One."), *work(1), user("The zebra."), *work(1, 1)], 8000)
    session.fit([user("One."), *work(1), user("The okapi."), *work(1, 1)], 8000)
    found = operator.send_json("retractions/preview", refs=["e4"])
    assert [one["preview"] for one in found["records"]] == ["The zebra.", "The okapi."]
    assert found["holders"] == {"work": ["e4"]}


@pytest.mark.parametrize("was_shared", [False, True])
def test_an_operators_pin_for_a_group_outlasts_each_session_and_goes_with_the_group(
    store, server, operator, was_shared
):
    first, second, rival = (store.session(name, name[:-2]) for name in ("acme/a", "acme/b", "rival/a"))
    for session in (first, second, rival):
        session.log(user("Go."))
    if was_shared:
        first.pin("Bill in euros.", shared=True)
    operator.send_json("pins", fails="not_found", group="acne", shared=True, text="Bill in euros.")
    ref = operator.send_json("pins", group="acme", shared=True, text="Bill in euros.")["ref"]
    store.forget(session=first.name)
    assert second.context(1000).receipt.pins == (ref,) and not rival.context(1000).receipt.pins
    assert server.client("reader", "acme").read(f"records/{ref}")["active"]
    outsider = server.client("reader", "rival")
    outsider.read(f"records/{ref}", fails="not_found")
    assert (
        outsider.send_json("find", query="euros")["hits"] == outsider.send_json("search", query="euros")["hits"] == []
    )
    store.forget(group="acme")
    operator.read(f"records/{ref}", fails="not_found")


@pytest.mark.parametrize("route", ["retractions", "retractions/preview", "forget", "forget/preview"])
def test_passing_a_summarys_ref_explains_itself(store, session, operator, route):
    refs = session.log_many(work(30))
    store.compact(force=True)
    day = store.sql("select ref from daily").column(0)[0].as_py()
    body = {"session": "work"} if route == "retractions" else {}
    said = operator.send_json(route, fails="invalid_input", refs=[day], **body)
    assert f"{day} is a summary, which would be built again" in said and f"in {refs[0]}-{refs[-1]}" in said


def test_a_groups_pin_is_forgotten_with_the_group_after_its_last_session_has_gone(store, operator):
    store.session("acme/a", "acme").log(user("Go."))
    ref = operator.send_json("pins", group="acme", shared=True, text="Bill in euros.")["ref"]
    store.forget(session="acme/a")
    assert store.forget(group="acme").notes == 1
    operator.read(f"records/{ref}", fails="not_found")
    assert "no group" in operator.send_json("forget", fails="not_found", group="acme")
