"""`memstore proxy` and `memstore wrap`, as processes."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx2
import pytest

import memstore
from memstore.proxy.wrap.process import read_command
from tests.proxy.checks import PIN, texts

MEMSTORE = [sys.executable, "-m", "memstore"]
ASKS = """
import json, os, sys, urllib.request
body = {"model": "m", "messages": [{"role": "user", "content": sys.stdin.read()}]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
print(json.load(urllib.request.urlopen(url, json.dumps(body).encode()))["choices"][0]["message"]["content"])
sys.exit(7)
"""
WAITS = """
import signal, time
for number in (signal.SIGINT, signal.SIGHUP):
    signal.signal(number, lambda number, _: print("got", number, flush=True))
print("ready", flush=True)
for _ in range(600):  # a signal that comes just before one long sleep is handled only after it
    time.sleep(0.1)
"""


@pytest.fixture
def user(tmp_path, upstream):
    """How a user's shell starts a command, in a subfolder of a project."""
    (tmp_path / ".git").mkdir()
    (tmp_path / "src").mkdir()
    urls = {"OPENAI_BASE_URL": f"{upstream.url}/v1", "ANTHROPIC_BASE_URL": upstream.url}
    urls["GOOGLE_GEMINI_BASE_URL"] = upstream.url
    return {"cwd": tmp_path / "src", "env": os.environ | urls, "text": True}


@contextmanager
def started(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*MEMSTORE, *map(str, arguments)], **pipes | options) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_the_printed_urls_work_and_outlast_a_kill(user, upstream, store):
    store.pin(PIN)
    messages, port, printed = [], 0, []
    for number in (signal.SIGKILL, signal.SIGINT):
        options = ["--budget", 900, "--store", store.path, "--port", port, "--anthropic", upstream.url]
        with started("proxy", *options, "--openai", f"{upstream.url}/v1", **user) as process:
            printed.append(dict(process.stdout.readline().strip().split("=") for _ in range(2)))
            user["env"] |= printed[0]
            url, port = printed[0]["OPENAI_BASE_URL"], httpx2.URL(printed[0]["ANTHROPIC_BASE_URL"]).port
            messages.append({"role": "user", "content": "Hello"})
            answer = httpx2.post(f"{url}/chat/completions", json={"model": "m", "messages": messages}, timeout=60)
            messages.append(answer.json()["choices"][0]["message"])
            process.send_signal(number)
            said = process.communicate()[1]
    assert printed[0] == printed[1] and url.startswith("http://127.0.0.1:") and PIN in upstream.requests[-1].text
    assert process.returncode == 0 and "in 1 request" in said
    assert texts(store) == ["Hello", "Done."] * 2


def test_wrap_keeps_the_users_upstream_and_passes_on_the_streams_and_the_exit_code(user, upstream, tmp_path):
    done = subprocess.run(
        [*MEMSTORE, "wrap", "--", sys.executable, "-c", ASKS], input="Hi", capture_output=True, **user
    )
    assert (done.returncode, done.stdout) == (7, "Done.\n")
    assert re.fullmatch(r"memstore: sent \d+ tokens in 1 request\. The cost is unknown for m; .*\n", done.stderr)
    with memstore.open(tmp_path / ".memstore", read_only=True) as store:
        assert texts(store) == ["Hi", "Done."]
    assert (tmp_path / ".memstore" / ".gitignore").read_text() == "*\n"


def test_wrap_redirects_the_azure_client_and_says_when_nothing_came(user, upstream, tmp_path):
    user["env"] |= {"AZURE_OPENAI_ENDPOINT": f"{upstream.url}/", "AZURE_OPENAI_API_KEY": "test"}
    asks = "import openai; openai.AzureOpenAI(api_version='v', %s).chat.completions.create(model='d', messages=[%r])"

    def said(arguments):
        command = [*MEMSTORE, "wrap", sys.executable, "-c", asks % (arguments, {"role": "user", "content": "Hi"})]
        return subprocess.run(command, capture_output=True, check=True, **user).stderr

    assert "in 1 request" in said("")
    assert upstream.requests[-1].path == "/openai/deployments/d/chat/completions?api-version=v"
    assert "bypasses it" in said(f"azure_endpoint={upstream.url!r}") and len(upstream.requests) == 2
    with memstore.open(tmp_path / ".memstore", read_only=True) as store:
        assert texts(store) == ["Hi", "Done."]


