import pytest

from memstore.model import records
from tests.support.messages import rows, user, work


@pytest.mark.parametrize(
    "query",
    [
        "select sum(tokens) from events",
        "select TOKENS from sessions",
        "select sum(e.tokens) from (from events) e",
        "select sum(n) from (select columns('tok.*') from events) t(n)",
        "select sum((to_json(e) ->> 'tokens')::int) from events e",
        "select sum(#7) from events",
        "select sum(g) from events t(a, b, c, d, e, f, g)",
    ],
)
def test_events_are_counted_only_once_a_query_may_read_their_tokens(store, session, monkeypatch, query):
    refs = session.log_many([user("Count these words of mine."), *work(3)])
    with monkeypatch.context() as patch:
        patch.setattr(records, "count_again", None)
        assert rows(store, "select count(*) from events where text <> ''") == [(7,)]
    assert rows(store, query) == [(sum(store.get(ref).tokens for ref in refs),)]
