"""Pinned copies of the hosts, installed under .cache/ when first needed and run with scratch settings."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import portalocker

from tests.support.data import ROOT
from tests.support.hosts.model import Call

CLAUDE_CODE, CODEX = "2.1.358", "0.177.3"


def installed():
    """The folder of both programs."""
    packages = [f"@anthropic-ai/claude-code@{CLAUDE_CODE}", f"@openai/codex@{CODEX}"]
    return npm_installed(f"hosts-{CLAUDE_CODE}-{CODEX}", *packages) / ".bin"


def npm_installed(name, *packages):
    folder = ROOT / ".cache" / name
    folder.mkdir(parents=True, exist_ok=True)
    with portalocker.Lock(folder / "lock", timeout=600):
        if not (folder / "installed").exists():
            assert shutil.which("npm"), f"the tests install {packages[0]} with npm, which is not on PATH"
            subprocess.run(["npm", "install", "--no-audit", "--no-fund", "--prefix", folder, *packages], check=True)
            (folder / "installed").touch()
    return folder / "node_modules"


def pip_installed(name, *packages):
    """The Python of an environment of their own."""
    folder = ROOT / ".cache" / name
    folder.mkdir(parents=True, exist_ok=True)
    python, listed = folder / "bin" / "python", folder / "installed"
    with portalocker.Lock(folder / "lock", timeout=600):
        if not listed.exists() or listed.read_text().split() != [*packages]:
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
            listed.write_text("\n".join(packages))
    return python


class Host:
    """One user's copy of a host, with a git repository to work in. `env` is all that its processes inherit."""

    def __init__(self, folder, url):
        self.home, self.project = folder / "home", folder / "project"
        self.settings = self.home / self.FOLDER
        for made in (self.settings, self.project, folder / "tmp"):
            made.mkdir(parents=True, exist_ok=True)
        self.env = {
            "PATH": f"{installed()}:{Path(shutil.which('node')).parent}:/usr/bin:/bin",
            "HOME": str(self.home),
            "TMPDIR": str(folder / "tmp"),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(ROOT),  # the memstore under test, whichever is installed
            "GOOGLE_GEMINI_BASE_URL": url,
            "CLAUDE_CONFIG_DIR": str(self.home / ClaudeCode.FOLDER),
            "CODEX_HOME": str(self.home / Codex.FOLDER),
        }
        self.point_at(url)
        if not (self.project / ".git").exists():
            self.git("init", "--initial-branch", "main")
            self.git("commit", "--allow-empty", "--message", "Start")

    def git(self, *arguments):
        return self.execute(["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments])

    def execute(self, command, cwd=None, timeout=120):
        """Run any command as this user, and return its result. It must succeed."""
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "hosts run only inside only_loopback()"
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": timeout}
        done = subprocess.run([str(part) for part in command], cwd=cwd or self.project, env=self.env, **options)
        assert done.returncode == 0, f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        return done

    def run(self, prompt, *options, resume=None, through=(), cwd=None, timeout=120):
        """Work on one prompt, and return the session's id. `through` is a command that starts the host."""
        self.last = self.execute([*through, *self.command(prompt, options, resume)], cwd, timeout)
        return self.session_in([json.loads(line) for line in self.last.stdout.splitlines() if line.startswith("{")])


class ClaudeCode(Host):
    NAME, FOLDER = "claude-code", ".claude"
    allowed = "Bash,Edit,Read,Write,Agent,mcp__memstore"

    def point_at(self, url):
        """`url` is the base URL as Anthropic's SDK takes it."""
        quiet = "DISABLE_TELEMETRY DISABLE_ERROR_REPORTING DISABLE_AUTOUPDATER CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"
        self.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "test", **dict.fromkeys(quiet.split(), "1")}

    def command(self, prompt, options=(), resume=None):
        fixed = ["--output-format", "json", "--permission-mode", "manual", f"--allowedTools={self.allowed}"]
        return ["claude", "-p", prompt, *fixed, *(["--resume", resume] if resume else []), *options]

    def session_in(self, printed):
        return printed[-1]["session_id"]

    def transcripts(self):
        return sorted((self.settings / "projects").rglob("*.jsonl"))

    def shell(self, command):
        return Call("Bash", {"command": command})

    def delegate(self, task):
        """The steps that start a sub-agent and wait for it."""
        given = {"description": "A part", "prompt": task, "subagent_type": "general-purpose"}
        return [Call("Agent", given | {"run_in_background": False})]

    def memory(self, tool, **arguments):
        return Call(f"mcp__memstore__{tool}", arguments)


class Codex(Host):
    NAME, FOLDER = "codex", ".codex"

    def point_at(self, url):
        """`url` is the base URL as OpenAI's SDK takes it, whose last part, /v1, may be left out."""
        self.env["OPENAI_API_KEY"] = "test"
        lines = [
            'model_provider = "mock"',
            'sandbox_mode = "danger-full-access"',  # the commands are the test's own
            "check_for_update_on_startup = false",
            "analytics.enabled = false",
            "feedback.enabled = false",
            "[features]",
            "plugins = false",
            "daemon_auto_start = false",
            "daemon_updates = false",
            "[model_providers.mock]",
            'name = "mock"',
            f'base_url = "{url.removesuffix("/v1")}/v1"',
            'env_key = "OPENAI_API_KEY"',
            'wire_api = "responses"',
        ]
        (self.settings / "config.toml").write_text("\n".join(lines) + "\n")

    def command(self, prompt, options=(), resume=None):
        fixed = ["--json", "--trust", "--dangerously-bypass-hook-trust"]  # the hooks are the test's own
        return ["codex", "exec", *fixed, *options, *(["resume", resume] if resume else []), prompt]

    def session_in(self, printed):
        return printed[0]["thread_id"]

    def transcripts(self):
        return sorted((self.settings / "sessions").rglob("*.jsonl"))

    def script(self, tool, given):
        """The default model calls its tools from JavaScript."""
        return Call("exec", f"text(await tools.{tool}({json.dumps(given)}));")

    def shell(self, command):
        return self.script("exec_command", {"cmd": command})

    def delegate(self, task):
        spawn = Call("spawn_agent", {"task_name": "part", "message": task}, "collaboration")
        return [spawn, Call("wait_agent", {}, "collaboration")]

    def memory(self, tool, **arguments):
        return self.script(f"mcp__memstore__{tool}", arguments)


HOSTS = [ClaudeCode, Codex]
