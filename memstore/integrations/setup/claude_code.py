"""Claude Code's settings. It reads a main checkout's in every worktree and subfolder."""

import os
from collections.abc import Iterator
from pathlib import Path

from memstore.errors import InvalidInput
from memstore.integrations.hooks.project import main_checkout
from memstore.integrations.hooks.settings import read_host_settings, read_json, settings_file
from memstore.integrations.setup.installation import (
    SERVER,
    Edit,
    Finding,
    Installation,
    is_ours_to_change,
    json_edit,
    value_at,
    with_value,
)
from memstore.model.messages import Json
from memstore.storage.disk import OWNER_ONLY_FILE
from memstore.tools.definitions import READING

NAME = "claude-code"

_RULES = [f"mcp__{SERVER}__{tool}" for tool in READING]


def edits(installation: Installation) -> Iterator[Edit]:
    path = settings_file(NAME, installation.project)
    before = read_host_settings(path)
    hooked = installation.applied_to(before, NAME)
    yield json_edit(path, "the hooks", bool(installation.hooks), before, hooked)
    is_allowed = installation.mcp and installation.permissions
    allowed = _with_rules(hooked, is_allowed, path)
    yield json_edit(path, "the permission for the reading tools", is_allowed, hooked, allowed)

    path, keys = _own_file(), (*_scope(installation.project), "mcpServers", SERVER)
    before = read_json(path)
    if is_ours_to_change(server := value_at(before, *keys)):
        kept = server if isinstance(server, dict) else {"type": "stdio"}
        after = with_value(before, keys, kept | installation.server if installation.mcp else None, path)
        yield json_edit(path, "the MCP server", installation.mcp, before, after, OWNER_ONLY_FILE)


def after_edits(installation: Installation) -> None:
    pass


def obstacles(installation: Installation, project: Path) -> Iterator[Finding]:
    local = settings_file(NAME, project)
    for path in (local, local.with_name("settings.json"), settings_file(NAME, None)):
        if (is_off := read_json(path).get("disableAllHooks")) is not None:
            if is_off:
                yield Finding("Claude Code runs no hooks", f"take disableAllHooks out of {path}")
            break
    disabled = value_at(read_json(_own_file()), *_scope(project), "disabledMcpServers")
    if installation.mcp and isinstance(disabled, list) and SERVER in disabled:
        yield Finding("the MCP server is switched off", "type /mcp in Claude Code, and enable memstore")


def _own_file() -> Path:
    """Where `claude mcp add` puts a server that is not shared with the team."""
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home()) / ".claude.json"


def _scope(project: Path | None) -> tuple[str, ...]:
    """Claude Code files a project under the top of its repository."""
    if project is None:
        return ()
    top = next((folder for folder in (project, *project.parents) if (folder / ".git").exists()), project)
    return "projects", (main_checkout(top) or top).as_posix()


def _with_rules(settings: Json, is_wanted: bool, path: Path) -> Json:
    rules = value_at(settings, "permissions", "allow") or []
    if not isinstance(rules, list):
        raise InvalidInput(f"{path} was left as it is: its permissions.allow must be a list")
    if is_wanted:
        changed = rules + [rule for rule in _RULES if rule not in rules]
    else:
        changed = [rule for rule in rules if rule not in _RULES]
    return settings if changed == rules else with_value(settings, ("permissions", "allow"), changed or None, path)
