"""Claude Code and Codex themselves, through the proxy, against a model that is strict and has a small window."""

import json
import re
import sqlite3
import sys
from collections import Counter
from contextlib import closing

import pytest

import memstore
from memstore.proxy import keeper
from tests.proxy.checks import PIN, logged, rows, texts, tokens_in
from tests.proxy.conftest import Running
from tests.support.hosts import HOSTS, ClaudeCode, Codex, Model, Thought, only_loopback
from tests.support.rules import Refused, Signatures, check_anthropic, check_responses, need
from tests.support.summaries import MARK, SummaryModel, wait_for_claims

pytestmark = pytest.mark.slow

BUDGET, WINDOW = 32_000, 40_000
MEMSTORE = [sys.executable, "-m", "memstore"]
RULE = "Indent with three spaces."


class StrictModel(Model):
    """As Claude it thinks before each answer, and its thinking is bound to the request."""

    def __init__(self):
        super().__init__()
        self.refusals, self.signatures = [], Signatures()
        self.summaries = SummaryModel()
        self.input_tokens, self.check = lambda request: tokens_in(request.body), self._check

    def answer(self, request):
        if not self.summaries.is_for(request):
            return super().answer(request)
        response = self.summaries(request)
        return response.status_code, response.json()

    def _check(self, request):
        body = request.body
        try:
            need(tokens_in(body) <= WINDOW, "prompt is too long", "context_length_exceeded")
            if "input" in body:
                return check_responses(body["input"])
            check_anthropic(body["messages"], body["system"], body["tools"])
            self.signatures.check(body["messages"], body["system"], body["tools"])
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return 400, {"type": "error", "error": {"message": str(refusal), "code": refusal.code}}

    def thinking(self, step):
        def answer(request):
            if "input" in (body := request.body):
                return step
            thought = Thought(self._id("sig"))
            reply = {"role": "assistant", "content": [thought.block]}
            self.signatures.sign([*body["messages"], reply], body["system"], body["tools"])
            return [thought, *(step if type(step) is list else [step])]

        return answer


@pytest.fixture
def model():
    with only_loopback(), StrictModel().served() as model:
        yield model


@pytest.fixture(params=HOSTS, ids=lambda host: host.NAME)
def host(request, tmp_path, model):
    host = request.param(tmp_path, model.url)
    for name in ("CLAUDE.md", "AGENTS.md"):
        (host.project / name).write_text(RULE)
    with opened(host) as store:
        store.pin(PIN)
    return host


def opened(host):
    return memstore.open(host.project / ".memstore", schedule=False)


def wrapped(host, model, prompt, *options, resume=None, ours=()):
    """The host's own upstream comes from its settings. The others are never called."""
    other = ["--openai", f"{model.url}/v1"] if isinstance(host, ClaudeCode) else ["--anthropic", model.url]
    through = [*MEMSTORE, "wrap", "--budget", BUDGET, *ours, *other, "--gemini", model.url, "--"]
    return host.run(prompt, *options, resume=resume, through=through, timeout=500)


def steps(host, model, numbers, at_once=4):
    """Each command prints some 400 tokens. Claude Code takes the `cd` out of it."""
    calls = [host.shell(f"cd {host.project} && echo out$((1000 + {n})) && seq {n}000 {n}120") for n in numbers]
    return [model.thinking(calls[at : at + at_once]) for at in range(0, len(calls), at_once)]


def assert_sound(model, requests):
    assert model.refusals == []
    for request in requests:
        assert tokens_in(request.body) <= BUDGET and PIN in request.text and RULE in request.text


def assert_each_logged_once(store, numbers):
    everything = json.dumps(logged(store))
    assert Counter(map(int, re.findall(r"\(\(1000 \+ (\d+)\)\)", everything))) == Counter(numbers)
    assert Counter(int(found) - 1000 for found in re.findall(r"out(\d{4})", everything)) == Counter(numbers)


