import itertools
import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.server.routes import ROUTES
from tests.support.messages import user, work

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"

# Real names let most requests past the first check.
CONFIG = """
dictionaries.sessions.values = ["team/run"]
dictionaries.refs.values = ["e1", "e3", "p42", "n43", "n44", "c45"]
[parameters]
"body.session" = { dictionary = "sessions", probability = 0.8 }
"query.session" = { dictionary = "sessions", probability = 0.8 }
"path.ref" = { dictionary = "refs", probability = 0.8 }
"""
ODD = ["", " ", "\0", "\ud800", "é" * 3000, "e" + "9" * 18, 0, -1, 2**63, 10**400, float("nan"), True, None]
ODD += [[], ["\ud800"], [10**400], [[1, "a"]], {}, {"\ud800": "\ud800"}, {"input_tokens": 2**64}]


@pytest.fixture(autouse=True)
def run(store):
    session = store.session("team/run", "team")
    session.log_many([user("Read the parts."), *work(20)])
    session.pin("Never delete the files.")
    session.note("question", "Why?")
    session.propose_pin("Ask first.")
    store.compact(force=True)


@pytest.mark.slow
def test_no_odd_value_in_an_otherwise_good_request_gives_a_500(operator):
    document, failed = operator.get("/openapi.json").json(), []
    for route, (_, good) in ROUTES.items():
        method, path = route.split()
        operation, url = document["paths"][path][method.lower()], path.format(ref="n43")
        names = [one["name"] for one in operation.get("parameters", []) if one["in"] == "query"]
        for schema in re.findall(r"schemas/(\w+)", json.dumps(operation.get("requestBody"))):
            names += document["components"]["schemas"][schema]["properties"]
        for name, value in itertools.product(names, ODD):
            fields = good | {name: value}
            if method == "GET":
                response = operator.get(f"{url}?{urlencode(fields, errors='surrogatepass')}")
            else:
                response = operator.post(url, content=json.dumps(fields))
            failed += [f"{route} {name}={value!r:.30}"] * response.is_server_error
    for view in ("events", "notes", "pins", "sessions", "model_calls", "scores"):
        operator.send_json("sql", query=f"from {view}")
    assert failed == []


@pytest.mark.slow
def test_schemathesis_finds_no_500_and_no_answer_off_the_schema(server, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", CHECKS]
    command += ["--header", f"Authorization: Bearer {server.token('operator')}", "--max-examples", "25", "--seed", "1"]
    command += ["--phases", "examples,coverage,fuzzing", "--suppress-health-check", "all", "--request-timeout", "60"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
