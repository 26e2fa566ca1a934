import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

from tests.support.data import ROOT
from tests.support.messages import user, work
from tests.support.summaries import MARK, marked


def test_saved_answers_outlive_a_change_in_the_folds_and_reach_the_readers_context(tmp_path):
    messages, now = [user("Read the report."), *work(70)], datetime(2026, 1, 1, tzinfo=UTC).isoformat()
    (tmp_path / "run.jsonl").write_text("".join(json.dumps({"ts": now, "message": one}) + "\n" for one in messages))
    (tmp_path / "run.json").write_text(json.dumps([{"at": len(messages) - 2, "question": "Why?", "answer": "So."}]))

    def replay(budget):
        """Answers each request as it comes. Gives how many there were, and the last line."""
        folders = ["--runs", tmp_path, "--facts", tmp_path, "--answers", tmp_path / "saved", "--write", tmp_path]
        command, asked = [sys.executable, "-B", ROOT / "benchmarks" / "summaries.py", "run", *folders], 0
        with subprocess.Popen([*command, "--budget", str(budget)], stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                if line.startswith("waiting for "):
                    answer, asked = Path(line.strip().removeprefix("waiting for ")), asked + 1
                    text = answer.with_name(answer.name.replace("answer.json", "request.txt")).read_text("utf-8")
                    answer.write_text(json.dumps(marked(text.partition("\n\n")[2].strip())))
        return asked, line

    assert replay(3000)[0] > 1
    assert not any("Why?" in request.read_text("utf-8") for request in tmp_path.rglob("*.request.txt"))
    asked, printed = replay(3200)  # whose folds fall elsewhere
    assert asked <= 1 and " 0 of " in printed and "with summaries at its prices" in printed
    [context] = (tmp_path / "contexts").iterdir()
    assert MARK in context.read_text("utf-8") and context.read_text("utf-8").endswith("1. Why?\n")
