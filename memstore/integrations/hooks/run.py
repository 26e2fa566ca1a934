"""`memstore hook`. Hosts read exit code 2 as "block this", so every failure here is one line and exit code 1."""

import json
import os
import sys
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from memstore.errors import InvalidInput
from memstore.integrations.hooks.options import BACKGROUND, CAPTURED, ENTRY, read_options
from memstore.integrations.hooks.project import HOSTS_FOLDER, hide_from_git, project_store

_WAIT_SECONDS = 1.0

_GATHER_SECONDS = 1.0
_STALE_SECONDS = 5.0  # after which the hook that was to read has been killed


def run(arguments: Sequence[str]) -> int:
    try:
        carry, redact, store = read_options(arguments)
        payload = _read_payload()
        redact = redact or os.environ.get("MEMSTORE_REDACT") == "1"
        store = store or project_store(payload.get("cwd") or ".")
        if BACKGROUND not in arguments or _take_turn(store, payload):
            _handle(store, payload, carry, redact)
    except Exception as error:
        print(f"memstore: {' '.join(str(error).split()) or repr(error)}", file=sys.stderr)
        return 1
    return 0


def _read_payload() -> dict[str, Any]:
    try:
        payload = json.loads(sys.stdin.buffer.read())
    except ValueError as error:
        raise InvalidInput(f"the hook's input is not JSON: {error}") from None
    if not isinstance(payload, dict) or "hook_event_name" not in payload:
        raise InvalidInput("the hook's input must be a JSON object with a hook_event_name")
    return payload


def _handle(path: Path, payload: dict[str, Any], carry: bool, redact: bool) -> None:
    from memstore.integrations.hooks.capture import capture, is_housekeeping, session_of
    from memstore.storage.folder import sqlite
    from memstore.storage.layout import Layout

    event, session = payload["hook_event_name"], session_of(payload)
    if is_housekeeping(payload):
        return
    if event in CAPTURED:
        hide_from_git(path)
    elif not Layout(path).database.exists():
        return
    sqlite.BUSY_SECONDS = _WAIT_SECONDS  # this process serves one hook, and the host is waiting for it
    if event != "SubagentStart":
        capture(path, payload, redact)
    if event in ("PreCompact", "SessionEnd"):
        _compact_later(path)
    elif event in ("SessionStart", "SubagentStart", "UserPromptSubmit") and Layout(path).database.exists():
        from memstore.integrations.hooks.briefing import brief
        from memstore.store import open as open_store

        with open_store(path, read_only=True) as store:
            if answer := brief(store, session, carry, payload):
                print(json.dumps(answer))


def _compact_later(path: Path) -> None:
    """No scheduler runs beside the hooks, and a host gives them as little as a second, so this outlives them."""
    from subprocess import DEVNULL, Popen

    command = [sys.executable, *ENTRY, "compact", "--store", str(path)]
    Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)


def _take_turn(store: Path, payload: dict[str, Any]) -> bool:
    """Wait for more of a burst of tool calls. False at once if another hook is doing so, and will log this one too."""
    if not Path(str(payload.get("transcript_path"))).is_file():
        return True
    reader = f"{payload.get('session_id')} {payload.get('agent_id')}".encode(errors="replace")
    mark = store / HOSTS_FOLDER / f"{zlib.crc32(reader):08x}.due"
    with suppress(FileNotFoundError):
        if abs(time.time() - mark.stat().st_mtime) < _STALE_SECONDS:
            return False
    with suppress(FileNotFoundError):
        mark.touch()
        time.sleep(_GATHER_SECONDS)
        mark.unlink()
    return True
