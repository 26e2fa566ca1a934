import json

import pytest

from memstore import InvalidInput, NotFound
from memstore.importers import source
from tests.support.messages import assistant, rows, user
from tests.support.transcripts import write

MESSAGES = [user("yes"), assistant("Größe\u2028记忆"), user("yes")]
TIMED = [{"ts": f"2026-01-01T10:00:0{n}Z", "message": message} for n, message in enumerate(MESSAGES)]


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


CLEAN = lines(TIMED)
SAVED = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "blank lines": f"\n{CLEAN}\n  \n".encode(),
    "no final newline": CLEAN.strip().encode(),
    "capital role": CLEAN.replace('"user"', '"User"').encode(),
    "no zone": CLEAN.replace('Z"', '"').encode(),
    "milliseconds": lines(row | {"ts": 1767261600000 + n * 1000} for n, row in enumerate(TIMED)).encode(),
    "list": json.dumps(TIMED).encode(),
    "indented list": json.dumps(TIMED, indent=2).encode("utf-8-sig"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_imports_like_a_clean_one(store, path, name, monkeypatch):
    monkeypatch.setattr(source, "_BLOCK", 7)
    path.write_bytes(SAVED[name])
    assert store.import_file(path).added == 3
    found = rows(store, "select session, second(ts), hour(ts), message from events order by position")
    assert [(*row[:3], json.loads(row[3])) for row in found] == [
        ("run", n, 10, message) for n, message in enumerate(MESSAGES)
    ]
    path.write_text(CLEAN, encoding="utf-8")
    assert store.import_file(path).added == 0


def test_a_grown_file_adds_only_what_is_new_and_a_cut_line_waits(store, path, clock):
    whole = lines([*MESSAGES, user("more")])
    path.write_text(whole[:-8], encoding="utf-8")
    seen = []
    first = store.import_file(path, "s", progress=lambda done, total: seen.append((done, total)))
    assert first.added == 3 and "line 4" in first.skipped[0] and seen[-1] == (3, 3)
    store.compact(force=True)
    clock.advance(days=1)
    path.write_text(whole, encoding="utf-8")
    second = store.import_file(path, "s")
    assert (second.added, second.known, second.skipped) == (1, 3, ())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode() + b"{oops\n" + CLEAN.encode(), "line 4.*not valid JSON"),
        (CLEAN.encode() + b'{"text": "x"}\n', "line 4.*role"),
        (CLEAN.encode() + b'{"ts": "soon", "message": "x"}\n', "line 4.*not a time"),
        (CLEAN.encode() + b'{"role": "user", "content": NaN}\n', "line 4.*JSON"),
        (CLEAN.encode("cp1252", "replace"), "line 2.*UTF-8"),
        (b'[\n"a",\n"b"\n"c"]', "line 4.*comma"),
        (b'[\n"a",\n', "cut short"),
        (b"", "no messages"),
    ],
)
def test_a_bad_file_names_its_line_and_nothing_is_written(store, path, content, cause):
    path.write_bytes(content)
    with pytest.raises(InvalidInput, match=cause):
        store.import_file(path)
    assert store.sessions() == []


def test_a_missing_file(store, path):
    with pytest.raises(NotFound, match=r"run\.jsonl"):
        store.import_file(path)


def test_a_time_is_kept_under_either_name_beside_or_inside_the_message(store, tmp_path):
    said, ts = {"role": "user", "content": "hi"}, "2020-02-03T10:00:00Z"
    records = [{"timestamp": ts, "message": said}, said | {"timestamp": ts}, said | {"ts": ts}, said | {"ts": "soon"}]
    store.import_file(write(tmp_path / "chat.jsonl", records))
    assert [store.get(f"e{n}").ts.year == 2020 for n in range(1, 5)] == [True, True, True, False]


def test_an_unknown_role_is_reported(store, tmp_path):
    records = [{"role": role, "content": "hi"} for role in ("usr", "user", "tool", "developer", "usr")]
    report = store.import_file(write(tmp_path / "chat.jsonl", records))
    assert report.added == 5
    assert report.skipped == ("the unknown role 'usr', whose messages are logged as observations: 2",)