def _alone():
    """A background job inherits an ignored SIGINT, which wrap would rightly leave ignored."""
    os.setsid()
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def test_wrap_passes_on_signals(user):
    with started("wrap", sys.executable, "-c", WAITS, **user, preexec_fn=_alone) as process:
        assert process.stdout.readline() == "ready\n"
        for number in (signal.SIGINT, signal.SIGHUP):
            process.send_signal(number)
            assert process.stdout.readline() == f"got {number}\n"
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM and "no conversation" in process.stderr.read()


def test_ctrl_c_reaches_the_command_once(user):
    keyboard, terminal = pty.openpty()
    with started("wrap", sys.executable, "-c", WAITS, **user, preexec_fn=lambda: _take(terminal)) as process:
        assert process.stdout.readline() == "ready\n"
        os.write(keyboard, b"\x03")
        assert process.stdout.readline() == f"got {signal.SIGINT}\n"
        process.send_signal(signal.SIGINT)  # as the terminal's own, which could else merge with the one passed on
        process.send_signal(signal.SIGTERM)
        assert process.stdout.read() == ""
    os.close(keyboard)
    os.close(terminal)


def _take(terminal):
    _alone()
    os.close(os.open(os.ttyname(terminal), os.O_RDWR))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["wrap", "--", "no-such-agent"], "no command 'no-such-agent'"),
        (["wrap"], "Missing argument"),
        (["proxy", "--budget", "0"], "--budget"),
        (["proxy", "--recall", "all"], "session, group"),
        (["proxy", "--openai", "127.0.0.1:9/v1"], "must be a base URL"),
        (["proxy", "--anthropic", "http://me:hunter2@127.0.0.1:9"], "must be a base URL"),
        (["wrap", "--recall", "--openai", "", "--", "true"], "must be a base URL"),
    ],
)
def test_a_mistake_is_one_line(cli, arguments, cause):
    said = cli(*arguments, fails=True)
    assert cause in said and "hunter2" not in said


