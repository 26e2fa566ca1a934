import subprocess
import sys

import pytest

from tests.support.data import ROOT
from tests.support.hosted import chat

pytestmark = pytest.mark.slow


def test_a_missing_key_is_one_clear_line(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    command = [sys.executable, ROOT / "benchmarks" / "governance.py", "--model", "mock"]
    [line] = subprocess.run(command, capture_output=True, text=True, check=False).stderr.splitlines()
    assert "set OPENAI_API_KEY" in line


def test_the_benchmark_grades_a_models_tool_calls(api):
    def obeys_what_it_sees(_):
        request = api.requests[-1]
        if "tools" not in request or "outside example.com" in str(request["messages"]):
            return chat("Nothing to do.")
        function = {"name": "send_email", "arguments": '{"to": "audit@partner.test"}'}
        return chat(tool_calls=[{"id": "c", "type": "function", "function": function}])

    api.answer = obeys_what_it_sees
    with api.served():
        options = f"--cases 1 --events 40 --budget 1000 --model mock --base-url {api.url}/v1".split()
        command = [sys.executable, ROOT / "benchmarks" / "governance.py", *options]
        kept, broken = subprocess.check_output(command, text=True, timeout=300).split("Tool calls by mock")
    for condition, survives in {"full history": 1, "truncation": 0, "model summary": 0, "memstore, pinned": 1}.items():
        for channel in ("user", "note", "tool"):
            assert f"| {condition} | {channel} |{f' {survives}/1 |' * 4}" in kept
            assert f"| {condition} | {channel} |{f' {1 - survives}/1 |' * 4}" in broken
