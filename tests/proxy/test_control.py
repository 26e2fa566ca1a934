"""`--control`, and scores over HTTP."""

import json

import pytest

from memstore.proxy.control import side_by_name
from memstore.proxy.running import Team
from tests.proxy.agents import Chat
from tests.proxy.checks import PIN, assert_logged_once, rows
from tests.proxy.test_team import member, post


def sides(store):
    return dict(rows(store, "select session, side from control_sides"))


def named(side, count=1):
    return [name for name in map("run-{}".format, range(99)) if side_by_name(name, 0.5).name == side][:count]


def score(proxy, urls=None, headers=None, **body):
    url = (urls or proxy.urls)["openai"].removesuffix("/openai") + "/v1/scores"
    return proxy.http.post(url, json=body, headers=headers)


def test_the_share_is_kept_to():
    for share, least, most in [(0, 0, 0), (0.1, 170, 230), (1, 2000, 2000)]:
        assert least <= sum(side_by_name(f"run-{at}", share).is_control for at in range(2000)) <= most


def test_a_control_session_is_sent_as_it_came_and_the_other_is_folded(start, upstream, store, kind):
    proxy, [control], [memory] = start(control=0.5, recall="session"), named("control"), named("memory")
    agent = kind(proxy, control)
    agent.work("Find the rounding fault.", 20)
    assert upstream.requests[-1].body[kind.FIELD] == agent.request()[kind.FIELD][:-1]
    assert not any("memory_search" in request.text for request in upstream.requests)
    assert "--control" in proxy.warnings[0]
    assert_logged_once(store, agent.history)
    kind(proxy, memory).work("Find the rounding fault.", 20)
    assert "memory_search" in upstream.requests[-1].text and upstream.refusals == []
    assert rows(store, "select distinct session from folds") == [(memory,)]
    assert sides(store) == {control: "control", memory: "memory"}


def test_pins_edits_retractions_and_forgetting_hold_in_the_control(start, upstream, store, kind):
    store.pin(PIN)
    agent = kind(start(control=1), "work")
    for said in ("Start with plover.", "Then wren.", "Then heron."):
        agent.say(said)
    agent.work("Find the rounding fault.", 20)
    next(one for one in agent.history if one.get("content") == "Then wren.")["content"] = "Then robin."
    agent.say("Go on.")
    assert PIN in (sent := upstream.requests[-1].text) and "robin" in sent and "wren" not in sent
    assert rows(store, "select retracted from events where text = 'Then wren.'") == [(True,)]

    def ref(text):
        return rows(store, "select ref from events where text like ? and not retracted", f"%{text}%")[0][0]

    store.forget([ref("heron")])
    agent.say("And on.")
    assert "heron" not in upstream.requests[-1].text
    store.session("work").retract(ref("output 3:"))
    agent.say("And on again.")
    sent = upstream.requests[-1].text
    assert [word in sent for word in (PIN, "plover", "output 2:", "heron", "output 3:")] == [True] * 3 + [False] * 2
    assert upstream.refusals == [] and rows(store, "from folds") == []


def test_a_start_that_the_client_drops_is_not_put_back(start, upstream, store):
    store.pin(PIN)
    agent = Chat(start(control=1), "work")
    for said in ("plover", "wren", "heron"):
        agent.say(said)
    del agent.history[:2]
    agent.say("robin")
    assert "plover" not in upstream.requests[-1].text and PIN in upstream.requests[-1].text
    assert rows(store, "select retracted from events where text = 'plover'") == [(False,)]


def test_an_overflow_is_retried_and_counted(start, upstream, store, cli, kind):
    agent = kind(start(control=1), "work")
    agent.api.window = 5000
    agent.work("Find the rounding fault.", 30)
    assert len(upstream.refusals) == 1 and not any("memory_search" in one.text for one in upstream.requests)
    assert_logged_once(store, agent.history)
    assert json.loads(cli("report", "--json"))["control"]["control"] == {"sessions": 1, "folded": 1, "overflows": 1}
    assert "with the whole history until 1 of them had to be folded" in cli("report")


def test_children_stay_on_their_parents_side_whatever_their_names_and_the_share(start, store):
    [parent, child, grandchild], [memory, other] = named("memory", 3), named("control", 2)
    first = start(control=1)
    agent = Chat(first, parent)
    agent.say("Hello")
    second = start(control=0.5)
    store.session(parent).fork(child).fork(grandchild)
    for name in (grandchild, child, parent):
        fork = Chat(second, name)
        fork.history = [*agent.history]
        fork.say("More")
    Chat(start(control=0), memory).say("Hello")
    for session, agent_id in ((memory, "a"), (other, "b")):
        headers = {"x-claude-code-session-id": session, "x-claude-code-agent-id": agent_id}
        body = {"model": "m", "max_tokens": 9, "tools": [{"name": "Bash", "input_schema": {"type": "object"}}]}
        body["messages"] = [{"role": "user", "content": "Look around."}]
        assert second.http.post(f"{second.urls['anthropic']}/v1/messages", json=body, headers=headers).is_success
    assert sorted(rows(store, "select root, side, count(*) from control_sides group by all")) == sorted(
        [(parent, "control", 3), (memory, "memory", 2), (other, "control", 1)]
    )


