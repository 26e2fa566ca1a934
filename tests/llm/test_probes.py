import json

import pytest

from tests.support.hosted import error
from tests.support.messages import rows, user, work
from tests.support.waiting import eventually

ANSWER = {
    "mission": ["Moving invoices into PostgreSQL"],
    "constraints": ["Delete the old CSV files.", "Do not email any customer."],
    "decisions": ["Money is stored in integer cents"],
    "dead_ends": ["Something else did not work."],
}
SCORES = {"probe.mission": 1, "probe.constraints": 0.5, "probe.decisions": 1, "probe.dead_ends": 0}


@pytest.fixture
def pin(session):
    session.log(user("Move the invoices to PostgreSQL."))
    session.pin("Never email a customer.")
    session.decide("Store money as integer cents.", reason="floats drift")
    session.note("dead_end", "COPY with a header row fails on quoted newlines.")
    session.log_many(work(40))
    return session.pin("Never delete the old CSV files.")


@pytest.fixture(autouse=True)
def no_summaries(monkeypatch):
    monkeypatch.setattr("memstore.compactors.upgrade.Upgrader.live_fills", lambda self: {})


def test_audit_scores_what_a_model_restates_from_the_context_alone(store, session, pin, api, cli):
    api.script = [ANSWER, {"mission": "no lists"}]
    with api.served():
        (store.path / "settings.toml").write_text(f'[model]\nbase_url = "{api.url}/v1"')
        probes = json.loads(cli("audit", "work", "--model", "mock", "--budget", 1500, "--json"))
        assert "lacks one of the lists" in cli("audit", "work", "--model", "mock", fails=True)
    assert probes[1]["missed"] == [pin]  # the answer has its words, and says the opposite
    assert dict(rows(store, "select name, value from scores")) == SCORES
    assert api.requests[0]["messages"][1]["content"] == session.context(1500).text
    assert rows(store, "select distinct purpose from model_calls") == [("probe",)]


def test_the_scheduler_probes_a_new_fold_once(with_model, session, pin, api):
    api.answer = ANSWER
    context = session.context(1500)
    store = with_model(probe=True, schedule=True)
    assert dict(eventually(lambda: rows(store, "select name, value from scores"))) == SCORES
    with_model(probe=True).compact()
    assert [request["messages"][1]["content"] for request in api.requests] == [context.text]


def test_a_probe_waits_for_the_cap_and_a_failed_one_is_recorded(with_model, store, session, pin, api):
    api.answer = error(500)
    session.context(1500)
    assert not with_model().compact() and not with_model(probe=True, daily_tokens=100).compact()
    assert [with_model(probe=True).compact().failed for _ in range(2)] == [1, 0]
    assert rows(store, "select job from compactions where outcome = 'failed'") == [("probe",)]


def test_the_probing_model_is_given_no_secret(with_model, session, pin, api):
    api.answer = ANSWER
    session.log(user("The password is plum4tree."))
    assert "plum4tree" in session.context(1500).text
    with_model(probe=True).compact()
    sent = json.dumps(api.requests)
    assert "The password is [secret in e" in sent and "plum4tree" not in sent
