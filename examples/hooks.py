"""Play Claude Code's part: send the hook a prompt and a failed command, then ask what survives compaction."""

import json
import subprocess
import sys


def memstore(*arguments: str, stdin: str = "") -> str:
    command = [sys.executable, "-m", "memstore", *arguments, "--store", ".memstore"]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def hook(event: str, **fields: object) -> str:
    return memstore("hook", stdin=json.dumps({"hook_event_name": event, "session_id": "hooks", **fields}))


hook("UserPromptSubmit", prompt="Make the export job resumable.")
memstore("pin", "--all", "Never change the public API.")
hook(
    "PostToolUseFailure",
    tool_name="Bash",
    tool_use_id="toolu_1",
    tool_input={"command": "pytest tests/test_export.py"},
    error="Exit code 1\nKeyError: 'cursor'",
)
print(json.loads(hook("SessionStart", source="compact"))["hookSpecificOutput"]["additionalContext"])
