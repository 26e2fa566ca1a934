import graphlib
import json
import re

import pydantic
import pytest
from packaging.version import Version
from prometheus_client.parser import text_string_to_metric_families

from memstore import Entry
from tests.support.data import ROOT
from tests.support.golden import assert_matches
from tests.support.messages import events_under, rows, user, work


@pytest.mark.skipif(Version(pydantic.VERSION) < Version("2.14"), reason="it leaves out the dataclasses' docstrings")
def test_the_openapi_document_is_the_servers(server):
    document = server.client().get("/openapi.json").json()
    assert_matches(ROOT / "schemas" / "openapi.json", json.dumps(document, indent=2) + "\n")


@pytest.mark.parametrize("name", ["a/b/../c", "..", "<b>x</b> & #?%2F", "记忆 🧠"])
def test_odd_names_and_messages_come_back_exactly(agent, name):
    message = {"role": "user", "content": "a\0b \ud800 \x1b[31m <|endoftext|>", "extra": [2**70, {"\udc00": 1.5}]}
    body = {"session": name, "message": message, "ts": "2026-03-01T09:30:00Z", "meta": {"k": 1}}
    ref = agent.post("/v1/events", content=json.dumps(body)).json()["ref"]
    event = agent.read(f"records/{ref}")
    assert (event["message"], event["session"], event["meta"]) == (message, name, {"k": 1})
    assert event["ts"] == "2026-03-01T09:30:00+00:00"
    assert [item["ref"] for item in agent.read("timeline", session=name)["items"]] == [ref]
    assert agent.send_json("context", session=name, budget=500)["receipt"]["shown"] == [ref]


def test_a_store_that_masks_secrets_masks_them_here_too(serve, open_store):
    agent, secret = serve(open_store(redact=True)).client("agent"), "ghp_" + "aB3d" * 9
    for path, body in (("events", {"message": secret}), ("notes", {"kind": "finding", "text": secret})):
        assert secret not in agent.read(f"records/{agent.send_json(path, session='work', **body)['ref']}")["text"]


def test_retries_with_keys_store_nothing_and_a_bad_batch_stores_none(store, agent):
    events = [{"message": "same", "key": "a"}, {"message": "same", "key": "b"}]
    refs = agent.send_json("events/batch", session="work", events=events)["refs"]
    assert agent.send_json("events/batch", session="work", events=events)["refs"] == refs
    assert agent.send_json("events", session="work", **events[1])["ref"] == refs[1]
    bad = [{"message": "new"}, {"message": 7}]
    assert "item 1" in agent.send_json("events/batch", fails="invalid_input", session="work", events=bad)
    assert store.sessions()[0].events == 2


@pytest.mark.parametrize("format", ["openai", "responses", "anthropic", "text"])
def test_contexts_are_the_librarys(session, agent, format):
    session.pin("Never delete the files.")
    session.log_many([user("Read the parts."), *work(30)])
    for options in ({}, {"query": "part_3.py"}, {"as_of": 12}, {"max_message_tokens": 40}):
        found = agent.send_json("context", session="work", budget=1500, format=format, **options)
        context = session.context(1500, format=format, **options)
        assert (found["messages"], found["system"], found["tokens"]) == (
            context.messages,
            context.system,
            context.tokens,
        )
        assert found["text"] == (context.text if format == "text" else None)
        inspection = agent.send_json("inspect", session="work", budget=1500, format=format, **options)
        assert inspection["context"]["messages"] == found["messages"]
        assert ("pin", "verbatim") in [(item["kind"], item["status"]) for item in inspection["audit"]["items"]]


def test_a_budget_that_is_too_small_names_one_that_works(session, agent):
    session.pin("word " * 600)
    session.log("x")
    error = agent.post("/v1/context", json={"session": "work", "budget": 300}).json()["error"]
    assert error["code"] == "budget_too_small"
    assert agent.send_json("context", session="work", budget=error["minimum"])["receipt"]["pins"] == ["p1"]


