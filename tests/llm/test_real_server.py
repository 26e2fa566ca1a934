"""Against a real server and a real, tiny model. This shows that the parts fit, and nothing about quality."""

import json
from collections import Counter

import openai
import pytest

from memstore import OpenAISummarizer
from memstore.compactors.summarizer import Host
from memstore.llm.apis import TooLong
from memstore.llm.client import Limits, openai_model
from memstore.llm.summarizer import prompt_for
from tests.support.llama import WINDOW, llama_server
from tests.support.messages import assistant, rows, step, user
from tests.support.promises import checked_context

pytestmark = pytest.mark.slow

RULE = "Never delete the old CSV files."
RUN = [
    user("Move the invoices to PostgreSQL."),
    *step("psql -f schema.sql", "CREATE TABLE"),
    *step("python load.py invoices.csv", "ValueError: the total of an invoice is not a number"),
    assistant("The totals are written with a comma, so the loader has to read them as European numbers."),
    *step("python load.py --comma invoices.csv", "All of the invoices were loaded into the new table."),
    assistant("The invoices are now in PostgreSQL. The indexes are still to be made."),
]


@pytest.fixture(scope="module")
def client():
    with llama_server() as url:
        yield openai.OpenAI(base_url=url, api_key="none")


def test_the_converted_model_makes_sense(client):
    question = [user("What is the capital of France?")]
    answer = client.chat.completions.create(model="smol", messages=question, max_completion_tokens=12)
    assert "Paris" in answer.choices[0].message.content


def test_the_summariser_gets_claims_checks_them_and_is_billed(client, open_store):
    store = open_store(summarizer=OpenAISummarizer("smol", client, window=WINDOW, max_output_tokens=400))
    refs = store.session("s").log_many(RUN)
    done = store.compact(force=True)
    # "summary" means that the answer was whole JSON. Whether its claims pass is up to the model.
    [(purpose, sent, written)] = rows(store, "select purpose, input_tokens, output_tokens from model_calls")
    assert purpose == "summary" and sent > 400 and 10 < written <= 400
    chunk = store.get(rows(store, "select ref from chunks")[0][0])
    if done.upgraded:
        assert chunk.summarizer == "smol" and chunk.claims and all({*claim.refs} <= {*refs} for claim in chunk.claims)
    else:
        [(error,)] = rows(store, "select error from compactions where outcome = 'failed'")
        assert chunk.summarizer == "extractive" and "failed the checks" in error


def test_the_servers_refusal_of_a_long_input_is_understood(client, store):
    model = openai_model("smol", client, "chat", Limits(max_output_tokens=10))
    with pytest.raises(TooLong):
        model.ask(Host(store._log), "s", prompt_for("chunk", model.limits), "many words " * WINDOW, Counter())


def test_a_probe_is_scored_and_stored(client, store, session, cli):
    session.pin(RULE)
    session.log_many(RUN[:3])
    (store.path / "settings.toml").write_text(f'[model]\nbase_url = "{client.base_url}"\nmax_output_tokens = 390')
    probes = json.loads(cli("audit", "work", "--model", "smol", "--json"))
    assert [probe["topic"] for probe in probes] == ["mission", "constraints"] and any(p["answers"] for p in probes)
    assert rows(store, "select name, value from scores") == [(f"probe.{p['topic']}", p["score"]) for p in probes]


def test_a_server_with_no_compaction_gets_the_stores_context(client, store, session):
    session.pin(RULE)
    conversation = session.responses(client, threshold=1000, budget=400)
    assert conversation.create(model="smol", input="Say hello.", max_output_tokens=8).output_text
    with pytest.warns(RuntimeWarning, match=r"compaction failed.*404"):
        assert conversation.compact(model="smol") is None
    assert conversation.create(model="smol", input="Say goodbye.", max_output_tokens=8).output_text
    assert rows(store, "select role from events") == [("user",), ("assistant",)] * 2
    assert rows(store, "select method from folds") == [("fallback",)]
    checked_context(session, 400, format="responses")
