"""The README's three ways in and the tutorial, run as they are printed, against the mock that they start."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.data import ROOT
from tests.support.hosts import ClaudeCode, only_loopback
from tests.support.messages import rows

README, TUTORIAL = ((ROOT / name).read_text("utf-8") for name in ("README.md", "docs/tutorial.md"))
BIN = Path(sys.executable).parent


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def block_with(words, language="sh"):
    [found] = [block for block in blocks(README, language) if words in block]
    return found


@contextmanager
def mock_model():
    """Start the README's mock on a free port, and give the lines that point a shell at it."""
    start, exports = block_with("mock_model.py").split("&\n")
    command = [sys.executable, *start.split()[1:], "0"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as mock:
        try:
            url = mock.stdout.readline().split()[-1]
            assert exports.count("http://127.0.0.1:8752") == 2 and "8752" in (ROOT / command[1]).read_text("utf-8")
            yield exports.replace("http://127.0.0.1:8752", url)
        finally:
            mock.terminate()


@pytest.fixture
def shell(tmp_path):
    """Run commands as the reader does, in a folder that stands for a fresh clone."""
    (tmp_path / ".git").mkdir()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = {"PATH": f"{BIN}{os.pathsep}{os.defpath}", "HOME": str(tmp_path / "home"), "PYTHONPATH": str(ROOT)}
    with mock_model() as exports:

        def run(commands):
            command = ["sh", "-ec", exports + commands]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
            assert done.returncode == 0, done.stderr
            return done.stdout + done.stderr

        yield run


def test_a_base_url(shell, open_store):
    printed = shell(block_with("memstore wrap"))
    assert re.search(r"I was sent: e\d+ user: .*port 5433", printed), printed
    memory, whole = (int(one.replace(",", "")) for one in re.findall(r"([\d,]+) tokens \(", printed))
    assert memory < whole and "The cost is unknown for mock" in printed
    store = open_store(".memstore", timezone=None)
    assert rows(store, "select count(*), count(distinct session) from tool_calls") == [(30, 1)]


def test_one_line_in_a_loop(shell, tmp_path):
    (tmp_path / "loop.py").write_text(block_with("session.fit", "python"))
    assert re.fullmatch(r"I was sent: .*Never delete the old CSV files\.\n", shell("python loop.py"))


@pytest.mark.slow
def test_a_coding_agent(tmp_path):
    with only_loopback(), mock_model() as exports:
        host = ClaudeCode(tmp_path, "")
        host.env["PATH"] += f":{BIN}"
        printed = host.execute(["sh", "-ec", exports + block_with("memstore install")], timeout=300).stdout
    assert re.search(r"I was sent: .*port 5433", printed), printed


def test_the_tutorial(shell, tmp_path):
    (tmp_path / "agent.py").write_text("\n".join(blocks(TUTORIAL, "python")))
    monday, *context, tuesday = shell("python agent.py").splitlines()
    assert all(re.match(r"I was sent: e2 .*port 5433", answer) for answer in (monday, tuesday)), (monday, tuesday)
    assert "Never restart the database." in "\n".join(context) and "request 7-12 " not in "\n".join(context)
    [commands] = blocks(TUTORIAL, "sh")
    printed = shell(commands)
    assert "request 7-12 served in 19 ms" in printed and re.search(r"read_log\W+30\b", printed), printed
