"""The bucket, and each machine's copies of what is in it."""

import json
import os
import subprocess
import sys

import duckdb
import pyarrow.dataset
import pytest
from pyarrow.fs import FileSelector

import memstore
from tests.support.cluster import HOST, spark_library
from tests.support.messages import rows, user, work
from tests.support.traces import files_holding

pytestmark = pytest.mark.slow

LIVE = "select name from memstore.segments where table_name = '{}' and retired is null"
SPARK = """
import json, sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[1]").config(map=json.loads(sys.argv[1])).getOrCreate()
events, summaries = (spark.read.parquet(*files) for files in json.loads(sys.argv[2]))
current = summaries.join(summaries.selectExpr("replaces as position"), "position", "left_anti")
totals = events.selectExpr("count(*)", "sum(tokens)", "sum(size(calls))", "max(unix_micros(ts))").first()
print(json.dumps([list(totals), dict(current.groupBy("tier").count().collect())]))
"""


def keys_in(s3, prefix):
    return sorted(info.path for info in s3.system.get_file_info(FileSelector(prefix, recursive=True)) if info.is_file)


def test_merged_segments_stay_in_the_bucket_for_a_grace_period(store, clock, s3, place):
    for day in range(8):
        store.session("s").log(f"day {day}")
        clock.advance(days=1)
        done = store.compact()
    assert done.merged and len(keys_in(s3, f"{place().prefix}/events")) == 9
    clock.advance(hours=2)
    store.compact()
    assert len(keys_in(s3, f"{place().prefix}/events")) == 1
    assert rows(store, "select count(*) from events") == [(8,)]


def test_a_store_larger_than_the_cache_is_read_whole(store, session, clock, other_machine, monkeypatch):
    logged = {}
    for _ in range(5):
        text = " ".join(os.urandom(4).hex() for _ in range(40_000))
        logged[session.log(text)] = text
        session.log_many(work(2))
        store.compact(force=True)
        clock.advance(days=1)
    monkeypatch.setenv("MEMSTORE_CACHE_MB", "1")
    small = other_machine()
    assert {ref: small.get(ref).message for ref in logged} == logged and small.verify() == []
    for view in ("events", "tool_calls", "daily", "lineage", "events where ts > '2026-03-04' and role = 'tool'"):
        assert small.sql(f"from {view} order by all") == store.sql(f"from {view} order by all")

    def cached(one):
        return sum(path.stat().st_size for path in one.path.glob("segments/*/*"))

    assert 0 < cached(small) <= 2**20 < cached(store)


def test_a_spoiled_copy_is_fetched_again_and_a_spoiled_object_is_named(store, session, s3, place):
    ref = session.log("precious")
    store.compact(force=True)
    store.get(ref)
    (copy,), (key,) = store.path.glob("segments/events/*"), keys_in(s3, f"{place().prefix}/events")
    sound = copy.read_bytes()
    copy.write_bytes(b"spoiled")
    assert store.get(ref).message == "precious"
    s3.write(key, sound[:-1])
    assert f"s3://{key} is damaged" in store.verify()[0]
    s3.system.delete_file(key)
    assert f"s3://{key} is missing" in store.verify()[0]
    s3.write(key, sound)


def test_a_prefix_that_lost_its_marker_is_not_taken_for_lost_segments(store, session, s3, place):
    session.log("precious")
    store.compact(force=True)
    s3.system.move(marker := f"{place().prefix}/memstore-id", f"{marker}.moved")
    s3.system.move(key := keys_in(s3, f"{place().prefix}/events")[0], f"{key}.moved")
    with pytest.raises(memstore.Unavailable, match="not this store's"):
        store.verify()
    for name in (marker, key):
        s3.system.move(f"{name}.moved", name)


def test_a_forget_reaches_the_bucket_and_every_machine(store, session, other_machine, s3, place, postgres, tmp_path):
    ref, other = session.log(user("Never tell zanzibar9")), other_machine()
    session.log_many(work(3))
    for one in (store, other):
        one.compact(force=True)
        assert one.search("zanzibar9")[0].ref == ref and files_holding(one.path, "zanzibar9")
    store.forget([ref])
    assert not other.search("zanzibar9") and not files_holding(store.path, "zanzibar9")
    other_machine(read_only=True)
    assert not files_holding(other.path, "zanzibar9")
    (bucket := tmp_path / "bucket").mkdir()
    for index, key in enumerate(keys_in(s3, place().prefix)):
        (bucket / str(index)).write_bytes(s3.read(key))
    assert files_holding(bucket, "part_1") and not files_holding(bucket, "zanzibar9")
    for (table,) in postgres.run("select tablename from pg_tables where schemaname = 'memstore'", place().url):
        assert "zanzibar9" not in str(postgres.run(f"select * from memstore.{table}", place().url))


def test_duckdb_and_spark_count_the_same_rows(store, clock, postgres, s3, place, tmp_path):
    for day in range(8):  # enough for replaced summaries, and for a merge that leaves retired files
        for name in "ab":
            store.session(name).log_many([user(f"Day {day}"), *work(3)])
        clock.advance(days=1)
        store.compact(force=True)
    live = [
        [f"{place().prefix}/{name}" for (name,) in postgres.run(LIVE.format(table), place().url)]
        for table in ("events", "summaries")
    ]
    assert len(live[0]) < len(keys_in(s3, f"{place().prefix}/events"))
    totals = "select count(*), sum(tokens)::bigint, sum(len(calls))::bigint, max(epoch_us(ts)) from log_events"
    tiers = dict(rows(store, "select tier, count(*) from current_summaries group by tier"))
    assert rows(store, totals)[0][0] == 8 * 2 * 7 and tiers["session"] == 2

    plain = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    plain.register("log_events", pyarrow.dataset.dataset(live[0], filesystem=s3.system))
    assert plain.sql(totals).fetchall() == rows(store, totals)

    # Spark's S3 connector is not in its package, so it gets the bucket's objects as files.
    files = [[str(tmp_path / key.rpartition("/")[2]) for key in keys] for keys in live]
    for key in (key for keys in live for key in keys):
        (tmp_path / key.rpartition("/")[2]).write_bytes(s3.read(key))
    options = {"spark.ui.enabled": "false", "spark.driver.host": HOST, "spark.driver.bindAddress": HOST}
    environment = {"PYTHONPATH": str(spark_library()), "SPARK_LOCAL_IP": HOST, "SPARK_LOCAL_HOSTNAME": "localhost"}
    done = subprocess.run(
        [sys.executable, "-c", SPARK, json.dumps(options | {"spark.sql.shuffle.partitions": "1"}), json.dumps(files)],
        env=os.environ | environment | {"PYSPARK_PYTHON": sys.executable},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert json.loads(done.stdout.splitlines()[-1]) == [list(rows(store, totals)[0]), tiers]
