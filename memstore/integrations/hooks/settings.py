"""The hooks in a host's settings: where they are, adding them and taking them out. Nothing else there changes."""

import copy
import itertools
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memstore.errors import InvalidInput, MemstoreError
from memstore.integrations.hooks.options import BACKGROUND, CAPTURED, ENTRY, HookOptions, read_options
from memstore.integrations.hooks.project import HOSTS_FOLDER, STORE, project_root
from memstore.model.checks import check_choice
from memstore.model.messages import Json
from memstore.storage.text_files import read_text

# Each host's folder, the variable that moves the user's one, and its file in a project and for the user.
# The command names this machine's interpreter, so it stays out of the file that a Claude Code team shares.
_HOSTS = {
    "claude-code": (".claude", "CLAUDE_CONFIG_DIR", "settings.local.json", "settings.json"),
    "codex": (".codex", "CODEX_HOME", "hooks.json", "hooks.json"),
}
_EVENTS = ("SessionStart", "SubagentStart", *CAPTURED, "PreCompact", "SessionEnd")
_TIMEOUTS = {"SessionStart": 30, "SessionEnd": 3}  # seconds
# A command that goes on to run something else is the user's.
_OURS = re.compile(r"""(?:.* -m |(?:\S*[/\\])?)memstore hook(?: --(?:"[^"]*"|'[^']*'|[^;&|])*+)?""")
_BARE_ON_WINDOWS = re.compile(r"[\w.:\\/~-]+")


class Installed(NamedTuple):
    python: str
    options: HookOptions


def settings_file(host: str, project: Path | None) -> Path:
    """The host's file in a project, or the user's own."""
    folder, variable, in_project, for_user = _HOSTS[check_choice(host, "the host", _HOSTS)]
    if project:
        return project / folder / in_project
    return Path(os.environ.get(variable) or Path.home() / folder) / for_user


def read_json(path: Path) -> Json:
    content = read_text(path, missing_ok=True)
    try:
        settings = json.loads(content) if content.strip() else {}
    except ValueError as error:
        raise InvalidInput(f"{path} is not valid JSON, and was left as it is: {error}") from None
    if not isinstance(settings, dict):
        raise InvalidInput(f"{path} was left as it is: it must hold an object")
    return settings


def read_host_settings(path: Path) -> Json:
    settings = read_json(path)
    hooks = settings.get("hooks", {})
    if not isinstance(hooks, dict) or not all(isinstance(hooks.get(event, []), list) for event in _EVENTS):
        raise InvalidInput(f"{path} was left as it is: its hooks must map events to lists")
    return settings


def installed_in(host: str, project: Path | None) -> Installed | None:
    path = settings_file(host, project)
    for *_, handler in our_handlers(read_host_settings(path)):
        try:
            words = _words_of(handler["command"], host)
            return Installed(words[0], read_options(words[words.index("hook") + 1 :]))
        except ValueError as error:
            raise InvalidInput(f"a hook in {path} cannot run: {error}") from None
    return None


def installed_options(project: Path, for_user: bool = True) -> Iterator[HookOptions]:
    for host, place in itertools.product(_HOSTS, (project, None) if for_user else (project,)):
        with suppress(MemstoreError):
            if found := installed_in(host, place):
                yield found.options


def hooked_store(folder: Path) -> Path | None:
    """The store that hooks use for a folder's project, if it has any. The user's own hooks show by their traces."""
    project = project_root(folder)
    for options in installed_options(project, for_user=False):
        return options.store or project / STORE
    return project / STORE if (project / STORE / HOSTS_FOLDER).is_dir() else None


def with_hooks(settings: Json, host: str, options: Sequence[str], python: str = sys.executable) -> Json:
    merged, command = copy.deepcopy(settings), [python, *ENTRY, "hook", *options]
    for event in _EVENTS:
        if (host, event) != ("codex", "PostToolUseFailure"):
            own: Json = {"command": _command_line(command, host)}
            if event.startswith("PostToolUse"):  # it has nothing to say, so the host need not wait
                own = {"command": _command_line([*command, BACKGROUND], host), "async": True}
            # Changed in place, since Codex keeps its trust in a hook by the hook's position.
            ours = [handler for found, _, handler in our_handlers(merged) if found == event]
            for handler in ours:
                handler |= own
            if not ours:
                handler = {"type": "command", **own, "timeout": _TIMEOUTS.get(event, 10)}
                merged.setdefault("hooks", {}).setdefault(event, []).append({"hooks": [handler]})
    return merged


def without_hooks(settings: Json) -> Json:
    cleaned = copy.deepcopy(settings)
    for event, (group, place), _ in reversed(list(our_handlers(cleaned))):
        groups = cleaned["hooks"][event]
        del groups[group]["hooks"][place]
        if not groups[group]["hooks"]:
            del groups[group]
        if not groups:
            del cleaned["hooks"][event]
        if not cleaned["hooks"]:
            del cleaned["hooks"]
    return cleaned


def our_handlers(settings: Json) -> Iterator[tuple[str, tuple[int, int], Json]]:
    """Each with its event, and the numbers of its group and of its place in that."""
    for event in _EVENTS:
        for number, group in enumerate(settings.get("hooks", {}).get(event, [])):
            handlers = group.get("hooks") if isinstance(group, dict) else None
            for place, handler in enumerate(handlers if isinstance(handlers, list) else []):
                if isinstance(handler, dict) and _OURS.fullmatch(str(handler.get("command"))):
                    yield event, (number, place), handler


def _runs_in_cmd(host: str) -> bool:
    """On Windows, Codex gives its hooks to cmd.exe, which knows no single quotes. Claude Code uses Git's bash."""
    return host == "codex" and sys.platform == "win32"


def _command_line(words: Sequence[str], host: str) -> str:
    if not _runs_in_cmd(host):
        return shlex.join(words)
    # No path there holds a double quote. `subprocess.list2cmdline` would leave & and ^ bare.
    return " ".join(word if _BARE_ON_WINDOWS.fullmatch(word) else f'"{word}"' for word in words)


def _words_of(command: str, host: str) -> list[str]:
    if not _runs_in_cmd(host):
        return shlex.split(command)
    return [word.strip(word[0]) if word[0] in "\"'" else word for word in shlex.split(command, posix=False)]
