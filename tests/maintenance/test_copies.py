import json
import os
import stat

import pytest

import memstore
from tests.support.messages import rows, user, work

ODD = {"role": "user", "content": "nul \0, lone \ud83d, é \u2028 \x1b[31m", "extra": [1.5, None]}


@pytest.fixture
def full(store, clock):
    """A store with every kind of record, sealed and hot."""
    lead, helper = store.session("lead", "team", {"user": "é"}), store.session("helper", "team")
    asked = lead.log(user("Port the parser"), key="k1", meta={"n": 1})
    lead.log_many(work(10))
    failed = helper.log("yes", is_error=True)
    helper.log_many(["yes", ODD])
    lead.decide("Use Postgres", "because A", key="db", refs=[asked], shared=True)
    clock.advance(days=1)
    helper.decide("Use SQLite", "because B", key="db", refs=[failed], shared=True)
    store.resolve(lead.note("hypothesis", "It is the cache", refs=[asked]), "refuted", "still slow")
    store.accept(helper.propose_pin("Never push"))
    store.reject(helper.propose_pin("Always push"))
    store.unpin(store.pin("Old rule"))
    store.pin("Be brief")
    lead.attach("dump", "line\n" * 5)
    lead.seam("second part")
    lead.log_usage("model", {"input_tokens": 5, "output_tokens": 1}, key="r1")
    lead.score("solved", 1)
    lead.context(600)
    store.compact(force=True)
    lead.retract(lead.log(user("never mind")))
    store.session("alone").log("hot")
    return store


def described(store):
    """All that was recorded, with each ref replaced by what it leads to."""
    listed = rows(store, "select ref from events order by position")
    events = [(e.session, e.ts, e.message, e.meta, e.is_error) for e in (store.get(ref) for (ref,) in listed)]
    columns = "refs, session, ts, scope, type, kind, key, text, reason, author, active, closed_as, outcome"
    recorded = rows(store, f"select {columns} from note_records order by position")
    recorded = [([store.get(ref).text for ref in refs], *rest) for refs, *rest in recorded]
    measures = [rows(store, f"select * exclude (position) from {view}") for view in ("model_calls", "scores")]
    return events, recorded, store.sessions(), measures


def test_a_backup_is_one_snapshot_of_a_store_in_use(full, open_store, tmp_path, monkeypatch):
    (full.path / "settings.toml").write_text("# mine\n")
    before, context, put = described(full), full.session("lead").context(600), memstore.storage.segments.LocalFiles.put

    def write_meanwhile(*arguments):
        monkeypatch.undo()
        full.session("lead").log("during the backup")
        full.compact(force=True)
        put(*arguments)

    monkeypatch.setattr("memstore.storage.segments.LocalFiles.put", write_meanwhile)
    open_store(read_only=True).backup(tmp_path / "copy")
    copy = open_store("copy")
    assert described(copy) == before != described(full)
    assert copy.session("lead").context(600).text == context.text and copy.search("parser")
    assert (copy.path / "settings.toml").read_text() == "# mine\n"
    copy.session("lead").log("the copy goes on")


def test_a_backup_overwrites_nothing(full, cli, tmp_path):
    cli("backup", tmp_path / "copy")
    assert "already exists" in cli("backup", tmp_path / "copy", fails=True)
    assert "already exists" in cli("export", tmp_path / "copy" / "log.sqlite", fails=True)
    assert "inside the store" in cli("backup", full.path / "copy", fails=True)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
def test_only_the_owner_can_read_the_files(full, cli, tmp_path):
    cli("backup", tmp_path / "copy")
    cli("export", tmp_path / "all.jsonl")
    assert {"log.sqlite-wal", "meta.json"} <= {path.name for path in tmp_path.rglob("*")}
    is_open = [path for path in tmp_path.rglob("*") if stat.S_IMODE(path.stat().st_mode) & 0o077]
    assert [path for path in is_open if path.is_dir() or "search" not in path.relative_to(tmp_path).parts] == []