def instructions_in(request):
    """The tools and the texts, whatever their cache marks."""
    body = request.body
    items = [one for one in body.get("messages") or body["input"] if one.get("role") in ("system", "developer")]
    contents = [body.get("system", []), *(item.get("content", []) for item in items)]
    found = [block["text"] for content in contents if isinstance(content, list) for block in content if "text" in block]
    tools = [tool for holder in (body, *items) for tool in holder.get("tools", ())]
    return {*found, *(content for content in contents if isinstance(content, str)), *map(json.dumps, tools)}


def test_two_hundred_calls_with_hooks_a_sub_agent_and_a_resume(host, model):
    host.execute([*MEMSTORE, "install", host.NAME])
    settings = {path: path.read_bytes() for path in [*host.project.glob(".c*/*"), *host.settings.glob("hooks.json")]}
    model.script = [*steps(host, model, range(1, 101)), *host.delegate("Check the export."), "The first half is done."]
    model.subagent_script = [*steps(host, model, range(201, 205)), "The export is sound."]
    name = wrapped(host, model, "Find the rounding fault.")
    model.script = [*steps(host, model, range(101, 201)), "All is done."]
    assert wrapped(host, model, "Now mend it.", resume=name) == name

    assert_sound(model, model.requests)
    assert re.fullmatch(
        r"memstore: sent [\d,]+ tokens in \d+ requests, billed at \$.*: saved \$[\d.]+ \([1-9]\d%\)",
        host.last.stderr.splitlines()[-1],
    )
    assert settings and all(path.read_bytes() == content for path, content in settings.items())
    main = [request for request in model.requests if not request.is_subagent]
    first = instructions_in(main[0])
    assert len("".join(first)) > 30_000 and all(first <= instructions_in(request) for request in main)
    host.execute([*MEMSTORE, "import", *host.transcripts()])
    with opened(host) as store:
        assert_each_logged_once(store, range(1, 205))
        for said in ("Find the rounding fault.", "The first half is done.", "Now mend it.", "All is done."):
            assert texts(store).count(said) == 1
        assert [info.group for info in store.sessions()] == [name, name]
        assert rows(store, "select count(*) from model_calls") == [(len(model.requests),)]
        assert rows(store, "select count(*) > 3 from folds") == [(True,)]
        assert store.verify() == []


def test_the_hosts_own_model_writes_claims_that_reach_its_later_requests(host, model):
    first, [waiting, *rest] = steps(host, model, range(1, 21)), steps(host, model, range(21, 101))  # more than a budget
    model.script = [*first, lambda request: wait_for_claims(host.project / ".memstore") or waiting(request), *rest]
    wrapped(host, model, "Find the rounding fault.", ours=["--model", "auto"])
    assert_sound(model, model.requests)
    own = model.requests[-1]
    assert MARK in own.text and model.summaries.refusals == []
    for request in model.summaries.requests:
        assert request.body["model"] == own.body["model"]
        assert all(request.headers.get(name) == own.headers.get(name) for name in ("x-api-key", "authorization"))
    assert re.search(r"[Ss]ummaries (at|cost) \$", host.last.stderr.splitlines()[-1])


def test_the_tools_open_a_ref(host, model):
    model.script = [host.memory("memory_read", ref="e2"), "Done."]
    wrapped(host, model, "Find the rounding fault.")
    last = model.requests[-1].body
    result = [one for one in last.get("messages") or last["input"] if one.get("role") != "system"][-1]
    assert "Find the rounding fault." in json.dumps(result)


