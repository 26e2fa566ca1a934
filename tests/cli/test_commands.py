import csv
import io
import json
import re
from pathlib import Path

import pytest

from memstore.errors import Unavailable
from memstore.storage.writer import Writer
from tests.support.messages import user, work


def test_from_import_to_context_tree_and_sql(cli, tmp_path):
    path = tmp_path / "run.jsonl"
    path.write_text(
        "".join(json.dumps({"ts": "2026-01-01T10:00Z", "message": m}) + "\n" for m in [user("Tidy up."), *work(30)])
    )
    assert "61 events added" in cli("import", path, "--timezone", "UTC")
    assert "0 events added" in cli("import", path)
    assert cli("compact") == "nothing to do\n"
    pin = cli("pin", "run", "Never push.").strip()
    cli("decide", "run", "Use tabs.", "--reason", "the linter wants them")
    text = cli("context", "run", "--budget", 800)
    assert all(part in text for part in ("Never push.", "the linter wants them", "Tidy up."))
    assert json.loads(cli("context", "run", "--budget", 800, "--json"))["messages"][0]["role"] == "system"
    assert pin in cli("context", "run", "--explain")
    cli("unpin", pin)
    assert "Never push." not in cli("context", "run")
    assert "Never push." in cli("context", "run", "--as-of", pin[1:])
    (daily,) = json.loads(cli("sql", "select ref from daily", "--json"))
    tree = cli("show", daily["ref"], "--depth", 3)
    assert all(part in tree for part in ("daily", "└── h", "└── c", "├── e1 user"))
    assert json.loads(cli("show", "e1", "--json"))["message"] == user("Tidy up.")
    assert json.loads(cli("status", "--json"))["events"] == 61 and "61" in cli("status") and "run" in cli("sessions")
    assert "verbatim" in cli("audit", "run", "--budget", 800)


def test_a_plain_context_records_its_fold_if_it_can(cli, store, session, monkeypatch):
    def refuse(*arguments):
        raise Unavailable("access is denied")

    def folds():
        with store._log.read() as reader:
            return reader._value("select count(*) from fold_index")

    session.log_many([user("Tidy up."), *work(60)])
    command = ("context", "work", "--budget", 2000)
    for options in (["--explain"], ["--query", "tidy"], ["--as-of", 100]):
        cli(*command, *options)
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "append_fold", refuse)
        assert "Tidy up." in cli(*command)
    assert folds() == 0
    first = cli(*command)
    session.log(user("Go on."))
    assert cli(*command).startswith(first.rstrip()) and folds() == 1


def test_working_state(cli, tmp_path, store):
    (tmp_path / "f.c").write_text("int main;")
    event = cli("log", "s", "Find the leak.", "--role", "user").strip()
    guess = json.loads(cli("note", "s", "hypothesis", "It is the pool.", "--ref", event, "--json"))["ref"]
    cli("resolve", guess, "--outcome", "refuted", "--reason", "it leaks without one")
    cli("attach", "s", tmp_path / "f.c")
    cli("seam", "s", "profiling")
    cli("score", "s", "delta", -1.5)
    cli("pin", "--all", "Be brief.")
    cli("accept", store.session("s").propose_pin("Keep logs."))
    cli("reject", store.session("s").propose_pin("Drop logs."))
    shown = cli("state", "s")
    assert all(part in shown for part in ("profiling", "Find the leak.", "dead_end", "f.c", "Be brief.", "Keep logs."))
    assert json.loads(cli("state", "s", "--json"))["proposals"] == []
    assert cli("sql", "select value from scores where name = ?", "--param", "delta", "--csv") == "value\n-1.5\n"


@pytest.mark.parametrize(
    "command",
    [
        ("status",),
        ("sql", "select 1"),
        ("context", "s"),
        ("show", "e1"),
        ("compact",),
        ("unpin", "p1"),
        ("import", "no.jsonl"),
    ],
)
def test_commands_with_nothing_to_write_create_no_store(cli, tmp_path, command):
    assert "there is no" in cli(*command, fails=True)
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("context", "work", "--budget", "0"), "positive integer"),
        (("context", "work", "--budget", "many"), "--budget"),
        (("context", "wrok"), "no session"),
        (("log", "", "x"), "session name"),
        (("log", "work", "{", "--message"), "not JSON"),
        (("pin", "one", "two", "three"), "quotes"),
        (("show", "e99"), "e99"),
        (("sql", "drop view events"), "read-only"),
        (("nonsense",), "nonsense"),
    ],
)
def test_an_error_is_one_line_with_its_cause(cli, session, command, cause):
    session.log("x")
    assert cause in cli(*command, fails=True)


def test_logged_text_stays_text(cli, store, session):
    ref = session.log(user("=1+1 \x1b]0;title\x07 [bold]x[/bold] :smile: \x9b2J \ud83d"))
    for command in (("show", ref), ("context", "work"), ("state", "work"), ("sql", "select text from events")):
        shown = cli(*command)
        assert "[bold]x[/bold] :smile:" in shown and not {"\x1b", "\x07", "\x9b"} & set(shown)
    header, row = csv.reader(io.StringIO(cli("sql", 'select text, -1 as "@n" from events', "--csv")))
    assert header[1] == "'@n" and row[0].startswith("'=1+1") and row[1] == "-1"


def test_sql_json_holds_every_type_and_column(cli, store):
    query = "select 1 as a, 2 as a, 'nan'::double as f, 1.5 as d, date '2026-01-02' as day, [{'k': sum(1)}] as nested"
    assert json.loads(cli("sql", query, "--json")) == [
        {"a": 1, "a_": 2, "f": "nan", "d": 1.5, "day": "2026-01-02", "nested": [{"k": 1}]}
    ]


def test_the_demo(cli, tmp_path):
    shown = cli("demo", "--keep", tmp_path / "kept")
    assert all(
        part in shown
        for part in (
            "made up",
            "raw events",
            "# Session invoices",
            "Store money as integer cents.",
            "└── e",
            "2026-03-04",
        )
    )
    [report] = re.findall(
        r"```markdown\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text("utf-8"), re.DOTALL
    )
    assert "for 29 model calls" in report and shown.rpartition("\nTo explore")[0].endswith(report)
    assert "invoices" in cli("sessions", "--store", tmp_path / "kept")
    assert not (tmp_path / "store").exists()


def test_recall_mixes_groups_when_asked(cli, store):
    for group in ("north", "south"):
        store.session(f"{group}/chat", group).log(user(f"The depot is in the {group}."))
    mixed, one = cli("recall", "depot", "--all-groups"), cli("recall", "depot", "--group", "north")
    assert "in the south" in mixed and "in the north" in one and "south" not in one