def test_an_export_imports_whole_and_only_once(full, open_store, cli, tmp_path):
    path, copy = tmp_path / "all.jsonl", open_store("copy")
    cli("export", path)
    copy.forget([copy.session("alone").log("so that positions differ")])
    with copy._log.write() as writer:
        writer._run("delete from notes")
    report = copy.import_file(path)
    assert (report.sessions, report.added, report.skipped) == (("alone", "helper", "lead"), 26, ())
    assert described(copy) == described(full)
    assert "never mind" not in copy.session("lead").context(8000).text
    assert copy.get(copy.session("lead").log("again", key="k1")).text == "Port the parser"
    copy.compact(force=True)
    for store in (copy, full):
        before = described(store)
        assert (store.import_file(path).added, described(store)) == (0, before)


def test_a_later_export_adds_what_is_new_and_nothing_forgotten(full, open_store, cli, tmp_path):
    copy = open_store("copy")
    cli("export", tmp_path / "first.jsonl")
    copy.import_file(tmp_path / "first.jsonl")
    copy.forget(session="alone")
    full.unpin(full.session("lead").state().pins[0].ref)
    ((day,),) = rows(full, "select ref from daily where session = 'helper'")
    full.session("helper").note("finding", "They agreed", refs=[day])
    full.session("helper").log("new")
    cli("export", tmp_path / "second.jsonl")
    assert copy.import_file(tmp_path / "second.jsonl").added == 1
    assert [info.name for info in copy.sessions()] == ["helper", "lead"]
    state = copy.session("helper").state()
    assert [pin.text for pin in state.pins] == ["Never push", "Be brief"]
    assert [copy.get(ref).message for ref in state.notes[0].refs] == ["yes", ODD]


def test_one_session_or_group_is_exported_alone(full, open_store, cli, tmp_path):
    cli("export", tmp_path / "one.jsonl", "--session", "helper")
    cli("export", tmp_path / "team.jsonl", "--group", "team")
    one, team = open_store("one"), open_store("team")
    assert one.import_file(tmp_path / "one.jsonl", session="renamed").sessions == ("renamed",)
    assert [pin.text for pin in one.session("renamed").state().pins] == ["Never push"]
    with pytest.raises(memstore.InvalidInput, match="several sessions"):
        team.import_file(tmp_path / "team.jsonl", session="renamed")
    team.import_file(tmp_path / "team.jsonl")
    assert [pin.text for pin in team.session("lead").state().pins] == ["Use SQLite"]
    assert "no session 'nobody'" in cli("export", tmp_path / "none.jsonl", "--session", "nobody", fails=True)


def test_an_export_that_was_saved_again_or_cut_short(full, open_store, cli, tmp_path):
    path, copy = tmp_path / "all.jsonl", open_store("copy")
    cli("export", path)
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    assert "cut short" in copy.import_file(path).skipped[0]
    path.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n\r\n").rstrip())
    copy.import_file(path)
    assert described(copy) == described(full)


@pytest.mark.slow
@pytest.mark.parametrize("value", [[], {"a": 1}, "\ud83d"])
def test_a_bad_field_is_named_and_nothing_is_imported(full, open_store, cli, tmp_path, value):
    path, copy = tmp_path / "all.jsonl", open_store("copy")
    cli("export", path)
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    free = {"refs", "keys"} if value == [] else {"message"} if isinstance(value, str) else {"meta", "data"}
    for number in {line.get("record"): number for number, line in enumerate(lines[1:], 1)}.values():
        for name in lines[number].keys() - free:
            changed = [*lines[:number], lines[number] | {name: value}, *lines[number + 1 :]]
            path.write_text("".join(f"{json.dumps(line)}\n" for line in changed))
            with pytest.raises(memstore.InvalidInput, match=f"line {number + 1}:"):
                copy.import_file(path)
    assert copy.sessions() == []


@pytest.mark.parametrize(
    ("version", "error", "cause"),
    [("2", memstore.Incompatible, "a newer memstore"), ("null", memstore.InvalidInput, "line 1: the export's version")],
)
def test_an_export_of_another_version_is_refused_with_the_cause(store, tmp_path, version, error, cause):
    (path := tmp_path / "export.jsonl").write_text(f'{{"memstore_export": {version}}}\n')
    with pytest.raises(error, match=cause):
        store.import_file(path)
