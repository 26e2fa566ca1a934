"""Here `open_store`, `store`, `session` and `cli` use PostgreSQL and S3."""

import functools
from typing import NamedTuple

import pytest

import memstore
from tests.support.cluster import ENVIRONMENT, S3, Postgres, Ray


class Place(NamedTuple):
    url: str
    segments: str

    @property
    def prefix(self):
        return self.segments.removeprefix("s3://").partition("?")[0]


@pytest.fixture(scope="package", autouse=True)
def environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (ENVIRONMENT | {"MEMSTORE_LOCAL": str(tmp_path_factory.mktemp("local"))}).items():
            patch.setenv(name, value)
        for name in ("MEMSTORE_SEGMENTS", "MEMSTORE_CACHE_MB"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as service:
        yield service


@pytest.fixture(scope="package")
def s3(environment):
    with S3() as service:
        yield service


@pytest.fixture(scope="module")
def ray_cluster(environment):
    with Ray(workers=2) as service:
        yield service


@pytest.fixture
def place(postgres, s3):
    """The database and the prefix for a store's name."""
    places = functools.cache(lambda name: Place(postgres.new_database(), s3.new_prefix()))
    return lambda name="store": places(name)


@pytest.fixture
def open_store(place, clock):
    """Opens stores on the test's clock. Each must be sound when the test ends."""
    opened = []

    def open_store(name="store", **options):
        defaults = {"timezone": "UTC", "schedule": False, "sync": False, "clock": clock}
        opened.append((name, memstore.open(place(name).url, segments=place(name).segments, **defaults | options)))
        return opened[-1][1]

    yield open_store
    for _, store in opened:
        store.close()
    for name in dict(opened):
        with memstore.open(place(name).url, read_only=True) as store:
            assert store.verify() == []


@pytest.fixture
def other_machine(open_store, tmp_path, monkeypatch):
    """Opens the store with a local folder of its own."""

    def other_machine(**options):
        with monkeypatch.context() as patch:
            patch.setenv("MEMSTORE_LOCAL", str(tmp_path / "other"))
            return open_store(**options)

    return other_machine


@pytest.fixture
def cli(cli, place, monkeypatch):
    monkeypatch.setenv("MEMSTORE_PATH", place().url)
    monkeypatch.setenv("MEMSTORE_SEGMENTS", place().segments)
    return cli
