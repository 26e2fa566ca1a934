import json
import subprocess
import tomllib
from types import SimpleNamespace

import pytest

import memstore
from memstore.cli.app import run
from memstore.integrations.hooks import settings
from memstore.integrations.hooks.options import HookOptions
from tests.support.git import git
from tests.support.transcripts import claude, write

FILES = {"claude-code": ".claude/settings.local.json", "codex": ".codex/hooks.json"}
THEIRS = {"model": "größer", "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say memstore hook"}]}]}}
pytestmark = pytest.mark.usefixtures("project")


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
    cli("install", host)
    assert b"--carry" in path.read_bytes()
    cli("install", host, "--no-carry")
    installed = path.read_bytes()
    assert "Nothing to change" in cli("install", host, "--no-carry")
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
    hooked = json.loads((project / FILES["claude-code"]).read_bytes())
    payload = {"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt": "Hello"}
    command = hooked["hooks"]["UserPromptSubmit"][0]["hooks"][0]["command"]
    subprocess.run(command, shell=True, input=json.dumps(payload), text=True, check=True)
    with memstore.open(project / "the store", read_only=True) as store:
        assert store.get("e1").text == "Hello"


def test_a_store_whose_name_has_shell_syntax_is_installed_once_and_taken_out(cli, project):
    cli("install", "claude-code", "--store", "R&D; notes")
    assert "Nothing to change" in cli("install", "claude-code")
    cli("uninstall", "claude-code")
    assert "memstore hook" not in (project / FILES["claude-code"]).read_text()


@pytest.mark.parametrize(
    ("host", "python", "start"),
    [
        ("codex", r"C:\envs\agent\python.exe", r"C:\envs\agent\python.exe -P"),
        ("codex", r"C:\Program Files\python.exe", r'"C:\Program Files\python.exe" -P'),
        ("codex", r"C:\Users\O'Neil\R&D\python.exe", r""""C:\Users\O'Neil\R&D\python.exe" -P"""),
        ("claude-code", r"C:\envs\agent\python.exe", r"'C:\envs\agent\python.exe' -P"),
    ],
)
def test_on_windows_a_hook_is_quoted_for_the_hosts_shell_and_read_back(project, monkeypatch, host, python, start):
    options = HookOptions(carry=True, store=project / "R&D notes")
    monkeypatch.setattr(settings, "sys", SimpleNamespace(platform="win32"))
    hooked = settings.with_hooks({}, host, options.spelled(), python)
    commands = [handler["command"] for *_, handler in settings.our_handlers(hooked)]
    assert commands and all(command.startswith(start) for command in commands)
    saved(project / FILES[host], json.dumps(hooked).encode())
    assert settings.installed_in(host, project) == (python, options)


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


def test_claude_code_gets_the_server_and_may_use_only_the_reading_tools(cli, project, tmp_path):
    theirs = {"theme": "dark", "projects": {"/other": {"mcpServers": {"memstore": {"command": "x"}}}}}
    own = saved(tmp_path / "home/.claude.json", json.dumps(theirs).encode())
    settings = saved(project / FILES["claude-code"], b'{"permissions": {"allow": ["Read"]}}')

    def allowed():
        return [rule.rpartition("_")[2] for rule in json.loads(settings.read_bytes())["permissions"]["allow"]]

    cli("install", "claude-code", "--redact")
    server = json.loads(own.read_bytes())["projects"][str(project)]["mcpServers"]["memstore"]
    assert server["args"][-2:] == ["mcp", "--redact"]
    assert allowed() == ["Read", "context", "search", "read", "expand", "sql"]
    cli("install", "claude-code", "--no-permissions")
    assert "--redact" in settings.read_text()
    assert allowed() == ["Read"] and json.loads(own.read_bytes()) != theirs
    cli("install", "claude-code", "--no-mcp")
    assert allowed() == ["Read"] and json.loads(own.read_bytes()) == theirs


