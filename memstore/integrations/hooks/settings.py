"""Adding the hooks to a host's settings, and taking them out. Nothing else in the file changes."""

import copy
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from memstore.errors import InvalidInput
from memstore.integrations.hooks.capture import CAPTURED
from memstore.model.checks import check_choice
from memstore.model.messages import Json
from memstore.storage.disk import disk_errors

# Each host's folder, the variable that moves the user's one, and its file in a project and for the user.
# The command names this machine's interpreter, so it stays out of the file that a Claude Code team shares.
_HOSTS = {
    "claude-code": (".claude", "CLAUDE_CONFIG_DIR", "settings.local.json", "settings.json"),
    "codex": (".codex", "CODEX_HOME", "hooks.json", "hooks.json"),
}
_EVENTS = ("SessionStart", *CAPTURED, "PreCompact", "SessionEnd")
_TIMEOUTS = {"SessionStart": 30, "SessionEnd": 3}  # seconds
_OURS = re.compile(r"(?:.* -m |(?:\S*[/\\])?)memstore hook(?: --[^;&|]*)?")


def settings_file(host: str, project: Path | None) -> Path:
    """The host's file in a project, or the user's own."""
    folder, variable, in_project, for_user = _HOSTS[check_choice(host, "the host", _HOSTS)]
    if project:
        return project / folder / in_project
    return Path(os.environ.get(variable) or Path.home() / folder) / for_user


def read_settings(path: Path) -> Json:
    with disk_errors():
        content = path.read_bytes() if path.exists() else b""
    try:
        settings = json.loads(content) if content.strip() else {}
    except ValueError as error:
        raise InvalidInput(f"{path} is not valid JSON, and was left as it is: {error}") from None
    hooks = settings.get("hooks", {}) if isinstance(settings, dict) else None
    if not isinstance(hooks, dict) or not all(isinstance(hooks.get(event, []), list) for event in _EVENTS):
        raise InvalidInput(f"{path} was left as it is: it must be an object whose hooks map events to lists")
    return dict(settings)


def with_hooks(settings: Json, host: str, options: list[str]) -> Json:
    # -P keeps the project's own modules from standing in for those that the hook imports.
    command = shlex.join([sys.executable, "-P", "-m", "memstore", "hook", *options])
    merged = copy.deepcopy(settings)
    for event in _EVENTS:
        if (host, event) != ("codex", "PostToolUseFailure"):
            groups = merged.setdefault("hooks", {}).setdefault(event, [])
            # Changed in place, since Codex keeps its trust in a hook by the hook's position.
            ours = [handler for group in groups for handler in _handlers(group) if _is_ours(handler)]
            for handler in ours:
                handler["command"] = command
            if not ours:
                groups.append({"hooks": [{"type": "command", "command": command, "timeout": _TIMEOUTS.get(event, 10)}]})
    return merged


def without_hooks(settings: Json) -> Json:
    cleaned = copy.deepcopy(settings)
    hooks = cleaned.get("hooks", {})
    for event in _EVENTS:
        for group in [group for group in hooks.get(event, []) if any(map(_is_ours, _handlers(group)))]:
            group["hooks"] = [handler for handler in group["hooks"] if not _is_ours(handler)]
            if not group["hooks"]:
                hooks[event].remove(group)
            if not hooks[event]:
                del hooks[event]
            if not hooks:
                del cleaned["hooks"]
    return cleaned


def render(settings: Json) -> str:
    return json.dumps(settings, indent=2, ensure_ascii=False) + "\n"


def write_settings(path: Path, settings: Json) -> None:
    """Replace the file at once, keeping its mode and any link that leads to it."""
    path = path.resolve()
    temporary = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    with disk_errors():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.touch()
            if path.exists():
                shutil.copymode(path, temporary)
            temporary.write_text(render(settings), encoding="utf-8", errors="backslashreplace")
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def _handlers(group: object) -> list[Json]:
    handlers = group.get("hooks") if isinstance(group, dict) else None
    return handlers if isinstance(handlers, list) else []


def _is_ours(handler: object) -> bool:
    return isinstance(handler, dict) and bool(_OURS.fullmatch(str(handler.get("command"))))
