import json

import pytest

from memstore.cli.app import run
from tests.reports.test_report import KEY
from tests.support.messages import assistant, findings, rows, step, user, work

RULE = "Never delete the old CSV files."


def replayed(cli, *options, session="work"):
    return json.loads(cli("replay", session, "--json", *options))


def files(store):
    return {path: path.read_bytes() for path in store.path.rglob("*") if path.is_file() and "-shm" not in path.name}


def test_a_replay_has_the_folds_and_tokens_of_a_real_run_and_writes_nothing(store, session, cli, capsys):
    session.pin("Keep the API.")
    sent, role = [], None
    for message in [user(f"Move the invoices. {RULE}"), *work(90), assistant("Moved.")]:
        if message["role"] == "assistant" != role:
            sent.append(session.context(2000).tokens)
        session.log(message)
        role = message["role"]
    before = files(store)
    assert run(["replay", "work", "--json", "--budget", "900000", "--budget", "2000", "--model", "gpt-4o"]) == 0
    out, progress = capsys.readouterr()
    assert files(store) == before
    assert progress.splitlines() == [f"memstore: replayed {done} of 91 calls" for done in (23, 46, 69, 91)]
    found = json.loads(out)
    small, large = found["budgets"]
    assert [(small["folds"],)] == rows(store, "select count(*) from folds") and small["folds"] > 3
    assert small["input_tokens"] == pytest.approx(sum(sent), rel=0.02) and small["largest_request"] <= 2000
    assert large == found["whole"] | {"budget": 900_000} and small["cost"] < large["cost"]
    assert small["kept"]["whole_events"] < 30 and large["kept"]["whole_events"] == 181
    assert [small["kept"]["verbatim"][kind] for kind in ("task", "pin", "rule")] == [1, 1, 1]


def test_the_cache_is_priced_and_expires(store, clock, cli):
    (store.path / "settings.toml").write_text("[prices.m]\ninput = 10\ncached = 1\noutput = 0")
    for name, pause in (("quick", 0), ("slow", 2)):
        for number in range(3):
            store.session(name).log_many([user(f"{number} " + "word " * 2000), assistant("Yes.")])
            clock.advance(hours=pause)
    quick, slow = (replayed(cli, "--budget", 9000, "--model", "m", session=name)["whole"] for name in ("quick", "slow"))
    assert quick["cost"] == pytest.approx((6000 * 10 + 6000 * 1) / 1e6, rel=0.02)
    assert slow["cost"] == pytest.approx(12_000 * 10 / 1e6, rel=0.02)


def test_a_budget_that_loses_money_says_so(store, session, cli):
    (store.path / "settings.toml").write_text("[prices.m]\ninput = 10\ncached = 0.01\noutput = 0")
    session.log_many([user("Find the faults."), *findings(60), assistant("Done.")])
    session.log_usage("m", {"input_tokens": 100_000, "cached_tokens": 90_000})
    text = cli("replay", "work", "--budget", 4000)
    assert "% more" in text and "Priced for m. As it really ran, 1 call cost $0.10." in text


def test_an_unknown_price_and_a_budget_that_is_too_small_are_said(store, session, cli):
    session.pin("Mind the ledger. " * 200)
    session.log_many([user("Go."), *work(3), assistant("Done.")])
    text = cli("replay", "work", "--budget", 300, "--budget", 5000)
    assert "name a model with `--model`" in text and "$" not in text and "A budget of 300 cannot hold" in text
    small, _ = replayed(cli, "--budget", 300, "--budget", 5000)["budgets"]
    assert replayed(cli, "--budget", small["least_budget"] + 50)["budgets"][0]["kept"]
    assert "The price of mine is unknown" in cli("replay", "work", "--budget", 5000, "--model", "mine")


def test_a_fork_replays_its_own_calls_with_what_it_inherits(store, session, cli):
    session.log_many([user("Go."), *work(40)])
    session.fork("child").log_many([*work(2, 40), assistant("Done.")])
    found = replayed(cli, "--budget", 1500, session="child")
    assert (found["calls"], found["whole"]["kept"]["whole_events"], found["budgets"][0]["folds"]) == (3, 85, 1)


def test_a_replay_shows_no_secret_and_nothing_retracted(store, session, cli):
    session.log_many([user("Move the tables. The password is Xk29pqLm4z."), assistant("Yes.")])
    refs = []
    for number in range(30):
        refs.append(session.log(user(f"Never open the table t{number} with {KEY} or Xk29pqLm4z in room {number}.")))
        session.log_many([*work(2, 2 * number), assistant("Yes.")])
    assert "table t0 " in (text := cli("replay", "work", "--budget", 1000, "--json"))
    assert KEY[20:32] not in text and "Xk29pqLm4z" not in text
    session.retract(refs[0])
    assert "table t0 " not in cli("replay", "work", "--budget", 1000, "--json")


def test_a_reply_whose_first_tools_ran_before_it_had_ended_is_one_call(store, session, clock, cli):
    session.log(user("Go."))
    for is_last_part in (False, False, True, True):
        clock.advance(seconds=1)
        session.log_many(step("ls", "a.py"))
        if is_last_part:
            session.log_usage("claude-sonnet-4-5", {"input_tokens": 100})
    assert replayed(cli, "--budget", 5000)["calls"] == 2


def test_bad_input_is_named(store, session, cli):
    session.log(user("Go."))
    assert "no session 'other'" in cli("replay", "other", "--budget", 900, fails=True)
    assert "no call to replay" in cli("replay", "work", "--budget", 900, fails=True)
    assert "the budget must be" in cli("replay", "work", "--budget", 0, fails=True)
    assert "--budget" in cli("replay", "work", fails=True)
