import duckdb
import pytest

from memstore import Entry
from memstore.compactors.runner import Runner
from tests.support.messages import calls, result, rows, user, work

SUMMARY = "ref session start_ts end_ts text tokens source_tokens summarizer"
NOTE = "ref session ts kind key text reason author refs active superseded_by"
COLUMNS = {
    "events": "ref position session ts role text tokens message meta",
    "tool_calls": "ref session ts tool arguments result_ref is_error",
    **dict.fromkeys(("chunks", "hourly", "daily", "session_summaries"), SUMMARY),
    "lineage": "summary source",
    **dict.fromkeys(("pins", "notes", "decisions"), NOTE),
    "sessions": "session group_name meta start_ts end_ts events tokens",
    "folds": "session ts method budget tokens_before tokens_after",
    "model_calls": "session ts model purpose input_tokens cached_tokens cache_write_tokens output_tokens",
    "scores": "session ts name value",
    "compactions": "session ts job outcome",
}


def fill(store, clock):
    session = store.session("it's", group="team", meta={"a": 1})
    session.decide("Use 'quotes'; freely.", "why", refs=[session.log(user("Start."), meta={"k": "v"})])
    session.note("decision", "A noted one.")
    for day in range(2):
        session.log_many(work(20, day * 20))
        session.context(600)
        clock.advance(days=1)
    session.log_usage("m", {"input_tokens": 5})
    session.score("s", 1)
    session.seam("end", fold=True)
    session.context(600)
    Runner(store._log).build_tiers()  # which seals nothing


def everything(run):
    return {
        view: run(f"select {columns.replace(' ', ', ')} from {view} order by all").to_pylist()
        for view, columns in COLUMNS.items()
    }


def test_every_view_gives_the_same_rows_hot_and_sealed(store, clock):
    assert not any(everything(store.sql).values())
    fill(store, clock)
    hot = everything(store.sql)
    assert all(hot.values()) and len(hot["decisions"]) == 2
    assert store.compact(force=True).sealed
    assert everything(store.sql) == hot


def test_the_printed_views_work_in_plain_duckdb(store, clock, cli):
    fill(store, clock)
    store.compact(force=True)
    plain = duckdb.connect().execute(cli("sql", "--views"))
    assert everything(lambda query: plain.sql(query).to_arrow_table()) == everything(store.sql)


def test_a_query_sees_what_another_handle_has_just_written(open_store, store):
    other = open_store().session("s")
    for count in range(1, 5):
        other.log("x")
        if count == 2:
            store.compact(force=True)
        assert rows(store, "select count(*), (select events from sessions) from events") == [(count, count)]


def test_calls_pair_with_results_as_they_do_in_contexts(store, session):
    early, first, second, failure, late, never, third = session.log_many(
        [
            result("d", "early"),
            calls("a", "d"),
            calls("a"),
            Entry(result("a", "x"), is_error=True),
            result("a", "y"),
            calls("c"),
            calls("a"),
        ]
    )
    store.session("other").log(result("c", "not this session's"))
    assert rows(store, "select ref, result_ref, is_error from tool_calls order by position, result_ref") == [
        (first, early, False),
        (first, late, False),
        (second, failure, True),
        (never, None, None),
        (third, None, None),
    ]


@pytest.mark.parametrize("folder", ["it's [1] *", "session=other", "记忆 ?"])
def test_the_stores_path_is_never_syntax(open_store, folder):
    store = open_store(folder)
    store.session("s").log("x")
    store.compact(force=True)
    assert rows(store, "select session, text from events") == [("s", "x")]