def test_a_failing_store_and_a_compaction_with_a_history_beyond_the_window(host, model):
    def renaming(old, new, step):
        def answer(request):
            with closing(sqlite3.connect(host.project / ".memstore" / "log.sqlite", timeout=60)) as connection:
                connection.execute(f"alter table {old} rename to {new}")
            return step(request)

        return answer

    script = steps(host, model, range(1, 145), at_once=8)
    script[9], script[16] = renaming("sessions", "gone", script[9]), renaming("gone", "sessions", script[16])
    model.script = [*script, "All is done."]
    name = wrapped(host, model, "Find the rounding fault.")
    assert "no such table" in host.last.stderr

    model.script, before = ["<summary>The ledger rounds twice.</summary>"], len(model.requests)
    if isinstance(host, ClaudeCode):
        wrapped(host, model, "/compact", resume=name)
        wrapped(host, model, "Now mend it.", resume=name)
    else:  # `codex exec` has no /compact
        wrapped(host, model, "Now mend it.", "-c", "model_auto_compact_token_limit=14000", resume=name)
    assert_sound(model, model.requests)
    compaction, after = model.requests[before:]
    assert "out1144" in compaction.text and "summary" in compaction.text
    assert "Find the rounding fault." in after.text and "out1144" in after.text
    with opened(host) as store:
        assert_each_logged_once(store, range(1, 145))
        assert not re.search("TEXT ONLY|CHECKPOINT COMPACTION|<summary>The ledger", "".join(texts(store, name)[:-3]))
        assert texts(store, name)[-1] == "Done." and "Now mend it." in texts(store, name)[-2]


def work_and_compact(host, model, proxy, opening=()):
    """Run 48 steps through the proxy, in which the host compacts its history, and then stop the proxy."""
    work = steps(host, model, range(1, 49))

    def answer(request):
        if re.search("TEXT ONLY|CHECKPOINT COMPACTION", request.text):
            return "<summary>Numbers were printed.</summary>"
        return work.pop(0)(request) if work else "Done."

    model.script = [*opening, *[answer] * 30]
    host.point_at(proxy.urls["anthropic"])
    if isinstance(host, Codex):
        config = host.settings / "config.toml"
        config.write_text(config.read_text().replace("/anthropic/v1", "/openai"))
    try:
        host.run("Find the rounding fault.", timeout=300)
    finally:
        proxy.stop()
    assert not work


def test_a_host_is_made_to_compact_before_its_history_is_too_large(host, model, monkeypatch):
    monkeypatch.setattr(keeper, "COMPACT_AT_BYTES", 75_000)
    proxy = Running(host.project / ".memstore", model, BUDGET)
    work_and_compact(host, model, proxy)
    assert_sound(model, model.requests)
    assert len(model.requests) - 13 in (1, 2) and proxy.warnings == []
    with opened(host) as store:
        assert_each_logged_once(store, range(1, 49))


@pytest.mark.parametrize("host", [ClaudeCode], indirect=True)
def test_claude_codes_settings_name_the_upstream_and_a_fork_shares_its_history(host, model):
    (host.settings / "settings.json").write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": model.url}}))
    host.env["ANTHROPIC_BASE_URL"] = f"{model.url}/overridden"
    model.script = [host.shell("echo $OWN"), "Done."]
    name = wrapped(host, model, "Find the rounding fault.", "--settings", '{"env": {"OWN": "my own setting"}}')
    fork = wrapped(host, model, "Now mend it.", "--fork-session", resume=name)
    assert_sound(model, model.requests)
    assert {request.path for request in model.requests} == {"/v1/messages"}
    with opened(host) as store:
        assert "my own setting" in texts(store, name) and texts(store, fork) == ["Now mend it.", "Done."]
        assert rows(store, "select parent from sessions where session = ?", fork) == [(name,)]


@pytest.mark.parametrize("host", [Codex], indirect=True)
def test_codexs_own_provider_works_too(host, model):
    config = host.settings / "config.toml"
    config.write_text(config.read_text().replace('model_provider = "mock"', f'openai_base_url = "{model.url}/v1"'))
    host.env |= {"CODEX_API_KEY": "test", "OPENAI_PROJECT": "proj_1"}
    wrapped(host, model, "Find the rounding fault.")
    assert_sound(model, model.requests)
    assert [request.headers["openai-project"] for request in model.requests] == ["proj_1"]