@pytest.mark.parametrize(
    "theirs",
    [
        "",
        '# Ours\r\nmodel = "x"  # for now\r\n',
        '[mcp_servers.docs]\ncommand = "docs"\n\n[features]\nplugins = false\n',
        'mcp_servers = { docs = { command = "docs" } }\n',
        'mcp_servers.docs.command = "docs"\nmodel = "x"\n',
        '[mcp_servers.a]\ncommand = "a"\n\n[features]\nplugins = false\n\n[mcp_servers.b]\ncommand = "b"\n',
    ],
)
def test_codex_gets_the_server_and_its_file_keeps_all_else(cli, project, theirs):
    path = saved(project / ".codex/config.toml", theirs.encode())
    cli("install", "codex")
    assert "Nothing to change" in cli("install", "codex")
    config, before = tomllib.loads(path.read_text()), tomllib.loads(theirs)
    assert config.pop("mcp_optional_startup_grace_ms") > 1000
    assert config["mcp_servers"].pop("memstore")["args"][-1] == "mcp" and config == {"mcp_servers": {}} | before
    cli("uninstall", "codex")
    left = path.read_text() if path.exists() else ""
    assert "".join(left.split()) == "".join(theirs.split())


def test_a_server_that_the_user_set_up_stays_theirs(cli, project):
    theirs = b'[mcp_servers.memstore]\ncommand = "memstore"\nargs = ["mcp", "--group", "g"]\n'
    path = saved(project / ".codex/config.toml", theirs)
    for command in ("install", "uninstall"):
        cli(command, "codex")
        assert path.read_bytes() == theirs


def test_one_bad_file_leaves_all_as_they_were(cli, project):
    saved(project / ".codex/config.toml", b"model = ")
    assert "config.toml is not valid TOML" in cli("install", "codex", fails=True)
    assert not (project / FILES["codex"]).exists()


def test_old_and_new_worktrees_are_prepared_for_codex_and_stay_clean(cli, project, tmp_path):
    git("worktree", "add", "../old")
    cli("install", "codex")
    git("worktree", "add", "../new")
    for name in ("old", "new"):
        assert "memstore" in (tmp_path / name / ".codex/config.toml").read_text()
        git("worktree", "remove", f"../{name}")
    cli("uninstall", "codex")
    assert not (project / ".git/hooks/post-checkout").exists()


@pytest.fixture
def doctor(capsys):
    def mends(*options):
        code = run(["doctor", "--json", *options])
        found = [finding["mend"] for finding in json.loads(capsys.readouterr().out) if finding["mend"]]
        assert code == bool(found)
        return found

    return mends


def test_the_doctor_names_the_mend_of_each_fault(cli, doctor, project, tmp_path):
    assert doctor() == ["memstore install claude-code, or memstore install codex"]
    cli("install", "claude-code", "--no-mcp", "--redact")
    assert (doctor("--no-mcp"), doctor()) == ([], ["memstore install claude-code --redact"] * 2)
    cli("install", "claude-code")
    assert doctor() == []

    path = project / FILES["claude-code"]
    path.write_text(path.read_text().replace("/bin/python", "/gone/python"))
    saved(project / ".claude/settings.json", b'{"disableAllHooks": true}')
    write(tmp_path / "home/.claude/projects/p/s1.jsonl", [claude("user", "Hello", cwd=str(project))])
    cli("pin", "--file", saved(project / "RULES.md", b"- Be brief."))
    saved(project / "RULES.md", b"- Be long.")
    expected = ["memstore install claude-code", "take disableAllHooks", "review it", "memstore import --project"]
    assert [mend[: len(start)] for mend, start in zip(doctor(), expected, strict=True)] == expected
    cli("install", "claude-code")
    cli("pin", "--file", "RULES.md")
    (project / ".claude/settings.json").unlink()
    assert doctor() == []

    cli("install", "claude-code", "--user")
    (project / ".memstore/log.sqlite").write_bytes(b"not a database" * 100)
    assert doctor() == ["memstore uninstall claude-code", "memstore verify"]


def test_install_and_doctor_say_what_codex_must_be_told(cli, doctor, project, tmp_path):
    theirs = saved(project / ".git/hooks/post-checkout", b"#!/bin/sh\n")
    said = cli("install", "codex")
    assert "trust the folder" in said and "/hooks" in said and theirs.read_bytes() == b"#!/bin/sh\n"
    git("worktree", "add", "../new")
    assert doctor()[1:] == ["type /hooks in Codex, and trust memstore's", f"make the folder {tmp_path}/new/.codex"]
