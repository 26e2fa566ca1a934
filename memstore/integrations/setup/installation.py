"""What an installation should hold, and the edits to other programs' files that make it so."""

import difflib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from memstore.errors import InvalidInput
from memstore.integrations.hooks.options import ENTRY, HookOptions
from memstore.integrations.hooks.settings import with_hooks, without_hooks
from memstore.model.messages import Json
from memstore.storage.disk import disk_errors

SERVER = "memstore"


@dataclass(frozen=True)
class Installation:
    project: Path | None  # None for the user's own settings
    hooks: HookOptions | None  # None for no hooks
    mcp: bool = True
    permissions: bool = True
    python: str = sys.executable

    def applied_to(self, settings: Json, host: str) -> Json:
        return with_hooks(settings, host, self.hooks.spelled(), self.python) if self.hooks else without_hooks(settings)

    @property
    def server(self) -> Json:
        _, redact, store = self.hooks or HookOptions()
        arguments = [*ENTRY, "mcp", *HookOptions(redact=redact, store=store).spelled()]
        return {"command": self.python, "args": arguments}


def is_ours_to_change(server: object) -> bool:
    """A server that the user has set up under our name stays theirs."""
    arguments = server.get("args") if isinstance(server, dict) else None
    return server is None or (isinstance(arguments, list) and arguments[: len(ENTRY) + 1] == [*ENTRY, "mcp"])


class Finding(NamedTuple):
    """What a check of an installation found."""

    text: str
    mend: str | None = None  # None if all is well


class Edit(NamedTuple):
    """One change to a file. All are worked out before any is made."""

    path: Path
    what: str
    is_wanted: bool
    before: str
    after: str  # if empty, the file goes
    mode: int = 0o666  # of a new file

    def diff(self) -> str:
        lines = self.before.splitlines(), self.after.splitlines()
        return "\n".join(difflib.unified_diff(*lines, str(self.path), str(self.path), n=1, lineterm=""))

    def make(self) -> None:
        """Replace the file at once, keeping its mode and any link that leads to it."""
        path = self.path.resolve()
        temporary = path.with_name(f"{path.name}.{os.getpid()}.tmp")
        with disk_errors():
            if not self.after and not self.path.is_symlink():
                return path.unlink()
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                temporary.touch(self.mode)
                if path.exists():
                    shutil.copymode(path, temporary)
                temporary.write_bytes(self.after.encode(errors="backslashreplace"))
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)


class Installer(Protocol):
    """The module that knows one host's settings."""

    NAME: str

    def edits(self, installation: Installation) -> Iterator[Edit]:
        """Each part of the installation, as it is and as it should be."""

    def after_edits(self, installation: Installation) -> None: ...

    def obstacles(self, installation: Installation, project: Path) -> Iterator[Finding]:
        """What keeps the host from using an installation, and only the user can change."""


def json_edit(path: Path, what: str, is_wanted: bool, before: Json, after: Json, mode: int = 0o666) -> Edit:
    old, new = (json.dumps(version, indent=2, ensure_ascii=False) + "\n" for version in (before, after))
    return Edit(path, what, is_wanted, old, old if before == after else new, mode)


def with_value(settings: Json, keys: tuple[str, ...], value: object, path: Path) -> Json:
    """A copy with a nested value set. None takes it out, with the objects that held nothing else."""
    key, inner = keys[0], settings.get(keys[0], {})
    if keys[1:]:
        if not isinstance(inner, dict):
            raise InvalidInput(f"{path} was left as it is: its {key} must be an object")
        if (changed := with_value(inner, keys[1:], value, path)) == inner:
            return settings
        value = changed or None
    return {name: one for name, one in settings.items() if name != key} if value is None else settings | {key: value}


def value_at(settings: object, *keys: str) -> object:
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings
