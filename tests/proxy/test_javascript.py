import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.proxy.checks import PIN, assert_logged_once, rows, tokens_in
from tests.support.hosts import only_loopback
from tests.support.hosts.programs import npm_installed
from tests.support.upstream import Upstream

OPENAI = "7.79.0"


@pytest.mark.slow
def test_a_javascript_agent_gets_memory_from_wrap(store, tmp_path):
    (tmp_path / "node_modules").symlink_to(npm_installed(f"openai-js-{OPENAI}", f"openai@{OPENAI}"))
    shutil.copy(Path(__file__).with_name("client.mjs"), tmp_path)
    store.pin(PIN)
    with only_loopback(), Upstream().served() as upstream:
        function = {"name": "shell", "arguments": "{}"}
        calls = ({"id": f"call_{number}", "type": "function", "function": function} for number in range(25))
        upstream.openai.script = [{"role": "assistant", "content": None, "tool_calls": [call]} for call in calls]
        urls = {"OPENAI_BASE_URL": f"{upstream.url}/v1", "ANTHROPIC_BASE_URL": upstream.url}
        urls["GOOGLE_GEMINI_BASE_URL"] = upstream.url
        command = [sys.executable, "-m", "memstore", "wrap", "--budget", "3000", "--store", store.path]
        done = subprocess.run(
            [*command, "--", "node", tmp_path / "client.mjs"],
            env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), "OPENAI_API_KEY": "test", **urls},
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert done.returncode == 0, done.stderr
    assert upstream.refusals == [] and len(store.sessions()) == 1
    assert all(PIN in request.text and tokens_in(request.body) <= 3000 for request in upstream.requests)
    assert_logged_once(store, json.loads(done.stdout))
    assert rows(store, "select count(*) from model_calls") == [(26,)]