def test_pins_proposals_and_notes_keep_their_history(agent, operator):
    def history(type, **more):
        notes = agent.read("history", type=type, session="work", **more)["notes"]
        return [(note["text"], note["ended"] and note["ended"]["how"]) for note in notes]

    good, bad = (agent.send_json("proposals", session="work", text=text, key=text)["ref"] for text in ("good", "bad"))
    operator.send_json(f"proposals/{good}/accept")
    operator.send_json(f"proposals/{bad}/reject")
    operator.send_json("pins", session="elsewhere", text="not ours")
    everywhere = operator.send_json("pins", text="everywhere")["ref"]
    operator.send_json("pins", session="work", text="better", key="good")
    operator.delete(f"/v1/pins/{everywhere}")
    guess = agent.send_json("notes", session="work", kind="hypothesis", text="DNS")["ref"]
    agent.send_json(f"notes/{guess}/resolve", outcome="refuted", reason="it resolves")
    assert history("proposal") == [("bad", "rejected"), ("good", "accepted")]
    assert history("pin") == [("better", None), ("everywhere", "unpinned"), ("good", "superseded")]
    assert history("pin", offset=1, limit=1) == [("everywhere", "unpinned")]
    assert history("note", kind="dead_end") == [("DNS", None)]
    assert [pin["text"] for pin in agent.read("state", session="work")["pins"]] == ["better"]
    operator.send_json("pins", fails="invalid_input", group="team", text="this would apply to every group")


def test_usage_scores_seams_and_artifacts_are_recorded(store, agent):
    for _ in range(2):
        agent.send_json("usage", session="work", model="m", usage={"prompt_tokens": 9}, key="once")
    agent.send_json("scores", session="work", name="passed", value=1)
    agent.send_json("seams", session="work", label="review")
    ref = agent.send_json("artifacts", session="work", name="a.c", content="int a;\nint b;")["ref"]
    assert rows(store, "select input_tokens, value, label from model_calls, scores, seams") == [(9, 1.0, "review")]
    found = agent.read(f"records/{ref}/text", grep="b;")["text"]
    assert "int b;" in found and "int a;" not in found


def test_the_timeline_leads_to_every_event_once_and_back_up(store, session, clock, reader):
    def walk(path, **fields):
        total, items = reader.read(path, **fields)["total"], []
        for offset in range(0, total, 3):
            items += reader.read(path, offset=offset, limit=3, **fields)["items"]
        assert len(items) == total
        return items

    def down(item, above):
        assert [step["ref"] for step in reader.read(f"records/{item['ref']}/path")["items"]] == [*above, item["ref"]]
        assert item["event_tokens"] == sum(event.tokens for event in events_under(store, item["ref"]))
        if item["ref"][0] == "e":
            return [item["ref"]]
        return [ref for source in walk(f"records/{item['ref']}/sources") for ref in down(source, [*above, item["ref"]])]

    refs, first_day = [], clock.now
    for _ in range(3):
        refs += session.log_many(work(2))
        clock.advance(hours=13)
    refs += session.log_many([Entry("two days late", ts=first_day)])
    store.compact(force=True)
    refs += session.log_many(work(3))
    store.forget([refs.pop(1), refs.pop()])
    whole = reader.read("timeline", session="work")["summary"]["ref"]
    items = walk("timeline", session="work")
    assert [item["kind"] for item in items] == ["daily"] * 2 + ["assistant", "tool"] * 2 + ["assistant"]
    assert sorted(ref for item in items for ref in down(item, [whole] if item["kind"] == "daily" else [])) == sorted(
        refs
    )


def test_the_chart_has_the_real_sizes_at_each_fold(store, session, reader):
    served = {}
    for step in range(40):
        session.log_many(work(1, step))
        context = session.context(1000)
        served.setdefault(context.receipt.fold, context.tokens)
    growth = reader.read("growth", session="work")
    del served[None]
    assert len(served) == len(growth["folds"]) == growth["fold_count"] > 2 and growth["calls"] == 40
    assert {point["position"]: point["call"]["tokens"] for point in growth["points"] if point["is_fold"]} == served
    assert [(growth["points"][-1]["history"],)] == rows(store, "select tokens from sessions")


