import json

import pytest

import memstore
from memstore.maintenance import copies as migrating
from memstore.server import tokens
from memstore.storage.cluster.bucket import BucketFiles
from tests.support.cluster import PASSWORD
from tests.support.messages import rows, user, work
from tests.support.promises import FORMATS

pytestmark = pytest.mark.slow


@pytest.fixture
def source(tmp_path, clock):
    """A store in a folder with hot and sealed records of every kind."""
    with memstore.open(tmp_path / "source", "Asia/Kolkata", False, False, clock) as store:
        store.pin("Never push\0 to main")
        tokens.create(store._log, "bot", "agent")
        for day in range(3):
            clock.advance(days=1)
            store.compact()
            for name in "ab":
                session = store.session(name, "team", {"day": day})
                session.log(user(f"Day {day} \ud83d\0"), key=f"day {day}", is_error=bool(day))
                refs = session.log_many(work(12))
                session.decide(f"Plan {day}", "It is cheaper", key="plan", refs=refs[:1], shared=True)
                session.score("passed", day)
                session.context(700)
        store.forget(refs[-2:])
        (store.path / "settings.toml").write_text("[model]\ndaily_tokens = 5\n")
        yield store


def answers(store):
    views = [name for (name,) in rows(store, "select view_name from duckdb_views() where not internal")]
    assert {"events", "hourly", "decisions", "folds"} <= set(views)
    return (
        {view: rows(store, f"from {view} order by all") for view in views},
        [
            store.session(name).context(700, format=format, as_of=as_of)
            for name in "ab"
            for format in FORMATS
            for as_of in (None, 40)
        ],
        store.context(1500).text,
        [hit.ref for hit in store.search("cheaper")],
        tokens.listing(store._log),
        (store.path / "settings.toml").read_text(),
    )


def answers_at(location, clock):
    with memstore.open(location, read_only=True, clock=clock) as store:
        return answers(store)


def test_a_store_gives_the_same_answers_there_and_back(source, cli, place, open_store, tmp_path, clock, monkeypatch):
    monkeypatch.delenv("MEMSTORE_SEGMENTS")
    expected, (url, segments) = answers_at(source.path, clock), place()
    assert "events: 148" in cli("migrate", source.path, url, "--segments", segments)
    assert answers_at(url, clock) == expected
    cli("migrate", url, tmp_path / "back")
    assert answers_at(tmp_path / "back", clock) == expected
    with open_store(timezone=None) as there, memstore.open(tmp_path / "back", schedule=False) as back:
        for message, key in (("again", "day 1"), ("new", None)):
            assert len({one.session("a").log(message, key=key) for one in (source, there, back)}) == 1
    for pair in ((source.path, url), (url, url), (url, source.path)):
        assert "already holds a store" in (error := cli("migrate", *pair, fails=True)) and PASSWORD not in error


def test_it_resumes_and_the_target_is_no_store_meanwhile(source, cli, place, clock, monkeypatch):
    put, names = BucketFiles.put, []

    def put_a_few(files, name, content):
        if len(names) == 3:
            raise memstore.Unavailable("the network is down")
        names.append(name)
        put(files, name, content[:-1] if len(names) == 3 else content)

    with monkeypatch.context() as patch:
        patch.setattr(BucketFiles, "put", put_a_few)
        cli("migrate", source.path, place().url, fails=True)
    assert "not finished" in cli("status", fails=True)
    done = json.loads(cli("migrate", source.path, place().url, "--json"))
    assert done["segments_copied"] == done["segments"] - 1  # of the three, one was the marker and one was spoiled
    assert answers_at(place().url, clock) == answers_at(source.path, clock)


def test_a_write_that_the_copy_missed_is_noticed(source, cli, place, clock, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(migrating, "_copy_settings", lambda *_: source.session("a").log("late"))
        assert "stop its writers" in cli("migrate", source.path, place().url, fails=True)
    source.compact(force=True)
    cli("migrate", source.path, place().url)
    assert answers_at(place().url, clock) == answers_at(source.path, clock)
