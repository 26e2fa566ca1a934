import json
import subprocess
import sys
import threading

import httpx2
import pytest

from memstore.llm.client import Meter
from memstore.maintenance.status import status
from tests.support.hosted import error
from tests.support.messages import rows, user, work
from tests.support.waiting import eventually

BILLED = "select coalesce(sum(input_tokens + output_tokens), 0) from model_calls"


def log_days(store, clock, days, steps=6):
    for day in range(days):
        store.session("s").log_many([user(f"Check the invoices of day {day}."), *work(steps)])
        clock.advance(days=1)


@pytest.mark.parametrize("kind", ["chat", "messages"])
def test_failed_calls_count_against_the_cap_and_an_idle_day_makes_no_call(with_model, api, clock, cli, kind):
    store = with_model(daily_tokens=50_000)
    log_days(store, clock, 90)
    api.answer = error(500)
    assert json.loads(cli("compact", "--model", "mock", "--dry-run", "--json"))["summaries"] == 91
    assert store.compact(force=True).failed == len(api.requests) < 90
    spent = status(store._log, store.path)["model_use_today"]
    assert 44_000 < spent["tokens"] <= 50_000 and spent["calls"] == len(api.requests)
    assert rows(store, f"{BILLED} where purpose = 'failed summary'") == [(spent["tokens"],)]
    for _ in range(26):
        clock.advance(hours=1)
        store.compact()
    assert len(api.requests) == spent["calls"]


def test_a_connection_lost_during_the_answer_counts_the_most_output_and_a_try(with_model, api, clock):
    store = with_model(max_output_tokens=400)
    log_days(store, clock, 1)
    api.answer = httpx2.ReadError("Connection reset by peer")
    for _ in range(5):
        store.compact(force=True)
    assert rows(store, "select output_tokens from model_calls") == [(400,)] * 3


def test_a_session_that_is_forgotten_during_a_call_is_billed_without_its_name(with_model, api, clock):
    store = with_model()
    log_days(store, clock, 1)
    api.script = [lambda text: (store.forget(session="s"), api.answer(text))[1]]
    assert not store.compact(force=True).upgraded
    assert rows(store, "select session, purpose from model_calls") == [(None, "summary")]


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_nothing_waits_for_a_call_under_way_and_it_counts_after_close(with_model, store, api, clock):
    log_days(store, clock, 1)
    callers, released = [], threading.Event()

    def answer_late(text):
        callers.append(threading.current_thread())
        released.wait(120)
        return api.answer(text)

    api.script = [answer_late]
    busy = with_model(schedule=True)
    [caller] = eventually(lambda: callers)
    busy.session("s").log(user("Go on."))
    assert "Go on." in busy.session("s").context(1500).text
    busy.close()
    assert caller.is_alive()
    released.set()
    caller.join()
    assert status(store._log, store.path)["model_use_today"]["tokens"] > 4000
    assert not rows(store, "from model_calls")


def test_a_failing_model_is_left_alone_until_there_are_new_events(with_model, api, clock):
    store = with_model()
    log_days(store, clock, 5)
    api.script = [error(500)] * 3
    assert store.compact().failed == 3
    clock.advance(days=1)
    assert not store.compact().upgraded
    store.session("s").log(user("Go on."))
    assert store.compact().upgraded >= 5


def test_a_reached_cap_uses_up_no_retry_and_the_work_goes_on_the_next_day(with_model, api, clock):
    store = with_model(daily_tokens=3000, max_output_tokens=400)
    log_days(store, clock, 4)
    first_day = store.compact(force=True).upgraded
    assert 0 < first_day < 4
    for _ in range(5):
        assert not with_model(daily_tokens=3000, max_output_tokens=400).compact(force=True).upgraded
    assert rows(store, BILLED)[0][0] <= 3000
    assert "cap of 3,000 tokens" in rows(store, "select error from compactions where outcome = 'deferred'")[0][0]
    clock.advance(days=1)
    store.compact()
    assert rows(store, "select distinct summarizer from chunks") == [("mock",)]


def test_a_summary_that_could_never_fit_the_cap_costs_nothing_and_blocks_nothing(with_model, api, clock):
    store = with_model(daily_tokens=3000, max_output_tokens=400)
    log_days(store, clock, 1)
    log_days(store, clock, 1, steps=50)
    done = store.compact(force=True)
    assert (done.failed, done.upgraded, len(api.requests)) == (1, 1, 1)
    assert "daily_tokens is 3,000" in status(store._log, store.path)["recent_failures"][0]


@pytest.mark.slow
def test_processes_share_one_cap_and_pay_for_no_summary_twice(store, api, clock):
    log_days(store, clock, 30)
    with api.served():
        settings = f'[model]\nname = "mock"\nbase_url = "{api.url}/v1"\ndaily_tokens = 20000\nmax_output_tokens = 400'
        (store.path / "settings.toml").write_text(settings)
        command = [sys.executable, "-m", "memstore", "compact", "--force", "--store", store.path]
        processes = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) for _ in range(2)]
        errors = [process.communicate(timeout=300)[1] for process in processes]
    assert all(b"daily cap of 20,000" in text for text in errors)
    sent = [request["messages"][1]["content"] for request in api.requests]
    assert len(set(sent)) == len(sent) and 16_000 < rows(store, BILLED)[0][0] <= 20_000


def test_the_estimate_writes_nothing_and_is_near_the_bill(with_model, api, clock, cli):
    store = with_model()
    log_days(store, clock, 4, steps=30)
    position = store.session("s").context(100_000).position
    estimate = json.loads(cli("compact", "--dry-run", "--json"))
    assert store.session("s").context(100_000).position == position
    store.compact(force=True)
    [(calls, tokens)] = rows(store, "select count(*), sum(input_tokens)::int from model_calls")
    assert estimate["calls"] == calls == 5 and tokens <= estimate["input_tokens"] <= tokens * 1.4
    assert cli("compact", "--dry-run") == "no summary waits for a model\n"


@pytest.mark.parametrize("refusal", [error(401), error(429), httpx2.ConnectError("no")])
def test_a_call_that_was_turned_away_counts_against_the_cap_and_is_no_cost(with_model, api, clock, refusal):
    store = with_model()
    log_days(store, clock, 1)
    api.answer = refusal
    assert store.compact().failed == 1
    assert rows(store, "select purpose, input_tokens, output_tokens from model_calls") == [("failed summary", 0, 0)]
    assert status(store._log, store.path)["model_use_today"]["tokens"] > 500


def test_a_rate_limit_pauses_every_summary_at_once_since_the_agent_may_share_it(with_model, api, clock):
    store = with_model()
    log_days(store, clock, 5)
    api.script = [error(429)]
    store.compact()
    assert len(api.requests) == 1
    clock.advance(minutes=2)
    assert store.compact().upgraded >= 5


@pytest.mark.parametrize("steps", [0, 6], ids=["by the facts", "by a chunk"])
def test_a_groups_facts_wait_for_the_next_day_when_the_cap_is_reached(with_model, api, clock, steps):
    store = with_model(daily_tokens=3000, max_output_tokens=400)
    Meter(store._log, "s", 3000).reserve(2500, 400)
    store.session("s", group="ann").log_many([user("My address is 4 Mill Lane in Leeds."), *work(steps)])
    clock.advance(hours=2)
    assert not store.compact().failed and not api.requests
    clock.advance(days=1)
    store.compact()
    assert rows(store, "select summarizer from group_summaries") == [("mock",)]