def test_sessions_are_listed_newest_first_and_filtered(store, clock, reader):
    for name, group in (("Alpha", None), ("beta", "ALPS"), ("gamma", None)):
        store.session(name, group).log("x")
        clock.advance(minutes=1)
    assert [one["name"] for one in reader.read("sessions", containing="alp")["sessions"]] == ["beta", "Alpha"]
    page = reader.read("sessions", offset=1, limit=1)
    assert (page["total"], [one["name"] for one in page["sessions"]]) == (3, ["beta"])


def test_search_finds_what_was_logged_until_it_is_forgotten(agent, operator):
    ref = agent.send_json("events", session="work", message="ECONNRESET: db-7.internal:5432")["ref"]
    operator.send_json("forget", fails="invalid_input")
    operator.send_json("forget", refs=[ref], dry_run=True)
    assert [hit["ref"] for hit in agent.send_json("search", query="db-7.internal:5432")["hits"]] == [ref]
    operator.send_json("forget", refs=[ref])
    assert agent.send_json("search", query="db-7.internal:5432")["hits"] == []
    agent.read(f"records/{ref}", fails="not_found")


def test_sql_answers_with_json_values(reader):
    query = "select ? as a, 1.5::decimal as a, 'nan'::double, date '2026-03-01', [1, null], {'k': 2}"
    found = reader.send_json("sql", query=query, params=["x"])
    assert (found["columns"][:2], found["truncated"]) == (["a", "a"], False)
    assert found["rows"] == [["x", 1.5, "nan", "2026-03-01", [1, None], {"k": 2}]]
    assert "read-only" in reader.send_json("sql", fails="invalid_input", query="drop view events")
    reader.send_json("sql", fails="invalid_input", query="from tokens")


def test_sql_keeps_every_digit_of_a_decimal(reader):
    long = ["12345678901234567890.123456789", "-0.10000000000000000001", "0.000000012345678901234567891"]
    query = f"select {', '.join(long)}, [{long[0]}], 0.10, 12345678901234567890123456789012345.00"
    found = reader.send_json("sql", query=query)
    assert found["rows"] == [[*long, long[:1], 0.1, 12345678901234567890123456789012345]]


def test_metrics_count_requests_and_hold_no_names(agent, reader):
    agent.send_json("events", session="zebra", message="x")
    agent.get("/v1/zebra")
    text = reader.get("/metrics").text
    samples = {
        (s.name, *s.labels.values()): s.value for family in text_string_to_metric_families(text) for s in family.samples
    }
    assert samples["memstore_events",] == samples["memstore_requests_total", "log", "200"] == 1
    assert samples["memstore_requests_total", "other", "404"] == 1 and "zebra" not in text


def test_a_context_with_deeply_nested_arguments_is_sent_as_the_library_gives_it(session, agent):
    function = {"name": "run", "arguments": '{"a":' * 300 + "1" + "}" * 300}
    session.log({"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": function}]})
    sent = agent.send_json("context", session="work", budget=8000, format="anthropic")["messages"]
    assert sent == session.context(8000, format="anthropic").messages and "tool_use" in json.dumps(sent)


def test_the_charts_history_leaves_out_what_is_retracted_for_as_long_as_it_is(session, reader):
    chat = [user("One."), *work(2)]
    sizes = []
    for history in (chat[:1], chat, chat[:1], chat):
        session.fit(history, 8000)
        sizes.append(reader.read("growth", session="work")["points"][-1]["history"])
    assert sizes[0] == sizes[2] < sizes[1] == sizes[3]
    session.retract("e2-e5")
    assert reader.read("growth", session="work")["points"][-1]["history"] == sizes[0]


def test_the_pages_scripts_import_one_another_without_a_circle():
    scripts = (ROOT / "memstore" / "server" / "static").glob("*.js")
    imports = {path.name: re.findall(r'from "\./(.+)";', path.read_text("utf-8")) for path in scripts}
    assert "chart.js" in imports["timeline.js"]
    assert set(graphlib.TopologicalSorter(imports).static_order()) == set(imports)
