import pytest

from memstore import InvalidInput, LimitExceeded
from tests.support.messages import rows

REFUSED = [
    "select * from read_text('{outside}')",
    "select * from '{outside}'",
    "select * from read_blob('{store}/log.sqlite')",
    "select * from glob('/*')",
    "copy (select 1) to '{store}/segments/x.csv'",
    "with a as (copy (select 1) to '{store}/segments/x.csv') select 1",
    "with a as (delete from hot_events returning 1) select * from a",
    "select 1; drop view events",
    "select * from query('select 1')",
    "explain analyze copy (select 1) to '{store}/segments/x.csv'",
    "attach '{store}/segments/x.db'",
    "set enable_external_access = true",
    "create table t as select 1",
    "select * from enable_logging()",
    "-- nothing",
]


def test_only_reading_the_store_is_allowed(store, session, tmp_path):
    session.log("sealed")
    store.compact(force=True)
    session.log("hot")
    outside = tmp_path / "secret.csv"
    outside.write_text("a\n1\n")
    files = set(store.path.rglob("*"))
    for query in REFUSED:
        with pytest.raises(InvalidInput, match="SQL"):
            store.sql(query.format(outside=outside, store=store.path))
        assert rows(store, "select count(*) from events") == [(2,)]
    assert set(store.path.rglob("*")) == files


@pytest.mark.parametrize(
    "query",
    [
        "describe events",
        "show tables",
        "summarize EVENTS",
        "from main.events;",
        "select 1 where exists (from events)",
        "with recursive n(i) as (select 1 union all select i + 1 from n where i < 3) from n",
        "pivot events on role in ('observation') using count(*) group by session",
    ],
)
def test_every_kind_of_reading_works(store, session, query):
    session.log("x")
    assert store.sql(query).num_rows


def test_parameters_stay_values(store, session):
    session.log("'; drop view events --")
    assert rows(store, "select count(*) from events where text = ?", ["'; drop view events --"]) == [(1,)]
    assert rows(store, "select $a + 1", {"a": 1}) == [(2,)]


@pytest.mark.parametrize(
    ("query", "cause"), [("selct 1", "syntax"), ("select nope from events", "nope"), ("select ?", "[Pp]arameter")]
)
def test_a_mistake_is_one_line(store, query, cause):
    with pytest.raises(InvalidInput, match=cause) as caught:
        store.sql(query)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("params", [None, [1]])
def test_limits_stop_a_query_and_can_be_raised(store, params):
    one = "?" if params else "1"
    with pytest.raises(LimitExceeded, match="seconds"):
        store.sql(
            f"select sum(hash(a.range + b.range + {one})) from range(1000000000) a, range(1000000) b",
            params,
            timeout=0.2,
        )
    large = f"select repeat('x', 100) || (range + {one}) from range(600000)"
    with pytest.raises(LimitExceeded, match="MB"):
        store.sql(large, params, memory_mb=32)
    assert store.sql(large, params, memory_mb=512).num_rows == 600_000


@pytest.mark.parametrize("terms", [900, 5000])
def test_a_very_deep_query_is_answered_or_gets_a_clear_error(store, terms):
    """Newer Pythons parse deeper JSON."""
    try:
        assert rows(store, "select " + "+".join(["1"] * terms)) == [(900,)]
    except InvalidInput as error:
        assert "deep" in str(error) or "depth" in str(error)
