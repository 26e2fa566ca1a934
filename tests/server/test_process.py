import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.util import find_spec

import httpx
import pytest

import memstore
from tests.support.hosted import OpenAIApi
from tests.support.messages import rows, user, work
from tests.support.waiting import eventually


@contextmanager
def started(*arguments):
    """The process, and the address that it printed."""
    command = [sys.executable, "-m", "memstore", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process, next(found[0] for line in process.stdout if (found := re.search(r"http://[\d.]+:\d+", line)))
        finally:
            process.kill()


def connect(process, url):
    token = next(line.strip().partition("/#token=")[2] for line in process.stdout if url in line)
    return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=120, trust_env=False)


@pytest.mark.slow
def test_it_makes_a_token_once_compacts_and_keeps_every_answered_write_when_stopped(tmp_path):
    def log_until_refused():
        with suppress(httpx.TransportError):
            while True:
                refs.append(client.post("/v1/events", json={"session": "busy", "message": "x"}).json()["ref"])

    refs = []
    with started("serve", "--store", tmp_path) as (process, url), connect(process, url) as client:
        assert url.startswith("http://127.0.0.1:")
        events = [{"message": "long ago", "ts": f"2020-01-0{day}"} for day in (1, 2)]
        client.post("/v1/events/batch", json={"session": "old", "events": events})
        eventually(lambda: client.get("/v1/status").json()["summaries"]["daily"])
        with ThreadPoolExecutor(4) as pool:
            writers = [pool.submit(log_until_refused) for _ in range(4)]
            eventually(lambda: len(refs) > 50)
            process.terminate()
        assert [writer.result() for writer in writers] == [None] * 4
        assert (process.wait(), process.stdout.read().strip()) == (0, "")
    assert not list(tmp_path.glob("*-wal"))  # the store was closed
    with memstore.open(tmp_path, read_only=True) as store:
        assert store.verify() == [] and store.sessions()[0].events == len({store.get(ref).ref for ref in refs})
    with started("serve", "--store", tmp_path) as (process, url):
        assert httpx.get(f"{url}/v1/status", headers=client.headers, trust_env=False).is_success
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0 and "#token=" not in process.stdout.read()


@pytest.mark.slow
def test_the_demo_is_served_with_its_folds():
    with started("demo", "--serve") as (process, url), connect(process, url) as client:
        assert client.get("/v1/growth", params={"session": "invoices"}).json()["fold_count"] > 3
        process.terminate()
        assert process.wait() == 0


@pytest.mark.slow
def test_a_model_writes_the_summaries_and_an_embedder_finds_by_meaning(store, session):
    puppy = session.log_many([user("we got a puppy"), user("I sold the sedan"), *work(5)])[0]
    with OpenAIApi().served() as api:
        (store.path / "settings.toml").write_text(f'[model]\nbase_url = "{api.url}/v1"')
        options = "--store", store.path, "--model", "mock", "--embedder", memstore.LocalEmbedder().name
        with started("serve", *options) as (process, url), connect(process, url) as client:
            eventually(lambda: rows(store, "from chunks where summarizer != 'extractive'"))
            hits = eventually(lambda: client.post("/v1/search", json={"query": "canine"}).json()["hits"])
            assert (hits[0]["ref"], api.requests[0]["model"]) == (puppy, "mock")
            process.terminate()
            assert process.wait() == 0


@pytest.mark.parametrize(("option", "is_scheduled"), [("--compact", True), ("--no-compact", False)])
def test_compaction_can_be_left_to_another_process(cli, monkeypatch, option, is_scheduled):
    seen = []
    monkeypatch.setattr("memstore.cli.serving.run_server", lambda parts, *_: seen.append(parts.upkeep._compacting))
    cli("serve", option)
    assert [worker is not None for worker in seen] == [is_scheduled]


def test_bad_options_name_the_cause_and_use_up_no_first_token(server, cli, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "set OPENAI_API_KEY" in cli("serve", "--model", "m", fails=True)
    assert "no effect with --no-compact" in cli("serve", "--model", "m", "--no-compact", fails=True)
    cause = "cannot load --embedder" if find_spec("onnxruntime") else "onnxruntime is not installed"
    assert cause in cli("serve", "--embedder", tmp_path / "typo", fails=True)
    assert "already in use" in cli("serve", "--port", server.url.rpartition(":")[2], fails=True)
    assert "--host must be" in cli("serve", "--host", "", fails=True)
    assert "one host name" in cli("serve", "--allow-host", "https://memory.example", fails=True)
    assert cli("token", "list", "--json").strip() == "[]"


@pytest.mark.parametrize("command", [["serve"], ["demo", "--serve"]])
def test_without_the_extra_it_says_how_to_install_it(cli, monkeypatch, tmp_path, command):
    monkeypatch.delitem(sys.modules, "memstore.server.app")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "agent-memstore[server]" in cli(*command, fails=True)
    assert not (tmp_path / "store").exists()
