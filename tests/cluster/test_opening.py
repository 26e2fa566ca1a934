import json
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import memstore
from memstore.server import tokens
from tests.server.test_process import connect, started
from tests.support.cluster import BUCKET, HOST, PASSWORD, free_ports
from tests.support.messages import rows, user, work

pytestmark = pytest.mark.slow


def refusal(error, cause, *arguments, **options):
    with pytest.raises(error, match=cause) as caught:
        memstore.open(*arguments, schedule=False, **options)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value)) and "\n" not in str(caught.value)


def test_a_wrong_address_gets_one_clear_error_and_makes_no_store(place, postgres, s3, monkeypatch, caplog):
    url, segments = place()
    refusal(memstore.Unavailable, "password authentication failed", url.replace(PASSWORD, f"{PASSWORD}x"))
    refusal(memstore.Unavailable, '"absent" does not exist', postgres.url("absent"))
    refusal(memstore.Unavailable, "refused", url.replace(f":{postgres.port}", f":{free_ports(1)[0]}"))
    refusal(memstore.InvalidInput, "give segments", url)
    refusal(memstore.InvalidInput, "bucket of s3://absent/a does not exist", url, segments=s3.url("absent/a"))
    closed = segments.replace(s3.endpoint, f"{HOST}:{free_ports(1)[0]}")
    refusal(memstore.Unavailable, "NETWORK_CONNECTION", url, segments=closed)
    refusal(memstore.InvalidInput, "empty prefix", url, segments=s3.url(BUCKET))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
    refusal(memstore.Unavailable, "ACCESS_DENIED", url, segments=segments)
    refusal(memstore.NotFound, "no store", url, read_only=True)
    assert PASSWORD not in caplog.text


def test_a_store_keeps_its_prefix_to_itself(store, place):
    refusal(memstore.InvalidInput, "keeps its segments in", place().url, segments=place("other").segments)
    refusal(memstore.InvalidInput, "empty prefix", place("other").url, segments=place().segments)


def test_a_newer_format_and_a_strangers_schema_are_refused(place, postgres):
    url, segments = place()
    memstore.open(url, segments=segments, schedule=False).close()
    postgres.run("update memstore.format set version = 999", url)
    refusal(memstore.Incompatible, "999", url)
    postgres.run("drop table memstore.format", url)
    refusal(memstore.InvalidInput, "not a store", url)


def test_many_create_one_store(open_store, place):
    place()
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: open_store().session("s").log("x", key="k"), range(4)))) == 1


def test_text_and_numbers_come_back_as_given(store, session):
    odd = "a\0b\1\1\2\0\1c\\x00 ? $1 %s 记忆"
    refs = [session.attach("odd", odd), session.note("finding", odd, odd), session.pin(odd)]
    session.log(user(odd), key=odd, ts="2300-01-01", is_error=True)
    session.log(user(odd), ts="1960-01-01", is_error=False)
    for name in ("b", "A", "é", "_", "B"):
        store.session(name).log("x")
    assert [store.get(ref).text for ref in refs] == [odd] * 3 and odd in session.context(1000).text
    store.compact(force=True)
    assert rows(store, "select text, is_error, year(ts) from events where session = 'work' order by position") == [
        (odd, True, 2300),
        (odd, False, 1960),
    ]
    assert [info.name for info in store.sessions()] == sorted(["b", "A", "é", "_", "B", "work"])


def test_logging_needs_neither_s3_nor_a_heavy_library(store, place):
    script = (
        "import sys, memstore; memstore.open(sys.argv[1], schedule=False).session('s').log('x'); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script, place().url], capture_output=True, text=True, check=True)
    assert not {"duckdb", "pyarrow", "ray", "tantivy"} & set(loaded.stdout.split()) and not loaded.stderr


def test_the_commands_take_a_url(cli, place, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps([user("Fix the ledger"), *work(5)]))
    assert "no store" in cli("status", fails=True)
    cli("import", tmp_path / "run.json", "--timezone", "UTC")
    cli("compact", "--force")
    assert "Fix the ledger" in cli("context", "run") and "e1" in cli("search", "ledger")
    status = cli("status", "--json")
    assert PASSWORD not in status and json.loads(status)["events_sealed"] == 11
    assert json.loads(status)["segments"] == f"s3://{place().prefix}"
    cli("repair", "--all")
    cli("export", tmp_path / "all.jsonl")
    assert "0 events added" in cli("import", tmp_path / "all.jsonl")
    cli("backup", tmp_path / "copy")
    with memstore.open(tmp_path / "copy", schedule=False) as copy, memstore.open(place().url, schedule=False) as store:
        assert copy.session("run").log("next") == store.session("run").log("next") and copy.verify() == []
        assert PASSWORD not in repr(store) and repr(store).startswith("Store('postgresql://agent@")
        (store.path / "settings.toml").write_text("[model]\nnonsense = 1")
    assert "nonsense" in cli("compact", fails=True)


def test_two_servers_share_a_store_and_its_tokens(store, place):
    with (
        started("serve", "--store", place().url) as (process, url),
        connect(process, url) as first,
        started("serve", "--store", place().url) as (_, other),
    ):
        ref = first.post("/v1/events", json={"session": "s", "message": user("Mind the walrus")}).json()["ref"]
        store.pin("Be brief")
        assert first.post(f"{other}/v1/events", json={"session": "s", "message": "ok"}).is_success
        context = first.post(f"{other}/v1/context", json={"session": "s", "budget": 500, "format": "text"}).json()
        assert "walrus" in context["text"] and "Be brief" in context["text"]
        assert ref in first.post(f"{other}/v1/search", json={"query": "walrus"}).text
        assert PASSWORD not in first.get("/v1/status").raise_for_status().text
        assert first.get("/metrics").is_success
        first.headers["Authorization"] = f"Bearer {tokens.create(store._log, 'auditor', 'reader')}"
        assert "walrus" in first.post(f"{other}/v1/context", json={"session": "s", "budget": 500}).text
        assert first.post(f"{other}/v1/events", json={"session": "s", "message": "no"}).status_code == 403
