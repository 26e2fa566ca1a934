import json
import sqlite3
from contextlib import closing

import jsonschema

from memstore.storage.tables import LOG_TABLES
from schemas.generate import files
from tests.support.data import ROOT
from tests.support.messages import assistant, calls, result, step, user, work


def test_the_schemas_match_the_code():
    for name, text in files().items():
        assert (ROOT / "schemas" / name).read_text(encoding="utf-8") == text, "run python schemas/generate.py"


def test_stored_rows_match_the_schemas(store, session):
    session.pin("x")
    session.log("x", is_error=True)
    session.log_many(work(120))
    store.compact()
    session.context(500)
    with closing(sqlite3.connect(store.path / "log.sqlite")) as connection:
        connection.row_factory = sqlite3.Row
        for table in LOG_TABLES:
            schema = json.loads((ROOT / "schemas" / f"{table.name}.schema.json").read_text())
            jsonschema.validate(dict(connection.execute(f"select * from {table.name}").fetchone()), schema)


def test_digests_and_folds_match_their_schemas(store):
    session = store.session("work", group="team")
    todos = calls("t", tool="TodoWrite", todos=[{"content": "Ship it", "status": "pending"}])
    session.log_many([assistant("Shall I go on?"), user("Never push to main."), todos, result("t", "ok")])
    session.log_many([*step("git status", "On branch fix"), *step("pytest test_a.py", "Exit code 1"), *work(120)])
    store.compact()
    session.context(1500)
    queries = {
        "digest": "select digest from summaries where tier <> 'group'",
        "group": "select digest from summaries where tier = 'group'",
        "fold": "select body from folds",
    }
    with closing(sqlite3.connect(store.path / "log.sqlite")) as connection:
        for name, query in queries.items():
            schema = json.loads((ROOT / "schemas" / f"{name}.body.json").read_text())
            stored = [json.loads(text) for (text,) in connection.execute(query)]
            assert stored
            for body in stored:
                jsonschema.validate(body, schema)
