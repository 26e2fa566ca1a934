"""Codex's settings, and the trust that it asks of its user. That is only ever read here."""

import hashlib
import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError

from memstore.errors import InvalidInput
from memstore.integrations.hooks.project import worktrees
from memstore.integrations.hooks.settings import our_handlers, read_host_settings, settings_file
from memstore.integrations.setup.installation import (
    SERVER,
    Edit,
    Finding,
    Installation,
    is_ours_to_change,
    json_edit,
    value_at,
)
from memstore.model.messages import Json
from memstore.storage.disk import disk_errors
from memstore.storage.text_files import read_text

NAME = "codex"

_ASKING = "default_tools_approval_mode"
# Codex otherwise sends its first request without a server that takes a second to start. Making the server `required`
# would also wait, but then a broken one would keep Codex from starting.
_PATIENCE, _MILLISECONDS = "mcp_optional_startup_grace_ms", 15_000
_FOR_WORKTREES = """\
#!/bin/sh
# Written by `memstore install codex`. Codex uses the main checkout's hooks only in a worktree with a .codex folder.
main="$(cd "$(git rev-parse --git-common-dir)/.." && pwd)/.codex"
if [ -d "$main" ] && [ ! -e .codex ]; then
    mkdir .codex && echo '*' > .codex/.gitignore
    [ ! -f "$main/config.toml" ] || ln -s "$main/config.toml" .codex/config.toml
fi
exit 0
"""


def edits(installation: Installation) -> Iterator[Edit]:
    path = settings_file(NAME, installation.project)
    before = read_host_settings(path)
    after = installation.applied_to(before, NAME)
    yield json_edit(path, "the hooks", bool(installation.hooks), before, after)
    yield _server_edit(installation)
    if installation.project and (installation.project / ".git").is_dir():
        path = installation.project / ".git/hooks/post-checkout"
        with disk_errors():
            script = path.read_bytes() if path.exists() else b""  # the user's own hook may be a binary
        if script in (b"", _FOR_WORKTREES.encode()):
            wanted = _FOR_WORKTREES if installation.hooks else ""
            yield Edit(path, "the git hook that prepares new worktrees", bool(wanted), script.decode(), wanted, 0o777)


def after_edits(installation: Installation) -> None:
    for worktree in _bare_worktrees(installation.project) if installation.hooks else ():
        with disk_errors():
            subprocess.run(["sh", "-c", _FOR_WORKTREES], cwd=worktree, check=False)


def obstacles(installation: Installation, project: Path) -> Iterator[Finding]:
    own, path = _config_file(None), settings_file(NAME, installation.project)
    config = _read(own).unwrap()
    if value_at(config, "features", "hooks") is False:
        yield Finding("Codex runs no hooks", f"take features.hooks = false out of {own}")
    if installation.project and value_at(config, "projects", str(project), "trust_level") != "trusted":
        yield Finding("Codex does not trust this project yet", "start codex here, and trust the folder")
    if not all(_is_trusted(config, path, *found) for found in our_handlers(read_host_settings(path))):
        yield Finding("Codex does not trust the hooks yet", "type /hooks in Codex, and trust memstore's")
    servers_file = _config_file(installation.project)
    if installation.mcp and value_at(_read(servers_file), "mcp_servers", SERVER, "enabled") is False:
        yield Finding("the MCP server is switched off", f"take enabled = false out of {servers_file}")
    for worktree in _bare_worktrees(installation.project):
        yield Finding(f"Codex runs no hooks in the worktree {worktree}", f"make the folder {worktree / '.codex'}")


def _bare_worktrees(project: Path | None) -> list[Path]:
    return [one for one in (worktrees(project) if project else ()) if one.is_dir() and not (one / ".codex").exists()]


def _config_file(project: Path | None) -> Path:
    return settings_file(NAME, project).with_name("config.toml")


def _read(path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(read_text(path, missing_ok=True))
    except TOMLKitError as error:
        raise InvalidInput(f"{path} is not valid TOML, and was left as it is: {error}") from None


def _server_edit(installation: Installation) -> Edit:
    path = _config_file(installation.project)
    config = _read(path)
    before, servers = config.as_string(), config.unwrap().get("mcp_servers", {})
    if not isinstance(servers, dict):
        raise InvalidInput(f"{path} was left as it is: its mcp_servers must be a table")
    server, wanted = servers.get(SERVER), None
    if is_ours_to_change(server) and installation.mcp:
        # Codex starts a server with few variables. Unless told to ask, it goes by the tools' annotations.
        wanted = {key: value for key, value in (server or {}).items() if (key, value) != (_ASKING, "prompt")}
        wanted |= {**installation.server, "env_vars": ["MEMSTORE_PATH", "MEMSTORE_REDACT"]}
        wanted |= {} if installation.permissions else {_ASKING: "prompt"}
    if not is_ours_to_change(server) or wanted == server:
        return Edit(path, "the MCP server", installation.mcp, before, before)
    if wanted and _PATIENCE not in config:
        config[_PATIENCE] = _MILLISECONDS
    elif not wanted and config.get(_PATIENCE) == _MILLISECONDS:
        del config[_PATIENCE]
    table = config.setdefault("mcp_servers", tomlkit.table(is_super_table=True))
    if wanted and re.search(r"^\s*mcp_servers\s*\.", before, re.MULTILINE):
        # Among dotted keys, tomlkit would open a table that takes in the keys after it.
        inline = tomlkit.inline_table()
        inline.update(wanted)
        table[SERVER] = inline
    elif wanted:
        table[SERVER] = wanted
    elif len(servers) > 1:
        del table[SERVER]
    else:
        del config["mcp_servers"]
    after = re.sub(r"(\r?\n)\s*\Z", r"\1", config.as_string()).lstrip("\n")
    if _without_server(after) != _without_server(before):
        raise InvalidInput(f"{path} was left as it is: write its mcp_servers as [tables], or install with --no-mcp")
    return Edit(path, "the MCP server", installation.mcp, before, after)


def _without_server(text: str) -> Json:
    config = tomlkit.parse(text).unwrap()
    servers = {name: server for name, server in config.get("mcp_servers", {}).items() if name != SERVER}
    return config | {"mcp_servers": servers, _PATIENCE: None}


def _is_trusted(config: object, path: Path, event: str, place: tuple[int, int], handler: dict[str, object]) -> bool:
    """Codex keeps a hash of each hook that the user has trusted, under the hook's place in its file."""
    label = re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()
    hook = {"event_name": label, "hooks": [{"async": False, "timeout": 600} | handler]}
    spelled = json.dumps(hook, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    state = value_at(config, "hooks", "state", f"{path}:{label}:{place[0]}:{place[1]}")
    is_known = value_at(state, "trusted_hash") == f"sha256:{hashlib.sha256(spelled.encode()).hexdigest()}"
    return is_known and value_at(state, "enabled") is not False