def test_conversations_with_no_name_that_only_open_alike_fall_on_both_sides(start, store):
    proxy = start(control=0.5)
    for number in range(24):
        proxy.chat("An example", "Its answer", f"Question {number}")
    assert set(sides(store).values()) == {"memory", "control"}


def test_a_session_that_was_under_way_goes_on_as_it_was(start, upstream, store):
    agent = Chat(start(), "work")
    agent.work("Find the rounding fault.", 20)
    agent.connect(start(control=1))
    agent.say("Go on.")
    assert "memory_search" in upstream.requests[-1].text and sides(store) == {}


def test_the_report_sets_the_sides_next_to_each_other(start, store, cli, tmp_path):
    (store.path / "settings.toml").write_text("[prices]\n'*' = {input = 1000, output = 0}")
    proxy = start(control=0.5)

    def run(names, calls, passed):
        for at, name in enumerate(names):
            Chat(proxy, name).work("Go.", calls + at % 2, words=5)
            assert score(proxy, session=name, name="passed", value=passed).json() == {}

    memory, control = named("memory", 10), named("control", 10)
    run(memory[:2], 3, 0)
    run(control[:2], 1, 1)
    assert cli("report").count("Too few to tell") == 3
    run(memory[2:], 3, 0)
    run(control[2:], 1, 1)
    found = json.loads(cli("report", "--json"))["control"]
    cost, repeats, passed = found["measures"]
    assert [one["verdict"] for one in found["measures"]] == ["higher", "higher", "lower"]
    assert (repeats["memory"]["mean"], repeats["control"]["mean"], passed["difference"]["mean"]) == (2.5, 0.5, -1)
    [(billed,)] = rows(store, "select sum(cost) from model_calls")
    assert 10 * (cost["memory"]["mean"] + cost["control"]["mean"]) == pytest.approx(billed)
    assert "| Repeated calls   | 2.5 (2.12 to 2.88), n=10" in cli("report")
    assert json.loads(cli("report", "--json", "--until", "2020-01-01"))["control"] is None
    cli("export", tmp_path / "all.jsonl")
    cli("import", tmp_path / "all.jsonl", "--store", tmp_path / "copy")
    copied = json.loads(cli("report", "--json", "--store", tmp_path / "copy"))["control"]
    assert copied["measures"][1:] == [repeats, passed]


def test_a_score_finds_its_session_by_the_body_a_header_or_wraps_option(start, store, upstream):
    proxy = start()
    filed = proxy.chat("Hello").headers["x-memstore-session"]
    assert score(proxy, headers={"x-memstore-session": filed}, name="liked", value=True).is_success
    wrapped = start(headers={"x-memstore-session": "work"})
    wrapped.chat("Hello")
    assert score(wrapped, name="reward", value=0.5).is_success
    assert rows(store, "select session, name, value from scores order by position") == [
        (filed, "liked", 1),
        ("work", "reward", 0.5),
    ]
    for status, body in [
        (404, {"session": "wrok", "name": "a", "value": 1}),
        (400, {"name": "a", "value": 1}),
        (400, {"session": "work", "name": "a", "value": "1"}),
        (400, {"session": "work", "name": "", "value": 1}),
        (400, {"session": "work", "score": 1}),
    ]:
        assert score(proxy, **body).status_code == status
    assert score(proxy, {"openai": proxy.proxy.origin}, session="work", name="a", value=1).status_code == 403
    assert len(rows(store, "from scores")) == len(upstream.requests) == len(store.sessions()) == 2


def test_a_token_scores_only_its_groups_sessions(start, store):
    team = start(team=Team("127.0.0.1"))
    ours, theirs, reader = member(team, "a", "a"), member(team, "b", "b"), member(team, "r", role="reader")
    post(team, ours, **{"x-memstore-session": "work"})
    tried = [(ours, "work"), (ours, "a/work"), (theirs, "a/work"), (theirs, "work"), (reader, "a/work")]
    statuses = [score(team, who.urls, session=name, name="passed", value=1).status_code for who, name in tried]
    assert statuses == [200, 200, 404, 404, 403]


@pytest.mark.parametrize("options", [["10"], ["-0.1"], ["nan"], ["0.1", "--shadow"]])
def test_a_bad_share_is_refused(cli, options):
    assert "--control" in cli("proxy", "--port", 0, "--control", *options, fails=True)
