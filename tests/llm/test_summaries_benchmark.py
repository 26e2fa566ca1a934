import json
import subprocess
import sys
from datetime import UTC, datetime

from tests.support.data import ROOT
from tests.support.messages import user, work
from tests.support.summaries import MARK, marked


def test_requests_are_saved_in_one_pass_and_their_answers_reach_the_readers_context(tmp_path):
    messages, now = [user("Read the report."), *work(70)], datetime(2026, 1, 1, tzinfo=UTC).isoformat()
    (tmp_path / "run.jsonl").write_text("".join(json.dumps({"ts": now, "message": one}) + "\n" for one in messages))
    (tmp_path / "run.json").write_text(json.dumps([{"at": len(messages) - 2, "question": "Why?", "answer": "So."}]))

    def replay():
        folders = ["--runs", tmp_path, "--facts", tmp_path, "--answers", tmp_path / "saved", "--write", tmp_path]
        command = [sys.executable, "-B", ROOT / "benchmarks" / "summaries.py", "run", "--budget", "3000", *folders]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "requests wait for an answer" in replay()
    for request in (tmp_path / "saved" / "run").glob("*.request.txt"):
        text = request.read_text("utf-8")
        assert "Why?" not in text
        answer = marked(text.partition("\n\n")[2].strip())
        request.with_name(request.name.replace("request.txt", "answer.json")).write_text(json.dumps(answer))
    printed = replay()
    assert " 0 of " in printed and "with summaries at its prices" in printed
    [context] = (tmp_path / "contexts").iterdir()
    assert MARK in context.read_text("utf-8") and context.read_text("utf-8").endswith("1. Why?\n")
