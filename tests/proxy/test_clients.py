"""Real client libraries, each through `wrap` for 100 tool calls, with only loopback and a cleared environment."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from memstore.model.identity import digest_of
from memstore.model.messages import is_instruction
from tests.proxy.checks import PIN, rows, tokens_in
from tests.support.hosts import only_loopback
from tests.support.hosts.programs import npm_installed, pip_installed
from tests.support.upstream import Upstream

PYTHON = ["openai==3.77.0", "anthropic==2.25.0", "google-genai==3.12.0", "pydantic-ai-slim[openai,google]==2.85.0"]
VERCEL = ["ai@7.1.21", "@ai-sdk/openai@4.0.145", "@ai-sdk/anthropic@4.0.129", "@ai-sdk/google@4.0.137", "zod@4.6.7"]
CLIENTS = {
    "agent.py openai_chat": "chat",
    "agent.py openai_responses": "responses",
    "agent.py anthropic_runner": "messages",
    "agent.py google_genai whole": "gemini",
    "agent.py google_genai streamed": "gemini",
    "agent.py pydantic_ai openai:gpt-5 streamed": "responses",
    "agent.py pydantic_ai anthropic:claude whole": "messages",
    "agent.py pydantic_ai google:gemini-3-pro streamed": "gemini with no ids",
    "agent.mjs openai whole": "responses",
    "agent.mjs openai streamed": "responses",
    "agent.mjs anthropic streamed": "messages",
    "agent.mjs google streamed": "gemini with no ids",
}
KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY")
BUDGET, CALLS, ALONE, BESIDE = 8000, 100, 40, 80
VALUE, LAST_WORDS = "heron4471", "The fault is in the export."


def reply(upstream, api, text, *tools):
    """A step of the mock's script: some thinking, a text if there is one, and a call of each (name, arguments)."""
    if api == "chat":
        functions = [{"name": name, "arguments": json.dumps(given)} for name, given in tools]
        calls = [{"id": upstream.openai.new_id("call"), "type": "function", "function": one} for one in functions]
        return {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
    if api == "responses":
        thought, *calls = upstream.openai.thought_and_calls(len(tools))
        named = [{"name": name, "arguments": json.dumps(given)} for name, given in tools]
        return [thought, *([upstream.openai.message(text)] if text else ()), *map(dict.__or__, calls, named)]
    if api == "messages":
        thought, *calls = upstream.anthropic.thought_and_calls(len(tools))
        named = [{"name": name, "input": given} for name, given in tools]
        return [thought, *([{"type": "text", "text": text}] if text else ()), *map(dict.__or__, calls, named)]
    if not tools:
        return upstream.gemini.said(text)
    return [*([{"text": text}] if text else ()), *upstream.gemini.calling(*tools)]


def script(upstream, api, store):
    def reading(*others):
        def step(*_):
            ((ref,),) = rows(store, "select ref from events where text like ? order by position limit 1", f"%{VALUE}%")
            return reply(upstream, api, "Let me look. ", ("memory_read", {"ref": ref}), *others)

        return step

    for number in range(CALLS):
        shell = ("shell", {"step": number})
        if number == ALONE:
            yield reading()
        yield reading(shell) if number == BESIDE else reply(upstream, api, None if number % 3 else "Next.", shell)
    yield reply(upstream, api, LAST_WORDS)


def history_in(request):
    listed = next(filter(None, map(request.body.get, ("messages", "input", "contents"))))
    return [digest_of(message) for message in listed if not is_instruction(message)]


@pytest.mark.slow
@pytest.mark.parametrize(("client", "api"), CLIENTS.items(), ids=[*CLIENTS])
def test_a_client_works_through_folds_and_the_model_fetches_what_has_left(store, tmp_path, client, api):
    program, *arguments = client.split()
    shutil.copy(Path(__file__).with_name("clients") / program, tmp_path)
    if program.endswith(".mjs"):
        (tmp_path / "node_modules").symlink_to(npm_installed(f"vercel-{VERCEL[0]}", *VERCEL))
    runner = "node" if program.endswith(".mjs") else pip_installed("python-clients", *PYTHON)
    store.pin(PIN)
    with only_loopback(), Upstream().served() as upstream:
        upstream.gemini.gives_ids = api == "gemini"
        mock = {"chat": upstream.openai, "responses": upstream.openai, "messages": upstream.anthropic}
        mock.get(api, upstream.gemini).script = [*script(upstream, api, store)]
        urls = ["--openai", f"{upstream.url}/v1", "--anthropic", upstream.url, "--gemini", upstream.url]
        wrap = [sys.executable, "-m", "memstore", "wrap", "--budget", str(BUDGET), "--store", store.path, *urls]
        done = subprocess.run(
            [*wrap, "--", runner, tmp_path / program, *arguments],
            env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), **dict.fromkeys(KEYS, "test")},
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert (upstream.refusals, done.returncode) == ([], 0), done.stderr[-3000:]
    assert done.stderr.count("memstore:") == 1, done.stderr  # its report, and no warning
    assert json.loads(done.stdout)["ran"] == [*range(CALLS)], done.stdout[-1000:] + done.stderr[-3000:]
    assert "the export." in done.stdout and "memory_" not in done.stdout

    requests = upstream.requests
    assert len(requests) == CALLS + 2 and len(store.sessions()) == 1
    assert all(PIN in request.text and tokens_in(request.body) <= BUDGET for request in requests)
    assert [VALUE in requests[at].text for at in (ALONE, ALONE + 1, BESIDE + 1, BESIDE + 2)] == [False, True] * 2
    breaks = [(old, new) for old, new in itertools.pairwise(map(history_in, requests)) if new[: len(old)] != old]
    assert all(old[0] != new[0] for old, new in breaks)  # a fold writes a new notebook
    assert 3 <= len(breaks) <= rows(store, "select count(*) from folds")[0][0]
    assert rows(store, "select count(*) from events where retracted") == [(0,)]
    assert rows(store, "select count(result_ref) from tool_calls") == [(CALLS + 2,)]
