import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest

from tests.support.data import ROOT
from tests.support.messages import assistant, calls, rows, step, user
from tests.support.promises import validate_openai, validate_responses
from tests.support.streams import streamed
from tests.support.transcripts import claude, reply, text, write

NOTE = {"kind": "finding", "text": "The sky is blue."}
WITH_MODEL = ["openai_loop", "agents_sdk", "langchain_agent", "langgraph_graph", "streaming"]
IN_THE_README = ["mock_model", "plain_agent"]  # test_walkthroughs.py runs these
WITHOUT_MODEL = {
    "mcp_client": ["memory_context", "There is one writer"],
    "hooks": ["Never change the public API.", "KeyError: 'cursor'"],
    "import_transcripts": ["2 events added to 1 sessions", " 105\n"],
    "three_days": ["Pin in force: True", "Latest layouts: 40 of 40", "Outdated layouts: 0", "cipher_derive_key"],
    "async_sessions": ["order 100", "order 102"],
}


class Model(BaseHTTPRequestHandler):
    """Records a note, then answers. A request that is invalid or lacks the pin gets no reply."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert "at most three sentences" in str(request) and "memory_note" in str(request["tools"])
        reply = {"id": f"r{len(str(request))}", "model": request["model"]}
        if self.path == "/v1/responses":
            validate_responses(request["input"])
            call = {"type": "function_call", "call_id": "c", "name": "memory_note", "arguments": json.dumps(NOTE)}
            part = {"type": "output_text", "text": "Noted.", "annotations": []}
            answer = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [part]}
            reply["output"] = [answer if any("output" in item for item in request["input"]) else call]
            reply["usage"] = {"input_tokens": 9, "output_tokens": 2, "total_tokens": 11}
            reply["usage"] |= {
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            }
        else:
            validate_openai(request["messages"])
            is_done = any(message["role"] == "tool" for message in request["messages"])
            message = assistant("Noted.") if is_done else calls("c", tool="memory_note", **NOTE)
            reply["choices"] = [{"index": 0, "message": message, "finish_reason": "stop" if is_done else "tool_calls"}]
            reply["usage"] = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}
        response = streamed(reply) if request.get("stream") else httpx2.Response(200, json=reply)
        self.send_response(200)
        self.send_header("Content-Type", response.headers["content-type"])
        self.end_headers()
        self.wfile.write(response.content)


def run(name, folder, *arguments, **variables):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
    return subprocess.check_output(command, cwd=folder, env=os.environ | variables, text=True)


def test_every_example_is_run():
    assert {path.stem for path in ROOT.glob("examples/*.py")} == {*WITH_MODEL, *WITHOUT_MODEL, *IN_THE_README}


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_MODEL)
def test_an_example_with_a_model(name, tmp_path, open_store):
    store = open_store(".memstore")
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/v1"
            assert run(name, tmp_path, "model", "Note the sky's colour.", OPENAI_BASE_URL=url) == "Noted.\n"
        finally:
            server.shutdown()
    assert rows(store, "select text from notes") == [(NOTE["text"],)] and store.sessions()[0].events == 4


@pytest.mark.slow
@pytest.mark.parametrize("name", WITHOUT_MODEL)
def test_an_example_without_a_model(name, tmp_path):
    write(tmp_path / "projects/s1.jsonl", [claude("user", "Hello"), reply("m1", text("Hi."))])
    printed = run(name, tmp_path, "projects")
    assert all(expected in printed for expected in WITHOUT_MODEL[name]), printed


def test_the_sql_recipes_give_the_right_answers(store):
    (store.path / "settings.toml").write_text("[prices.large]\ninput = 3\ncached = 0.3\noutput = 15\n")
    session = store.session("work", "team")
    session.log_usage("large", {"input_tokens": 2_000_000, "cached_input_tokens": 1_000_000, "output_tokens": 100_000})
    session.log_usage("unpriced", {"input_tokens": 5})
    session.log_many([user("Go"), *step("make", "Exit code 2"), *step("make", "Exit code 2"), *step("make", "ok")])
    patch = "*** Begin Patch\n*** Update File: a.py\n*** Add File: b.py\n*** End Patch"
    session.log_many([calls("1", tool="Edit", file_path="a.py"), calls("2", tool="Read", file_path="c.py")])
    session.log({"type": "custom_tool_call", "call_id": "3", "name": "apply_patch", "input": patch})
    session.log(calls("4", tool="apply_patch", command=patch))
    session.decide("Use Postgres", "A", key="db")
    session.decide("Use SQLite", "B", key="db")
    session.score("reward", 1)
    store.compact(force=True)
    page = (ROOT / "docs/sql.md").read_text("utf-8")
    cost, failing, files, decided, daily, outcome = (
        rows(store, q) for q in re.findall(r"```sql\n(.*?)```", page, re.S)
    )
    assert [(row[1], row[-1] and float(row[-1])) for row in cost] == [("large", 4.8), ("unpriced", None)]
    assert [row[:4] for row in failing] == [("make", 2, 3, False)]
    assert [row[:2] for row in files] == [("a.py", 3), ("b.py", 2)]
    assert [row[2:5] for row in decided] == [("Use Postgres", "A", False), ("Use SQLite", "B", True)]
    assert [row[1] for row in daily] == ["work"] and "make" in daily[0][-1]
    assert outcome == [("work", "reward", 1, 2_100_005)]
