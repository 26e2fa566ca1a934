import socket
from datetime import UTC, datetime

import duckdb
import pytest
from genai_prices import Usage, calc_price
from genai_prices.data import providers

from memstore import InvalidInput
from memstore.model.times import to_micros
from memstore.prices import Bill, Prices, dollars
from tests.support.messages import rows

SONNET = "claude-sonnet-4-20250514"


def costs(store):
    return [cost for (cost,) in rows(store, "select cost from model_calls order by position")]


def set_prices(store, text):
    (store.path / "settings.toml").write_text(text)


def test_a_call_is_priced_with_its_cache_reads_and_writes_and_no_network(store, session, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a price was fetched"))
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 3000}
    session.log_usage(SONNET, usage | {"output_tokens": 100})
    session.log_usage(SONNET, usage | {"cache_creation": {"ephemeral_1h_input_tokens": 2000}})
    session.log_usage("gpt-4o", {"prompt_tokens": 4000, "prompt_tokens_details": {"cached_tokens": 3000}})
    by_the_million = [3000 + 3000 + 11_250 + 1500, 3000 + 3000 + 3750 + 12_000, 2500 + 3750]
    assert costs(store) == pytest.approx([cost / 1e6 for cost in by_the_million])


@pytest.mark.parametrize(
    "model", ["my-model", "unknown", "deepseek-r1:8b", "deepseek/deepseek-r1:free", "it's; --", "gpt-transcribe"]
)
def test_a_model_with_no_price_by_the_token_costs_null(store, session, model):
    session.log_usage(model, {"input_tokens": 1000, "output_tokens": 5})
    assert costs(store) == [None]


@pytest.mark.parametrize("model", [f"anthropic/{SONNET}", f"us.anthropic.{SONNET}-v1:0", "models/gemini-2.5-pro"])
def test_a_gateways_name_for_a_model_finds_its_price(store, session, model):
    session.log_usage(model, {"input_tokens": 1000})
    assert costs(store)[0] > 0.001


def test_sql_and_python_agree_with_the_library_for_every_model_size_and_time(store, session, clock):
    makers = [one for one in providers if one.id in ("anthropic", "openai", "deepseek", "google", "perplexity")]
    prices, ours, theirs = Prices(store.path / "settings.toml"), [], []
    for size, moment in [(1000, (2025, 3, 1, 18)), (200_000, (2026, 9, 1, 3)), (300_001, (2026, 9, 1, 12))]:
        clock.now = datetime(*moment, 7, tzinfo=UTC)
        cache = {"cache_read_tokens": 500, "cache_write_tokens": 300, "cache_write_1h_tokens": 100}
        usage, bill = Usage(input_tokens=size, output_tokens=70, **cache), Bill(size, 500, 300, 100, 70)
        logged = {"input_tokens": size - 800, "cache_read_input_tokens": 500, "cache_creation_input_tokens": 300}
        for name in (f"{maker.id}/{model.id}" for maker in makers for model in maker.models):
            if (cost := prices.cost(name, to_micros(clock.now), bill)) is not None:
                session.log_usage(name, logged | {"output_tokens": 70, "ephemeral_1h_input_tokens": 100})
                published = calc_price(usage, name, provider_id="litellm", genai_request_timestamp=clock.now)
                ours.append(cost)
                theirs.append(float(published.total_price))
    assert len(ours) > 300 and ours == pytest.approx(theirs) and costs(store) == pytest.approx(theirs)


def test_any_of_the_optional_prices_may_be_left_out(store, session):
    set_prices(store, "[prices.m]\ninput = 1\noutput = 0\ncache_write_1h = 2")
    session.log_usage("m", {"input_tokens": 0, "cache_creation_input_tokens": 30, "ephemeral_1h_input_tokens": 10})
    in_python = Prices(store.path / "settings.toml").cost("m", 0, Bill(30, 0, 30, 10))
    assert [in_python, *costs(store)] == pytest.approx([40 / 1e6] * 2)


def test_settings_set_a_price_also_for_calls_that_are_logged_already(store, session, cli):
    for model in ("mine", "mine-2.1-2026", SONNET, "free"):
        session.log_usage(model, {"input_tokens": 2_000_000, "cached_tokens": 1_000_000, "output_tokens": 1_000_000})
    assert costs(store)[:2] == [None, None]
    set_prices(
        store,
        f"""[prices]
        "mine*" = {{input = 1, output = 2}}
        "mine-2.1*" = {{input = 1, cached = 0, output = 0.5}}
        {SONNET} = {{input = 10, cached = 1, output = 20}}
        free = {{input = 0, output = 0}}""",
    )
    assert costs(store) == [4, 1.5, 31, 0]
    store.compact(force=True)
    plain = duckdb.connect().execute(cli("sql", "--views"))
    assert plain.sql("select cost from model_calls").fetchall() == [(4,), (1.5,), (31,), (0,)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[prices.gpt-4.1]\ninput = 1\noutput = 2", "with the quotes"),
        ("[prices]\nm = 3", "needs input and output"),
        ("[prices.m]\ninput = -1\noutput = 2", "dollars for a million"),
        ("[prices.m]\ninput = nan\noutput = 2", "dollars for a million"),
        ("[prices.m]\ninput = '1'\noutput = 2", "must be a number"),
        ("[prices.m]\ninput = 1\noutput = 2\ncache = 1", "cache_write"),
    ],
)
def test_a_mistaken_price_is_named_and_stops_no_other_query(store, session, text, cause):
    session.score("done", 1)
    set_prices(store, text)
    with pytest.raises(InvalidInput, match=rf"settings\.toml.*{cause}"):
        costs(store)
    assert rows(store, "select value from scores") == [(1,)]


def test_no_cost_reads_as_nothing():
    amounts = (None, 0, 0.00000432, 0.0271, 0.0999, -0.004, 1234.5)
    assert [*map(dollars, amounts)] == ["unknown", "$0.00", "$0.0000043", "$0.027", "$0.10", "-$0.0040", "$1,234.50"]