def test_a_port_in_use_and_a_spoiled_secret_are_named(cli, upstream, store):
    assert "choose another --port" in cli("proxy", "--port", httpx2.URL(upstream.url).port, fails=True)
    (store.path / "proxy.secret").write_text("")
    assert "delete it" in cli("proxy", fails=True)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "home").mkdir()
    for name in ("CODEX_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    return tmp_path / "home"


def url(name):
    return f"http://127.0.0.1:9/{name}"


def test_claude_codes_upstream_is_the_one_that_it_would_have_used(home, tmp_path):
    def found(*options):
        return read_command(["claude", *options], {"ANTHROPIC_BASE_URL": url("shell")}).upstreams({})["anthropic"]

    def settings(name):
        return json.dumps({"env": {"ANTHROPIC_BASE_URL": url(name)}})

    assert found() == url("shell")
    (tmp_path / ".claude").mkdir()
    for path in (home / "settings.json", tmp_path / ".claude/settings.json", tmp_path / ".claude/settings.local.json"):
        path.write_text(settings(path), "utf-8-sig")
        assert found() == url(path)
    assert found("--settings", settings("given")) == url("given")
    assert found("--setting-sources=user") == url(home / "settings.json")


def test_codexs_upstream_is_the_one_that_it_would_have_used(home):
    def found(*options):
        return read_command(["/opt/codex", "exec", *options], {}).upstreams({}).get("openai")

    assert found() is None
    (home / "auth.json").write_text('{"auth_mode": "chatgpt", "tokens": {"access_token": "x"}}')
    assert found().endswith("/backend-api/codex")
    config = f'openai_base_url = "{url("top")}"\r\n[model_providers.mine]\r\nbase_url = "{url("mine")}"\r\n'
    (home / "config.toml").write_text(config, "utf-8-sig")
    (home / "work.config.toml").write_text('model_provider = "mine"')
    assert [found(), found("-p", "work"), found("-c", "model_provider=mine")] == [url("top"), url("mine"), url("mine")]
    with pytest.raises(memstore.InvalidInput, match="'ollama' has no base URL"):
        found("-c", 'model_provider="ollama"')


@pytest.mark.parametrize("program", ["claude", "codex", "agent"])
def test_no_command_line_holds_the_secret_and_a_web_proxy_never_sees_it(home, proxy, tmp_path, program):
    environment = {"HTTP_PROXY": url("web"), "NO_PROXY": "internal"}
    launch = read_command([program], environment).through(proxy.proxy, True, tmp_path)
    assert proxy.proxy.secret in str(launch.environment) and proxy.proxy.secret not in str(launch.arguments)
    assert launch.environment["NO_PROXY"] == launch.environment["no_proxy"] == "internal,127.0.0.1"


def wrapped(user, *options, says, headers=None):
    """Run a command that makes one request, and give what `wrap` said."""
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": says}]}
    body["tools"] = [{"name": "shell", "input_schema": {"type": "object"}}]
    request = (
        f"Request(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', {json.dumps(body).encode()}, {headers or {}})"
    )
    command = [sys.executable, "-c", f"import os; from urllib.request import *; urlopen({request})"]
    return subprocess.run([*MEMSTORE, "wrap", *options, "--", *command], capture_output=True, check=True, **user).stderr


def test_wrap_names_the_session_and_the_group_or_warns_that_recall_needs_one(user, tmp_path):
    assert "names no group" not in wrapped(user, "--recall", "group", "--group", "g", "--session", "s", says="Hi")
    with memstore.open(tmp_path / ".memstore", read_only=True) as store:
        assert [(info.name, info.group) for info in store.sessions()] == [("s", "g")]
    assert "names no group" in wrapped(user, "--recall", "group", says="Hi")


def test_with_group_recall_a_hosts_runs_in_a_project_share_a_group_and_an_older_one_resumes(user, upstream, tmp_path):
    def run(name, says, *options):
        return wrapped(user, *options, says=says, headers={"x-claude-code-session-id": name})

    run("old", "Hi")
    run("old", "Hi", "--recall", "group")
    run("one", "My locker code is plover8812.", "--recall", "group")
    assert "names no group" not in run("two", "What is my locker code?", "--recall", "group")
    assert "plover8812" in upstream.requests[-1].text
    with memstore.open(tmp_path / ".memstore", read_only=True) as store:
        assert {info.name: info.group for info in store.sessions()} == {
            "old": "old",
            "one": "project",
            "two": "project",
        }


@pytest.mark.parametrize(
    ("own", "expected"),
    [({}, "true"), ({"ENABLE_TOOL_SEARCH": "auto"}, "auto"), ({"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}, None)],
)
def test_claude_code_keeps_its_tool_search_where_it_had_it(home, proxy, tmp_path, own, expected):
    read_command(["claude"], own).through(proxy.proxy, False, tmp_path)
    assert json.loads((tmp_path / "settings.json").read_text())["env"].get("ENABLE_TOOL_SEARCH") == expected


@pytest.mark.parametrize(("scheme", "code"), [("socks5", 0), ("socks4", 2)])
def test_a_socks_variable_gives_no_traceback(user, scheme, code):
    user["env"] |= {"ALL_PROXY": f"{scheme}://127.0.0.1:9"}
    done = subprocess.run([*MEMSTORE, "wrap", "--", sys.executable, "-c", ""], capture_output=True, **user)
    assert "Traceback" not in done.stderr and (done.returncode != 0, "ALL_PROXY" in done.stderr) == (bool(code),) * 2
