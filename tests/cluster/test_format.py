import sqlite3
from contextlib import closing

import psycopg
import pytest

from memstore.storage.cluster.connections import ADAPTERS, Statements
from memstore.storage.tables import FORMAT_VERSION
from tests.storage.released import RELEASES, written_by_the_release
from tests.storage.sample import SAMPLES
from tests.storage.test_format import (
    assert_holds_the_sample,
    assert_takes_over_from_the_release,
    assert_work_goes_on,
    outdated,
)

pytestmark = pytest.mark.slow

SCHEMA = """
    select table_name::text, column_name || data_type || is_nullable || coalesce(collation_name, '') || ordinal_position
    from information_schema.columns where table_schema = 'memstore'
    union select tablename, indexdef from pg_indexes where schemaname = 'memstore'
    union select proname, prosrc from pg_proc where pronamespace = 'memstore'::regnamespace order by 1, 2"""


@pytest.fixture
def old(place, s3, clock):
    """The sample of format 1, in the tables that its release made."""
    folder = SAMPLES / "v1" / "store"
    with (
        closing(sqlite3.connect(f"{(folder / 'log.sqlite').as_uri()}?immutable=1", uri=True)) as source,
        psycopg.connect(place().url, context=ADAPTERS) as target,
    ):
        target.execute((folder.parent / "postgres.sql").read_text(encoding="utf-8") + "delete from counters")
        for (table,) in source.execute("select name from sqlite_schema where type = 'table'").fetchall():
            Statements(target).copy(table, source.execute(f"select * from {table}"))
        target.execute("insert into settings values ('segments', %s)", [place().segments])
        target.execute("select setval('positions', value) from counters where name = 'position'")
        ((store_id,),) = source.execute("select value from settings where name = 'id'")
    s3.write(f"{place().prefix}/memstore-id", store_id.encode())
    for path in folder.glob("segments/*/*"):
        s3.write(f"{place().prefix}/{path.parent.name}/{path.name}", path.read_bytes())
    clock.advance(days=5)


def test_a_store_of_format_1_is_read_as_it_is_and_then_upgraded(old, open_store, postgres, place, tmp_path):
    before = postgres.run(SCHEMA, place().url)
    reader = open_store(timezone=None, read_only=True)
    assert_holds_the_sample(reader, 1)
    reader.backup(tmp_path / "copy")
    chunks = outdated(reader)
    assert postgres.run(SCHEMA, place().url) == before

    store, _ = open_store(timezone=None), open_store("new")
    assert postgres.run(SCHEMA, place().url) == postgres.run(SCHEMA, place("new").url)
    assert chunks and outdated(store) == chunks
    assert_work_goes_on(store, assert_holds_the_sample(reader, 1))
    assert reader.verify() == [] and reader.status()["format_version"] == FORMAT_VERSION


@pytest.mark.parametrize("version", RELEASES)
def test_a_store_that_a_release_was_killed_in_opens_whole(open_store, postgres, place, clock, tmp_path, version):
    expected = written_by_the_release(version, tmp_path, place().url, place().segments)
    clock.advance(days=30)
    assert_takes_over_from_the_release(open_store, expected)
    open_store("new")
    assert postgres.run(SCHEMA, place().url) == postgres.run(SCHEMA, place("new").url)
