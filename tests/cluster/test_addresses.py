"""Bad URLs, which need no server to be refused."""

import traceback
from pathlib import Path

import pytest

import memstore
from memstore.cli.app import run

SECRET = "s3cr3t"
NOWHERE = "postgresql://agent@127.0.0.1:9/db"


@pytest.fixture(autouse=True)
def nothing_is_created(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "url",
    [
        f"postgresql://agent:a@{SECRET}@127.0.0.1:9/db",
        f"postgresql://agent:{SECRET}/a@127.0.0.1:9/db",
        f"postgresql://agent:{SECRET}%zz@127.0.0.1:9/db",
        f"postgresql://agent:{SECRET}/db",
        f"postgresql://127.0.0.1:9/db?password=a&{SECRET}",
        f"postgresql+psycopg://agent:{SECRET}@127.0.0.1:9/db",
        f"mysql://agent:{SECRET}@127.0.0.1:9/db",
        f"host=127.0.0.1 password={SECRET}",
        Path(f"postgresql://agent:{SECRET}@127.0.0.1:9/db"),
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(memstore.InvalidInput, match="URL") as caught:
        memstore.open(url)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "segments",
    [
        "folder",
        "s3://",
        f"s3://key:{SECRET}@bucket/a",
        f"s3://bucket/a?secret_key={SECRET}",
        "s3://bucket?scheme=ftp",
        7,
    ],
)
def test_bad_segments_are_refused_and_not_repeated(segments):
    with pytest.raises(memstore.InvalidInput, match="s3://BUCKET/PREFIX") as caught:
        memstore.open(NOWHERE, segments=segments)
    assert SECRET not in str(caught.value)


def test_a_folder_takes_no_segments():
    with pytest.raises(memstore.InvalidInput, match="postgresql://"):
        memstore.open("folder", segments="s3://bucket/a")


@pytest.mark.parametrize(
    "command", [["status"], ["hook", "--store"], ["install", "codex", "--store"], ["status", "--timezone"], []]
)
def test_a_url_in_the_wrong_place_is_not_repeated(capsys, command):
    assert run([*command, f"postgresql://agent:{SECRET}@127.0.0.1:9/db"])
    out, err = capsys.readouterr()
    assert err.count("\n") == 1 and SECRET not in out + err
