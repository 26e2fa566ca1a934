import json
import subprocess

import pytest

import memstore

FILES = {"claude-code": ".claude/settings.local.json", "codex": ".codex/hooks.json"}
THEIRS = {"model": "größer", "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say memstore hook"}]}]}}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, cli):
    for name in ("MEMSTORE_PATH", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "CLAUDE_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "my app").mkdir()
    monkeypatch.chdir(tmp_path / "my app")
    return tmp_path / "my app"


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("host", FILES)
def test_install_merges_repeats_and_is_undone(cli, project, host):
    original = json.dumps(THEIRS).encode("utf-8-sig")
    path = saved(project / FILES[host], original)
    path.chmod(0o600)
    assert "memstore hook" in cli("install", host, "--dry-run")
    assert path.read_bytes() == original and not (project / ".memstore").exists()
    cli("install", host, "--carry")
    cli("install", host)
    installed = path.read_bytes()
    assert "Nothing to change" in cli("install", host)
    cli("uninstall", host, "--dry-run")
    assert path.read_bytes() == installed and b"--carry" not in installed and path.stat().st_mode & 0o777 == 0o600
    hooks = json.loads(installed)["hooks"]
    assert hooks["Stop"][0] == THEIRS["hooks"]["Stop"][0] and len(hooks["Stop"]) == 2
    assert ("PostToolUseFailure" in hooks) == (host == "claude-code")
    cli("uninstall", host)
    assert json.loads(path.read_bytes()) == THEIRS


def test_the_installed_command_runs_in_a_shell_whatever_modules_the_project_has(cli, project):
    (project / "json.py").write_text("raise SystemExit(2)")
    cli("install", "claude-code", "--store", "the store")
    settings = json.loads((project / FILES["claude-code"]).read_bytes())
    payload = {"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt": "Hello"}
    command = settings["hooks"]["UserPromptSubmit"][0]["hooks"][0]["command"]
    subprocess.run(command, shell=True, input=json.dumps(payload), text=True, check=True)
    with memstore.open(project / "the store", read_only=True) as store:
        assert store.get("e1").text == "Hello"


def test_the_users_own_settings_may_be_a_link(cli, tmp_path):
    real = saved(tmp_path / "dotfiles/settings.json", b"")
    link = tmp_path / "home/.claude/settings.json"
    link.parent.mkdir(parents=True)
    link.symlink_to(real)
    cli("install", "claude-code", "--user")
    assert link.is_symlink() and "SessionStart" in json.loads(real.read_bytes())["hooks"]


@pytest.mark.parametrize("command", ["install", "uninstall"])
@pytest.mark.parametrize("content", [b'{"model": "x",}', b"[]", b'{"hooks": []}', b'{"hooks": {"Stop": {}}}', b"\xff{"])
def test_settings_that_do_not_parse_are_left_alone(cli, project, command, content):
    path = saved(project / FILES["codex"], content)
    assert "hooks.json" in cli(command, "codex", fails=True)
    assert path.read_bytes() == content


def test_an_unknown_host(cli):
    assert "claude-code, codex" in cli("install", "emacs", fails=True)
